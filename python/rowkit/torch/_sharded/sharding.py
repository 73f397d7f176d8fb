"""Which rows of a table each rank holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from torch import Tensor, distributed

# None is the default group.
Group: TypeAlias = "distributed.ProcessGroup | None"


@dataclass(frozen=True)
class Sharding:
    """Consecutive ranges, cut where `torch.chunk` cuts, as DTensors and their checkpoints assume.

    A shard is a plain Parameter that has one of these as its attribute `_sharding`.
    """

    height: int
    group: Group
    rank: int
    ranks: int

    @classmethod
    def over(cls, group: Group, height: int) -> "Sharding":
        if not (distributed.is_available() and distributed.is_initialized()):
            raise RuntimeError(
                "a sharded table needs a process group; "
                "call torch.distributed.init_process_group() first"
            )
        rank = distributed.get_rank(group)
        if rank < 0:
            raise ValueError("process_group does not include this process")
        group = None if group is distributed.group.WORLD else group
        return cls(height, group, rank, distributed.get_world_size(group))

    @cached_property
    def edges(self) -> list[int]:
        """The first row of each rank, and then the height."""
        most = -(-self.height // self.ranks)
        return [min(rank * most, self.height) for rank in range(self.ranks + 1)]

    @cached_property
    def rows(self) -> range:
        """This rank's."""
        return range(self.edges[self.rank], self.edges[self.rank + 1])

    def place_of(self, row: int | None) -> int | None:
        """Where a row of the whole table is in this rank's shard, if it is there."""
        return row - self.rows.start if row is not None and row in self.rows else None

    def __deepcopy__(self, memo: dict[int, Any]) -> "Sharding":
        """A process group cannot be copied."""
        return self


def sharding_of(param: Tensor) -> Sharding | None:
    return getattr(param, "_sharding", None)
