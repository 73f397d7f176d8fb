"""Runs a measurement on two new processes that form a Gloo group on loopback."""

import datetime
import gc
import multiprocessing
import os
import pickle
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import rowkit as rk
import torch
from torch import distributed

from bench.contest import MAX_ROUNDS, MIN_ROUNDS

RANKS = 2
# In each turn, after one that is not timed.
TURN_STEPS = 5

# Imported once for all ranks, where installed. `bench` must come before PyTorch; see bench.cpuinfo.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["bench.layers", "torch._dynamo", "torchrec.distributed"])


def run(measure: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Each rank's result. The ranks share this process's threads between them."""
    environment = {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": str(max(1, rk.get_num_threads() // RANKS)),
        # Gives the tables that PyTorch allocates huge pages, as rowkit's have.
        "THP_MEM_ALLOC_ENABLE": "1",
    }
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, environment):
        folder = Path(name)
        shared = (folder, rk.simd_target(), measure, arguments)
        processes = [CONTEXT.Process(target=run_rank, args=(i, *shared)) for i in range(RANKS)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        if any(statuses := [process.exitcode for process in processes]):
            raise RuntimeError(f"the ranks ended with the statuses {statuses}")
        return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(RANKS)]


def run_rank(
    rank: int, folder: Path, simd: str, measure: Callable[..., Any], arguments: tuple[Any, ...]
) -> None:
    rk.set_simd_target(simd)
    os.environ["LOCAL_WORLD_SIZE"] = str(RANKS)
    timeout = datetime.timedelta(minutes=5)
    distributed.init_process_group("gloo", f"file://{folder}/store", timeout, RANKS, rank)
    (folder / str(rank)).write_bytes(pickle.dumps(measure(*arguments)))
    distributed.destroy_process_group()


def median_seconds(
    steps: Mapping[str, Callable[[Any], Any]], draw: Callable[[], Any], budget: float
) -> dict[str, float]:
    """Each step's time on the slower rank, from turns that all ranks take together."""
    samples: dict[str, list[float]] = {name: [] for name in steps}
    order = np.random.default_rng(0)
    spent = 0.0
    gc.disable()  # for the rest of this rank's short life
    for done in range(MAX_ROUNDS):
        if done >= MIN_ROUNDS and spent > budget:
            break
        for name in order.permutation(list(steps)):
            first, *batches = (draw() for _ in range(1 + TURN_STEPS))
            steps[name](first)
            distributed.barrier()
            start = time.perf_counter()
            for batch in batches:
                steps[name](batch)
            seconds = torch.tensor(time.perf_counter() - start)
            distributed.all_reduce(seconds, distributed.ReduceOp.MAX)
            samples[name].append(seconds.item() / TURN_STEPS)
            spent += seconds.item()
    return {name: statistics.median(times) for name, times in samples.items()}
