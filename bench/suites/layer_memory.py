"""The peak memory of training through the layers, beyond tables and state, against PyTorch's."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bench import resident
from bench.case import Case, Peak, Settings
from bench.layers import RULES, trainers
from bench.steps import Rule
from bench.workload import FEATURES, RAGGED, Workload

# Several, since a cache of freed buffers grows as the batches differ in size.
STEPS = 5

# Large enough that resident memory, which moves by huge pages, shows them.
WORKLOADS = [
    Workload((500_000,), 128, 16_384, None, "uniform"),
    Workload((500_000,), 64, 4096, RAGGED, "zipf"),
    Workload((20_000,) * FEATURES, 64, 2048, 1, "uniform"),
    Workload((20_000,) * FEATURES, 32, 256, 20, "zipf"),
]


def measure(name: str, rule: Rule, work: Workload, _: Settings) -> list[Peak]:
    rng = np.random.default_rng(0)
    batches = [work.draw(rng) for _ in range(STEPS)]
    ours, peer = trainers(rule, work)
    limit = resident.peak_rise(peer.run, batches)
    return [Peak(name, c.mode, resident.peak_rise(c.run, batches), limit) for c in ours]


def cases() -> Iterator[Case]:
    if resident.is_measurable():
        for name, rule in RULES.items():
            for work in WORKLOADS:
                case = f"peak {name} {work}"
                yield Case(case, partial(measure, case, rule, work))
