"""A training step on one table: lookup, sparse gradient and update. Each returns the table."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import rowkit as rk
import torch

from bench.data import Array, Rows, positive_gradient, random

# Large, so that a missing update shows even in a bfloat16 table.
LEARNING_RATE = 0.125


class Rule(NamedTuple):
    ours: Callable[..., rk.optim.Optimizer | torch.optim.Optimizer]
    peer: Callable[..., torch.optim.Optimizer]
    # How many float32 arrays of the table's shape it keeps.
    states: int


RULES = {
    "SGD": Rule(rk.optim.SGD, torch.optim.SGD, 0),
    "Adagrad": Rule(rk.optim.Adagrad, torch.optim.Adagrad, 1),
    "Adam": Rule(rk.optim.Adam, torch.optim.SparseAdam, 2),
}


def new_table(rows: Rows) -> Array:
    return random((rows.height, rows.width), rows.dtype)


def new_gradient(rows: Rows) -> Array:
    return positive_gradient((rows.count, rows.width), rows.dtype)


def rowkit_step(
    rule: Rule, rows: Rows, grad: Array, *, one_pass: bool = False
) -> Callable[[Array], np.ndarray]:
    """With `one_pass`, the optimizer sums the repeats itself and no merged gradient is made."""
    table, g, height = new_table(rows).numpy, grad.numpy, rows.height
    optimizer = rule.ours(table, lr=LEARNING_RATE)
    # Touches the state's pages, as the first steps of a long run would.
    optimizer.load_state_dict(optimizer.state_dict())
    rk.empty_cache()

    def step(ids: Array) -> np.ndarray:
        rk.lookup(table, ids.numpy)
        if one_pass:
            optimizer.step(rk.SparseRows(ids.numpy, g, height))
        else:
            optimizer.step(rk.lookup_grad(g, ids.numpy, height, sparse=True))
        return table

    return step


def torch_step(rule: Rule, rows: Rows, grad: Array) -> Callable[[Array], torch.Tensor]:
    layer = torch.nn.Embedding.from_pretrained(new_table(rows).torch, freeze=False, sparse=True)
    optimizer = rule.peer(layer.parameters(), lr=LEARNING_RATE)

    def step(ids: Array) -> torch.Tensor:
        layer(ids.torch).backward(grad.torch)
        optimizer.step()
        optimizer.zero_grad()
        return layer.weight

    return step
