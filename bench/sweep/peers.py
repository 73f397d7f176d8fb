"""The same work in eager PyTorch, NumPy and Paddle. Each function yields the calls to time.

What a careful user would work out once, such as shapes, is worked out before the clock starts. A
peer's result may have any layout.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import paddle
import torch
from torch.nn import functional

from bench.data import Shape
from bench.steps import RULES
from bench.sweep.arrays import (
    LEARNING_RATE,
    Arguments,
    Call,
    UnableError,
    converted,
    paddle_view,
    torch_view,
    tracked,
    with_backward,
)

BROADCASTS = ("add", "mul", "add_grad", "mul_grad", "tile", "tile_grad", "sum")


def summing_to(library: Any, full: Shape, shape: Shape) -> Callable[[Any], Any]:
    padded = (1,) * (len(full) - len(shape)) + tuple(shape)
    axes = tuple(i for i, (n, m) in enumerate(zip(full, padded, strict=True)) if n != m)
    if not axes:
        return lambda array: array.reshape(shape)
    total = np.add.reduce if library is np else library.sum
    return lambda array: total(array, axes).reshape(shape)


def broadcast(library: Any, op: str, a: Arguments) -> Call:
    """`library` is numpy, torch or paddle, which agree on these names."""
    x, y, grad = a.get("x"), a.get("y"), a.get("grad")
    if op in ("add", "mul"):
        function = library.add if op == "add" else library.multiply
        into = {"out": a["out"]} if "out" in a and library is not paddle else {}
        return partial(function, x, y, **into)
    if op == "tile":
        return partial(library.tile, x, a["times"])
    if op == "sum":
        return partial(np.add.reduce if library is np else library.sum, x, a["axes"], dtype=x.dtype)
    if op == "tile_grad":
        pairs = list(zip(a["times"], a["x_shape"], strict=True))
        split = tuple(n for pair in pairs for n in pair if n != 1)
        kept = tuple(m for count, n in pairs for m in (1,) * (count != 1) + (n,) * (n != 1))
        total, shape = summing_to(library, split, kept), a["x_shape"]
        if split == kept:
            return lambda: grad * 1
        return lambda: total(grad.reshape(split)).reshape(shape)
    shapes = (a["x_shape"], a["y_shape"]) if op == "add_grad" else (x.shape, y.shape)
    to_x, to_y = (summing_to(library, tuple(grad.shape), shape) for shape in shapes)
    if op == "add_grad":
        return lambda: (to_x(grad), to_y(grad))
    return lambda: (to_x(grad * y), to_y(grad * x))


def trained_broadcast(library: Any, op: str, a: Arguments) -> Call:
    leaves = tracked(a)
    return with_backward(broadcast(library, op, a), leaves, a["seed_grad"])


def positions(library: Any, a: Arguments) -> Call:
    """Of the ids in the table. A peer has no hash table, so it searches the sorted keys."""
    ids = a["ids"]
    if "keys" not in a:
        return lambda: ids
    order = a["keys"].argsort()
    ascending = a["keys"][order]
    return lambda: order[library.searchsorted(ascending, ids.ravel())].reshape(ids.shape)


def padding_row(a: Arguments) -> int | None:
    padding = a.get("padding_idx")
    return padding if padding is None or "keys" not in a else a["keys"].tolist().index(padding)


def with_zero_row(a: Arguments) -> None:
    """A peer's lookup gives the padding row as it is, and its users keep that row at zero."""
    if (row := padding_row(a)) is not None:
        a["table"][row] = 0


def numpy_peers(op: str, a: Arguments) -> Iterator[Call]:
    if "seed_grad" in a:
        return
    if op in BROADCASTS:
        yield broadcast(np, op, a)
    elif op == "lookup":
        table, find, out = a["table"], positions(np, a), a.get("out")
        # In its default mode, take() fills a temporary and copies that to `out`.
        yield lambda: table.take(find(), 0, out, "raise" if out is None else "clip")
    elif op == "lookup_grad" and not a["sparse"]:
        yield partial(add_at, a["grad"], a["ids"], a["num_rows"], a.get("padding_idx"))


def add_at(grad: np.ndarray, ids: np.ndarray, height: int, padding: int | None) -> np.ndarray:
    width = grad.shape[-1]
    result = np.zeros((height, width), grad.dtype)
    # It has a fast loop for one dimension only.
    cells = ids if width == 1 else ids[..., None] * width + np.arange(width)
    np.add.at(result.ravel(), cells.ravel(), grad.ravel())
    if padding is not None:
        result[padding] = 0
    return result


def torch_pooled(a: Arguments, **options: Any) -> tuple[Call, Any]:
    """The call, and what scales each bag afterwards in the mode sqrt, which PyTorch lacks."""
    mode, offsets, find = a.get("mode", "sum"), a["offsets"], positions(torch, a)
    pool = partial(
        functional.embedding_bag,
        weight=a["table"],
        offsets=offsets,
        mode="sum" if mode == "sqrt" else mode,
        per_sample_weights=a.get("weights"),
        include_last_offset=True,
        padding_idx=padding_row(a),
        **options,
    )
    if mode != "sqrt":
        return lambda: pool(find()), None
    counted = functional.pad((a["ids"] != a.get("padding_idx", -1)).cumsum(0), (1, 0))
    counts = counted[offsets].diff().clamp(min=1)
    return lambda: pool(find()), counts.double().rsqrt().to(a["table"].dtype)[:, None]


def torch_pooled_grad(op: str, a: Arguments) -> Call:
    """Calls the backward node itself, which spares PyTorch its autograd engine."""
    if op == "pooled_weights_grad":
        a["weights"] = a["grad"].new_ones(a["ids"].shape).requires_grad_()
    else:
        tracked(a)
    pool, scale = torch_pooled(a, sparse=a.get("sparse", False))
    kept, grad = pool(), a["grad"]

    def backward() -> torch.Tensor:
        # rowkit is given no record of where the maxima were, so both must find them.
        result = torch.enable_grad()(pool)() if a.get("mode") == "max" else kept
        grads = result.grad_fn(grad if scale is None else grad * scale)
        found = grads[op == "pooled_weights_grad"] if isinstance(grads, tuple) else grads
        return found.coalesce() if found.is_sparse else found

    return backward


def torch_step(a: Arguments) -> Call:
    table, ids, grad = a["table"], a["ids"].long()[None], a["grad"]
    optimizer = RULES[a["rule"]].peer([table], lr=LEARNING_RATE)

    def step() -> torch.Tensor:
        table.grad = torch.sparse_coo_tensor(ids, grad, table.shape)
        optimizer.step()
        return table

    return step


def torch_layer(module: Any, op: str, a: Arguments) -> Call:
    """`module` is torch.nn or rowkit.torch."""
    options = {"freeze": False, "padding_idx": a.get("padding_idx")}
    if op == "lookup":
        layer, inputs = module.Embedding.from_pretrained(a["table"], **options), [a["ids"]]
    else:
        options |= {"mode": a["mode"], "include_last_offset": True}
        layer = module.EmbeddingBag.from_pretrained(a["table"], **options)
        inputs = [a["ids"], a["offsets"], a.get("weights")]
    return with_backward(partial(layer, *inputs), [layer.weight], a["seed_grad"])


def torch_peers(op: str, arguments: Arguments) -> Iterator[Call]:
    a = converted(arguments, torch_view)
    if op in BROADCASTS:
        yield (trained_broadcast if "seed_grad" in a else broadcast)(torch, op, a)
    elif "seed_grad" in a:
        yield torch_layer(torch.nn, op, a)
    elif op == "lookup":
        table, find = a["table"], positions(torch, a)
        yield lambda: torch.embedding(table, find())
        if (out := a.get("out")) is not None:
            flat = out.view(-1, table.shape[1])
            yield lambda: torch.index_select(table, 0, find().ravel(), out=flat).view_as(out)
    elif op == "lookup_grad":
        grad, ids, height, sparse = a["grad"], a["ids"], a["num_rows"], a["sparse"]
        backward = torch.ops.aten.embedding_backward.default
        summed = partial(backward, grad, ids, height, a.get("padding_idx", -1), False, sparse)
        yield (lambda: summed().coalesce()) if sparse else summed
        if not sparse and "padding_idx" not in a:
            shape, count = (height, grad.shape[-1]), math.prod(ids.shape)
            yield lambda: grad.new_zeros(shape).index_add_(0, ids.ravel(), grad.reshape(count, -1))
    elif op == "pooled_lookup":
        pool, scale = torch_pooled(a)
        yield pool if scale is None else lambda: pool().mul_(scale)
    else:
        yield torch_step(a) if op == "step" else torch_pooled_grad(op, a)


def paddle_layer(module: Any, op: str, a: Arguments) -> Call:
    """`module` is paddle.nn or rowkit.paddle."""
    if op != "lookup":
        raise UnableError("Paddle has no pooled layer")
    layer = module.Embedding(*a["table"].shape, padding_idx=a.get("padding_idx"))
    layer.weight = paddle.nn.Parameter(a["table"])
    return with_backward(partial(layer, a["ids"]), [layer.weight], a["seed_grad"])


def paddle_peers(op: str, arguments: Arguments) -> Iterator[Call]:
    a = converted(arguments, paddle_view)
    if op in BROADCASTS:
        yield (trained_broadcast if "seed_grad" in a else broadcast)(paddle, op, a)
    elif "seed_grad" in a:
        yield paddle_layer(paddle.nn, op, a)
    elif op == "lookup" and "keys" not in a:
        yield partial(paddle.nn.functional.embedding, a["ids"], a["table"], a.get("padding_idx"))


PEERS = {"torch": torch_peers, "numpy": numpy_peers, "paddle": paddle_peers}
