"""What the optimizers share: a step that hands all parameters to rowkit in few calls."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import paddle

from rowkit import _core
from rowkit.paddle._gradients import Pairs, as_rows, clipped, densified, gradients_of, is_sparse
from rowkit.paddle._table import claim

# A step number so late that rowkit's bias correction is exactly 1. Paddle keeps Adam's as running
# products, so Adam folds those into the options, and the number only keys the stochastic rounding.
_LATE = 1 << 62
_STEPS_KEY = "rowkit_steps"
_HALVES = (paddle.float16, paddle.bfloat16)
_NO_ATTRIBUTES: dict[str, float] = {}

Powers = tuple[Any, ...]


@dataclass(slots=True)
class Slot:
    """One parameter's state."""

    # Two-dimensional views of Paddle's accumulators.
    arrays: list[Any]
    # Adam's powers of its betas, for the next step.
    powers: Powers = ()


@dataclass(slots=True)
class _Batch:
    """The parameters that share their options in a step."""

    options: dict[str, Any]
    next_powers: Powers
    tables: list[Any]
    slots: list[Slot]
    grads: list[Any]


class Optimizer(paddle.optimizer.Optimizer):
    """Comes before its Paddle namesake among a class's bases, and replaces that one's step.

    The constructor, groups, schedulers and accumulators remain Paddle's.
    """

    _rule: ClassVar[Literal["SGD", "Adagrad", "Adam"]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Takes the arguments of the namesake."""
        if not paddle.in_dynamic_mode():
            raise NotImplementedError(f"{self._rule}: static mode is not supported")
        super().__init__(*args, **kwargs)
        self._slots: dict[int, Slot] = {}
        self._steps = 0
        self._refuse_options()
        # Paddle's alias is a reference cycle, through which a dropped optimizer would keep claims.
        del self.clear_gradients
        claim(self, self._all_parameters())

    def _new_slot(self, parameter: Any) -> Slot:
        return Slot([])

    def _settings(self, lr: float, powers: Powers) -> tuple[dict[str, Any], Powers]:
        """The options of `step_tables` in the current group, and the powers after that step."""
        return {"lr": lr}, ()

    def _write_back(self) -> None:
        """Brings the accumulators up to date with what only the slots have."""

    def _prepared(self, parameter: Any, grad: Any) -> Any:
        """The clipped gradient, as the update is to see it."""
        if self.regularization is None and getattr(parameter, "regularizer", None) is None:
            return grad
        with paddle.no_grad():
            return self._create_regularization_of_grad(
                parameter, densified(parameter, grad), self.regularization
            )

    def step(self) -> None:
        self._step(self._groups())

    def minimize(
        self,
        loss: Any,
        startup_program: Any = None,
        parameters: Any = None,
        no_grad_set: Any = None,
    ) -> tuple[list[Any], Pairs]:
        """A step, as in Paddle's dynamic mode. The pairs returned are those of dense gradients."""
        groups = self._groups()
        if parameters:
            chosen = set(map(id, parameters))
            groups = [{**g, "params": [p for p in g["params"] if id(p) in chosen]} for g in groups]
        return [], [
            pair for pairs in self._step(groups) for pair in pairs if not is_sparse(pair[1])
        ]

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        self.clear_grad(set_to_zero)

    def state_dict(self) -> dict[str, Any]:
        self._write_back()
        state: dict[str, Any] = super().state_dict()
        if any(parameter.dtype in _HALVES for parameter in self._all_parameters()):
            state[_STEPS_KEY] = paddle.to_tensor([self._steps], "int64")
        return state

    def set_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = dict(state_dict)
        steps = state.pop(_STEPS_KEY, [0])
        # Loading may move the accumulators' memory, and may fail before it has set them all.
        self._write_back()
        self._slots.clear()
        super().set_state_dict(state)
        self._steps = int(steps[0])

    load_state_dict = set_state_dict

    def _add_param_group(self, param_group: dict[str, Any]) -> None:
        super()._add_param_group(param_group)
        claim(self, param_group["params"])

    def _groups(self) -> list[dict[str, Any]]:
        groups: list[Any] = self._param_groups
        if groups and isinstance(groups[0], dict):
            return groups
        return [{"params": groups, "grad_clip": self._grad_clip}]

    def _all_parameters(self) -> list[Any]:
        return [parameter for group in self._groups() for parameter in group["params"]]

    def _refuse_options(self) -> None:
        if getattr(self, "_amsgrad", False):
            raise NotImplementedError(f"{self._rule}: amsgrad=True is not supported")
        if self._multi_precision and any(p.dtype in _HALVES for p in self._all_parameters()):
            raise NotImplementedError(
                f"{self._rule}: multi_precision=True is not supported; without it, a 16-bit "
                "parameter has float32 state and its updates are rounded stochastically"
            )

    def _accumulator(self, name: str, parameter: Any, fill: float = 0, shape: Any = None) -> Any:
        """Paddle's accumulator of that name; at first use, a new or a loaded one."""
        dtype = paddle.float32 if parameter.dtype in _HALVES else parameter.dtype
        with paddle.no_grad():
            return self._add_accumulator(name, parameter, dtype, fill, shape)

    def _step(self, groups: list[dict[str, Any]]) -> list[Pairs]:
        found = [gradients_of(group["params"]) for group in groups]
        if self._auxiliary_vars and self._scaler_skips(found):
            return found
        # Every group is planned first, so that a refusal leaves all parameters as they were.
        batches = [b for g, pairs in zip(groups, found, strict=True) for b in self._plan(g, pairs)]
        self._steps += 1
        for batch in batches:
            states = [slot.arrays for slot in batch.slots]
            steps = [_LATE + self._steps] * len(states)
            _core.step_tables(self._rule, batch.options, batch.tables, states, steps, batch.grads)
            for slot in batch.slots:
                slot.powers = batch.next_powers
        return found

    def _scaler_skips(self, found: list[Pairs]) -> bool:
        """Answers a GradScaler, which leaves a tensor in `found_inf` and reads back a bool."""
        found_inf = self._get_auxiliary_var("found_inf")
        if not isinstance(found_inf, paddle.Tensor):
            return False
        self._set_auxiliary_var("found_inf", bool(found_inf))
        if any(getattr(parameter, "held", None) for pairs in found for parameter, _ in pairs):
            raise NotImplementedError(
                f"{self._rule}: GradScaler cannot unscale a held sparse gradient; use sparse=False"
            )
        return bool(found_inf)

    def _plan(self, group: dict[str, Any], pairs: Pairs) -> list[_Batch]:
        self._update_param_group(group)
        if group["grad_clip"] is not None:
            pairs = clipped(group["grad_clip"], pairs)
        lr = self.get_lr()
        batches: dict[Any, _Batch] = {}
        for parameter, grad in pairs:
            slot = self._slots.get(id(parameter)) or self._add_slot(parameter)
            scale = getattr(parameter, "optimize_attr", _NO_ATTRIBUTES).get("learning_rate", 1.0)
            batch = batches.get((scale, slot.powers))
            if batch is None:
                batch = _Batch(*self._settings(lr * scale, slot.powers), [], [], [])
                batches[scale, slot.powers] = batch
            grad = self._prepared(parameter, grad)
            batch.tables.append(self._table_of(parameter))
            batch.slots.append(slot)
            batch.grads.append(grad if is_sparse(grad) else as_rows(grad))
        return list(batches.values())

    def _add_slot(self, parameter: Any) -> Slot:
        # `amp.decorate` turns multi_precision on after the constructor.
        self._refuse_options()
        slot = self._slots[id(parameter)] = self._new_slot(parameter)
        return slot

    def _table_of(self, parameter: Any) -> Any:
        table = as_rows(parameter)
        if table is not parameter and table.data_ptr() != parameter.data_ptr():
            raise ValueError(
                f"{self._rule}: {parameter.name} is strided, expected it to be contiguous"
            )
        return table
