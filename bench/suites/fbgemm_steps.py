"""A fused step through the layers, against FBGEMM's, which updates its tables in backward."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import rowkit.torch as rkt
from torch import Tensor

from bench import fbgemm
from bench.case import Case, Goal, Settings, timed
from bench.contest import Contest, Contestant
from bench.layers import FUSED, MakeOptimizer, rowkit_trainer
from bench.workload import LARGE_STEPS, Batch, Workload

FBGEMM = "required"


class Pairing(NamedTuple):
    ours: MakeOptimizer
    peer: str
    speedup: float


PAIRINGS = {
    "SGD": Pairing(rkt.optim.SGD, "EXACT_SGD", 2),
    "Adagrad": Pairing(rkt.optim.Adagrad, "EXACT_ADAGRAD", 2),
    "RowwiseAdagrad": Pairing(rkt.optim.RowwiseAdagrad, "EXACT_ROWWISE_ADAGRAD", 1.5),
}


def contest(pairing: Pairing, work: Workload, _: Settings) -> Contest:
    grad = work.new_gradient()
    layers = fbgemm.training_layers(work, pairing.peer)

    def peer(batch: Batch) -> tuple[Tensor, ...]:
        result = layers.forward(batch)
        result.backward(grad)
        return result, *layers.tables

    ours = rowkit_trainer(work, pairing.ours, grad, FUSED)
    traffic = work.step_traffic(fbgemm.state_width(work, pairing.peer) / work.width)
    return work.contest([ours], [Contestant("FBGEMM", peer)], traffic)


def cases() -> Iterator[Case]:
    for name, pairing in PAIRINGS.items():
        goal = Goal(f"{name} layer step, against FBGEMM", pairing.speedup)
        for large in LARGE_STEPS:
            # Bags of one stand for a plain lookup, as FBGEMM's layer is made for pooling.
            work = replace(large, bag=large.bag or 1)
            yield timed(f"FBGEMM {name} {work}", partial(contest, pairing, work), goal)
