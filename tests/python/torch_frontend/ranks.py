"""Real processes that form a process group on loopback, and run functions for the tests."""

import datetime
import multiprocessing
import os
import signal
import tempfile
from concurrent import futures

import pytest
import torch
from torch import distributed

TIMEOUT = datetime.timedelta(seconds=60)

# Forking from a server that has imported these makes a new rank cheap.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["pytest", "rowkit.torch", "torch._dynamo", "torch.distributed.checkpoint.state_dict"]
)


def join(backend, store, rank, count):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group(backend, f"file://{store}", TIMEOUT, count, rank)


def seeded(function, *args):
    torch.manual_seed(0)
    try:
        return function(*args)
    except pytest.fail.Exception as failure:  # which cannot be pickled
        raise AssertionError(str(failure)) from failure


class Ranks:
    """Starts on first use, and again after a failure, which leaves the other ranks waiting."""

    def __init__(self, count, backend="gloo"):
        self.count, self.backend = count, backend
        self.workers, self.pids = [], []

    def submit(self, function, *args):
        """A future for each rank."""
        if not self.workers:
            self.folder = tempfile.TemporaryDirectory()
            self.workers = [futures.ProcessPoolExecutor(1, CONTEXT) for _ in range(self.count)]
            self.pids = [worker.submit(os.getpid).result() for worker in self.workers]
            store = f"{self.folder.name}/store"
            for joined in [
                worker.submit(join, self.backend, store, rank, self.count)
                for rank, worker in enumerate(self.workers)
            ]:
                joined.result()
        return [worker.submit(seeded, function, *args) for worker in self.workers]

    def run(self, function, *args):
        """Each rank's result."""
        running = self.submit(function, *args)
        try:
            done, _ = futures.wait(running, 4 * TIMEOUT.seconds, futures.FIRST_EXCEPTION)
            for each in done:
                each.result()
            return [each.result(0) for each in running]
        except BaseException:
            self.close()
            raise

    def close(self):
        for child in multiprocessing.active_children():
            if child.pid in self.pids:
                os.kill(child.pid, signal.SIGKILL)
        for worker in self.workers:
            worker.shutdown()
        if self.workers:
            self.folder.cleanup()
        self.workers, self.pids = [], []
