"""The collectives that sharded tables use. Gloo and NCCL have them, for tensors on a GPU too."""

import builtins
from collections.abc import Callable, Sequence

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


def trade(
    group: Group, device: torch.device, notes: list[list[int]], error: Exception | None
) -> list[list[int]]:
    """Gives each rank its note, and returns theirs. If any rank has an error, all of them raise.

    That takes a second collective only when there is an error.
    """
    text = b"" if error is None else _describe(error)
    sent = torch.tensor([[len(text), *note] for note in notes], device=device)
    ones = [1] * len(notes)
    received: list[list[int]] = all_to_all(group, torch.empty_like(sent), sent, ones, ones).tolist()
    sizes = [note[0] for note in received]
    if not any(sizes):
        return [note[1:] for note in received]

    sent = torch.tensor(list(text * len(notes)), dtype=torch.uint8, device=device)
    texts = all_to_all(group, sent.new_empty(sum(sizes)), sent, sizes, [len(text)] * len(notes))
    if error is not None:
        raise error
    rank = next(rank for rank, size in enumerate(sizes) if size)
    kind, _, message = bytes(texts[: sizes[rank]].tolist()).decode().partition(" ")
    raise getattr(builtins, kind)(f"{message} (on rank {rank})")


def on_first_rank(group: Group, device: torch.device, work: Callable[[], object]) -> None:
    """Every rank waits for it, and raises if it does."""
    error = attempt(work) if distributed.get_rank(group) == 0 else None
    share_error(group, device, error)


def attempt(work: Callable[[], object]) -> Exception | None:
    try:
        work()
    except Exception as error:
        return error
    return None


def share_error(group: Group, device: torch.device, error: Exception | None) -> None:
    trade(group, device, [[]] * distributed.get_world_size(group), error)


def _describe(error: Exception) -> bytes:
    """The name of the built-in class that the other ranks are to raise, and the message."""
    kinds = (IndexError, TypeError, ValueError, MemoryError, FileExistsError, OSError)
    kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
    return f"{kind.__name__} {error}".encode(errors="replace")
