"""Ten thousand training steps, on batches of changing size, leave the process no larger."""

import pytest
from support import run_code

# Each defines step(ids, offsets).
NUMPY = """
    table = np.zeros((HEIGHT, WIDTH), np.float32)
    bias = np.ones(WIDTH, np.float32)
    optimizer = rk.optim.Adam(table)

    def step(ids, offsets):
        pooled = rk.mul(rk.pooled_lookup(table, ids, offsets, mode="mean"), bias)
        grad, _ = rk.mul_grad(rk.add(pooled, 1), pooled, bias)
        optimizer.step(rk.pooled_lookup_grad(grad, table, ids, offsets, mode="mean", sparse=True))
        optimizer.step(rk.lookup_grad(rk.lookup(table, ids), ids, HEIGHT, sparse=True))
"""
PYTORCH = """
    import torch
    import rowkit.torch as rkt

    torch.set_num_threads(1)
    plain = rkt.Embedding(HEIGHT, WIDTH, sparse=True)
    pooled = rkt.EmbeddingBag(HEIGHT, WIDTH, include_last_offset=True, fused=True)
    optimizer = rkt.optim.Adagrad([plain.weight, pooled.weight])

    def step(ids, offsets):
        ids, offsets = torch.from_numpy(ids), torch.from_numpy(offsets)
        (plain(ids).sum() + rkt.mul(pooled(ids, offsets), 0.5).sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
"""
SETUP = """
    import os
    import numpy as np
    import rowkit as rk

    HEIGHT, WIDTH = 1000, 16
    rk.set_num_threads(1)
"""
RUN = """
    rng = np.random.default_rng(0)

    def resident_after(steps):
        for _ in range(steps):
            bags = int(rng.integers(1, 500))
            step(rng.integers(HEIGHT, size=4 * bags), np.arange(0, 4 * bags + 1, 4))
        with open("/proc/self/statm") as pages:
            return int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    print(resident_after(1000), resident_after(10_000))
"""


@pytest.mark.parametrize("model", [NUMPY, PYTORCH], ids=["NumPy", "PyTorch"])
def test_process_does_not_grow(model):
    settled, after = map(int, run_code(SETUP, model, RUN))
    # A leak of 100 bytes a step would show.
    assert after - settled < 1_000_000
