"""What a layer computes, and its gradients, as calls into C++. Autograd is not involved."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from rowkit import _core
from rowkit.torch._backend import compute_dtype
from rowkit.torch._sparse import Terms

# (index of the table, mode, padding_idx)
Feature: TypeAlias = tuple[int, str, int | None]
BagFormat: TypeAlias = Literal["offsets", "starts", "lengths", "rows"]


class Batch(NamedTuple):
    """A layer's input."""

    ids: Tensor
    bags: Tensor | None = None
    # As in Plan.
    bag_format: BagFormat | None = None
    weights: Tensor | None = None


class Plan(NamedTuple):
    """The arguments of a lookup that are not tensors."""

    features: Sequence[Feature]
    # None is a lookup without pooling: one feature, whose mode is "sum".
    bag_format: BagFormat | None
    sparse: bool
    fused: bool
    # scale_grad_by_freq; one feature, whose mode is not "max".
    by_frequency: bool


def result(
    plan: Plan, ids: Tensor, bags: Tensor | None, weights: Tensor | None, tables: Sequence[Tensor]
) -> Tensor:
    # PyTorch returns the stored row at padding_idx, so a plain lookup is not told of it.
    out: Tensor = (
        _core.lookup(tables[0], ids)
        if plan.bag_format is None
        else _core.pool_features(tables, plan.features, ids, bags, plan.bag_format, weights)
    )
    return out


def table_terms(
    plan: Plan,
    grad: Tensor,
    ids: Tensor,
    bags: Tensor | None,
    weights: Tensor | None,
    tables: Sequence[Tensor],
) -> list[Terms]:
    """Each table's gradient, not yet summed."""
    if plan.by_frequency:
        return [(_scaled_by_frequency(plan, grad, ids, bags, weights, tables[0]),)]
    if plan.bag_format is None:
        return [(_core.lookup_terms(grad, ids, tables[0].shape[0], plan.features[0][2]),)]
    terms = _core.pool_features_terms(
        grad, tables, plan.features, ids, bags, plan.bag_format, weights
    )
    return list(zip(terms))


def _scaled_by_frequency(
    plan: Plan,
    grad: Tensor,
    ids: Tensor,
    bags: Tensor | None,
    weights: Tensor | None,
    table: Tensor,
) -> tuple[Tensor, Tensor]:
    # A 16-bit sum could overflow before its division. No mode here reads the table's values.
    wide = compute_dtype(table.dtype)
    stand_in = (grad.new_zeros((), dtype=wide).expand(table.shape),)
    weights = None if weights is None else weights.to(wide)
    unscaled = plan._replace(by_frequency=False)
    terms = table_terms(unscaled, grad.to(wide), ids, bags, weights, stand_in)
    rows, sums = _core.sparse_grads(stand_in, terms)[0]
    seen, counts = torch.unique(ids, return_counts=True)
    return rows, sums.div_(counts[torch.searchsorted(seen.long(), rows)].T).to(table.dtype)


def weights_grad(
    plan: Plan, grad: Tensor, ids: Tensor, bags: Tensor | None, tables: Sequence[Tensor]
) -> Tensor:
    assert plan.bag_format is not None
    out: Tensor = _core.pool_features_weights_grad(
        grad, tables, plan.features, ids, bags, plan.bag_format
    )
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
    """Scales down, once each, the rows at `ids` whose norm is over `max_norm`."""
    table = table.detach()
    # A lookup of no columns raises for whatever the real one would, before the table changes.
    result(plan, ids, bags, weights, (table[:, :0],))
    rows = torch.unique(ids).long()
    values = _core.lookup(table, rows).to(compute_dtype(table.dtype))
    norms = torch.linalg.vector_norm(values, norm_type, dim=1)
    over = (norms > max_norm).nonzero()[:, 0]
    if len(over) > 0:
        scaled = values[over] * (max_norm / (norms[over, None] + 1e-7))
        table.index_copy_(0, rows[over], scaled.to(table.dtype))
