"""Time seeded workloads through every interface, beside the fastest of PyTorch, NumPy and Paddle.

A case is a workload, an interface and a count of threads. Workloads that lose are timed again for
longer, and that time counts. The exit status is 1 if any result is wrong.
"""

import argparse
import dataclasses
import json
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import rowkit as rk

from bench import report
from bench.contest import DisagreementError
from bench.data import KB
from bench.sweep.generator import OPERATORS, workload

# Read before Paddle is imported, which sets OMP_NUM_THREADS.
ALL_THREADS = rk.get_num_threads()

from bench.sweep.trial import Outcome, Trial  # noqa: E402

FLOOR = 0.95
LEAST_SIZE = 64 * KB
SECOND_LOOK = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="SEED.NUMBER", help="time only these workloads, and show all")
    add("--seed", type=int, default=1)
    add("--count", type=int, default=30 * len(OPERATORS), help="workloads (default %(default)s)")
    add("-k", dest="text", default="", help="only workloads whose description has this text")
    add("--elements", type=float, default=math.inf, help="the most in a workload's largest array")
    add("--seconds", type=float, default=0.03, help="for a workload and count of threads")
    add("--worst", type=int, default=30, help="how many workloads to show (default %(default)s)")
    add("--list", action="store_true", help="describe the workloads and stop")
    add("--json", type=Path, metavar="FILE", help="also write every case")
    return parser.parse_args()


def loses(outcome: Outcome) -> bool:
    return outcome.size > LEAST_SIZE and outcome.ratio < FLOOR


def measure(trial: Trial, seconds: float) -> list[Outcome]:
    outcomes = []
    for threads in sorted({1, ALL_THREADS}):
        first = trial.outcomes(threads, seconds)
        again = any(map(loses, first))
        outcomes += trial.outcomes(threads, SECOND_LOOK * seconds) if again else first
    return outcomes


@dataclasses.dataclass(frozen=True)
class Group:
    name: str
    outcomes: list[Outcome]

    def cells(self) -> dict[str, str]:
        ratios = [outcome.ratio for outcome in self.outcomes]
        return {
            "": self.name,
            "cases": str(len(ratios)),
            "geometric mean": f"{statistics.geometric_mean(ratios):.2f}x",
            f"under {FLOOR}x": str(sum(ratio < FLOOR for ratio in ratios)),
            "worst": f"{min(ratios):.2f}x",
        }


def summary(outcomes: list[Outcome], shown: int) -> str:
    """`outcomes` are sorted, the worst first."""
    large = [outcome for outcome in outcomes if outcome.size > LEAST_SIZE]
    small = [outcome for outcome in outcomes if outcome.size <= LEAST_SIZE]

    def grouped(key: Callable[[Outcome], str]) -> list[Group]:
        return [
            Group(name, [o for o in large if key(o) == name]) for name in sorted({*map(key, large)})
        ]

    groups = [
        *grouped(lambda outcome: outcome.workload.split()[0]),
        *grouped(lambda outcome: f"through {outcome.interface}"),
        *grouped(lambda outcome: f"threads: {outcome.threads}"),
        Group("all", large),
        Group("64 KB or less, left out above", small),
    ]
    worst: dict[str, Outcome] = {}
    for outcome in large:
        worst.setdefault(outcome.name, outcome)
    return report.table(
        "The worst case of each workload above 64 KB", list(worst.values())[:shown]
    ) + report.table("Cases above 64 KB", [group for group in groups if group.outcomes])


def main() -> None:
    arguments = parse_arguments()
    names = arguments.names or [f"{arguments.seed}.{n}" for n in range(arguments.count)]
    outcomes, failures, peerless = [], [], []
    for name in names:
        seed, number = map(int, name.split("."))
        work = workload(seed, number, arguments.elements)
        if arguments.text not in str(work):
            continue
        if arguments.list:
            print(name, work)
            continue
        try:
            measured = measure(Trial(name, work), arguments.seconds)
        except DisagreementError as error:
            failures.append(f"{name} {work}: {error}")
            continue
        outcomes += measured
        peerless += [] if measured else [name]
    outcomes.sort(key=lambda outcome: outcome.ratio)
    print(
        report.table("Cases", outcomes) if arguments.names else summary(outcomes, arguments.worst)
    )
    if peerless:
        print("Checked, but no peer can run them as they are:", *peerless)
    if arguments.json:
        arguments.json.write_text(json.dumps(outcomes, indent=1, default=dataclasses.asdict) + "\n")
    if failures:
        sys.exit("\n".join(["Wrong results:", *failures]))


if __name__ == "__main__":
    main()
