"""A training step of sharded tables on two ranks, against the fastest of TorchRec's shardings."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from bench import ranks, torchrec
from bench.case import Case, Goal, Settings, Timing
from bench.ceilings import copy_bandwidth
from bench.contest import DisagreementError, agree
from bench.layers import DEFAULT, FUSED, sharded_trainer
from bench.workload import FEATURES, MIXED_HEIGHTS, RAGGED, Batch, Workload

FBGEMM = "required"

GOAL = Goal("Sharded step on 2 ranks, against TorchRec", each=2)
MODES = (DEFAULT, FUSED)

# The batch is that of each rank.
WORKLOADS = [
    Workload((100_000,) * 4, 32, 256, 1, "zipf"),
    Workload(MIXED_HEIGHTS, 16, 2048, 1, "zipf"),
    Workload((50_000,) * FEATURES, 64, 8192, 1, "zipf"),
    Workload((1_000_000,) * 2, 64, 16_384, 1, "zipf"),
    Workload((100_000,) * 8, 32, 1024, RAGGED, "zipf"),
    Workload((1_000_000,) * 2, 64, 4096, 20, "zipf"),
]


def fill(part: Tensor, table: int, first_row: int, first_column: int = 0) -> None:
    """Values that depend only on their place in the whole table."""
    rows = (torch.arange(len(part)) + first_row + table) % 101 / 101
    columns = (torch.arange(part.shape[1]) + first_column) % 7 / 7
    torch.add(rows[:, None], columns, out=part)


def new_steps(work: Workload) -> dict[str, Callable[[tuple[Batch, Any]], Any]]:
    # The same in each rank's columns of each table. The tables' order then does not matter, and
    # column-wise sharding, which keeps a sum for each part of a row, takes the same step.
    part = work.new_gradient()[:, : work.width // ranks.RANKS]
    grad = part.repeat(1, ranks.RANKS * len(work.heights))
    steps = {}
    for mode in MODES:
        tables, step = sharded_trainer(work, grad, mode)
        for index, bag in enumerate(tables.embedding_bags.values()):
            fill(bag.weight.detach(), index, bag.rows.start)
        steps[mode] = lambda batch, step=step: step(batch[0])[0]

    def peer_step(layers: Callable[[Any], Any], batch: tuple[Batch, Any]) -> Any:
        result = layers(batch[1])
        result.values().backward(grad)
        return result

    for sharding in torchrec.SHARDINGS:
        steps[sharding] = partial(peer_step, torchrec.sharded_layers(work, sharding, fill))
    return steps


def time_on_rank(work: Workload, budget: float) -> tuple[dict[str, float], list[str]]:
    """The times, and the contestants whose second step gave another result than the first one's."""
    rng = np.random.default_rng(distributed.get_rank())

    def draw() -> tuple[Batch, Any]:
        batch = work.draw(rng)
        return batch, torchrec.keyed(work, batch)

    steps, batch = new_steps(work), draw()
    results = {name: [step(batch) for _ in range(2)][1] for name, step in steps.items()}
    results |= {name: torchrec.in_order(work, results[name]) for name in torchrec.SHARDINGS}
    expected = results[DEFAULT].detach()
    wrong = [name for name, result in results.items() if not agree(result.detach(), expected)]
    return ranks.median_seconds(steps, draw, budget * len(steps)), wrong


def measure(name: str, work: Workload, settings: Settings) -> list[Timing]:
    outcomes = ranks.run(time_on_rank, work, settings.budget)
    if wrong := [contestant for _, each in outcomes for contestant in each]:
        raise DisagreementError(f"{wrong[0]} disagrees with rowkit")
    seconds = outcomes[0][0]
    peer = min(torchrec.SHARDINGS, key=seconds.__getitem__)
    traffic = ranks.RANKS * work.step_traffic(1 / work.width)
    return [
        Timing(
            case=name,
            mode=mode,
            goal=GOAL,
            size=work.result_bytes,
            seconds=seconds[mode],
            peer=f"TorchRec {peer}",
            speedup=seconds[peer] / seconds[mode],
            bandwidth_share=traffic / seconds[mode] / copy_bandwidth(),
            ceiling=None,
            ceiling_share=None,
            all_seconds=seconds,
        )
        for mode in MODES
    ]


def cases() -> Iterator[Case]:
    for work in WORKLOADS:
        name = f"sharded {work}"
        yield Case(name, partial(measure, name, work))
