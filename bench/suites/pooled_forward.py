"""Pooled lookup through the layers, without gradients, against the faster of PyTorch and FBGEMM."""

from collections.abc import Iterator
from functools import partial

import torch

from bench import fbgemm
from bench.case import Case, Goal, Settings, timed
from bench.contest import Contest, Contestant
from bench.layers import rowkit_layers, torch_layers
from bench.workload import FEATURES, LARGE_STEPS, Workload

FBGEMM = "optional"

WORKLOADS = [
    *(work for work in LARGE_STEPS if work.bag is not None),
    Workload((1000,), 64, 256, 1, "zipf"),
    Workload((100_000,), 128, 256, 20, "uniform"),
    Workload((10_000_000,), 16, 16_384, 20, "uniform"),
    Workload((10_000,) * FEATURES, 16, 256, 1, "uniform"),
    Workload((100_000,) * FEATURES, 64, 1024, 20, "zipf"),
]


def contest(work: Workload, _: Settings) -> Contest:
    # A copy each, as FBGEMM must have: a shared table would stay in cache for its sharers alone.
    ours = rowkit_layers(work, work.new_tables())
    peers = {"torch": torch_layers(work, work.new_tables(), sparse=False)}
    if fbgemm.is_installed():
        peers["FBGEMM"] = fbgemm.training_layers(work)
        peers["FBGEMM serving"] = fbgemm.serving_layers(work)
    # Only for a frozen table does PyTorch skip the bookkeeping of a backward pass.
    for table in (*ours.tables, *peers["torch"].tables):
        table.requires_grad_(False)
    return work.contest(
        [Contestant("rowkit", ours.forward)],
        [Contestant(name, layers.forward) for name, layers in peers.items()],
        work.forward_traffic,
    )


def cases() -> Iterator[Case]:
    peers = "PyTorch and FBGEMM" if fbgemm.is_installed() else "PyTorch alone"
    goal = Goal(f"Pooled forward, against {peers}", 1.2, each=0.95)
    for work in WORKLOADS:
        case = timed(f"pooled {work}", partial(contest, work), goal)
        # FBGEMM's training layer has no CPU kernel under inference_mode.
        yield Case(case.name, torch.no_grad()(case.measure))
