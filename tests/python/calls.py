"""One call of each operator, for the rules that hold for all of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import rowkit as rk
from support import normal

HEIGHT = 11
WIDTH = 19  # more than a vector, and no multiple of one


class Call(NamedTuple):
    function: Callable
    # Names of inputs, in `inputs` below.
    takes: str

    def inputs(self, dtype=np.float32, count=37):
        rng = np.random.default_rng(1)
        shapes = {
            "table": (HEIGHT, WIDTH),
            "x": (count, WIDTH),
            "y": (count, WIDTH),
            "bias": (WIDTH,),
            "column": (count, 1),
            "weights": (count,),
        }
        return [
            rng.integers(HEIGHT, size=count) if name == "ids" else normal(rng, shapes[name], dtype)
            for name in self.takes.split()
        ]

    def __call__(self, *arrays):
        """Always a tuple of arrays."""
        result = self.function(*arrays)
        if isinstance(result, rk.SparseRows):
            return result.rows, result.values
        return result if isinstance(result, tuple) else (result,)


def run_mul_grad(x, y, grad):
    return tuple(rk.run_op("elementwise_mul_grad", {"X": x, "Y": y, "Out@GRAD": grad}).values())


def cuts(ids):
    """Offsets of as many bags as there are ids; most are empty, and the others hold up to five."""
    return np.append(np.arange(ids.shape[0]) // 5 * 5, ids.shape[0])


CALLS = {
    "lookup": Call(rk.lookup, "table ids"),
    "keyed lookup": Call(lambda x, i: rk.lookup(rk.SparseRows(i, x, HEIGHT), i), "x ids"),
    "lookup_grad": Call(lambda g, i: rk.lookup_grad(g, i, HEIGHT), "x ids"),
    "sparse lookup_grad": Call(lambda g, i: rk.lookup_grad(g, i, HEIGHT, sparse=True), "x ids"),
    "pooled mean": Call(lambda t, i: rk.pooled_lookup(t, i, cuts(i), mode="mean"), "table ids"),
    "pooled max": Call(lambda t, i: rk.pooled_lookup(t, i, cuts(i), mode="max"), "table ids"),
    "pooled weighted": Call(
        lambda t, i, w: rk.pooled_lookup(t, i, cuts(i), weights=w), "table ids weights"
    ),
    "pooled max grad": Call(
        lambda g, t, i: rk.pooled_lookup_grad(g, t, i, cuts(i), mode="max"), "x table ids"
    ),
    "sparse pooled weighted grad": Call(
        lambda g, t, i, w: rk.pooled_lookup_grad(g, t, i, cuts(i), weights=w, sparse=True),
        "x table ids weights",
    ),
    "pooled_weights_grad": Call(
        lambda g, t, i: rk.pooled_weights_grad(g, t, i, cuts(i)), "x table ids"
    ),
    "merged": Call(lambda x, i: rk.SparseRows(i, x, HEIGHT).merged(), "x ids"),
    "to_dense": Call(lambda x, i: rk.SparseRows(i, x, HEIGHT).to_dense(), "x ids"),
    "add": Call(rk.add, "x y"),
    "add bias": Call(rk.add, "x bias"),
    "mul outer": Call(rk.mul, "column bias"),
    "mul number": Call(lambda x: rk.mul(0.3, x), "x"),
    "add_grad": Call(lambda g: rk.add_grad(g, (g.shape[0], 1), (WIDTH,)), "x"),
    "mul_grad bias": Call(rk.mul_grad, "x y bias"),
    "mul_grad outer": Call(rk.mul_grad, "x column bias"),
    "tile": Call(lambda x: rk.tile(x, (2, 3)), "x"),
    "tile_grad": Call(lambda g: rk.tile_grad(g, (1, WIDTH), (g.shape[0], 1)), "x"),
    "sum": Call(rk.sum, "x"),
    "sum rows": Call(lambda x: rk.sum(x, 1), "x"),
    "sum nothing": Call(lambda x: rk.sum(x, ()), "x"),
    "run_op": Call(run_mul_grad, "x column y"),
}

each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)

# Enough rows for every call to use its threads.
LARGE = 40_000
