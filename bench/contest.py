"""Times several ways of doing the same work, fairly, after checking that they agree."""

import gc
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from bench.data import as_torch

# The mode in which a contestant returns a newly allocated result. Others are free text.
FRESH = "fresh"
OUT = "out="

TURN_SECONDS = 1e-3  # quick calls are repeated until a turn takes about this long
SETTLED_SECONDS = 20e-3  # a call this long hardly depends on what ran before it
MIN_ROUNDS = 5
MAX_ROUNDS = 51
HOPELESS = 3  # a rival whose best time is this many times another's median is dropped

TOLERANCE = {torch.float64: 1e-9, torch.float32: 2e-3, torch.float16: 4e-3, torch.bfloat16: 2e-2}
CHECK_CHUNK = 1 << 18


class DisagreementError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Contestant:
    name: str
    # Takes the call's ids (None if the contest draws none); returns an array or a tuple of them.
    run: Callable[[Any], Any]
    mode: str = FRESH
    # False for one that is timed though its result is known to be off, such as a 16-bit sum.
    checked: bool = True

    def __str__(self) -> str:
        return self.name if self.mode == FRESH else f"{self.name} {self.mode}"


@dataclass(frozen=True)
class Ceiling:
    """Bare loops that show what the memory system allows. The fastest counts."""

    name: str
    traffic: int
    loops: Sequence[Contestant]


@dataclass(frozen=True)
class Contest:
    ours: Sequence[Contestant]
    peers: Sequence[Contestant]
    # Bytes in the largest array that the work reads or writes in full.
    size: int
    # Bytes that any implementation must read and write.
    traffic: int
    draw: Callable[[np.random.Generator], Any] = lambda _: None
    # For work that runs out of cache.
    ceiling: Ceiling | None = None


def rivals(mode: str, contestants: Sequence[Contestant]) -> list[Contestant]:
    """Those that can do the job of `mode`. A fresh result can always stand in."""
    return [c for c in contestants if c.mode in (FRESH, mode)]


def median_seconds(contest: Contest, budget: float) -> dict[Contestant, float]:
    """`time_in_turns`, once the contestants are seen to agree."""
    check_agreement(contest, contest.draw(np.random.default_rng(1)))
    return time_in_turns(contest, budget)


def time_in_turns(contest: Contest, budget: float) -> dict[Contestant, float]:
    """Each contestant's time for one call, from rounds that take about `budget` seconds in all."""
    rng = np.random.default_rng(0)
    loops = contest.ceiling.loops if contest.ceiling else []
    samples: dict[Contestant, list[float]] = {
        c: [] for c in (*contest.ours, *contest.peers, *loops)
    }

    def take_turn(contestant: Contestant, estimate: float) -> float:
        calls = max(1, round(TURN_SECONDS / estimate))
        # No call sees the ids of another, whose rows would still be in cache.
        batches = [contest.draw(rng) for _ in range(calls)]
        if estimate < SETTLED_SECONDS:
            # Wakes the threads, and replaces the last contestant's cache and allocator state.
            contestant.run(contest.draw(rng))
        return time_calls(contestant.run, batches)

    gc.disable()
    try:
        estimates = {c: take_turn(c, SETTLED_SECONDS) for c in samples}
        for contestant, estimate in estimates.items():
            if estimate >= SETTLED_SECONDS:
                samples[contestant].append(estimate)
        running = list(samples)
        deadline = time.perf_counter() + budget
        for done in range(MAX_ROUNDS):
            if done >= MIN_ROUNDS and time.perf_counter() > deadline:
                break
            # Shuffled, because a rotation would give each the same predecessor every time.
            rng.shuffle(running)
            for contestant in running:
                if not any(is_hopeless(contestant, g, samples) for g in (contest.peers, loops)):
                    samples[contestant].append(take_turn(contestant, estimates[contestant]))
                    estimates[contestant] = min(samples[contestant])
    finally:
        gc.enable()
    return {c: statistics.median(times) for c, times in samples.items()}


def time_calls(run: Callable[[Any], Any], batches: Sequence[Any]) -> float:
    """The mean time of a call, which includes freeing its result."""
    start = time.perf_counter()
    for batch in batches:
        run(batch)
    return (time.perf_counter() - start) / len(batches)


def is_hopeless(
    contestant: Contestant, group: Sequence[Contestant], samples: dict[Contestant, list[float]]
) -> bool:
    times = samples[contestant]
    if contestant not in group or not times:
        return False
    best = min(statistics.median(samples[c]) for c in rivals(contestant.mode, group) if samples[c])
    # One sample may be a hiccup, so it takes a wider gap.
    return min(times) > best * (HOPELESS if len(times) > 1 else 2 * HOPELESS)


def check_agreement(contest: Contest, batch: Any) -> None:
    """Makes each contestant's first call, which also compiles it and touches its memory."""
    first, *others = *contest.ours, *contest.peers
    if not any(peer.checked for peer in contest.peers):
        raise DisagreementError("no peer can vouch for the result")
    expected = as_tensors(first.run(batch))
    for contestant in others:
        results = as_tensors(contestant.run(batch))
        if not contestant.checked:
            continue
        if not all(agree(a, b) for a, b in zip(results, expected, strict=True)):
            raise DisagreementError(f"{contestant} disagrees with {first}")
        if contestant.mode == OUT:
            # The buffer is shared, and the next contestant must not pass on this one's work.
            results[0].zero_()


def as_tensors(result: Any) -> list[torch.Tensor]:
    return [as_torch(array) for array in (result if isinstance(result, tuple) else (result,))]


def agree(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """Close, relative to each element or to its neighbours, since a sum may cancel."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    if not expected.is_floating_point():
        return torch.equal(actual, expected)
    tolerance = TOLERANCE[expected.dtype]
    chunks = (t.reshape(-1).split(CHECK_CHUNK) for t in (actual, expected))
    return all(
        torch.equal(a, b)
        or torch.allclose(a.double(), b.double(), tolerance, tolerance * float(b.abs().max()) / 4)
        for a, b in zip(*chunks, strict=True)
    )
