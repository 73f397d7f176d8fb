"""What a suite is made of, and what measuring it gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from bench.ceilings import copy_bandwidth
from bench.contest import Contest, median_seconds, rivals
from bench.data import format_bytes


@dataclass(frozen=True)
class Settings:
    compile: bool
    # Seconds of timing for a case, beyond which only the fewest rounds are run.
    budget: float


@dataclass(frozen=True)
class Goal:
    """A speed-up over the peers that a set of cases should reach."""

    work: str
    # For their geometric mean.
    mean: float | None = None
    # For every one of them, in place of the floor that all other cases share.
    each: float | None = None


@dataclass(frozen=True)
class Timing:
    """One way of calling rowkit, beside the fastest peer that does the same job."""

    case: str
    mode: str
    goal: Goal | None
    size: int
    seconds: float
    peer: str
    speedup: float
    bandwidth_share: float
    # Out of cache: "copy" or "gather", and rowkit's share of that loop's bandwidth.
    ceiling: str | None
    ceiling_share: float | None
    all_seconds: dict[str, float]

    def cells(self) -> dict[str, str]:
        return {
            "case": self.case,
            "mode": self.mode,
            "size": format_bytes(self.size),
            "rowkit": format_seconds(self.seconds),
            "peer": format_seconds(self.seconds * self.speedup),
            "fastest peer": self.peer,
            "speed-up": f"{self.speedup:.2f}x",
            "bandwidth": f"{self.bandwidth_share:.0%}",
            "out of cache": f"{self.ceiling_share:.0%} of {self.ceiling}" if self.ceiling else "",
        }


@dataclass(frozen=True)
class Footprint:
    """The extra bytes that the same batch needs on a short table and on a tall one."""

    case: str
    heights: tuple[int, int]
    batch: int
    ours: tuple[int, int]
    peer: tuple[int, int]

    def cells(self) -> dict[str, str]:
        cells = {"case": self.case, "batch": format_bytes(self.batch)}
        for name, extras in (("rowkit", self.ours), ("torch", self.peer)):
            for height, extra in zip(self.heights, extras, strict=True):
                cells[f"{name}, {height:,} rows"] = format_bytes(extra)
        return cells


@dataclass(frozen=True)
class Peak:
    """The bytes beyond tables and state that training needs, in rowkit and in PyTorch."""

    case: str
    mode: str
    ours: int
    peer: int

    def cells(self) -> dict[str, str]:
        extras = {"rowkit": format_bytes(self.ours), "torch": format_bytes(self.peer)}
        return {"case": self.case, "mode": self.mode, **extras}


@dataclass(frozen=True)
class Latency:
    """A lookup from a server: the p50 and p99 in seconds, and the bytes of a call."""

    case: str
    # The speed-up that both should reach, if any.
    goal: float | None
    ours: tuple[float, float]
    peer: tuple[float, float]
    peer_name: str
    wire_bytes: int
    # Of the unique ids and their rows.
    needed_bytes: int

    @property
    def speedups(self) -> tuple[float, float]:
        return self.peer[0] / self.ours[0], self.peer[1] / self.ours[1]

    def cells(self) -> dict[str, str]:
        cells = {"case": self.case}
        for name, (p50, p99) in (("rowkit", self.ours), ("peer", self.peer)):
            cells |= {f"{name} p50": format_seconds(p50), f"{name} p99": format_seconds(p99)}
        return cells | {
            "fastest peer": self.peer_name,
            "speed-up p50, p99": "{:.2f}x, {:.2f}x".format(*self.speedups),
            "wire / needed": f"{self.wire_bytes / self.needed_bytes:.1%}",
        }


@dataclass(frozen=True)
class RankCost:
    """The bytes that sharded training takes in the fuller rank's memory, and on the wire."""

    case: str
    mode: str
    # Of tables and state.
    share: int
    beyond_share: int
    # Each id with its row, and the result; once forward and once backward.
    batch: int
    wire_bytes: int
    # Of the unique ids that another rank holds, their rows and their gradients.
    needed_bytes: int

    def cells(self) -> dict[str, str]:
        sizes = {"share": self.share, "beyond it": self.beyond_share, "batch's worth": self.batch}
        return {
            "case": self.case,
            "mode": self.mode,
            **{name: format_bytes(size) for name, size in sizes.items()},
            "wire / needed": f"{self.wire_bytes / self.needed_bytes:.1%}",
        }


Result = Timing | Footprint | Peak | Latency | RankCost


@dataclass(frozen=True)
class Run:
    """Where some suites ran, their results, and a line for each case that went wrong."""

    machine: dict[str, str]
    results: dict[str, list[Result]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def add(self, other: "Run") -> None:
        """Where both describe the same part of the machine, this one's description stays."""
        for part, description in other.machine.items():
            self.machine.setdefault(part, description)
        self.results.update(other.results)
        self.failures.extend(other.failures)


@dataclass(frozen=True)
class Case:
    """Nothing is allocated until `measure` is called, so listing and filtering cases is free."""

    name: str
    measure: Callable[[Settings], Sequence[Result]]


def timed(
    name: str, build: Callable[[Settings], Contest], goal: Goal | Mapping[str, Goal] | None = None
) -> Case:
    """`goal` is the same for all of rowkit's modes, or has an entry for each."""

    def measure(settings: Settings) -> list[Timing]:
        contest = build(settings)
        seconds = median_seconds(contest, settings.budget)
        ceiling = contest.ceiling
        limit = ceiling and ceiling.traffic / min(seconds[loop] for loop in ceiling.loops)
        timings = []
        for ours in contest.ours:
            peer = min(rivals(ours.mode, contest.peers), key=seconds.__getitem__)
            bandwidth = contest.traffic / seconds[ours]
            timings.append(
                Timing(
                    case=name,
                    mode=ours.mode,
                    goal=goal[ours.mode] if isinstance(goal, Mapping) else goal,
                    size=contest.size,
                    seconds=seconds[ours],
                    peer=str(peer),
                    speedup=seconds[peer] / seconds[ours],
                    bandwidth_share=bandwidth / copy_bandwidth(),
                    ceiling=ceiling.name if ceiling else None,
                    ceiling_share=bandwidth / limit if limit else None,
                    all_seconds={str(c): s for c, s in seconds.items()},
                )
            )
        return timings

    return Case(name, measure)


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} us"
