"""Fused mode: a table's gradient waits as (ids, output gradient) pairs until the step."""

import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.optim import Optimizer

from rowkit.torch._sharded.sharding import sharding_of
from rowkit.torch._sparse import Term, Terms, empty_gradient, merged, term_of

# Every live rowkit optimizer.
optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()

_stored_grad: Any = torch._C.TensorBase.grad
# False inside autograd.grad() and backward(inputs=...).
is_plain_backward: Callable[[], bool] = torch.autograd._is_checkpoint_valid


class FusedTable(nn.Parameter):
    """The class that a Parameter takes when it first gets pairs.

    PyTorch has no hook for `Module.zero_grad`, `GradScaler.unscale_` or `p.grad = None`. They act
    through `.grad` alone, so this property is the one place where the pairs can follow them.
    """

    _terms: tuple[Term, ...] = ()
    # The output gradients that the terms read, and the version of each at the time.
    _sources: tuple[tuple[Tensor, int], ...] = ()
    _holder: weakref.ref[Optimizer] | None = None

    @property
    def grad(self) -> Tensor | None:
        """None while pairs wait, except for callers that would skip the table on seeing None."""
        if self._terms:
            caller = sys._getframe(1)
            if caller.f_code.co_name == "zero_grad":
                self._forget_pairs()
            elif _stored_grad.__get__(self) is not None or _is_pytorch(caller.f_globals):
                self._sum_pairs()
        stored: Tensor | None = _stored_grad.__get__(self)
        return stored

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        _stored_grad.__set__(self, value)
        self._terms = self._sources = ()

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    def __getstate__(self) -> dict[str, Any]:
        """Like `.grad`, the pairs are not pickled."""
        return {k: v for k, v in vars(self).items() if k not in ("_terms", "_sources", "_holder")}

    def _checked_terms(self) -> tuple[Term, ...]:
        for source, version in self._sources:
            if source._version != version:
                raise RuntimeError(
                    "the output gradient of a layer with fused=True was changed in place after "
                    "backward, by the caller or as part of another parameter's .grad; "
                    "use fused=False for this layer"
                )
        return self._terms

    def _forget_pairs(self) -> None:
        """Leaves a gradient without rows, for the caller to drop or to keep as a zero one."""
        stored = _stored_grad.__get__(self)
        self.grad = empty_gradient(self) if stored is None else stored

    def _sum_pairs(self) -> None:
        """Makes `.grad` what it would be without fusing."""
        terms = self._checked_terms()
        stored = _stored_grad.__get__(self)
        if stored is not None and stored.is_sparse:
            terms, stored = (term_of(stored), *terms), None
        total = merged(self, terms)
        self.grad = total if stored is None else stored.add_(total)


def _is_pytorch(module_globals: dict[str, Any]) -> bool:
    return str(module_globals.get("__name__")).startswith("torch.")


def can_wait(tables: Sequence[Tensor]) -> bool:
    """Whether the running backward pass may leave pairs, nobody being there to see a gradient."""
    if not is_plain_backward():
        return False
    # In a process group, only a shard can tell that its gradient is not still to be averaged.
    is_in_group = distributed.is_available() and distributed.is_initialized()
    for table in tables:
        if is_in_group and sharding_of(table) is None:
            return False
        if type(table) is not FusedTable and type(table) is not nn.Parameter:
            return False
        if table._backward_hooks or table._post_accumulate_grad_hooks or not table.requires_grad:
            return False
    return True


def keep_pairs(tables: Sequence[Any], terms: Sequence[Terms], grad: Tensor) -> None:
    """Adds to the pairs of tables that `can_wait`. The terms go on reading `grad`."""
    for table in tables:
        if type(table) is not FusedTable or table._holder is None or table._holder() is None:
            holder = _holder_of(table)
            table.__class__ = FusedTable
            table._holder = weakref.ref(holder)
    source = ((grad, grad._version),)
    for table, added in zip(tables, terms, strict=True):
        table._terms += tuple(added)
        table._sources += source


def _holder_of(table: Tensor) -> Optimizer:
    for optimizer in optimizers:
        if any(held is table for group in optimizer.param_groups for held in group["params"]):
            return optimizer
    raise RuntimeError(
        f"a table of shape {tuple(table.shape)} has fused=True, but no optimizer of "
        "rowkit.torch.optim holds it, so its gradient would be lost; give it to one, freeze it, "
        "or use fused=False"
    )


def waiting_terms(param: Tensor) -> Terms:
    """A parameter's whole gradient, if it has pairs and no dense `.grad`. Else `.grad` has it."""
    if type(param) is not FusedTable or not param._terms:
        return ()
    stored = _stored_grad.__get__(param)
    if stored is None:
        return param._checked_terms()
    return (term_of(stored), *param._checked_terms()) if stored.is_sparse else ()


def replace_terms(table: Any, term: Term) -> None:
    """Makes `term`, which reads no output gradient, the whole gradient of a fused table."""
    table.grad = None
    table._terms = (term,)
