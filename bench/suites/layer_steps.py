"""A step through the layers, autograd and `step()`, against torch.nn with `sparse=True`."""

from collections.abc import Iterator
from functools import partial

from bench.case import Case, Goal, Settings, timed
from bench.contest import Contest
from bench.layers import DEFAULT, FUSED, RULES, trainers
from bench.steps import Rule
from bench.workload import FEATURES, LARGE_STEPS, RAGGED, Workload

SPEEDUPS = {
    "SGD": {DEFAULT: 3, FUSED: 4},
    "Adagrad": {DEFAULT: 7, FUSED: 10},
    "SparseAdam": {DEFAULT: 7, FUSED: 10},
}
LARGE_FLOOR = 1.5
SMALL = Goal("Layer step under 16,384 ids", each=0.9)

SMALL_STEPS = [
    Workload((1000,), 16, 256, None, "uniform"),
    Workload((1_000_000,), 32, 4096, None, "zipf"),
    Workload((1000,), 64, 256, 1, "zipf"),
    Workload((100_000,), 128, 256, 20, "uniform"),
    Workload((100_000,), 16, 1024, RAGGED, "zipf"),
    Workload((10_000,) * FEATURES, 16, 256, 1, "uniform"),
]


def contest(rule: Rule, work: Workload, _: Settings) -> Contest:
    ours, peer = trainers(rule, work)
    return work.contest(ours, [peer], work.step_traffic(rule.states))


def cases() -> Iterator[Case]:
    for name, rule in RULES.items():
        large = {
            mode: Goal(f"{name} layer step", mean, each=LARGE_FLOOR)
            for mode, mean in SPEEDUPS[name].items()
        }
        for work in LARGE_STEPS:
            yield timed(f"large {name} {work}", partial(contest, rule, work), large)
    for name, rule in RULES.items():
        for work in SMALL_STEPS:
            yield timed(f"smaller {name} {work}", partial(contest, rule, work), SMALL)
