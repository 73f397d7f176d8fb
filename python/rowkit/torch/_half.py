"""PyTorch cannot add two sparse float16 tensors on the CPU, so autograd must never be asked to."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from rowkit.torch._backend import compute_dtype
from rowkit.torch._fused import is_plain_backward


def add_sparse(total: Tensor, grad: Tensor) -> Tensor:
    """`total + grad` for a sparse `grad` of any float dtype."""
    if not total.is_sparse:
        return total + grad
    wide = compute_dtype(total.dtype)
    return (total.to(wide) + grad.to(wide)).to(total.dtype)


def hand_over(table: Tensor, grad: Tensor) -> Tensor | None:
    """What a backward pass should return for a sparse float16 gradient.

    Autograd gets the table's first gradient only. Just before it stores that one, the later ones
    and the stored `.grad` are added to it.
    """
    # Otherwise nothing may be stored, or a hook has to see the whole gradient first.
    if not (is_plain_backward() and table.is_leaf and table.requires_grad) or table._backward_hooks:
        return grad
    node: Any = get_gradient_edge(table).node
    task = torch._C._current_graph_task_id()
    notes, key = node.metadata, ("rowkit", task)
    if key in notes:
        notes[key].append(grad)
        return None
    notes[key] = []

    def add_the_rest(arrived: Sequence[Tensor]) -> tuple[Tensor] | None:
        # A reentrant checkpoint runs a backward pass of its own in between.
        if torch._C._current_graph_task_id() != task:
            return None
        handle.remove()
        total, rest = arrived[0], notes.pop(key)
        if (stored := table.grad) is not None and stored.is_sparse:
            rest.append(stored)
            table.grad = None
        for each in rest:
            total = add_sparse(total, each)
        return (total,)

    handle = node.register_prehook(add_the_rest)
    return grad
