"""The speed and memory targets, and whether a run met them."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.case import Footprint, Goal, Latency, Peak, RankCost, Result, Timing
from bench.data import KB, MB, format_bytes

FORWARD = Goal("Forward lookup, add, mul and tile", 2)
GRADIENTS = Goal("Gradients of lookup (dense), mul and tile", 3)

JUDGED_ABOVE = 64 * KB
MIN_SPEEDUP = 0.95
MIN_CEILING_SHARE = 0.8
MAX_WIRE_SHARE = 1.1
# Two huge pages, the unit in which resident memory moves.
MEMORY_NOISE = 4.2 * MB


@dataclass(frozen=True)
class Verdict:
    work: str
    target: str
    measured: str
    met: bool

    def cells(self) -> dict[str, str]:
        verdict = "met" if self.met else "MISSED"
        return {"work": self.work, "target": self.target, "measured": self.measured, "": verdict}


def by_speedup(results: Sequence[Result]) -> list[Timing]:
    """The timings that must each match their peer, worst first."""
    large = [r for r in results if isinstance(r, Timing) and r.size > JUDGED_ABOVE]
    return sorted(large, key=lambda timing: timing.speedup)


def by_ceiling_share(results: Sequence[Result]) -> list[Timing]:
    """Those of them that run out of cache, worst first."""
    far = [timing for timing in by_speedup(results) if timing.ceiling]
    return sorted(far, key=lambda timing: timing.ceiling_share or 0)


def verdicts(results: Sequence[Result]) -> Iterator[Verdict]:
    """One for each target that `results` have a bearing on."""
    speedups: dict[Goal, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        if isinstance(result, Timing) and result.goal:
            speedups[result.goal][result.mode].append(result.speedup)
    for goal, modes in speedups.items():
        for mode, figures in modes.items():
            work = f"{goal.work} ({mode})"
            if goal.mean:
                yield mean_reaches(work, figures, goal.mean)
            if goal.each:
                yield each_reaches(work, figures, goal.each)

    if large := [t for t in by_speedup(results) if not (t.goal and t.goal.each)]:
        work = f"Any other case above {format_bytes(JUDGED_ABOVE)}, against its peer"
        yield each_reaches(work, [timing.speedup for timing in large], MIN_SPEEDUP)
    if far := by_ceiling_share(results):
        work = "Any case out of cache, against a copy or a bare gather"
        shares = [timing.ceiling_share or 0 for timing in far]
        yield each_reaches(work, shares, MIN_CEILING_SHARE, "{:.0%}")
    if footprints := [r for r in results if isinstance(r, Footprint)]:
        yield memory_verdict(footprints)
    if peaks := [r for r in results if isinstance(r, Peak)]:
        yield peak_verdict(peaks)
    if latencies := [r for r in results if isinstance(r, Latency)]:
        yield from remote_verdicts(latencies)
    if costs := [r for r in results if isinstance(r, RankCost)]:
        yield rank_memory_verdict(costs)
        yield wire_verdict("training", costs)


def mean_reaches(work: str, figures: Sequence[float], floor: float) -> Verdict:
    mean = statistics.geometric_mean(figures)
    measured = f"{mean:.2f}x over {len(figures)} cases"
    return Verdict(work, f"geometric mean {floor:g}x", measured, mean >= floor)


def each_reaches(
    work: str, figures: Sequence[float], floor: float, style: str = "{:.2f}x"
) -> Verdict:
    misses = sum(figure < floor for figure in figures)
    measured = f"worst {style.format(min(figures))}; {misses} of {len(figures)} below"
    return Verdict(work, f"each {style.format(floor)}", measured, misses == 0)


def memory_verdict(footprints: Sequence[Footprint]) -> Verdict:
    worst = max(footprints, key=lambda footprint: footprint.ours[1] - footprint.ours[0])
    short, tall = worst.ours
    taller = worst.heights[1] // worst.heights[0]
    measured = f"{format_bytes(short)}; {format_bytes(tall)} with {taller} times the rows"
    met = tall - short <= MEMORY_NOISE
    return Verdict("Extra memory in a sparse step", "independent of the table", measured, met)


def peak_verdict(peaks: Sequence[Peak]) -> Verdict:
    worst = max(peaks, key=lambda peak: peak.ours / max(1, peak.peer))
    above = sum(peak.ours > peak.peer for peak in peaks)
    figures = f"{format_bytes(worst.ours)} to its {format_bytes(worst.peer)}"
    measured = f"worst {figures}; {above} of {len(peaks)} above"
    return Verdict("Peak memory beyond tables and state", "each PyTorch's", measured, above == 0)


def remote_verdicts(latencies: Sequence[Latency]) -> Iterator[Verdict]:
    for latency in latencies:
        if latency.goal:
            measured = "p50 {:.2f}x; p99 {:.2f}x".format(*latency.speedups)
            met = min(latency.speedups) >= latency.goal
            yield Verdict(latency.case, f"{latency.goal:g}x Redis's MGET", measured, met)
    yield wire_verdict("serving", latencies)


def wire_verdict(use: str, results: Sequence[Latency | RankCost]) -> Verdict:
    worst = max(result.wire_bytes / result.needed_bytes for result in results)
    work = f"Bytes on the wire in {use}, of the unique ids and rows"
    target = f"each {MAX_WIRE_SHARE:.0%} at most"
    return Verdict(work, target, f"worst {worst:.1%}", worst <= MAX_WIRE_SHARE)


def rank_memory_verdict(costs: Sequence[RankCost]) -> Verdict:
    worst = max(cost.beyond_share / cost.batch for cost in costs)
    work = "Memory of a rank beyond its share of tables and state"
    return Verdict(work, "a batch's worth at most", f"worst {worst:.0%} of that", worst <= 1)
