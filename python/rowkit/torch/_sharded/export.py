"""Writes sharded tables to a safetensors file, a piece at a time."""

import json
import os
import struct
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from rowkit.torch._sharded.checkpoint import flush_folder
from rowkit.torch._sharded.collectives import all_to_all
from rowkit.torch._sharded.courier import attempt, share_error
from rowkit.torch._sharded.table import ShardedTable

_PIECE_BYTES = 8 << 20
_DTYPES = {torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}


def export_safetensors(
    tables: nn.Module | Mapping[str, ShardedTable], path: str | os.PathLike[str]
) -> None:
    """Writes whole tables to one file. Every rank calls it, and the first one writes.

    `tables` maps names to sharded layers, or is a module, whose sharded tables keep the names that
    they have in its `state_dict`. The file appears at `path` only once it is complete.
    """
    named = _by_name(tables)
    first = next(iter(named.values()))
    group, device = first.sharding.group, first.shard().device
    pieces = (piece for layer in named.values() for piece in _pieces(layer))
    write = partial(_write, Path(path), _header(named), pieces)
    error = attempt(write) if first.sharding.rank == 0 else None
    # After a failure, the other ranks are still sending.
    for _ in pieces:
        pass
    share_error(group, device, error)


def _by_name(tables: nn.Module | Mapping[str, ShardedTable]) -> dict[str, ShardedTable]:
    """The widest dtype comes first, so that each table is aligned without a gap before it."""
    if isinstance(tables, nn.Module):
        root = tables.module if isinstance(tables, nn.parallel.DistributedDataParallel) else tables
        tables = {
            f"{name}.weight".lstrip("."): layer
            for name, layer in root.named_modules()
            if isinstance(layer, ShardedTable)
        }
    if not tables:
        raise ValueError("export_safetensors: there are no sharded tables, expected at least one")
    for name, layer in tables.items():
        if not isinstance(layer, ShardedTable):
            raise TypeError(
                f"export_safetensors: {name!r} is a {type(layer).__name__}, "
                "expected a ShardedEmbedding or a ShardedEmbeddingBag"
            )
        if name == "__metadata__":
            raise ValueError(f"export_safetensors: the format reserves the name {name!r}")
    if len({layer.sharding.group for layer in tables.values()}) > 1:
        raise ValueError("export_safetensors: the tables have several process groups, expected one")
    return dict(sorted(tables.items(), key=lambda item: -item[1].shard().itemsize))


def _header(tables: Mapping[str, ShardedTable]) -> bytes:
    entries, end = {}, 0
    for name, layer in tables.items():
        shard = layer.shard()
        start, end = end, end + layer.num_embeddings * layer.embedding_dim * shard.itemsize
        entries[name] = {
            "dtype": _DTYPES[shard.dtype],
            "shape": [layer.num_embeddings, layer.embedding_dim],
            "data_offsets": [start, end],
        }
    text = json.dumps(entries).encode()
    # Spaces let the first table start on a cache line.
    text += b" " * (-(8 + len(text)) % 64)
    return struct.pack("<Q", len(text)) + text


def _pieces(layer: ShardedTable) -> Iterator[Tensor]:
    """On the first rank, the table's bytes in order. On the others, as many empty pieces.

    Each piece overwrites the last: `malloc` would keep many freed ones of this size resident.
    """
    sharding, shard = layer.sharding, layer.shard().detach()
    edges, row_bytes = sharding.edges, layer.embedding_dim * shard.itemsize
    if row_bytes == 0:
        return
    each = max(1, _PIECE_BYTES // row_bytes)
    room = shard.new_empty(each * row_bytes if sharding.rank == 0 else 0, dtype=torch.uint8)
    for owner in range(sharding.ranks):
        height = edges[owner + 1] - edges[owner]
        for start in range(0, height, each):
            size = min(each, height - start) * row_bytes
            sent_sizes, into_sizes = [0] * sharding.ranks, [0] * sharding.ranks
            sent = shard.new_empty(0, dtype=torch.uint8)
            if sharding.rank == owner:
                sent = shard[start : start + each].contiguous().view(-1).view(torch.uint8)
                sent_sizes[0] = size
            if sharding.rank == 0:
                into_sizes[owner] = size
            yield all_to_all(sharding.group, room[: sum(into_sizes)], sent, into_sizes, sent_sizes)


def _write(path: Path, header: bytes, pieces: Iterator[Tensor]) -> None:
    partial_path = Path(f"{path}.partial")
    try:
        with partial_path.open("wb") as file:
            file.write(header)
            for piece in pieces:
                file.write(piece.cpu().numpy().data)
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)
    flush_folder(path.parent)
