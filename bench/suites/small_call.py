"""The cost of a call itself: 8x16 NumPy values, against NumPy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import rowkit as rk

from bench.case import Case, Goal, Settings, timed
from bench.contest import FRESH, OUT, Contest, Contestant
from bench.data import F32, random

GOAL = Goal("A call on 8x16 NumPy values, against NumPy", each=0.5)

# rowkit's call and NumPy's, for each mode.
Calls = dict[str, tuple[Callable[[None], Any], Callable[[None], Any]]]


def contest(calls: Calls, size: int, _: Settings) -> Contest:
    return Contest(
        ours=[Contestant("rowkit", ours, mode) for mode, (ours, _) in calls.items()],
        peers=[Contestant("numpy", peer, mode) for mode, (_, peer) in calls.items()],
        size=size,
        traffic=2 * size,
    )


def cases() -> Iterator[Case]:
    x, y, out = (random((8, 16), F32, seed).numpy for seed in range(3))
    bias, ids = y[0], np.array([3, 1, 4, 1, 5, 2, 6, 5])
    operations: dict[str, Calls] = {
        "add": {
            FRESH: (lambda _: rk.add(x, y), lambda _: np.add(x, y)),
            OUT: (lambda _: rk.add(x, y, out=out), lambda _: np.add(x, y, out=out)),
        },
        "add bias": {FRESH: (lambda _: rk.add(x, bias), lambda _: np.add(x, bias))},
        "mul": {FRESH: (lambda _: rk.mul(x, y), lambda _: np.multiply(x, y))},
        "mul number": {FRESH: (lambda _: rk.mul(x, 0.5), lambda _: np.multiply(x, 0.5))},
        "lookup": {
            FRESH: (lambda _: rk.lookup(x, ids), lambda _: x.take(ids, 0)),
            OUT: (lambda _: rk.lookup(x, ids, out=out), lambda _: x.take(ids, 0, out)),
        },
        "tile": {FRESH: (lambda _: rk.tile(x, (2, 1)), lambda _: np.tile(x, (2, 1)))},
        "sum": {FRESH: (lambda _: rk.sum(x, 0), lambda _: np.add.reduce(x, 0))},
    }
    for name, calls in operations.items():
        yield timed(f"small {name} float32 (8,16)", partial(contest, calls, x.nbytes), GOAL)
