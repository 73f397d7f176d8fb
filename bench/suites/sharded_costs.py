"""What sharded training costs each of two ranks: memory beyond its share, and bytes on the wire."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
from torch import distributed

from bench import ranks, resident
from bench.case import Case, RankCost, Settings
from bench.data import F32
from bench.layers import DEFAULT, FUSED, sharded_trainer
from bench.workload import FEATURES, Batch, Workload

STEPS = 8

# The batch is that of each rank.
WORKLOADS = [
    Workload((4_000_000,), 64, 65_536, 1, "zipf"),
    Workload((400_000,) * FEATURES, 16, 8192, 1, "zipf"),
    Workload((2_000_000,) * 2, 64, 4096, 20, "zipf"),
]


def written_bytes() -> int:
    """All that this process has written, to sockets too."""
    (count,) = re.findall(r"wchar: (\d+)", (resident.PROCESS / "io").read_text())
    return int(count)


def needed_bytes(work: Workload, batch: Batch, own: list[range]) -> int:
    """The distinct ids that other ranks hold, their rows, and their gradients."""
    rows = sum(
        np.count_nonzero((ids < held.start) | (ids >= held.stop))
        for ids, held in zip((np.unique(bags.ids) for bags in batch.by_table), own, strict=True)
    )
    return int(rows) * (np.dtype(np.int64).itemsize + 2 * work.width * F32.itemsize)


def costs_on_rank(work: Workload, mode: str) -> tuple[int, int, int]:
    """The rise in memory from before the tables exist, the bytes sent, and those that must be."""
    rng = np.random.default_rng(distributed.get_rank())
    batches, grad = [work.draw(rng) for _ in range(STEPS)], work.new_gradient()
    # PyTorch loads code and starts threads in its first step.
    tiny = Workload((2,), work.width, 1, 1, "uniform")
    sharded_trainer(tiny, tiny.new_gradient(), mode)[1](tiny.draw(rng))

    resident_before, written_before = resident.reset_peak(), written_bytes()
    tables, step = sharded_trainer(work, grad, mode)
    for batch in batches:
        step(batch)
    rise, sent = resident.status_bytes("VmHWM") - resident_before, written_bytes() - written_before
    own = [bag.rows for bag in tables.embedding_bags.values()]
    return rise, sent, sum(needed_bytes(work, batch, own) for batch in batches)


def measure(name: str, work: Workload, _: Settings) -> list[RankCost]:
    # Row-wise Adagrad keeps one value for each row.
    share = (work.table_bytes + sum(work.heights) * F32.itemsize) // ranks.RANKS
    batch = 2 * (sum(rows.ids_bytes + rows.batch_bytes for rows in work.rows) + work.result_bytes)
    costs = []
    for mode in (DEFAULT, FUSED):
        rises, sent, needed = zip(*ranks.run(costs_on_rank, work, mode), strict=True)
        costs.append(RankCost(name, mode, share, max(rises) - share, batch, sum(sent), sum(needed)))
    return costs


def cases() -> Iterator[Case]:
    if resident.is_measurable():
        for work in WORKLOADS:
            name = f"rank {work}"
            yield Case(name, partial(measure, name, work))
