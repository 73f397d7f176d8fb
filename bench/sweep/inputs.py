"""Descriptions of a workload's arrays, from which the same arrays can be made again."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from bench.data import SCATTER, Shape, empty, format_shape, zipf_ranks

CONTIGUOUS = "contiguous"
# "shifted" is one element off a cache line, and "unaligned" one byte. "columns" is the first
# columns of a wider array, and "every other" takes every other one.
LAYOUTS = ("shifted", "unaligned", "columns", "every other", "reversed", "transposed", "swapped")
DISTRIBUTIONS = ("uniform", "zipf", "sorted", "equal")
BAG_PATTERNS = ("even", "ragged", "mostly empty", "one giant")
PERIOD = 100_003


def laid_out(values: np.ndarray, layout: str) -> np.ndarray:
    shape, dtype = values.shape, values.dtype
    if layout in ("shifted", "unaligned"):
        skip = dtype.itemsize if layout == "shifted" else 1
        raw = empty([values.nbytes + skip], np.dtype(np.uint8)).numpy
        array = raw[skip:].view(dtype).reshape(shape)
    elif layout == CONTIGUOUS or not shape:
        array = empty(shape, dtype).numpy
    elif layout == "columns":
        array = empty((*shape[:-1], shape[-1] + 3), dtype).numpy[..., :-3]
    elif layout == "every other":
        array = empty((*shape[:-1], 2 * shape[-1]), dtype).numpy[..., ::2]
    elif layout == "reversed":
        array = empty(shape, dtype).numpy[..., ::-1]
    else:
        order = list(range(len(shape)))
        order = order[::-1] if layout == "transposed" else order[1::-1] + order[2:]
        array = empty([shape[axis] for axis in order], dtype).numpy.transpose(order)
    array[...] = values
    return array


class Input(ABC):
    @abstractmethod
    def make(self, rng: np.random.Generator) -> np.ndarray: ...


def describe(dtype: np.dtype, shape: Shape, *details: str) -> str:
    return " ".join([f"{dtype}{format_shape(shape)}", *(d for d in details if d != CONTIGUOUS)])


@dataclass(frozen=True)
class Values(Input):
    shape: Shape
    dtype: np.dtype
    layout: str = CONTIGUOUS
    # Small whole numbers have the same sum in any order. Others have few ties for a maximum.
    whole: bool = True

    def __str__(self) -> str:
        return describe(self.dtype, self.shape, self.layout)

    def make(self, rng: np.random.Generator) -> np.ndarray:
        count = min(int(np.prod(self.shape)), PERIOD)
        period = rng.integers(-2, 3, count) if self.whole else rng.uniform(-1, 1, count)
        return laid_out(np.resize(period.astype(self.dtype), self.shape), self.layout)


@dataclass(frozen=True)
class Ids(Input):
    shape: Shape
    dtype: np.dtype
    height: int
    distribution: str
    layout: str = CONTIGUOUS
    # If set, a fifth of the ids are this one.
    padding: int | None = None

    def __str__(self) -> str:
        return describe(self.dtype, self.shape, self.distribution, self.layout)

    def make(self, rng: np.random.Generator) -> np.ndarray:
        count = int(np.prod(self.shape))
        ids = rng.integers(self.height, size=count)
        if self.distribution == "zipf":
            ids = zipf_ranks(rng, count, self.height) * SCATTER % self.height
        elif self.distribution == "sorted":
            ids.sort()
        elif self.distribution == "equal":
            ids[:] = ids[0]
        if self.padding is not None:
            ids[rng.random(count) < 0.2] = self.padding
        return laid_out(ids.astype(self.dtype).reshape(self.shape), self.layout)


@dataclass(frozen=True)
class Offsets(Input):
    bags: int
    ids: int
    dtype: np.dtype
    pattern: str

    def __str__(self) -> str:
        return f"{self.bags} bags {self.pattern}"

    def make(self, rng: np.random.Generator) -> np.ndarray:
        if self.pattern == "even":
            return (np.arange(self.bags + 1) * self.ids // self.bags).astype(self.dtype)
        shares = rng.exponential(size=self.bags)
        if self.pattern == "mostly empty":
            shares[1:] *= rng.random(self.bags - 1) < 0.05
        elif self.pattern == "one giant":
            shares[rng.integers(self.bags)] = 20 * shares.sum()
        lengths = rng.multinomial(self.ids, shares / shares.sum())
        return np.append(0, lengths.cumsum()).astype(self.dtype)


@dataclass(frozen=True)
class Keys(Input):
    """Makes the table a keyed one, with these rows. They are in no order."""

    count: int

    def __str__(self) -> str:
        return str(self.count)

    def make(self, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(self.count)
