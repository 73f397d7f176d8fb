"""The inputs of a case: arrays that every contestant shares, and batches of ids."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch

Shape = tuple[int, ...]

F32 = np.dtype(np.float32)
BF16 = np.dtype(ml_dtypes.bfloat16)

KB = 1000
MB = 1000 * KB
# Tables that lie well inside, and far outside, the last-level cache of a current processor.
NEAR = 1 * MB
FAR = 512 * MB

CACHE_LINE = 64
ZIPF_EXPONENT = 1.05
# A prime above any table's height, so that multiplying by it permutes the rows.
SCATTER = 2_654_435_761


class Array(NamedTuple):
    """Two views of one buffer, so that no contestant has better pages or alignment than another."""

    numpy: np.ndarray
    torch: torch.Tensor


def as_torch(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array.detach()
    array = np.asarray(array)
    if array.dtype == BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def share(array: np.ndarray) -> Array:
    return Array(array, as_torch(array))


def empty(shape: Sequence[int], dtype: np.dtype) -> Array:
    """Aligned to a cache line, as PyTorch's own tensors are."""
    nbytes = math.prod(shape) * dtype.itemsize
    raw = np.empty(nbytes + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return share(raw[start : start + nbytes].view(dtype).reshape(shape))


def random(shape: Sequence[int], dtype: np.dtype, seed: int = 0, low: float = -1) -> Array:
    """Uniform in [low, 1). Large arrays repeat with a prime period, which is quicker to fill."""
    array = empty(shape, dtype)
    flat = array.numpy.reshape(-1)
    period = np.random.default_rng(seed).uniform(low, 1, min(flat.size, 1_000_003)).astype(dtype)
    for start in range(0, flat.size, period.size):
        flat[start : start + period.size] = period[: flat.size - start]
    return array


def positive_gradient(shape: Sequence[int], dtype: np.dtype) -> Array:
    """A first adaptive step is the sign of a row's sum, which must not hang on rounding."""
    return random(shape, dtype, seed=1, low=0.25)


@dataclass(frozen=True)
class Rows:
    """A table's shape and the batch of ids that a case takes from it."""

    width: int
    dtype: np.dtype
    table_bytes: int
    count: int
    distribution: str  # "uniform", "zipf" or "equal"

    def __str__(self) -> str:
        table = format_bytes(self.table_bytes)
        return f"{self.dtype} D={self.width} table={table} ids={self.count} {self.distribution}"

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    @property
    def height(self) -> int:
        return self.table_bytes // self.row_bytes

    @property
    def batch_bytes(self) -> int:
        return self.count * self.row_bytes

    @property
    def ids_bytes(self) -> int:
        return self.count * np.dtype(np.int64).itemsize

    def distinct_bytes(self) -> int:
        """The size of the different rows in a typical batch."""
        ids = np.sort(self.draw(np.random.default_rng(0)).numpy)
        return (1 + int(np.count_nonzero(np.diff(ids)))) * self.row_bytes

    def draw(self, rng: np.random.Generator) -> Array:
        if self.distribution == "equal":
            return share(np.full(self.count, rng.integers(self.height)))
        if self.distribution == "zipf":
            return share(zipf_ranks(rng, self.count, self.height) * SCATTER % self.height)
        return share(rng.integers(self.height, size=self.count))


def zipf_ranks(rng: np.random.Generator, count: int, height: int) -> np.ndarray:
    """Ranks in [1, height], each within 3% of its probability under Zipf's law.

    It inverts the integral of the density. NumPy's own sampler has no upper bound, and at this
    exponent half of its draws would lie beyond the table.
    """
    power = 1 - ZIPF_EXPONENT
    first, last = 1.5**power / power - 1, (height + 0.5) ** power / power
    return np.rint((rng.uniform(first, last, count) * power) ** (1 / power)).astype(np.int64)


def format_bytes(nbytes: float) -> str:
    return f"{nbytes / MB:.3g}MB" if nbytes >= MB else f"{nbytes / KB:.3g}KB"


def format_shape(shape: Shape) -> str:
    return f"({','.join(map(str, shape))})"
