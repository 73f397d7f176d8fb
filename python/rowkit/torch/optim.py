"""Optimizers that update only the rows that a gradient touches; a dense one touches them all.

Each takes the arguments of its namesake in `torch.optim`, and two more: `decoupled_weight_decay`
first scales a touched row by `1 - lr * decay`, and `seed` keys the stochastic rounding of 16-bit
parameters. `foreach` and `fused` choose among PyTorch's implementations, and have no effect here.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT, StateDict

from rowkit.torch._optimizer import RowOptimizer, Rule

__all__ = ["SGD", "Adagrad", "RowwiseAdagrad", "SparseAdam"]


class SGD(RowOptimizer):
    """`w -= lr * g`. Momentum and `weight_decay` are refused."""

    _rule = "SGD"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: float = 0,
        seed: int = 0,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
            "seed": seed,
        }
        super().__init__(params, defaults)


class Adagrad(RowOptimizer):
    """`s += g * g; w -= lr * g / (sqrt(s) + eps)`. `weight_decay` is refused."""

    _rule: ClassVar[Rule] = "Adagrad"
    _arrays = ("sum",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: float = 0,
        seed: int = 0,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
            "seed": seed,
        }
        super().__init__(params, defaults)

    def _options(self, group: Mapping[str, Any]) -> dict[str, Any]:
        return {**super()._options(group), "eps": group["eps"]}

    def state_dict(self) -> StateDict:
        """Each step count is a tensor there, as in `torch.optim.Adagrad`."""

        def with_tensor_steps(_: object, saved: StateDict) -> StateDict:
            states = {key: _with_tensor_step(state) for key, state in saved["state"].items()}
            return {**saved, "state": states}

        with self.register_state_dict_post_hook(with_tensor_steps, prepend=True):
            return super().state_dict()

    def share_memory(self) -> None:
        """Moves the sums to shared memory, for training from several processes."""
        for state in self.state.values():
            state["sum"].share_memory_()


def _with_tensor_step(state: dict[str, Any]) -> dict[str, Any]:
    if "step" not in state:
        return state
    exact = torch.float32 if state["step"] <= 2**24 else torch.float64
    return {**state, "step": torch.tensor(state["step"], dtype=exact, device="cpu")}


class RowwiseAdagrad(Adagrad):
    """Adagrad with one sum for each row, which grows by the mean of the row's `g * g`."""

    _rule = "RowwiseAdagrad"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-8,
        **options: Any,
    ) -> None:
        super().__init__(
            params, lr, lr_decay, weight_decay, initial_accumulator_value, eps, **options
        )

    def _state_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return shape[:1]


class SparseAdam(RowOptimizer):
    """Adam whose moments change only in touched rows, as `torch.optim.SparseAdam`."""

    _rule = "Adam"
    _arrays = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        *,
        decoupled_weight_decay: float = 0,
        seed: int = 0,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
            "seed": seed,
        }
        super().__init__(params, defaults)

    def _options(self, group: Mapping[str, Any]) -> dict[str, Any]:
        return {**super()._options(group), "betas": group["betas"], "eps": group["eps"]}
