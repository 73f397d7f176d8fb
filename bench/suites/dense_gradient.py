"""Forward and backward with a dense gradient, against nn.Embedding and nn.EmbeddingBag."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from bench.case import Case, Goal, Settings, timed
from bench.contest import Contest, Contestant
from bench.layers import Layers, rowkit_layers, torch_layers
from bench.workload import FEATURES, RAGGED, Batch, Workload

GOAL = Goal("Layer forward and backward, dense gradient", 3)

# Every call writes a whole table, so the largest is 256 MB.
WORKLOADS = [
    Workload((1000,), 16, 256, None, "uniform"),
    Workload((1000,), 128, 16_384, None, "zipf"),
    Workload((100_000,), 32, 16_384, None, "uniform"),
    Workload((1_000_000,), 64, 4096, None, "zipf"),
    Workload((1000,), 16, 4096, 20, "zipf"),
    Workload((10_000,), 64, 256, 1, "uniform"),
    Workload((100_000,), 128, 4096, RAGGED, "zipf"),
    Workload((1_000_000,), 32, 16_384, 20, "uniform"),
    Workload((1000,) * FEATURES, 16, 1024, 1, "zipf"),
    Workload((10_000,) * FEATURES, 64, 256, RAGGED, "uniform"),
]


def both_passes(layers: Layers, grad: Tensor, batch: Batch) -> tuple[Tensor, ...]:
    result = layers.forward(batch)
    result.backward(grad)
    grads = [table.grad for table in layers.tables]
    for table in layers.tables:
        table.grad = None
    return result, *grads


def contest(work: Workload, _: Settings) -> Contest:
    tables, grad = work.new_tables(), work.new_gradient()
    ours, peer = (
        Contestant(name, partial(both_passes, make(work, tables, sparse=False), grad))
        for name, make in (("rowkit", rowkit_layers), ("torch", torch_layers))
    )
    return work.contest([ours], [peer], work.forward_traffic + work.result_bytes + work.table_bytes)


def cases() -> Iterator[Case]:
    for work in WORKLOADS:
        yield timed(f"dense {work}", partial(contest, work), GOAL)
