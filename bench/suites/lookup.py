"""Lookup and its dense gradient."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import rowkit as rk
import torch

from bench.case import Case, Settings, timed
from bench.ceilings import copy_ceiling, gather_ceiling, gather_traffic
from bench.contest import OUT, Contest, Contestant
from bench.data import BF16, F32, FAR, MB, NEAR, Array, Rows, empty, random
from bench.peers import compiled
from bench.targets import FORWARD, GRADIENTS

LOOKUPS = [
    Rows(16, F32, NEAR, 16, "uniform"),
    Rows(64, BF16, NEAR, 256, "zipf"),
    Rows(1, F32, NEAR, 81_920, "uniform"),
    Rows(1, BF16, FAR, 81_920, "zipf"),
    Rows(3, F32, FAR, 81_920, "uniform"),
    Rows(3, BF16, NEAR, 81_920, "zipf"),
    Rows(16, F32, NEAR, 4096, "zipf"),
    Rows(16, F32, FAR, 81_920, "uniform"),
    Rows(16, BF16, FAR, 81_920, "equal"),
    Rows(50, F32, FAR, 81_920, "zipf"),
    Rows(50, BF16, NEAR, 81_920, "uniform"),
    Rows(64, F32, NEAR, 81_920, "equal"),
    Rows(64, F32, FAR, 81_920, "uniform"),
    Rows(64, BF16, FAR, 81_920, "zipf"),
    Rows(128, F32, FAR, 390_625, "uniform"),
    Rows(128, BF16, NEAR, 4096, "uniform"),
    Rows(768, F32, FAR, 4096, "zipf"),
    Rows(768, BF16, FAR, 65_536, "uniform"),
]

# The table is the result here, so the largest is 200 MB.
LOOKUP_GRADS = [
    Rows(16, F32, 1024, 16, "uniform"),
    Rows(1, F32, NEAR, 81_920, "zipf"),
    Rows(3, BF16, NEAR, 81_920, "uniform"),
    Rows(16, F32, NEAR, 81_920, "uniform"),
    Rows(16, BF16, 200 * MB, 81_920, "zipf"),
    Rows(50, F32, 16 * MB, 81_920, "zipf"),
    Rows(64, F32, NEAR, 81_920, "equal"),
    Rows(64, F32, 200 * MB, 81_920, "uniform"),
    Rows(128, BF16, NEAR, 16_384, "equal"),
    Rows(768, F32, 100 * MB, 16_384, "zipf"),
    Rows(768, BF16, 16 * MB, 4096, "uniform"),
]


def lookup(rows: Rows, settings: Settings) -> Contest:
    table = random((rows.height, rows.width), rows.dtype)
    out = empty((rows.count, rows.width), rows.dtype)
    (w, w_torch), (o, o_torch) = table, out
    return Contest(
        ours=[
            Contestant("rowkit", lambda ids: rk.lookup(w, ids.numpy)),
            Contestant("rowkit", lambda ids: rk.lookup(w, ids.numpy, out=o), OUT),
        ],
        peers=[
            Contestant("torch", lambda ids: torch.index_select(w_torch, 0, ids.torch)),
            Contestant(
                "torch", lambda ids: torch.index_select(w_torch, 0, ids.torch, out=o_torch), OUT
            ),
            Contestant("numpy", lambda ids: w.take(ids.numpy, 0)),
            # In its default mode, take() fills a temporary and copies that to `out`.
            Contestant("numpy", lambda ids: w.take(ids.numpy, 0, o, "clip"), OUT),
            *compiled(settings, rows.batch_bytes, lambda t, ids: t[ids], w_torch, out=out),
        ],
        size=rows.batch_bytes,
        traffic=gather_traffic(rows),
        draw=rows.draw,
        ceiling=gather_ceiling(rows, table),
    )


def lookup_grad(rows: Rows, settings: Settings) -> Contest:
    g, g_torch = random((rows.count, rows.width), rows.dtype)
    height, width = shape = rows.height, rows.width
    # PyTorch adds 16-bit rows in 16 bits. That is wrong for many repeats, but is what users get.
    exact = rows.dtype == F32

    def backward(ids: Array) -> torch.Tensor:
        return torch.ops.aten.embedding_dense_backward.default(
            g_torch, ids.torch, height, -1, False
        )

    def index_add(ids: Array) -> torch.Tensor:
        return g_torch.new_zeros(shape).index_add_(0, ids.torch, g_torch)

    def widened(grad: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        return torch.zeros(shape).index_add_(0, ids, grad.float()).to(grad.dtype)

    def add_at(ids: Array) -> np.ndarray:
        result = np.zeros(shape, F32)
        # add.at has a fast loop for one dimension only.
        cells = ids.numpy if width == 1 else (ids.numpy[:, None] * width + np.arange(width)).ravel()
        np.add.at(result.ravel(), cells, g.astype(F32, copy=False).ravel())
        return result.astype(g.dtype, copy=False)

    size = max(rows.batch_bytes, rows.table_bytes)
    traffic = rows.ids_bytes + rows.batch_bytes + rows.table_bytes
    return Contest(
        ours=[Contestant("rowkit", lambda ids: rk.lookup_grad(g, ids.numpy, height))],
        peers=[
            Contestant("torch backward", backward, checked=exact),
            Contestant("torch index_add", index_add, checked=exact),
            Contestant("numpy", add_at),
            *compiled(settings, size, widened, g_torch),
        ],
        size=size,
        traffic=traffic,
        draw=rows.draw,
        ceiling=copy_ceiling(traffic),
    )


def cases() -> Iterator[Case]:
    for rows in LOOKUPS:
        yield timed(f"lookup {rows}", partial(lookup, rows), FORWARD)
    for rows in LOOKUP_GRADS:
        yield timed(f"lookup_grad {rows}", partial(lookup_grad, rows), GRADIENTS)
