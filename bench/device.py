"""Time rowkit on a device beside rowkit on the CPU. The exit status is 1 if they disagree."""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rowkit as rk

Operator = Callable[..., Any]


def cases(ids: int) -> dict[str, tuple[Operator, list[Any]]]:
    """Small whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    height, width = 4 * ids, 64

    def values(*shape: int) -> Any:
        return rng.integers(-4, 5, shape).astype(np.float32)

    table, rows, row = values(height, width), values(ids, width), values(width)
    picked = rng.integers(0, height, ids)
    return {
        "lookup": (rk.lookup, [table, picked]),
        "lookup, padded": (partial(rk.lookup, padding_idx=int(picked[0])), [table, picked]),
        "dense gradient": (lambda g, i: rk.lookup_grad(g, i, height), [rows, picked]),
        "sparse gradient": (
            lambda g, i: rk.lookup_grad(g, i, height, sparse=True).values,
            [rows, picked],
        ),
        "add": (rk.add, [rows, row]),
        "mul": (rk.mul, [rows, row]),
        "mul_grad": (lambda g, y: rk.mul_grad(g, g, y)[1], [rows, row]),
        "tile": (lambda x: rk.tile(x, (ids, 2)), [row]),
        "sum": (lambda x: rk.sum(x, 0), [rows]),
    }


def measure(operator: Operator, inputs: list[Any], device: str, runs: int) -> tuple[Any, float]:
    """The result on the host, and the best time in seconds."""
    placed = [rk.to_device(array, device) for array in inputs]
    marker = rk.to_device(np.zeros(1), device)
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        result = operator(*placed)
        rk.to_device(marker, "cpu")  # A copy to the host waits for the work before it.
        times.append(time.perf_counter() - start)
    return rk.to_device(result, "cpu"), min(times)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.device", description=__doc__)
    parser.add_argument("device", help="such as ascend:0")
    parser.add_argument("--backend", type=Path, help="a back-end module to load first")
    parser.add_argument("--ids", type=int, default=81920, help="batch size (default %(default)s)")
    parser.add_argument("--runs", type=int, default=10, help="of each case (default %(default)s)")
    arguments = parser.parse_args()
    if arguments.backend:
        rk.load_backend(arguments.backend.resolve())
    print(f"{'float32, width 64':<20}{arguments.device:>14}{'cpu':>14}")
    agreed = []
    for name, (operator, inputs) in cases(arguments.ids).items():
        got, there = measure(operator, inputs, arguments.device, arguments.runs)
        want, here = measure(operator, inputs, "cpu", arguments.runs)
        agreed.append(np.array_equal(got, want))
        verdict = "same result" if agreed[-1] else "DIFFERENT RESULT"
        print(f"{name:<20}{there * 1e3:>11.3f} ms{here * 1e3:>11.3f} ms  {verdict}")
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
