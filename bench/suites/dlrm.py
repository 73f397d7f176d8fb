"""A whole DLRM-style step: pooled tables, an MLP, a loss and Adagrad, against its torch.nn twin."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import rowkit.torch as rkt
import torch
from torch import Tensor, nn

from bench.case import Case, Goal, Settings, timed
from bench.contest import Contest, Contestant, DisagreementError
from bench.layers import DEFAULT, FUSED, Layers, rowkit_layers, torch_layers
from bench.workload import FEATURES, Batch, Workload

GOAL = Goal("DLRM-style step", 3)
WORKLOADS = [Workload((100_000,) * FEATURES, 64, 1024, 20, ids) for ids in ("uniform", "zipf")]

TABLE_SCALE = 0.01
LEARNING_RATE = 0.002
# The labels are random, so the loss falls only by learning a few batches by heart.
CURVE_BATCHES = 2
CURVE_EPOCHS = 4
CURVE_TOLERANCE = 1e-3


def small_tables(work: Workload) -> list[Tensor]:
    return [table.mul_(TABLE_SCALE) for table in work.new_tables()]


def new_mlp(work: Workload) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(work.result_width, 256),
        nn.ReLU(),
        nn.Linear(256, 128),
        nn.ReLU(),
        nn.Linear(128, 1),
    )


def model_step(
    layers: Layers, mlp: nn.Module, optimizers: Sequence[torch.optim.Optimizer], clicks: Tensor
) -> Callable[[Batch], Tensor]:
    def step(batch: Batch) -> Tensor:
        loss = nn.functional.binary_cross_entropy_with_logits(mlp(layers.forward(batch)), clicks)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    return step


def rowkit_model(work: Workload, clicks: Tensor, mode: str) -> Contestant:
    layers, mlp = rowkit_layers(work, small_tables(work), fused=mode == FUSED), new_mlp(work)
    optimizer = rkt.optim.Adagrad([*layers.tables, *mlp.parameters()], LEARNING_RATE)
    return Contestant("rowkit", model_step(layers, mlp, [optimizer], clicks), mode)


def torch_model(work: Workload, clicks: Tensor) -> Contestant:
    layers, mlp = torch_layers(work, small_tables(work), sparse=True), new_mlp(work)
    # PyTorch's fastest Adagrad takes dense gradients only.
    optimizers = [
        torch.optim.Adagrad(layers.tables, LEARNING_RATE),
        torch.optim.Adagrad(mlp.parameters(), LEARNING_RATE, fused=True),
    ]
    return Contestant("torch", model_step(layers, mlp, optimizers, clicks))


def check_loss_curves(ours: Sequence[Contestant], twin: Contestant, work: Workload) -> None:
    rng = np.random.default_rng(1)
    batches = [work.draw(rng) for _ in range(CURVE_BATCHES)] * CURVE_EPOCHS
    expected, *curves = (np.array([float(c.run(b)) for b in batches]) for c in (twin, *ours))
    for contestant, curve in zip(ours, curves, strict=True):
        if not np.allclose(curve, expected, rtol=0, atol=CURVE_TOLERANCE):
            raise DisagreementError(f"the losses of {contestant} are {curve}, not {expected}")


def contest(work: Workload, _: Settings) -> Contest:
    clicks = torch.from_numpy(np.random.default_rng(0).integers(2, size=(work.batch, 1))).float()
    ours = [rowkit_model(work, clicks, mode) for mode in (DEFAULT, FUSED)]
    twin = torch_model(work, clicks)
    check_loss_curves(ours, twin, work)
    return work.contest(ours, [twin], work.step_traffic(states=1))


def cases() -> Iterator[Case]:
    for work in WORKLOADS:
        yield timed(f"DLRM {work}", partial(contest, work), GOAL)
