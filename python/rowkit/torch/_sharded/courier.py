"""Messages whose size the receiving rank does not know, and errors that reach every rank."""

import builtins
import math
import operator
from collections.abc import Callable

import torch
from torch import Tensor, distributed

from rowkit.torch._sharded.collectives import all_to_all
from rowkit.torch._sharded.sharding import Group

# The errors that keep their class on the way to another rank.
_KINDS = (
    IndexError,
    TypeError,
    ValueError,
    MemoryError,
    FileExistsError,
    FileNotFoundError,
    OSError,
)


class Courier:
    """Takes a note of fixed length and a list of int64 words to each rank, or else an error.

    A receiver must know a message's size beforehand. So each pair of ranks leaves room for a few
    more words than last time, and only words that outgrow it take a second all-to-all.
    """

    def __init__(self, ranks: int) -> None:
        self._room_to = self._room_from = [0] * ranks

    def trade(
        self, group: Group, notes: list[list[int]], words: Tensor, sizes: list[int]
    ) -> tuple[list[list[int]], Tensor]:
        """What the ranks have for this one. Raises if one of them has called `fail` instead."""
        headers, received = self._send(group, False, notes, words, sizes)
        received_sizes = [size for _, size, *_ in headers]
        for rank, (has_failed, *_) in enumerate(headers):
            if has_failed:
                text = bytes(received.split_with_sizes(received_sizes)[rank].tolist()).decode()
                kind, _, message = text.partition(" ")
                raise getattr(builtins, kind)(f"{message} (on rank {rank})")
        self._room_to, self._room_from = _room_for(sizes), _room_for(received_sizes)
        return [note for _, _, *note in headers], received

    def fail(self, group: Group, error: Exception, note_length: int, device: torch.device) -> None:
        """Makes the other ranks raise an error of the same kind."""
        kind = next((kind for kind in _KINDS if isinstance(error, kind)), RuntimeError)
        text = f"{kind.__name__} {error}".encode(errors="replace")
        ranks = len(self._room_to)
        words = torch.tensor(list(text * ranks), device=device)
        self._send(group, True, [[0] * note_length] * ranks, words, [len(text)] * ranks)

    def _send(
        self,
        group: Group,
        has_failed: bool,
        notes: list[list[int]],
        words: Tensor,
        sizes: list[int],
    ) -> tuple[list[list[int]], Tensor]:
        """Each rank's [has_failed, size, *note], and their words."""
        fits = all(map(operator.le, sizes, self._room_to))
        headers = [[fits, has_failed, size, *note] for size, note in zip(sizes, notes, strict=True)]
        length, enclosed = len(headers[0]), sizes if fits else [0] * len(sizes)
        gaps = list(map(operator.sub, self._room_to, enclosed))
        pieces = zip(
            words.new_tensor(headers).unbind(),
            (words if fits else words[:0]).split_with_sizes(enclosed),
            words.new_zeros(sum(gaps)).split_with_sizes(gaps),
            strict=True,
        )
        sent = torch.cat([piece for each in pieces for piece in each])
        to, of = ([length + room for room in rooms] for rooms in (self._room_to, self._room_from))
        messages = all_to_all(group, sent.new_empty(sum(of)), sent, of, to).split_with_sizes(of)

        headers = torch.stack([message[:length] for message in messages]).tolist()
        of = [size for _, _, size, *_ in headers]
        if all(fits for fits, *_ in headers):
            pairs = zip(messages, of, strict=True)
            received = torch.cat([message.narrow(0, length, size) for message, size in pairs])
        else:
            received = all_to_all(group, words.new_empty(sum(of)), words, of, sizes)
        return [header for _, *header in headers], received


def _room_for(sizes: list[int]) -> list[int]:
    """Several standard deviations more, for a batch of the same size."""
    return [size + size // 32 + 4 * math.isqrt(size) for size in sizes]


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
    """Raises on every rank if any has an error."""
    ranks = distributed.get_world_size(group)
    if error is not None:
        Courier(ranks).fail(group, error, 0, device)
        raise error
    Courier(ranks).trade(
        group, [[]] * ranks, torch.empty(0, dtype=torch.int64, device=device), [0] * ranks
    )
