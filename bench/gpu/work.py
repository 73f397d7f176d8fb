"""Each kind of work, as rowkit and as PyTorch do it."""

from collections.abc import Sequence

import rowkit as rk
import rowkit.torch as rt
import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.gpu.race import Device, Race, Work

TABLES = 26


def add(x: Tensor, y: Tensor) -> Race:
    return Race(lambda: rk.add(x, y), lambda: x + y, x.nbytes + y.nbytes)


def mul(x: Tensor, y: Tensor) -> Race:
    return Race(lambda: rk.mul(x, y), lambda: x * y, x.nbytes + y.nbytes)


def mul_grad(x: Tensor, y: Tensor) -> Race:
    grad = torch.randn_like(x * y)
    return Race(
        lambda: rk.mul_grad(grad, x, y),
        lambda: ((grad * y).sum_to_size(x.shape), (grad * x).sum_to_size(y.shape)),
        grad.nbytes + x.nbytes + y.nbytes,
    )


def total(x: Tensor, axis: int | None) -> Race:
    return Race(lambda: rk.sum(x, axis), lambda: x.sum(axis), x.nbytes)


def tile(x: Tensor, times: Sequence[int]) -> Race:
    return Race(lambda: rk.tile(x, times), lambda: x.tile(times), x.nbytes)


def tile_grad(x: Tensor, times: Sequence[int]) -> Race:
    grad = torch.randn_like(x.tile(times))
    split = grad.view([extent for pair in zip(times, x.shape, strict=True) for extent in pair])
    repeats = tuple(range(0, split.dim(), 2))
    return Race(lambda: rk.tile_grad(grad, x.shape, times), lambda: split.sum(repeats), grad.nbytes)


def _rows_read(table: Tensor, ids: Tensor) -> int:
    """Of the distinct rows, since the cache may serve a repeat."""
    return ids.nbytes + len(ids.unique()) * table[0].nbytes


def lookup(table: Tensor, ids: Tensor) -> Race:
    return Race(
        lambda: rk.lookup(table, ids),
        lambda: functional.embedding(ids, table),
        _rows_read(table, ids),
    )


def lookup_grad(table: Tensor, ids: Tensor) -> Race:
    grad, height = torch.randn_like(table[ids]), len(table)
    return Race(
        lambda: rk.lookup_grad(grad, ids, height),
        lambda: torch.ops.aten.embedding_dense_backward(grad, ids, height, -1, False),
        grad.nbytes + ids.nbytes,
    )


def pooled(table: Tensor, ids: Tensor, offsets: Tensor, mode: str = "sum") -> Race:
    return Race(
        lambda: rk.pooled_lookup(table, ids, offsets, mode=mode),
        lambda: functional.embedding_bag(ids, table, offsets, mode=mode, include_last_offset=True),
        _rows_read(table, ids),
    )


def _step(forward: Work, optimizer: torch.optim.Optimizer) -> Work:
    grad = torch.randn_like(forward())

    def step() -> None:
        optimizer.zero_grad()
        forward().backward(grad)
        optimizer.step()

    return step


def table_step(rule: str, height: int, width: int, ids: Tensor, fused: bool) -> Race:
    ours = rt.Embedding(height, width, sparse=True, fused=fused, device=ids.device)
    peer = nn.Embedding(height, width, sparse=True, device=ids.device)
    return Race(
        _step(lambda: ours(ids), getattr(rt.optim, rule)(ours.parameters(), lr=0.01)),
        _step(lambda: peer(ids), getattr(torch.optim, rule)(peer.parameters(), lr=0.01)),
    )


def collection_step(gpu: Device, bags: int, spread: str, fused: bool, sparse_peer: bool) -> Race:
    """Adagrad on tables of width 128, with bags of 20."""
    height, bags = gpu.million // 4, max(bags // gpu.shrink, 1)
    ids = gpu.ids(TABLES * bags * 20, height, spread).view(-1, 20)
    ours = rt.EmbeddingBagCollection(
        [(height, 128)] * TABLES, sparse=True, fused=fused, device=gpu.device
    )
    peers = nn.ModuleList(
        nn.EmbeddingBag(height, 128, mode="sum", sparse=sparse_peer, device=gpu.device)
        for _ in range(TABLES)
    )
    parts = ids.chunk(TABLES)
    return Race(
        _step(lambda: ours(ids), rt.optim.Adagrad(ours.parameters())),
        _step(
            lambda: torch.cat([peer(part) for peer, part in zip(peers, parts, strict=True)], 1),
            torch.optim.Adagrad(peers.parameters()),
        ),
    )
