"""Tile and its gradient."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import rowkit as rk
import torch

from bench.case import Case, Settings, timed
from bench.ceilings import copy_ceiling
from bench.contest import OUT, Contest, Contestant
from bench.data import BF16, F32, Shape, empty, format_shape, random
from bench.peers import compiled
from bench.targets import FORWARD, GRADIENTS


@dataclass(frozen=True)
class Tiling:
    dtype: np.dtype
    x: Shape
    times: Shape

    def __str__(self) -> str:
        return f"{self.dtype} {format_shape(self.x)} by {format_shape(self.times)}"

    @property
    def shape(self) -> Shape:
        return tuple(count * size for count, size in zip(self.times, self.x, strict=True))

    @property
    def split(self) -> Shape:
        """The result with each dimension split in two: which copy, and where in it."""
        return tuple(n for pair in zip(self.times, self.x, strict=True) for n in pair)


TILINGS = [
    Tiling(F32, (4, 16), (2, 2)),
    Tiling(F32, (81_920, 1), (1, 16)),
    Tiling(BF16, (50_000, 3), (1, 8)),
    Tiling(F32, (1, 50), (4096, 1)),
    Tiling(BF16, (4096, 1, 64), (1, 20, 1)),
    Tiling(F32, (1024, 128), (4, 3)),
    Tiling(F32, (8192, 768), (4, 2)),
]


def tile(tiling: Tiling, settings: Settings) -> Contest:
    x, x_torch = random(tiling.x, tiling.dtype)
    o, o_torch = out = empty(tiling.shape, tiling.dtype)
    times, shape = tiling.times, tiling.shape
    # Neither peer's tile has out=, but a broadcast copy between these views does the same.
    source = x.reshape([n for size in tiling.x for n in (1, size)])
    source_torch = x_torch.view(source.shape).expand(tiling.split)
    target, target_torch = o.reshape(tiling.split), o_torch.view(tiling.split)

    def torch_into(_: None) -> torch.Tensor:
        target_torch.copy_(source_torch)
        return o_torch

    def numpy_into(_: None) -> np.ndarray:
        target[...] = source
        return o

    traffic = x.nbytes + o.nbytes
    return Contest(
        ours=[
            Contestant("rowkit", lambda _: rk.tile(x, times)),
            Contestant("rowkit", lambda _: rk.tile(x, times, out=o), OUT),
        ],
        peers=[
            Contestant("torch repeat", lambda _: x_torch.repeat(times)),
            Contestant("torch expand", lambda _: source_torch.contiguous().view(shape)),
            Contestant("torch", torch_into, OUT),
            Contestant("numpy", lambda _: np.tile(x, times)),
            Contestant("numpy", numpy_into, OUT),
            *compiled(settings, o.nbytes, lambda a: a.repeat(times), x_torch, out=out),
        ],
        size=o.nbytes,
        traffic=traffic,
        ceiling=copy_ceiling(traffic),
    )


def tile_grad(tiling: Tiling, settings: Settings) -> Contest:
    g, g_torch = random(tiling.shape, tiling.dtype)
    x_shape, times, dtype = tiling.x, tiling.times, tiling.dtype
    split, split_torch = g.reshape(tiling.split), g_torch.view(tiling.split)
    axes = range(split.ndim)
    copies, kept = tuple(axes[::2]), list(axes[1::2])
    peers = [
        Contestant("torch", lambda _: split_torch.sum(copies)),
        Contestant("numpy", lambda _: np.add.reduce(split, copies, F32).astype(dtype, copy=False)),
        *compiled(settings, g.nbytes, lambda grad: grad.sum(copies), split_torch),
    ]
    if dtype == F32:  # NumPy's einsum has no bfloat16
        peers.append(Contestant("numpy einsum", lambda _: np.einsum(split, axes, kept)))
    traffic = g.nbytes + g.nbytes // int(np.prod(times))
    return Contest(
        ours=[Contestant("rowkit", lambda _: rk.tile_grad(g, x_shape, times))],
        peers=peers,
        size=g.nbytes,
        traffic=traffic,
        ceiling=copy_ceiling(traffic),
    )


def cases() -> Iterator[Case]:
    for tiling in TILINGS:
        yield timed(f"tile {tiling}", partial(tile, tiling), FORWARD)
    for tiling in TILINGS:
        yield timed(f"tile_grad {tiling}", partial(tile_grad, tiling), GRADIENTS)
