"""Drop-ins for `paddle.optimizer`'s SGD, Adagrad and Adam, for sparse and dense gradients."""

import math
from typing import Any

import paddle

from rowkit.paddle._gradients import as_rows, densified, is_sparse
from rowkit.paddle._optimizer import Optimizer, Powers, Slot

__all__ = ["SGD", "Adagrad", "Adam"]


def _number(option: Any) -> float:
    """Paddle takes a tensor of one element too, and reads it at each step."""
    return float(option.item() if isinstance(option, paddle.Tensor) else option)


class SGD(Optimizer, paddle.optimizer.SGD):
    """`paddle.optimizer.SGD`."""

    _rule = "SGD"


class Adagrad(Optimizer, paddle.optimizer.Adagrad):
    """`paddle.optimizer.Adagrad`."""

    _rule = "Adagrad"

    def _new_slot(self, parameter: Any) -> Slot:
        moment = self._accumulator(self._moment_acc_str, parameter, self.initial_accumulator_value)
        return Slot([as_rows(moment)])

    def _settings(self, lr: float, powers: Powers) -> tuple[dict[str, Any], Powers]:
        return {"lr": lr, "eps": _number(self._epsilon)}, ()


class Adam(Optimizer, paddle.optimizer.Adam):
    """`paddle.optimizer.Adam`. As there, only `lazy_mode=True` leaves untouched rows alone."""

    _rule = "Adam"

    def _write_back(self) -> None:
        for parameter in self._all_parameters():
            if slot := self._slots.get(id(parameter)):
                for stored, power in zip(self._stored_powers(parameter), slot.powers, strict=True):
                    stored.set_value(power.reshape(1))

    def _stored_powers(self, parameter: Any) -> list[Any]:
        betas = {self._beta1_pow_acc_str: self._beta1, self._beta2_pow_acc_str: self._beta2}
        return [self._accumulator(name, parameter, _number(b), [1]) for name, b in betas.items()]

    def _new_slot(self, parameter: Any) -> Slot:
        names = self._moment1_acc_str, self._moment2_acc_str
        moments = [as_rows(self._accumulator(name, parameter)) for name in names]
        # NumPy scalars multiply in the accumulators' precision, so a resumed run has the same bits.
        return Slot(moments, tuple(power.numpy()[0] for power in self._stored_powers(parameter)))

    def _settings(self, lr: float, powers: Powers) -> tuple[dict[str, Any], Powers]:
        betas = _number(self._beta1), _number(self._beta2)
        first, second = powers
        root = math.sqrt(1 - float(second))
        rate = lr * root / (1 - float(first))
        options = {"lr": rate, "betas": betas, "eps": _number(self._epsilon) * root}
        return options, (first * type(first)(betas[0]), second * type(second)(betas[1]))

    def _prepared(self, parameter: Any, grad: Any) -> Any:
        if not self._lazy_mode:
            return super()._prepared(parameter, densified(parameter, grad))
        if is_sparse(grad) and (self.regularization or parameter.regularizer):
            raise NotImplementedError(
                f"Adam: weight_decay touches every row of {parameter.name}, and lazy_mode=True "
                "must not; give that table a parameter group without it"
            )
        return super()._prepared(parameter, grad)
