"""Check that each operator's time and memory grow in proportion to its work.

The exit status is 1 if either grows faster. Every size is beyond the processor's caches.
"""

import argparse
import math
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import rowkit as rk

from bench import report, resident
from bench.case import format_seconds
from bench.contest import time_calls
from bench.data import F32, MB, format_bytes
from bench.sweep.generator import Workload
from bench.sweep.inputs import Ids, Keys, Offsets, Values
from bench.sweep.interfaces import functions

WIDTH = 24
BAG = 20
FACTOR = 8
# Of the work. Proportion is 1, and the rest allows for noise and for the caches' last help.
HIGHEST_POWER = 1.3
# Less than this is the allocator's noise.
LEAST_BYTES = 4 * MB


def workloads(count: int) -> Iterator[tuple[str, Workload]]:
    """On `count` rows, and a table as tall."""
    rows, row = Values((count, WIDTH), F32), Values((WIDTH,), F32)
    ids = Ids((count,), np.dtype(np.int64), count, "uniform")
    bags = Offsets(count // BAG, count, ids.dtype, "ragged")
    pooling = {"table": rows, "ids": ids, "offsets": bags}
    pooled = {"grad": Values((bags.bags, WIDTH), F32), **pooling}
    gradient = {"grad": rows, "ids": ids, "num_rows": count}
    transposed = replace(rows, layout="transposed")
    for label, op, arguments in [
        ("", "add", {"x": rows, "y": row}),
        ("transposed", "add", {"x": transposed, "y": row}),
        ("", "mul_grad", {"grad": rows, "x": rows, "y": row}),
        ("", "tile", {"x": row, "times": (count, 1)}),
        ("", "tile_grad", {"grad": rows, "x_shape": (count // 4, WIDTH), "times": (4, 1)}),
        ("transposed", "sum", {"x": transposed, "axes": (0,)}),
        ("", "lookup", {"table": rows, "ids": ids}),
        ("keyed", "lookup", {"table": rows, "ids": ids, "keys": Keys(count)}),
        ("", "lookup_grad", gradient),
        ("sparse", "lookup_grad", {**gradient, "sparse": True}),
        ("one id", "lookup_grad", {**gradient, "ids": replace(ids, distribution="equal")}),
        ("", "pooled_lookup", pooling),
        ("one bag", "pooled_lookup", {**pooling, "offsets": replace(bags, bags=1)}),
        ("max", "pooled_lookup_grad", {**pooled, "mode": "max"}),
        ("", "pooled_weights_grad", pooled),
        ("Adam", "step", {"rule": "Adam", "table": rows, "ids": ids, "grad": rows}),
    ]:
        yield f"{op} {label}".strip(), Workload(op, arguments)


def cost(work: Workload) -> tuple[float, int]:
    """A call's seconds, and the bytes that it adds to the process, with its result."""
    call = functions(work.op, work.make())
    extra = resident.peak_rise(lambda _: call(), [None])
    return statistics.median(time_calls(lambda _: call(), [None]) for _ in range(5)), extra


@dataclass(frozen=True)
class Growth:
    name: str
    seconds: tuple[float, float]
    extra: tuple[int, int]

    def powers(self) -> list[float]:
        extra = [max(each, LEAST_BYTES) for each in self.extra]
        return [math.log(large / small, FACTOR) for small, large in (self.seconds, extra)]

    def cells(self) -> dict[str, str]:
        time_power, memory_power = self.powers()
        return {
            "work": self.name,
            "time": " to ".join(map(format_seconds, self.seconds)),
            "power of time": f"{time_power:.2f}",
            "memory": " to ".join(map(format_bytes, self.extra)),
            "power of memory": f"{memory_power:.2f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep.growth", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="at the smaller size")
    count = parser.parse_args().rows
    # Past the buffer cache's limit each call pays for fresh pages: one step up, which would hide
    # the slope.
    rk.set_cache_limit(FACTOR * rk.cache_limit())
    growths = [
        Growth(name, *zip(cost(small), cost(large), strict=True))
        for (name, small), (_, large) in zip(
            workloads(count), workloads(FACTOR * count), strict=True
        )
    ]
    print(report.table(f"From {count:,} rows to {FACTOR} times as many", growths))
    if steep := [growth.name for growth in growths if max(growth.powers()) > HIGHEST_POWER]:
        sys.exit(f"Growing faster than the work: {', '.join(steep)}")


if __name__ == "__main__":
    main()
