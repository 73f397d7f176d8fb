"""Sharded tables use only the all-to-all, which Gloo and NCCL both have for tensors on a GPU."""

from collections.abc import Sequence

import torch
from torch import Tensor, distributed

from rowkit.torch._sharded.sharding import Group


def all_to_all(
    group: Group, into: Tensor, sent: Tensor, into_sizes: list[int], sent_sizes: list[int]
) -> Tensor:
    """Each size is that of one rank's part, along dimension 0. Returns `into`."""
    distributed.all_to_all_single(into, sent, into_sizes, sent_sizes, group)
    return into


def from_each_rank(group: Group, numbers: Sequence[Tensor]) -> Tensor:
    """[ranks, len(numbers)], with the same bits on every rank."""
    own = torch.stack([number.to(numbers[0].device) for number in numbers])
    sent = own.repeat(distributed.get_world_size(group), 1)
    ones = [1] * len(sent)
    return all_to_all(group, torch.empty_like(sent), sent, ones, ones)
