"""Converts between rowkit's unsummed gradients and PyTorch's sparse COO tensors."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor

from rowkit import _core

# Parts of one table's gradient, which add up.
Term: TypeAlias = "_core.TableGrad | tuple[Tensor, Tensor]"
Terms: TypeAlias = Sequence[Term]

# PyTorch's own keys for hooks count up from 0.
_HOOK_KEY = -1


def term_of(grad: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and values of a sparse gradient, the values as a matrix."""
    if grad.sparse_dim() != 1:
        raise ValueError(
            f"a sparse gradient has {grad.sparse_dim()} sparse dimensions, expected whole rows"
        )
    values = grad._values()
    return grad._indices(), values if values.dim() == 2 else as_matrix(values)


def as_matrix(tensor: Tensor) -> Tensor:
    """Dimension 0 as the rows; a view where the strides allow one."""
    return tensor.detach().reshape(tensor.shape[:1].numel(), tensor.shape[1:].numel())


def coalesced(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Wraps one result of `_core.sparse_grads`."""
    if rows.numel() == 0:
        # To add to a gradient without rows, PyTorch resizes its arrays, which must be its own.
        rows, values = rows.clone(), values.clone()
    return torch.sparse_coo_tensor(
        rows, values, table.shape, device=values.device, check_invariants=False, is_coalesced=True
    )


def empty_gradient(table: Tensor) -> Tensor:
    """A sparse gradient without rows."""
    rows = torch.empty((1, 0), dtype=torch.int64, device=table.device)
    values = torch.empty((0, table.shape[1]), dtype=table.dtype, device=table.device)
    return coalesced(table, rows, values)


def merged(table: Tensor, terms: Terms) -> Tensor:
    """One table's terms as a coalesced sparse tensor."""
    return coalesced(table, *_core.sparse_grads((table,), (terms,))[0])


def gradients(tables: Sequence[Tensor], terms: Sequence[Terms], sparse: bool) -> list[Tensor]:
    """Sums each table's terms into the tensor that a backward pass returns."""
    if not sparse:
        return _core.dense_grads(tables, terms)
    grads = []
    for table, (rows, values) in zip(tables, _core.sparse_grads(tables, terms), strict=True):
        grads.append(coalesced(table, rows, values))
        if table.requires_grad and table.is_leaf:
            _coalesce_on_arrival(table, rows)
    return grads


def _coalesce_on_arrival(table: Tensor, rows: Tensor) -> None:
    """Autograd drops the coalesced flag as it stores `.grad`, and `.indices()` raises without it.

    The hook lasts for one backward pass, so there is none for `deepcopy` or pickle to lose.
    """
    if table._post_accumulate_grad_hooks is None:
        table._post_accumulate_grad_hooks = OrderedDict()
    table._post_accumulate_grad_hooks[_HOOK_KEY] = partial(_coalesce, rows)


def _coalesce(rows: Tensor, table: Tensor) -> None:
    table._post_accumulate_grad_hooks.pop(_HOOK_KEY, None)
    grad = table.grad
    if grad is None or not grad.is_sparse or grad.is_coalesced() or grad.requires_grad:
        return
    if grad._indices().is_set_to(rows):
        grad._coalesced_(True)
    elif grad.sparse_dim() == 1:
        table.grad = merged(table, (term_of(grad),))
