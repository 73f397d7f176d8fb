"""Runs a layer's lookup as one autograd node."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.compiler import is_dynamo_compiling

from rowkit.torch import _compiled, _plan
from rowkit.torch._fused import can_wait, keep_pairs
from rowkit.torch._half import hand_over
from rowkit.torch._plan import Plan
from rowkit.torch._sparse import Terms, gradients


def embed(
    plan: Plan, ids: Tensor, bags: Tensor | None, weights: Tensor | None, tables: Sequence[Tensor]
) -> Tensor:
    if is_dynamo_compiling():
        return _compiled.embed(plan, ids, bags, weights, tables)
    if torch.is_grad_enabled():
        for tensor in tables if weights is None else (weights, *tables):
            if tensor.requires_grad:
                out: Tensor = _Embed.apply(plan, ids, bags, weights, *tables)
                return out
    return _plan.result(plan, ids, bags, weights, tables)


def renorm(
    plan: Plan,
    ids: Tensor,
    bags: Tensor | None,
    weights: Tensor | None,
    table: Tensor,
    max_norm: float,
    norm_type: float,
) -> None:
    run = _compiled.renorm if is_dynamo_compiling() else _plan.renorm
    run(plan, ids, bags, weights, table, max_norm, norm_type)


class _Embed(Function):
    @staticmethod
    def forward(
        ctx: Any,
        plan: Plan,
        ids: Tensor,
        bags: Tensor | None,
        weights: Tensor | None,
        *tables: Tensor,
    ) -> Tensor:
        ctx.plan = plan
        ctx.tables = tables
        # Saving a table makes backward raise if it has changed since, so only those are saved
        # whose values a gradient depends on.
        if ctx.needs_input_grad[3]:
            read: Sequence[Tensor] = tables
        else:
            read = [tables[index] for index, mode, _ in plan.features if mode == "max"]
        ctx.save_for_backward(ids, bags, weights, *read)
        return _plan.result(plan, ids, bags, weights, tables)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        plan, tables = ctx.plan, ctx.tables
        ids, bags, weights = ctx.saved_tensors[:3]
        needs = ctx.needs_input_grad[3:]
        if torch.is_grad_enabled():
            grads = _differentiable_gradients(plan, needs, grad, ids, bags, weights, tables)
        else:
            grads = _gradients(plan, needs, grad, ids, bags, weights, tables)
        return None, None, None, *grads


def _gradients(
    plan: Plan,
    needs: tuple[bool, ...],
    grad: Tensor,
    ids: Tensor,
    bags: Tensor | None,
    weights: Tensor | None,
    tables: Sequence[Tensor],
) -> list[Tensor | None]:
    """The gradients of `weights` and of each table. `needs` has a flag for each."""
    of_weights = _plan.weights_grad(plan, grad, ids, bags, tables) if needs[0] else None
    trained = needs[1:]
    if True not in trained:
        return [of_weights, *[None] * len(tables)]
    terms = _plan.table_terms(plan, grad, ids, bags, weights, tables)
    return [of_weights, *deliver(plan, trained, tables, terms, grad)]


def deliver(
    plan: Plan,
    trained: Sequence[bool],
    tables: Sequence[Tensor],
    terms: Sequence[Terms],
    grad: Tensor,
) -> list[Tensor | None]:
    """What backward returns for each table, given terms that read `grad`."""
    grads: list[Tensor | None] = [None] * len(tables)
    if False in trained:
        tables, terms = list(compress(tables, trained)), list(compress(terms, trained))
    if plan.fused and can_wait(tables):
        keep_pairs(tables, terms, grad)
    else:
        places = compress(range(len(trained)), trained)
        sums = gradients(tables, terms, plan.sparse)
        is_sparse_half = plan.sparse and grad.dtype == torch.float16
        for place, table, summed in zip(places, tables, sums, strict=True):
            grads[place] = hand_over(table, summed) if is_sparse_half else summed
    return grads


def _differentiable_gradients(
    plan: Plan,
    needs: tuple[bool, ...],
    grad: Tensor,
    ids: Tensor,
    bags: Tensor | None,
    weights: Tensor | None,
    tables: Sequence[Tensor],
) -> list[Tensor | None]:
    """`_gradients` under `create_graph=True`."""
    if plan.bag_format is None and not plan.by_frequency and not plan.sparse:
        padding_idx = plan.features[0][2]
        height = tables[0].shape[0]
        padding = -1 if padding_idx is None else padding_idx % height
        return [None, torch.ops.aten.embedding_dense_backward(grad, ids, height, padding, False)]
    with torch.no_grad():
        grads = _gradients(plan._replace(fused=False), needs, grad, ids, bags, weights, tables)
    return [
        None if each is None else _FirstOrderOnly.apply([each], grad, weights, *tables)
        for each in grads
    ]


class _FirstOrderOnly(Function):
    """Ties a gradient to all that it depends on, and raises if it is differentiated.

    `once_differentiable` does not tie it, so `autograd.grad` would skip its error node.
    """

    @staticmethod
    def forward(ctx: Any, boxed: list[Tensor], *inputs: Tensor | None) -> Tensor:
        return boxed[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> None:
        raise RuntimeError(
            "rowkit has a second derivative only for an Embedding without sparse, fused or "
            "scale_grad_by_freq"
        )
