"""A parameter whose sparse gradient waits, unsummed, for one of rowkit's optimizers."""

import weakref
from collections import Counter
from typing import Any

import paddle
from paddle.base.framework import EagerParamBase

from rowkit._core import TableGrad

# How many live rowkit optimizers have each parameter, by its id. They keep it alive.
_claims: Counter[int] = Counter()


def claim(optimizer: object, parameters: list[Any]) -> None:
    """Promises that `optimizer` takes the held gradients of `parameters` while it lives."""
    ids = Counter(map(id, parameters))
    _claims.update(ids)
    weakref.finalize(optimizer, _claims.subtract, ids)


class Held(list[TableGrad]):
    """The terms of one gradient. As with any gradient, a copy of the parameter has none."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, ()


class Table(EagerParamBase):
    """Clearing its gradient drops the held terms; reading it raises, as it would miss them."""

    held: Held

    @staticmethod
    def adopt(parameter: Any) -> bool:
        """Turns a plain parameter into a Table in place, so that ties and optimizers keep it."""
        if type(parameter) is not EagerParamBase:
            return False
        if paddle.distributed.get_world_size() > 1:
            raise NotImplementedError(
                "Embedding: sparse=True is not supported in a distributed job, where the held "
                "gradient would not be reduced over the ranks; use sparse=False"
            )
        parameter.held = Held()
        parameter.__class__ = Table
        return True

    def hold(self, terms: TableGrad) -> None:
        if not _claims[id(self)]:
            raise self._unreachable("and none has this table")
        self.held.append(terms)

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        self.held.clear()
        super().clear_gradient(set_to_zero)

    def _zero_grads(self) -> None:
        self.held.clear()
        super()._zero_grads()

    def _grad_ivar(self) -> Any:
        self._expect_none_held()
        return super()._grad_ivar()

    @property
    def grad(self) -> Any:
        self._expect_none_held()
        return super().grad

    @grad.setter
    def grad(self, value: Any) -> None:
        self.held.clear()
        paddle.Tensor.grad.__set__(self, value)

    @property
    def grad_(self) -> Any:
        self._expect_none_held()
        return super().grad_

    @grad_.setter
    def grad_(self, value: Any) -> None:
        self.held.clear()
        paddle.Tensor.grad_.__set__(self, value)

    def _expect_none_held(self) -> None:
        if self.held:
            raise self._unreachable("and other code cannot read it")

    def _unreachable(self, reason: str) -> RuntimeError:
        return RuntimeError(
            f"Embedding: the sparse gradient of {self.name} is held for the optimizers of "
            f"rowkit.paddle.optim, {reason}; use one of them (with grad_clip= to clip), "
            "or sparse=False"
        )
