"""Draws workloads: an operator, and a description of each of its arguments."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bench.data import BF16, F32, Shape, format_shape
from bench.sweep.inputs import (
    BAG_PATTERNS,
    CONTIGUOUS,
    DISTRIBUTIONS,
    LAYOUTS,
    Ids,
    Input,
    Keys,
    Offsets,
    Values,
)

INTEGERS = [np.dtype(np.int32), np.dtype(np.int64)]
FLOATS = [F32, F32, F32, BF16, np.dtype(np.float16), np.dtype(np.float64)]
NUMBERS = FLOATS + INTEGERS
MAX_RANK = 8
# The least and most elements in a workload's largest array, and how often each range is drawn. The
# usual size is 3 million.
SIZES = {(1, 2**14): 12, (2**14, 3e6): 85, (3e6, 3e7): 3}


@dataclass(frozen=True)
class Workload:
    """`arguments` are named as in the Python API, but for `keys` and those of "step".

    With a `seed_grad`, it is a forward and a backward pass through a framework's autograd.
    """

    op: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        shown = (
            f"{name}={format_shape(value) if isinstance(value, tuple) else value}"
            for name, value in self.arguments.items()
        )
        return f"{self.op} {', '.join(shown)}"

    @property
    def is_trained(self) -> bool:
        return "seed_grad" in self.arguments

    def make(self) -> dict[str, Any]:
        rng = np.random.default_rng(0)
        return {
            name: value.make(rng) if isinstance(value, Input) else value
            for name, value in self.arguments.items()
        }


class Draw(random.Random):
    """The choices for one workload."""

    def __init__(self, seed: str, most_elements: float) -> None:
        super().__init__(seed)
        (limits,) = self.choices(list(SIZES), list(SIZES.values()))
        self.elements = self.spread(*(min(limit, most_elements) for limit in limits))

    def spread(self, low: float, high: float) -> int:
        """Each order of magnitude is as likely."""
        return round(math.exp(self.uniform(math.log(low), math.log(max(low, high)))))

    def one_in(self, count: int) -> bool:
        return self.randrange(count) == 0

    def layout(self, layouts: Sequence[str] = LAYOUTS) -> str:
        return self.choice(layouts) if self.one_in(3) else CONTIGUOUS

    def values(self, shape: Shape, dtype: np.dtype) -> Values:
        return Values(shape, dtype, self.layout())

    def shape(self, elements: int, rank: int | None = None) -> Shape:
        rank = rank or self.choice([1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, MAX_RANK])
        extents = []
        for left in range(rank, 1, -1):
            extent = self.spread(1, elements ** min(1, 2 / left))
            extents.append(1 << extent.bit_length() - 1 if self.one_in(4) else extent)
            elements = max(1, elements // extents[-1])
        extents.append(elements)
        self.shuffle(extents)
        return tuple(extents)

    def operand_shapes(self) -> tuple[Shape, Shape, Shape]:
        """Of x, of y and of their result."""
        shape = self.shape(self.elements)
        y = tuple(1 if self.one_in(2) else extent for extent in shape)
        both = self.one_in(4)
        x = tuple(
            1 if both and n == m and self.one_in(2) else n for n, m in zip(shape, y, strict=True)
        )
        while y[:1] == (1,) and self.one_in(2):
            y = y[1:]
        return (y, x, shape) if self.one_in(5) else (x, y, shape)

    def tiling(self) -> tuple[Shape, Shape, Shape]:
        """The shape of x, the counts, and the shape of the result."""
        extents = self.shape(self.elements)
        times = tuple(1 if self.one_in(2) else self.spread(1, extent) for extent in extents)
        x = tuple(extent // count for extent, count in zip(extents, times, strict=True))
        return x, times, tuple(n * count for n, count in zip(x, times, strict=True))

    def rows(self, rank: int = 1) -> tuple[Values, Ids, dict[str, Any]]:
        """A table, ids into it, and the option for their padding."""
        width = self.spread(1, min(1100, self.elements))
        width = 1 << width.bit_length() - 1 if self.one_in(3) else width
        count = max(1, self.elements // max(width, 4))
        height = self.spread(max(2, count / 300), min(count * 100, max(3e6, self.elements) / width))
        padding = self.randrange(height) if self.one_in(4) else None
        table = Values((height, width), self.choice(FLOATS), self.layout(), whole=False)
        (distribution,) = self.choices(DISTRIBUTIONS, [4, 4, 1, 1])
        layout = self.layout(["every other", "transposed", CONTIGUOUS])
        ids = Ids(
            self.shape(count, rank), self.choice(INTEGERS), height, distribution, layout, padding
        )
        return table, ids, {} if padding is None else {"padding_idx": padding}

    def bags(self, table: Values, ids: Ids) -> tuple[dict[str, Any], Shape]:
        """The arguments that pool them, and the shape of the result."""
        (count,) = ids.shape
        bags = max(1, count // self.spread(1, 300))
        mode = self.choice(["sum", "sum", "sum", "mean", "sqrt", "max"])
        pooling = {
            "offsets": Offsets(bags, count, ids.dtype, self.choice(BAG_PATTERNS)),
            "mode": mode,
        }
        if mode == "sum" and self.one_in(3):
            pooling["weights"] = Values((count,), table.dtype)
        return pooling, (bags, table.shape[1])

    def ending(self, shape: Shape, dtype: np.dtype) -> dict[str, Values]:
        """A fresh result, `out=`, or a backward pass."""
        name = self.choice([None, None, "out", "seed_grad" if dtype in FLOATS else None])
        return {name: Values(shape, dtype)} if name else {}

    def table_ending(self, table: Values, shape: Shape) -> dict[str, Any]:
        return {"keys": Keys(table.shape[0])} if self.one_in(8) else self.ending(shape, table.dtype)


def binary(draw: Draw) -> dict[str, Any]:
    dtype, (x, y, shape) = draw.choice(NUMBERS), draw.operand_shapes()
    return {"x": draw.values(x, dtype), "y": draw.values(y, dtype), **draw.ending(shape, dtype)}


def add_grad(draw: Draw) -> dict[str, Any]:
    x, y, shape = draw.operand_shapes()
    # Where nothing is stretched there is no work.
    y = () if math.prod(x) == math.prod(y) == math.prod(shape) else y
    x = shape if y == () else x
    return {"grad": draw.values(shape, draw.choice(FLOATS)), "x_shape": x, "y_shape": y}


def mul_grad(draw: Draw) -> dict[str, Any]:
    dtype = draw.choice(FLOATS)
    shapes = zip(("x", "y", "grad"), draw.operand_shapes(), strict=True)
    return {name: draw.values(shape, dtype) for name, shape in shapes}


def tile(draw: Draw) -> dict[str, Any]:
    dtype, (x, times, shape) = draw.choice([*NUMBERS, np.dtype(bool)]), draw.tiling()
    return {"x": draw.values(x, dtype), "times": times, **draw.ending(shape, dtype)}


def tile_grad(draw: Draw) -> dict[str, Any]:
    x, times, shape = draw.tiling()
    return {"grad": draw.values(shape, draw.choice(FLOATS)), "x_shape": x, "times": times}


def sum_over_axes(draw: Draw) -> dict[str, Any]:
    shape = draw.shape(draw.elements)
    axes = draw.sample(range(len(shape)), draw.randint(1, len(shape)))
    return {"x": draw.values(shape, draw.choice(NUMBERS)), "axes": tuple(sorted(axes))}


def lookup(draw: Draw) -> dict[str, Any]:
    table, ids, padding = draw.rows(draw.choice([1, 1, 2, 3, MAX_RANK - 1]))
    ending = draw.table_ending(table, (*ids.shape, table.shape[1]))
    return {"table": table, "ids": ids, **padding, **ending}


def lookup_grad(draw: Draw) -> dict[str, Any]:
    table, ids, padding = draw.rows(draw.choice([1, 1, 2, 3]))
    grad = draw.values((*ids.shape, table.shape[1]), table.dtype)
    return {"grad": grad, "ids": ids, "num_rows": ids.height, **padding, "sparse": draw.one_in(2)}


def pooled_lookup(draw: Draw) -> dict[str, Any]:
    table, ids, padding = draw.rows()
    pooling, shape = draw.bags(table, ids)
    ending = draw.table_ending(table, shape)
    if "seed_grad" in ending and pooling["mode"] == "sqrt":  # which no layer has
        pooling["mode"] = "mean"
    return {"table": table, "ids": ids, **pooling, **padding, **ending}


def pooled_lookup_grad(draw: Draw) -> dict[str, Any]:
    table, ids, padding = draw.rows()
    pooling, shape = draw.bags(table, ids)
    grad = draw.values(shape, table.dtype)
    sparse = pooling["mode"] != "max" and draw.one_in(2)  # PyTorch has no sparse one for max
    return {"grad": grad, "table": table, "ids": ids, **pooling, **padding, "sparse": sparse}


def pooled_weights_grad(draw: Draw) -> dict[str, Any]:
    table, ids, padding = draw.rows()
    pooling, shape = draw.bags(table, ids)
    grad = draw.values(shape, table.dtype)
    return {"grad": grad, "table": table, "ids": ids, "offsets": pooling["offsets"], **padding}


def step(draw: Draw) -> dict[str, Any]:
    table, ids, _ = draw.rows()
    return {
        "rule": draw.choice(["SGD", "Adagrad", "Adam"]),
        "table": table,
        "ids": replace(ids, padding=None),
        "grad": draw.values((*ids.shape, table.shape[1]), table.dtype),
    }


OPERATORS: dict[str, Callable[[Draw], dict[str, Any]]] = {
    "add": binary,
    "mul": binary,
    "add_grad": add_grad,
    "mul_grad": mul_grad,
    "tile": tile,
    "tile_grad": tile_grad,
    "sum": sum_over_axes,
    "lookup": lookup,
    "lookup_grad": lookup_grad,
    "pooled_lookup": pooled_lookup,
    "pooled_lookup_grad": pooled_lookup_grad,
    "pooled_weights_grad": pooled_weights_grad,
    "step": step,
}


def workload(seed: int, number: int, most_elements: float = math.inf) -> Workload:
    """The operators take turns."""
    op, arguments = list(OPERATORS.items())[number % len(OPERATORS)]
    return Workload(op, arguments(Draw(f"{seed}.{number}", most_elements)))
