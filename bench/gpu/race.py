"""Inputs on a device, and the timing of rowkit beside its peers there."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

Work = Callable[[], Any]
ROUNDS = 5
BATCH_SECONDS = 0.005


class Race(NamedTuple):
    ours: Work
    peer: Work
    # The fewest bytes that must cross device memory, beyond those of the result.
    read: int | None = None


class Device:
    """Sizes are multiples of `million`, which is smaller in a rehearsal."""

    def __init__(self, name: str, shrink: int) -> None:
        self.device, self.shrink = torch.device(name), shrink
        self.million = (1 << 20) // shrink
        source = self.values(self.million, 128)
        copy = torch.empty_like(source)
        self.copy_rate = 2 * source.nbytes / self.time([lambda: copy.copy_(source)])[0]

    def values(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=dtype)

    def ids(self, count: int, height: int, spread: str = "uniform") -> Tensor:
        if spread == "Zipf":
            ranks = height ** torch.rand(count, device=self.device, dtype=torch.float64)
            # A large prime scatters the hot rows over the table.
            return (ranks.long() - 1) * 2654435761 % height
        return torch.randint(1 if spread == "equal" else height, (count,), device=self.device)

    def time(self, works: Sequence[Work]) -> list[float]:
        """Each one's median over interleaved batches of calls, which end by waiting for the device.

        The time on the host counts, as it does for a user.
        """

        def batch(work: Work, calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls):
                work()
            if self.device.type == "cuda":
                torch.cuda.synchronize()
            return (time.perf_counter() - start) / calls

        sizes = []
        for work in works:
            batch(work, 2)
            sizes.append(math.ceil(BATCH_SECONDS / batch(work, 1)))
        rounds = [list(map(batch, works, sizes)) for _ in range(ROUNDS)]
        return [statistics.median(times) for times in zip(*rounds, strict=True)]


def check_agreement(race: Race) -> int:
    """Returns the bytes of the results. A training step has none."""
    ours, theirs = (
        result if isinstance(result, tuple) else () if result is None else (result,)
        for result in (race.ours(), race.peer())
    )
    for got, want in zip(ours, theirs, strict=True):
        error = (got.float() - want.float()).norm() / want.float().norm()
        if not error < (1e-3 if got.dtype == torch.float32 else 2e-2):
            raise AssertionError(f"rowkit and its peer differ by {error:.1e}, relative")
    return sum(result.nbytes for result in ours)
