"""The layers' lookups as registered operators, which is how `torch.compile` can hold them."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from rowkit.torch import _plan
from rowkit.torch._backend import PLAIN_TYPES
from rowkit.torch._half import add_sparse
from rowkit.torch._plan import Plan
from rowkit.torch._sparse import empty_gradient, gradients

# The compiler's caches on disk know an operator by its name alone, so the names must change with
# any schema, fake kernel or backward formula here.
_VERSION = f"{zlib.crc32(Path(__file__).read_bytes()):08x}"
_INPUTS = "Tensor ids, Tensor? bags, Tensor? weights"
_PLAN = "int[] indices, str modes, int[] paddings, str? bag_format, bool sparse, bool by_frequency"


def embed(
    plan: Plan, ids: Tensor, bags: Tensor | None, weights: Tensor | None, tables: Sequence[Tensor]
) -> Tensor:
    out: Tensor = _embed(ids, bags, weights, list(tables), *_flattened(plan, tables))
    return out


def renorm(
    plan: Plan,
    ids: Tensor,
    bags: Tensor | None,
    weights: Tensor | None,
    table: Tensor,
    max_norm: float,
    norm_type: float,
) -> None:
    with torch.no_grad():
        _renorm(ids, bags, weights, table, max_norm, norm_type, *_flattened(plan, (table,)))


def _flattened(plan: Plan, tables: Sequence[Tensor]) -> tuple[Any, ...]:
    """A plan as the arguments in `_PLAN`. A compiled backward pass is never fused."""
    return (
        [index for index, _, _ in plan.features],
        " ".join([mode for _, mode, _ in plan.features]),
        [-1 if pad is None else pad % tables[index].shape[0] for index, _, pad in plan.features],
        plan.bag_format,
        plan.sparse,
        plan.by_frequency,
    )


def _plan_of(flat: Sequence[Any]) -> Plan:
    indices, modes, paddings, bag_format, sparse, by_frequency = flat
    pads = [None if pad < 0 else pad for pad in paddings]
    features = list(zip(indices, modes.split(" "), pads, strict=True))
    return Plan(features, bag_format, sparse, False, by_frequency)


def _operator(name: str, schema: str, mutates: Sequence[str] = ()) -> Any:
    return custom_op(f"rowkit::{name}_{_VERSION}", mutates_args=mutates, schema=schema)


def _run_embed(
    ids: Tensor, bags: Tensor | None, weights: Tensor | None, tables: list[Tensor], *flat: Any
) -> Tensor:
    return _plan.result(_plan_of(flat), ids, bags, weights, tables)


def _fake_embed(
    ids: Tensor, bags: Tensor | None, weights: Tensor | None, tables: list[Tensor], *flat: Any
) -> Tensor:
    plan = _plan_of(flat)
    width = sum(tables[index].shape[1] for index, _, _ in plan.features)
    if plan.bag_format is None:
        return tables[0].new_empty((*ids.shape, width))
    count = ids.shape[0] if bags is None else bags.shape[0] - int(plan.bag_format == "offsets")
    return tables[0].new_empty((count // len(plan.features), width))


def _run_table_grads(
    grad: Tensor,
    wanted: list[int],
    ids: Tensor,
    bags: Tensor | None,
    weights: Tensor | None,
    tables: list[Tensor],
    *flat: Any,
) -> list[Tensor]:
    plan = _plan_of(flat)
    terms = _plan.table_terms(plan, grad, ids, bags, weights, tables)
    return gradients([tables[i] for i in wanted], [terms[i] for i in wanted], plan.sparse)


def _fake_table_grads(
    grad: Tensor,
    wanted: list[int],
    ids: Tensor,
    bags: Tensor | None,
    weights: Tensor | None,
    tables: list[Tensor],
    *flat: Any,
) -> list[Tensor]:
    return [_fake_gradient(tables[i], _plan_of(flat).sparse) for i in wanted]


def _fake_gradient(table: Tensor, sparse: bool) -> Tensor:
    """The graph never looks inside a sparse gradient, so its count of rows need not be dynamic."""
    return empty_gradient(table) if sparse else table.new_empty(table.shape)


def _run_weights_grad(
    grad: Tensor, ids: Tensor, bags: Tensor | None, tables: list[Tensor], *flat: Any
) -> Tensor:
    return _plan.weights_grad(_plan_of(flat), grad, ids, bags, tables)


def _run_renorm(
    ids: Tensor,
    bags: Tensor | None,
    weights: Tensor | None,
    table: Tensor,
    max_norm: float,
    norm_type: float,
    *flat: Any,
) -> None:
    _plan.renorm(_plan_of(flat), ids, bags, weights, table, max_norm, norm_type)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ids, bags, weights, ctx.tables, *ctx.flat = inputs
    ctx.save_for_backward(ids, bags, weights, *ctx.tables)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    ids, bags, weights, *tables = ctx.saved_tensors
    weights_grad = None
    if ctx.needs_input_grad[2]:
        weights_grad = _weights_grad(grad, ids, bags, tables, *ctx.flat)
    grads: list[Tensor | None] = [None] * len(tables)
    if wanted := [i for i, needed in enumerate(ctx.needs_input_grad[3]) if needed]:
        summed = _table_grads(grad, wanted, ids, bags, weights, tables, *ctx.flat)
        for i, each in zip(wanted, summed, strict=True):
            is_traced = type(ctx.tables[i]) not in PLAIN_TYPES
            grads[i] = (
                _first_use_only(ctx.tables[i], each) if is_traced and each.is_sparse else each
            )
    return None, None, weights_grad, grads, *[None] * len(ctx.flat)


def _first_use_only(table: Any, grad: Tensor) -> Tensor | None:
    """Keeps autograd from adding two sparse gradients of a table that one graph uses twice.

    Inductor takes such a sum for dense, and fails on it. So autograd gets the first gradient only,
    and a hook on the traced table adds the others through an operator of ours.
    """
    if "_later_grads" in vars(table):
        table._later_grads.append(grad)
        return None
    table._later_grads = []

    def add_later_grads(total: Tensor) -> Tensor:
        handle.remove()
        for later in vars(table).pop("_later_grads"):
            total = _add_grads(total, later, total.is_sparse)
        return total

    handle = table.register_hook(add_later_grads)
    return grad


def _run_add_grads(total: Tensor, grad: Tensor, sparse: bool) -> Tensor:
    """`sparse` is `total`'s layout, which Inductor does not show to a fake kernel."""
    return add_sparse(total, grad) if sparse else (total + grad).contiguous()


_embed = _operator("embed", f"({_INPUTS}, Tensor[] tables, {_PLAN}) -> Tensor")(_run_embed)
_embed.register_fake(_fake_embed)
_embed.register_autograd(_backward, setup_context=_save)

_table_grads = _operator(
    "table_grads", f"(Tensor grad, int[] wanted, {_INPUTS}, Tensor[] tables, {_PLAN}) -> Tensor[]"
)(_run_table_grads)
_table_grads.register_fake(_fake_table_grads)

_weights_grad = _operator(
    "weights_grad", f"(Tensor grad, Tensor ids, Tensor? bags, Tensor[] tables, {_PLAN}) -> Tensor"
)(_run_weights_grad)
_weights_grad.register_fake(lambda grad, ids, *_: grad.new_empty(ids.shape))

_add_grads = _operator("add_grads", "(Tensor total, Tensor grad, bool sparse) -> Tensor")(
    _run_add_grads
)
_add_grads.register_fake(lambda total, _, sparse: _fake_gradient(total, sparse))

_renorm = _operator(
    "renorm",
    f"({_INPUTS}, Tensor(a!) table, float max_norm, float norm_type, {_PLAN}) -> ()",
    mutates=("table",),
)(_run_renorm)
