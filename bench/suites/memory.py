"""The extra memory of a sparse step, with the same batch on a short table and on a tall one."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bench import resident
from bench.case import Case, Footprint, Settings
from bench.data import F32, MB, Array, Rows
from bench.steps import RULES, Rule, new_gradient, rowkit_step, torch_step

# Narrow rows, so that even one byte for each row of the tall table would show.
SHORT, TALL = (Rows(4, F32, nbytes, 81_920, "uniform") for nbytes in (16 * MB, 256 * MB))


def extra_bytes(make_step: Callable[..., Callable[[Array], Any]], rule: Rule, rows: Rows) -> int:
    step = make_step(rule, rows, new_gradient(rows))
    return resident.peak_rise(step, [rows.draw(np.random.default_rng(0))])


def measure(name: str, rule: Rule, _: Settings) -> list[Footprint]:
    ours, peer = (
        (extra_bytes(make_step, rule, SHORT), extra_bytes(make_step, rule, TALL))
        for make_step in (rowkit_step, torch_step)
    )
    return [Footprint(name, (SHORT.height, TALL.height), SHORT.batch_bytes, ours, peer)]


def cases() -> Iterator[Case]:
    if resident.is_measurable():
        for name, rule in RULES.items():
            case = f"memory {name} {SHORT.dtype} D={SHORT.width} ids={SHORT.count}"
            yield Case(case, partial(measure, case, rule))
