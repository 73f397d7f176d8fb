"""What the layers and optimizers should give, in float64 loops that share nothing with rowkit."""

import math
from itertools import pairwise

import torch

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
OPTIMIZERS = ["SGD", "Adagrad", "RowwiseAdagrad", "SparseAdam"]
_TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def assert_near(actual, expected):
    """Within the rounding of `actual`'s dtype; either may be sparse."""
    tolerance = _TOLERANCES[actual.dtype]
    if not isinstance(expected, torch.Tensor):
        expected = torch.tensor(expected, dtype=torch.float64)
    torch.testing.assert_close(
        actual.detach().to_dense().double(),
        expected.detach().to_dense().double(),
        rtol=tolerance,
        atol=tolerance,
    )


def wide(tensor):
    return tensor.detach().double().clone().requires_grad_()


def pooled(table, ids, offsets, mode, weights=None, padding_idx=None):
    """Differentiable through plain indexing."""
    bags = []
    for start, end in pairwise(offsets.tolist()):
        places = [i for i in range(start, end) if ids[i] != padding_idx]
        rows = table[ids[places]]
        if weights is not None:
            rows = rows * weights[places, None]
        if mode == "max" and places:
            bags.append(rows.max(0).values)
        else:
            count = max(len(places), 1)
            bags.append(rows.sum(0) / {"mean": count, "sqrt": math.sqrt(count)}.get(mode, 1))
    return torch.stack(bags)


class Stepper:
    """One table under one optimizer's formula, with that optimizer's default options."""

    def __init__(self, name, table, lr, decay=0):
        self.name, self.lr, self.decay, self.steps = name, lr, decay, 0
        self.table = table.detach().double().clone()
        self.first, self.second = torch.zeros_like(self.table), torch.zeros_like(self.table)

    def step(self, grad, rows):
        self.steps += 1
        for row in set(rows):
            g, rate = grad[row].double(), self.lr
            if self.name == "Adagrad":
                self.first[row] += g * g
                g = g / (self.first[row].sqrt() + 1e-10)
            elif self.name == "RowwiseAdagrad":
                self.first[row] += (g * g).mean()
                g = g / (self.first[row].sqrt() + 1e-8)
            elif self.name == "SparseAdam":
                self.first[row] = 0.9 * self.first[row] + 0.1 * g
                self.second[row] = 0.999 * self.second[row] + 0.001 * g * g
                rate *= math.sqrt(1 - 0.999**self.steps) / (1 - 0.9**self.steps)
                g = self.first[row] / (self.second[row].sqrt() + 1e-8)
            self.table[row] = self.table[row] * (1 - self.lr * self.decay) - rate * g


def snapshot(optimizer):
    """Copies of an optimizer's parameters and state."""
    params = [p for group in optimizer.param_groups for p in group["params"]]
    values = params + [value for p in params for value in optimizer.state[p].values()]
    return [torch.as_tensor(value).detach().clone() for value in values]


def assert_unchanged(optimizer, before):
    torch.testing.assert_close(snapshot(optimizer), before, rtol=0, atol=0)
