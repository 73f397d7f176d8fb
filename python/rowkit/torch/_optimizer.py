"""What the optimizers share: their state, its loading, and the step."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.autograd import profiler
from torch.optim import Optimizer
from torch.optim.optimizer import (
    ParamsT,
    StateDict,
    _global_optimizer_post_hooks,
    _global_optimizer_pre_hooks,
)

from rowkit import _core
from rowkit.torch import _fused
from rowkit.torch._backend import allocate, compute_dtype, has_backend, is_replayable
from rowkit.torch._sharded.sharding import sharding_of
from rowkit.torch._sharded.state import distribute_state, localise_state
from rowkit.torch._sparse import Terms, as_matrix, term_of

Rule: TypeAlias = Literal["SGD", "Adagrad", "RowwiseAdagrad", "Adam"]

# Options of PyTorch's optimizers that must stay off. Most would move untouched rows.
_REFUSED = ("momentum", "dampening", "nesterov", "weight_decay", "amsgrad", "differentiable")


def _with_hooks_on_demand(step: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch's wrapper of `step` costs as much as a small step, so it runs only when of use."""
    wrapped = _disable_dynamo(Optimizer.profile_hook_step(step))

    @functools.wraps(step)
    def chosen(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        is_watched = (
            torch.compiler.is_compiling()
            or profiler._is_profiler_enabled
            or self._optimizer_step_pre_hooks
            or self._optimizer_step_post_hooks
            or _global_optimizer_pre_hooks
            or _global_optimizer_post_hooks
        )
        return (wrapped if is_watched else step)(self, *args, **kwargs)

    vars(chosen)["hooked"] = True
    return chosen


class _Batch:
    """The parameters that one call steps, all with the same options and on one device."""

    __slots__ = (
        "arrays",
        "copies",
        "device",
        "grads",
        "options",
        "sparse",
        "states",
        "steps",
        "tables",
    )

    def __init__(self, options: dict[str, Any], device: torch.device) -> None:
        self.options, self.device = options, device
        self.tables: list[Tensor] = []
        self.arrays: list[list[Tensor]] = []
        self.steps: list[int | tuple[int | Tensor, Tensor | None, float, int]] = []
        self.grads: list[Terms | Tensor] = []
        # Those whose step is counted on the host.
        self.states: list[dict[str, Any]] = []
        # (parameter, the rows of its sparse `.grad`), which nothing has checked yet.
        self.sparse: list[tuple[Tensor, Tensor]] = []
        # (parameter, its stepped copy), where no view of it is a matrix.
        self.copies: list[tuple[Tensor, Tensor]] = []


def _batch_for(batches: list[_Batch], options: dict[str, Any], device: torch.device) -> _Batch:
    for batch in batches:
        if batch.options == options and batch.device == device:
            return batch
    batches.append(_Batch(options, device))
    return batches[-1]


class _Loaded:
    """Hides a parameter's state from `Optimizer.load_state_dict`, which would narrow its dtype."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.state = state


class RowOptimizer(Optimizer):
    """Steps each parameter as a matrix whose rows lie along dimension 0."""

    _rule: ClassVar[Rule]
    # The names of the state arrays, sorted.
    _arrays: ClassVar[tuple[str, ...]] = ()

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        super().__init__(params, defaults)
        _fused.optimizers.add(self)

    def _state_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return shape

    def _options(self, group: Mapping[str, Any]) -> dict[str, Any]:
        """What C++ takes of a group. A scheduler may have set any key since the last step."""
        for name in _REFUSED:
            if group.get(name):
                hint = "; there is decoupled_weight_decay" if name == "weight_decay" else ""
                raise ValueError(
                    f"{type(self).__name__}: {name} is {group[name]}, which is not supported{hint}"
                )
        return {
            "lr": float(group["lr"]) if _device_rate(group) is None else 0.0,
            "decoupled_weight_decay": group["decoupled_weight_decay"],
            "seed": group["seed"],
        }

    def _check_group(self, group: Mapping[str, Any]) -> None:
        name = type(self).__name__
        self._check_options(self._options(group))
        # torch.optim.Adam has a flag of this name.
        if group["decoupled_weight_decay"] is True:
            raise ValueError(f"{name}: decoupled_weight_decay is True, expected a rate")
        for key in ("lr_decay", "initial_accumulator_value"):
            if not group.get(key, 0) >= 0:
                raise ValueError(f"{name}: {key} is {group[key]}, expected 0 or more")
        for param in group["params"]:
            if not has_backend(param):
                raise _core.DeviceError(
                    f"{name}: a parameter is on {param.device}, for which rowkit has no back end"
                )
            if param.is_complex() or param.layout != torch.strided:
                raise TypeError(
                    f"{name}: a parameter is {param.dtype} and {param.layout}, "
                    "expected a real, strided one"
                )

    def _check_options(self, options: Mapping[str, Any]) -> None:
        getattr(_core, self._rule)(torch.empty(0, 0, device="cpu"), **options)

    def _new_state(
        self, param: Tensor, group: Mapping[str, Any], saved: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Fresh state, or a checked copy of `saved`."""
        name, shape = type(self).__name__, tuple(self._state_shape(param.shape))
        state: dict[str, Any] = {"step": 0}
        if saved:
            step = float(saved.get("step", 0))
            if step < 0 or not step.is_integer():
                raise ValueError(f"{name}: the saved step is {step}, expected a count")
            state["step"] = int(step)
        if is_replayable(param):
            state["step"] = torch.tensor(state["step"], device=param.device)
        for key in self._arrays:
            given, held = (saved or {}).get(key), self.state.get(param, {}).get(key)
            # torch.distributed.checkpoint loads in place, and there may be no room for a copy.
            if _is_same_array(given, held) and held.shape == shape:
                state[key] = held
                continue
            array = state[key] = allocate(shape, param.device, compute_dtype(param.dtype))
            if not saved:
                array.fill_(group.get("initial_accumulator_value", 0))
            elif isinstance(given, Tensor) and given.shape == shape:
                array.copy_(given.detach())
            else:
                came = (
                    f"has shape {tuple(given.shape)}" if isinstance(given, Tensor) else "is absent"
                )
                raise ValueError(f"{name}: the saved {key} {came}, expected shape {shape}")
        return state

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            self._check_group(param_group)
            self.state.update({p: self._new_state(p, param_group) for p in param_group["params"]})
        except Exception:
            self.param_groups.pop()
            raise

    def state_dict(self) -> StateDict:
        """A step count that is kept on a device is a plain number there, and a shard a DTensor."""

        def with_plain_steps(_: Optimizer, saved: StateDict) -> StateDict:
            states = {
                key: {**state, "step": int(state["step"])} if "step" in state else state
                for key, state in saved["state"].items()
            }
            return distribute_state(self, {**saved, "state": states})

        with self.register_state_dict_post_hook(with_plain_steps, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: StateDict) -> None:
        def hide(_: Optimizer, loaded: StateDict) -> StateDict:
            hidden = {
                key: _Loaded(value) if isinstance(value, Mapping) else value
                for key, value in localise_state(self, loaded)["state"].items()
            }
            return {**loaded, "state": hidden}

        with self.register_load_state_dict_pre_hook(hide):
            super().load_state_dict(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Serves pickle and `load_state_dict`. A failure leaves the optimizer as it was."""
        if "defaults" not in state:
            self._complete_loaded(state["param_groups"], state["state"])
        super().__setstate__(state)
        _fused.optimizers.add(self)

    def _complete_loaded(self, groups: list[dict[str, Any]], states: dict[Any, Any]) -> None:
        for group in groups:
            group.update({key: value for key, value in self.defaults.items() if key not in group})
            self._check_group(group)
            for param in group["params"]:
                loaded = states.get(param)
                saved = loaded.state if isinstance(loaded, _Loaded) else loaded
                states[param] = self._new_state(param, group, saved)
        for key, value in states.items():
            if isinstance(value, _Loaded):
                states[key] = value.state

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none or torch.compiler.is_compiling():
            return super().zero_grad(set_to_none)
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = None

    @_with_hooks_on_demand
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the touched rows of each parameter that has a gradient or fused pairs."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        batches: list[_Batch] = []
        for group in self.param_groups:
            self._collect(group, batches)
        if len(batches) > 1:
            self._check_ahead(batches)
        for batch in batches:
            _core.step_tables(
                self._rule, batch.options, batch.tables, batch.arrays, batch.steps, batch.grads
            )
            for state in batch.states:
                state["step"] += 1
            for param, copy in batch.copies:
                param.detach().copy_(copy.view(param.shape))
        return loss

    def _check_ahead(self, batches: list[_Batch]) -> None:
        """A call checks its own arguments, which is too late once an earlier call has stepped."""
        batches.sort(key=lambda batch: len(batch.sparse), reverse=True)
        for batch in batches[1:]:
            self._check_options(batch.options)
            for param, rows in batch.sparse:
                _core.lookup(rows.new_empty((len(param), 0), dtype=param.dtype), rows)

    def _collect(self, group: dict[str, Any], batches: list[_Batch]) -> None:
        """Adds a group's parameters to the batches, changing none of them."""
        options = self._options(group)
        maximize, lr_decay, names = group["maximize"], group.get("lr_decay"), self._arrays
        device_rate = _device_rate(group)
        for param in group["params"]:
            state = self.state[param]
            if not state:
                state.update(self._new_state(param, group))
            batch = _batch_for(batches, options, param.device)
            grad: Terms | Tensor = _fused.waiting_terms(param)
            if not grad:
                stored = param.grad
                if stored is None:
                    continue
                if stored.is_sparse:
                    term = term_of(stored)
                    batch.sparse.append((param, term[0]))
                    grad = (term,)
                else:
                    grad = stored
            table, arrays = param, [state[name] for name in names]
            if param.dim() != 2:
                table = as_matrix(param)
                if table.data_ptr() != param.data_ptr():
                    batch.copies.append((param, table))
                arrays = [array.view(self._state_shape(table.shape)) for array in arrays]
                grad = as_matrix(grad) if isinstance(grad, Tensor) else grad
            batch.tables.append(table)
            batch.arrays.append(arrays)
            step = state["step"]
            if type(step) is int:
                step += 1
                batch.states.append(state)
            first_row = 0 if (sharding := sharding_of(param)) is None else sharding.rows.start
            is_plain = type(step) is int and device_rate is None and not (lr_decay or first_row)
            batch.steps.append(
                step if is_plain else (step, device_rate, lr_decay or 0.0, first_row)
            )
            batch.grads.append(_negated(table, grad) if maximize else grad)


def _is_same_array(given: Any, held: Tensor | None) -> bool:
    if held is None or not isinstance(given, Tensor):
        return False
    return (given.device, given.dtype) == (held.device, held.dtype) and given.is_set_to(held)


def _device_rate(group: Mapping[str, Any]) -> Tensor | None:
    """A learning rate that only the device reads, so that a captured step follows it."""
    lr = group["lr"]
    return lr if isinstance(lr, Tensor) and is_replayable(lr) else None


def _negated(table: Tensor, grad: Terms | Tensor) -> Terms | Tensor:
    if isinstance(grad, Tensor):
        return -grad.detach()
    rows, values = _core.sparse_grads((table,), (grad,))[0]
    return ((rows, values.neg_()),)
