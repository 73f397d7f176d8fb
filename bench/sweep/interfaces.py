"""Each way of calling rowkit. A function here prepares a workload, and returns the call to time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import rowkit as rk
import rowkit.paddle as rp
import rowkit.torch as rkt

from bench.sweep import cpp
from bench.sweep.arrays import (
    KEY_SPACE,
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
from bench.sweep.peers import paddle_layer, torch_layer


def with_keyed_table(arguments: Arguments) -> Arguments:
    a = dict(arguments)
    if "keys" in a:
        a["table"] = rk.SparseRows(a.pop("keys"), a["table"], KEY_SPACE)
    return a


def functions(op: str, a: Arguments) -> Call:
    if "seed_grad" in a:
        raise UnableError("no autograd")
    if op != "step":
        return partial(getattr(rk, op), **with_keyed_table(a))
    table, ids, grad = a["table"], a["ids"], a["grad"]
    optimizer, height = getattr(rk.optim, a["rule"])(table, lr=LEARNING_RATE), table.shape[0]

    def step() -> Any:
        optimizer.step(rk.SparseRows(ids, grad, height))
        return table

    return step


def front_end(module: Any, layer: Callable[..., Call], op: str, a: Arguments) -> Call:
    """Its own operators and layers where it has them, else the functions on its tensors."""
    if "seed_grad" in a and "table" in a:
        return layer(module, op, a)
    if op not in ("add", "mul", "tile") or "out" in a:
        return functions(op, a)
    forward = partial(getattr(module, op), a["x"], a["times" if op == "tile" else "y"])
    return with_backward(forward, tracked(a), a["seed_grad"]) if "seed_grad" in a else forward


def by_name(op: str, arguments: Arguments) -> Call:
    if "out" in arguments or "seed_grad" in arguments:
        raise UnableError("a node has fresh results, and no autograd")
    a = with_keyed_table(arguments)
    forward = op.removesuffix("_grad")
    attributes: dict[str, Any] = {}

    def operand(name: str, shape: tuple[int, ...]) -> Any:
        """A gradient's node takes the forward inputs, though it may need only their shapes."""
        return a[name] if name in a else rk.tile(a["grad"].ravel()[:1].reshape(()), shape)

    if forward in ("add", "mul"):
        name = f"elementwise_{forward}"
        inputs = {"X": operand("x", a.get("x_shape", ())), "Y": operand("y", a.get("y_shape", ()))}
    elif forward == "tile":
        name, inputs = "expand", {"X": operand("x", a.get("x_shape", ()))}
        attributes = {"expand_times": a["times"]}
    elif forward == "lookup":
        shape = (a["num_rows"], a["grad"].shape[-1]) if "grad" in a else ()
        name, inputs = "lookup_table_v2", {"W": operand("table", shape), "Ids": a["ids"]}
        attributes = {"padding_idx": a.get("padding_idx", -1), "is_sparse": a.get("sparse", False)}
    else:
        raise UnableError("no operator of that name")
    if "grad" in a:
        name, inputs = f"{name}_grad", {**inputs, "Out@GRAD": a["grad"]}
    return partial(rk.run_op, name, inputs, attributes)


INTERFACES: dict[str, Callable[[str, Arguments], Call]] = {
    "C++": cpp.Job,
    "NumPy": functions,
    "run_op": by_name,
    "PyTorch": lambda op, a: front_end(rkt, torch_layer, op, converted(a, torch_view)),
    "Paddle": lambda op, a: front_end(rp, paddle_layer, op, converted(a, paddle_view)),
}
