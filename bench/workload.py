"""What a layer is asked to do: its tables, and the batches of bags that it pools from them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import torch

from bench.contest import Contest, Contestant
from bench.data import F32, Rows, positive_gradient, random

RAGGED = "ragged"
# Ragged lengths are geometric: some bags are empty, and a few are many times the mean.
RAGGED_MEAN = 10

# The 26 sparse features of the Criteo click logs, whose tables differ widely in height.
FEATURES = 26
MIXED_HEIGHTS = tuple(round(height) for height in np.geomspace(1000, 1_000_000, FEATURES))


class Bags(NamedTuple):
    ids: torch.Tensor
    # One more than there are bags.
    offsets: torch.Tensor


class Batch(NamedTuple):
    """The same bags in the form that each layer takes, so that none is timed converting them."""

    joined: Bags
    by_table: list[Bags]
    # `joined` in int32, on which FBGEMM is a little faster. PyTorch is as fast on int64.
    narrow: Bags


@dataclass(frozen=True)
class Workload:
    heights: tuple[int, ...]
    width: int
    batch: int
    # The ids in a bag. None is a plain lookup, which takes one table.
    bag: int | Literal["ragged"] | None
    distribution: str

    def __str__(self) -> str:
        layer = "Embedding" if self.bag is None else "EmbeddingBag"
        if len(self.heights) > 1:
            layer = f"{len(self.heights)} tables"
        heights = "..".join(map(format_count, sorted({min(self.heights), max(self.heights)})))
        bag = "" if self.bag is None else f" bag={self.bag}"
        return f"{layer} rows={heights} D={self.width} batch={self.batch}{bag} {self.distribution}"

    @functools.cached_property
    def rows(self) -> list[Rows]:
        """Each table, with its mean count of ids."""
        count = self.batch * (RAGGED_MEAN if self.bag == RAGGED else self.bag or 1)
        row_bytes = self.width * F32.itemsize
        return [
            Rows(self.width, F32, height * row_bytes, count, self.distribution)
            for height in self.heights
        ]

    @property
    def result_width(self) -> int:
        return len(self.heights) * self.width

    @property
    def result_bytes(self) -> int:
        return self.batch * self.result_width * F32.itemsize

    @property
    def table_bytes(self) -> int:
        return sum(rows.table_bytes for rows in self.rows)

    @functools.cached_property
    def touched_bytes(self) -> int:
        return sum(rows.distinct_bytes() for rows in self.rows)

    @property
    def forward_traffic(self) -> int:
        return sum(rows.ids_bytes for rows in self.rows) + self.touched_bytes + self.result_bytes

    def step_traffic(self, states: float) -> int:
        """With an optimizer that keeps `states` values for each of a table's."""
        return round(2 * self.forward_traffic + (1 + 2 * states) * self.touched_bytes)

    def new_tables(self) -> list[torch.Tensor]:
        """The same values each time, in pages of the same kind for every contestant."""
        whole = random((sum(self.heights), self.width), F32).numpy
        return [torch.from_numpy(part) for part in np.split(whole, np.cumsum(self.heights[:-1]))]

    def new_gradient(self) -> torch.Tensor:
        return positive_gradient((self.batch, self.result_width), F32).torch

    def contest(
        self, ours: Sequence[Contestant], peers: Sequence[Contestant], traffic: int
    ) -> Contest:
        return Contest(ours, peers, self.result_bytes, traffic, self.draw)

    def draw(self, rng: np.random.Generator) -> Batch:
        shape = (len(self.heights), self.batch)
        if self.bag == RAGGED:
            lengths = rng.geometric(1 / (1 + RAGGED_MEAN), shape) - 1
        else:
            lengths = np.full(shape, self.bag or 1)
        ids = [
            replace(rows, count=count).draw(rng).numpy
            for rows, count in zip(self.rows, lengths.sum(1), strict=True)
        ]
        by_table = [as_bags(*pair) for pair in zip(ids, lengths, strict=True)]
        joined = as_bags(np.concatenate(ids), lengths)
        return Batch(joined, by_table, Bags(joined.ids.int(), joined.offsets.int()))


def as_bags(ids: np.ndarray, lengths: np.ndarray) -> Bags:
    return Bags(torch.from_numpy(ids), torch.from_numpy(np.append(0, lengths.cumsum())))


def format_count(count: int) -> str:
    return f"{count / 1e6:g}M" if count >= 1e6 else f"{count / 1e3:g}K"


# Steps of 16,384 ids or more. Each height, width, bag and distribution meets several of the others.
LARGE_STEPS = [
    Workload((1000,), 128, 16_384, None, "uniform"),
    Workload((1_000_000,), 64, 16_384, None, "zipf"),
    Workload((10_000_000,), 16, 16_384, None, "uniform"),
    Workload((1000,), 16, 4096, 20, "zipf"),
    Workload((100_000,), 32, 16_384, 1, "zipf"),
    Workload((100_000,), 128, 4096, RAGGED, "zipf"),
    Workload((1_000_000,), 64, 1024, 20, "uniform"),
    Workload((2_000_000,), 32, 16_384, RAGGED, "uniform"),
    Workload((1000,) * FEATURES, 16, 1024, 1, "uniform"),
    Workload((10_000,) * FEATURES, 128, 256, RAGGED, "zipf"),
    Workload((50_000,) * FEATURES, 64, 256, 20, "uniform"),
    Workload(MIXED_HEIGHTS, 16, 16_384, 1, "zipf"),
]
