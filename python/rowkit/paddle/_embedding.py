"""The embedding layer."""

from dataclasses import dataclass
from typing import Any

import paddle
from paddle.autograd import PyLayer

from rowkit import _core
from rowkit.paddle._autograd import expect_unchanged, refuse_second_derivative, untraced, version_of
from rowkit.paddle._table import Table


class Embedding(paddle.nn.Embedding):
    """`paddle.nn.Embedding`. With `sparse=True` it needs an optimizer of `rowkit.paddle.optim`."""

    def forward(self, x: Any = None, *, input: Any = None) -> Any:
        ids = input if x is None else x
        return self._look_up(ids) if paddle.in_dynamic_mode() else super().forward(ids)

    @untraced
    def _look_up(self, ids: Any) -> Any:
        weight, padding_idx = self.weight, self._padding_idx
        if not weight.place.is_cpu_place():
            return super().forward(ids)
        if self._max_norm or self._scale_grad_by_freq:
            # Paddle's own code follows, and must not change the table if an id is bad.
            _core.lookup(weight, ids, padding_idx=padding_idx)
            if self._scale_grad_by_freq:
                return super().forward(ids)
            if ids.size > 0:
                paddle.nn.functional.embedding_renorm_(
                    ids.flatten(), weight, self._max_norm, self._norm_type
                )
        if weight.stop_gradient or not paddle.is_grad_enabled():
            return _core.lookup(weight, ids, padding_idx=padding_idx)
        holds = self._sparse and (type(weight) is Table or Table.adopt(weight))
        call = _Call(weight, ids, version_of(ids), padding_idx, holds)
        return _Lookup.apply(_ANCHOR if holds else weight, call)


# Stands in the graph for a table that holds its gradient. `paddle.grad` then reports the table as
# unreachable, where it would otherwise leave terms behind for the next step.
_ANCHOR = paddle.to_tensor(0.0, place="cpu", stop_gradient=False)


@dataclass(slots=True)
class _Call:
    """Arguments that PyLayer must not take for inputs, as it does tensors in a tuple."""

    table: Any
    ids: Any
    ids_version: int
    padding_idx: int | None
    holds: bool


class _Lookup(PyLayer):
    @staticmethod
    def forward(ctx: Any, _source: Any, call: _Call) -> Any:
        ctx.call = call
        return _core.lookup(call.table, call.ids, padding_idx=call.padding_idx)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        call: _Call = ctx.call
        refuse_second_derivative("Embedding")
        expect_unchanged("Embedding", "ids", call.ids, call.ids_version)
        height = call.table.shape[0]
        if not call.holds:
            return _core.lookup_grad(grad, call.ids, height, padding_idx=call.padding_idx)
        # A view owns the memory too, which Paddle can take from `grad` by clearing a retained one.
        view = paddle._C_ops.reshape(grad, grad.shape)
        call.table.hold(_core.lookup_terms(view, call.ids, height, call.padding_idx))
        return None
