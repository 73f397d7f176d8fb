"""Gradient clipping over dense, sparse and fused gradients."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from rowkit import _core
from rowkit.torch._backend import FLOATS, compute_dtype, has_backend
from rowkit.torch._fused import replace_terms, waiting_terms
from rowkit.torch._sharded.collectives import from_each_rank
from rowkit.torch._sharded.sharding import sharding_of
from rowkit.torch._sparse import merged, term_of


@torch.no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """As `torch.nn.utils.clip_grad_norm_`, for any mix of dense, sparse and fused gradients.

    Repeated rows are summed first. Returns the norm before clipping, in float32 at least.
    `foreach` has no effect. With sharded tables, every rank must call it, and gets the norm over
    all of their shards.
    """
    norm_type = float(norm_type)
    if not norm_type >= 0:
        raise ValueError(f"clip_grad_norm_: norm_type is {norm_type}, expected 0 or more")
    params = [parameters] if isinstance(parameters, Tensor) else dict.fromkeys(parameters)
    arrays: list[Tensor] = []
    norms: list[Tensor] = []
    shard_norms: dict[Any, list[Tensor]] = {}
    for param in params:
        values, sharding = _values_of(param), sharding_of(param)
        if values is not None and values.numel():
            arrays.append(values)
        elif sharding is None:
            continue
        else:  # other ranks may have rows of it
            values = param.new_zeros(1)
        among = norms if sharding is None else shard_norms.setdefault(sharding.group, [])
        among.append(torch.linalg.vector_norm(values, norm_type, dtype=compute_dtype(values.dtype)))
    for group, own in shard_norms.items():
        norms.extend(torch.linalg.vector_norm(from_each_rank(group, own), norm_type, dim=0))
    if not norms:
        return torch.tensor(0.0)
    stacked = torch.stack([norm.to(norms[0].device) for norm in norms])
    total: Tensor = torch.linalg.vector_norm(stacked, norm_type)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"clip_grad_norm_: the total norm of order {norm_type} is non-finite ({total.item()}), "
            "so the gradients cannot be clipped"
        )
    scale = (float(max_norm) / (total + 1e-6)).clamp(max=1)
    if not scale.is_cpu:  # reading it would wait for the device
        for values in arrays:
            values.mul_(scale.to(values.device))
    elif (factor := scale.item()) != 1:
        for values in arrays:
            values.mul_(factor)
    return total


def _values_of(param: Tensor) -> Tensor | None:
    """The array that holds a parameter's gradient, after summing its repeated rows."""
    if terms := waiting_terms(param):
        summed = _core.sparse_grads((param,), (terms,))[0]
        replace_terms(param, summed)
        values: Tensor = summed[1]
        return values
    grad = param.grad
    if grad is None or not grad.is_sparse:
        return grad
    if not grad.is_coalesced():
        is_table = grad.sparse_dim() == grad.dense_dim() == 1 and grad.dtype in FLOATS
        if is_table and has_backend(grad):
            grad = merged(param, (term_of(grad),))
        else:
            grad = grad.coalesce()
        param.grad = grad
    return grad._values()
