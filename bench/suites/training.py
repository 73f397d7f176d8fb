"""Lookup, sparse gradient and update, against nn.Embedding(sparse=True) with torch.optim.

torch.compile cannot trace a sparse gradient, so it is no peer here.
"""

from collections.abc import Iterator
from functools import partial

from bench.case import Case, Goal, Settings, timed
from bench.ceilings import gather_ceiling, gather_traffic
from bench.contest import Contest, Contestant
from bench.data import BF16, F32, MB, NEAR, Rows
from bench.steps import RULES, Rule, new_gradient, new_table, rowkit_step, torch_step

SPEEDUPS = {"SGD": 3, "Adagrad": 7, "Adam": 7}
GOAL_WIDTHS = range(16, 65)

# Each contestant has its own table and state, so these are smaller than for a lookup alone.
FAR = 256 * MB

# bfloat16 comes with few repeats only: PyTorch sums them in 16 bits, and could not be checked.
BATCHES = [
    Rows(1, F32, NEAR, 81_920, "zipf"),
    Rows(3, F32, NEAR, 81_920, "uniform"),
    Rows(16, F32, NEAR, 4096, "zipf"),
    Rows(16, F32, FAR, 81_920, "uniform"),
    Rows(16, F32, FAR, 81_920, "zipf"),
    Rows(50, F32, FAR, 81_920, "zipf"),
    Rows(64, F32, NEAR, 81_920, "equal"),
    Rows(64, F32, FAR, 81_920, "uniform"),
    Rows(64, BF16, FAR // 2, 81_920, "uniform"),
    Rows(128, F32, FAR, 16_384, "zipf"),
    Rows(768, BF16, FAR // 2, 4096, "uniform"),
]


def training(rule: Rule, rows: Rows, _: Settings) -> Contest:
    grad = new_gradient(rows)
    touched = rows.distinct_bytes()
    state = rule.states * touched * F32.itemsize // rows.dtype.itemsize
    return Contest(
        ours=[
            Contestant("rowkit", rowkit_step(rule, rows, grad)),
            Contestant("rowkit", rowkit_step(rule, rows, grad, one_pass=True), "one pass"),
        ],
        peers=[Contestant("torch", torch_step(rule, rows, grad))],
        size=rows.batch_bytes,
        traffic=gather_traffic(rows) + rows.ids_bytes + rows.batch_bytes + 2 * (touched + state),
        draw=rows.draw,
        ceiling=gather_ceiling(rows, new_table(rows)),
    )


def cases() -> Iterator[Case]:
    for name, rule in RULES.items():
        goal = Goal(f"{name} step at widths 16 to 64", SPEEDUPS[name])
        for rows in BATCHES:
            build = partial(training, rule, rows)
            yield timed(f"{name} {rows}", build, goal if rows.width in GOAL_WIDTHS else None)
