"""Checks and times one workload through every interface, beside every peer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
import rowkit as rk
import torch

from bench.case import format_seconds
from bench.contest import Contest, Contestant, DisagreementError, agree, time_in_turns
from bench.data import BF16, format_bytes
from bench.peers import configure_torch
from bench.sweep import cpp
from bench.sweep.arrays import Arguments, Call, UnableError, converted, dense_tensors
from bench.sweep.generator import Workload
from bench.sweep.interfaces import INTERFACES
from bench.sweep.peers import PEERS, torch_peers, with_zero_row

HALVES = (np.dtype(np.float16), BF16)
# What a peer raises for a dtype or a rank that it has no kernel for.
REFUSALS = (UnableError, NotImplementedError, RuntimeError, ValueError, OSError)


@dataclass(frozen=True)
class Outcome:
    """One interface with one count of threads, beside the fastest peer."""

    name: str
    workload: str
    interface: str
    threads: int
    # Bytes in the largest array that the work reads or writes in full.
    size: int
    seconds: float
    peer: str
    ratio: float

    def cells(self) -> dict[str, str]:
        return {
            "ratio": f"{self.ratio:.2f}x",
            "name": self.name,
            "interface": self.interface,
            "threads": str(self.threads),
            "size": format_bytes(self.size),
            "rowkit": format_seconds(self.seconds),
            "peer": self.peer,
            "workload": self.workload,
        }


def set_threads(count: int) -> None:
    rk.set_num_threads(count)
    paddle.base.core.set_num_threads(count)
    configure_torch(count)


def widened(array: np.ndarray) -> np.ndarray:
    is_float = array.dtype.kind == "f" or array.dtype == BF16
    return array.astype(np.float64 if is_float else array.dtype, order="C")


class Trial:
    """DisagreementError if an interface's result is not that of PyTorch in float64."""

    def __init__(self, name: str, workload: Workload) -> None:
        self.name, self.workload = name, workload
        self.arguments = workload.make()
        if "table" in self.arguments:
            with_zero_row(self.arguments)
        arrays = {k: v for k, v in self.arguments.items() if isinstance(v, np.ndarray)}
        self.dtype = next(iter(arrays.values())).dtype
        reference = next(torch_peers(workload.op, converted(self.arguments, widened)))
        (like,) = dense_tensors(np.empty(0, self.dtype))
        self.expected = [result.to(like.dtype) for result in dense_tensors(reference())]
        self.size = max(array.nbytes for name, array in arrays.items() if name != "table")
        if workload.op != "step" and not self.arguments.get("sparse"):
            self.size = max(self.size, *(result.nbytes for result in self.expected))
        self.ours = list(self.interfaces())
        self.peers = [peer for name in PEERS for peer in self.able_peers(name)]

    def own_arguments(self) -> Arguments:
        """A step changes its table, so each contestant has its own."""
        return self.workload.make() if self.workload.op == "step" else self.arguments

    def is_right(self, call: Call) -> bool:
        if "out" in self.arguments:
            self.arguments["out"].fill(1)
        if isinstance(call, cpp.Job):
            results = call.results([(tuple(e.shape), self.dtype) for e in self.expected])
        else:
            results = call()
        return all(agree(a, b) for a, b in zip(dense_tensors(results), self.expected, strict=True))

    def interfaces(self) -> Iterator[Contestant]:
        for name, prepare in INTERFACES.items():
            try:
                call = prepare(self.workload.op, self.own_arguments())
            except UnableError:
                continue
            if not self.is_right(call):
                raise DisagreementError(f"{name} disagrees with PyTorch in float64")
            yield contestant(name, call)

    def able_peers(self, name: str) -> Iterator[Contestant]:
        """One that sums in 16 bits is timed all the same: it is what users get."""
        try:
            for call in PEERS[name](self.workload.op, self.own_arguments()):
                if self.is_right(call) or self.dtype in HALVES:
                    yield contestant(name, call)
        except REFUSALS:
            return

    def outcomes(self, threads: int, budget: float) -> list[Outcome]:
        """Empty if no peer can do the work."""
        if not self.peers:
            return []
        set_threads(threads)
        # PyTorch's backward nodes would otherwise record a graph of their own.
        with torch.set_grad_enabled(self.workload.is_trained):
            seconds = time_in_turns(Contest(self.ours, self.peers, self.size, self.size), budget)
        peer = min(self.peers, key=seconds.__getitem__)
        about = self.name, str(self.workload)
        return [
            Outcome(
                *about,
                c.name,
                threads,
                self.size,
                seconds[c],
                peer.name,
                seconds[peer] / seconds[c],
            )
            for c in self.ours
        ]


def contestant(name: str, call: Callable[[], Any]) -> Contestant:
    return Contestant(name, lambda _: call())
