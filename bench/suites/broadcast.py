"""Broadcast add and mul, and their gradients."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import rowkit as rk
import torch

from bench.case import Case, Settings, timed
from bench.ceilings import copy_ceiling
from bench.contest import OUT, Contest, Contestant
from bench.data import BF16, F32, Array, Shape, empty, format_shape, random
from bench.peers import compiled
from bench.targets import FORWARD, GRADIENTS


@dataclass(frozen=True)
class Operands:
    pattern: str
    dtype: np.dtype
    x: Shape
    y: Shape

    def __str__(self) -> str:
        return f"{self.dtype} {self.pattern} {format_shape(self.x)} {format_shape(self.y)}"

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self.x, self.y)

    def arrays(self) -> tuple[Array, Array]:
        return random(self.x, self.dtype, seed=1), random(self.y, self.dtype, seed=2)

    def stretched(self, operand: Shape) -> tuple[int, ...]:
        """The axes of the result that an operand's gradient is summed over."""
        padded = (1,) * (len(self.shape) - len(operand)) + operand
        return tuple(axis for axis, size in enumerate(padded) if size != self.shape[axis])

    def subscripts(self, operand: Shape) -> str:
        return "".join(
            letter
            for axis, letter in enumerate("abcdefgh"[: len(self.shape)])
            if axis not in self.stretched(operand)
        )


# Each is timed forward under one operator, and backward under mul; those of add also under add.
CASES = [
    ("add", Operands("bias", F32, (16, 16), (16,))),
    ("mul", Operands("bias", F32, (1_000_000, 3), (3,))),
    ("add", Operands("bias", BF16, (20_000, 50), (50,))),
    ("add", Operands("bias", F32, (4096, 768), (768,))),
    ("mul", Operands("bias", F32, (390_625, 128), (128,))),
    ("add", Operands("channel", F32, (8, 64, 14, 14), (64, 1, 1))),
    ("mul", Operands("channel", BF16, (128, 128, 56, 56), (128, 1, 1))),
    ("mul", Operands("column", BF16, (64, 64), (64, 1))),
    ("add", Operands("column", BF16, (500_000, 3), (500_000, 1))),
    ("mul", Operands("column", F32, (81_920, 16), (81_920, 1))),
    ("add", Operands("column", F32, (400_000, 64), (400_000, 1))),
    ("mul", Operands("scalar", F32, (250_000, 1), ())),
    ("add", Operands("scalar", BF16, (81_920, 64), ())),
    ("add", Operands("outer", BF16, (100_000, 1), (1, 16))),
    ("mul", Operands("outer", F32, (50_000, 1), (1, 768))),
    ("mul", Operands("same", BF16, (4096, 128), (4096, 128))),
    ("mul", Operands("same", F32, (500_000, 50), (500_000, 50))),
]


def forward(op: str, operands: Operands, settings: Settings) -> Contest:
    (x, x_torch), (y, y_torch) = operands.arrays()
    o, o_torch = out = empty(operands.shape, operands.dtype)
    ours, eager, ufunc = {
        "add": (rk.add, torch.add, np.add),
        "mul": (rk.mul, torch.mul, np.multiply),
    }[op]
    traffic = x.nbytes + y.nbytes + o.nbytes
    return Contest(
        ours=[
            Contestant("rowkit", lambda _: ours(x, y)),
            Contestant("rowkit", lambda _: ours(x, y, out=o), OUT),
        ],
        peers=[
            Contestant("torch", lambda _: eager(x_torch, y_torch)),
            Contestant("torch", lambda _: eager(x_torch, y_torch, out=o_torch), OUT),
            Contestant("numpy", lambda _: ufunc(x, y)),
            Contestant("numpy", lambda _: ufunc(x, y, out=o), OUT),
            *compiled(settings, o.nbytes, lambda a, b: eager(a, b), x_torch, y_torch, out=out),
        ],
        size=o.nbytes,
        traffic=traffic,
        ceiling=copy_ceiling(traffic),
    )


def numpy_sum_to(operands: Operands, shape: Shape) -> Callable[[np.ndarray], np.ndarray]:
    axes = operands.stretched(shape)
    if not axes:
        return lambda array: array
    return lambda array: (
        np.add.reduce(array, axes, F32).astype(operands.dtype, copy=False).reshape(shape)
    )


def add_grad(operands: Operands, settings: Settings) -> Contest:
    g, g_torch = random(operands.shape, operands.dtype)
    x_shape, y_shape = operands.x, operands.y
    to_x, to_y = numpy_sum_to(operands, x_shape), numpy_sum_to(operands, y_shape)

    def formula(grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return grad.sum_to_size(x_shape), grad.sum_to_size(y_shape)

    traffic = g.nbytes + sum(a.nbytes for a in (to_x(g), to_y(g)) if a is not g)
    return Contest(
        ours=[Contestant("rowkit", lambda _: rk.add_grad(g, x_shape, y_shape))],
        peers=[
            Contestant("torch", lambda _: formula(g_torch)),
            Contestant("numpy", lambda _: (to_x(g), to_y(g))),
            *compiled(settings, g.nbytes, formula, g_torch),
        ],
        size=g.nbytes,
        traffic=traffic,
        ceiling=copy_ceiling(traffic),
    )


def contraction(
    einsum: Callable[..., Any], operands: Operands, grad: Any, other: Any, shape: Shape
) -> Callable[[], Any]:
    """The gradient of the operand of `shape`, with no temporary of `grad`'s size."""
    if not operands.stretched(shape):
        return lambda: grad * other
    names = [operands.subscripts(tuple(s)) for s in (operands.shape, other.shape, shape)]
    equation = "{},{}->{}".format(*names)
    squeezed = other.reshape([operands.shape[names[0].index(letter)] for letter in names[1]])
    return lambda: einsum(equation, grad, squeezed).reshape(shape)


def mul_grad(operands: Operands, settings: Settings) -> Contest:
    (x, x_torch), (y, y_torch) = operands.arrays()
    g, g_torch = random(operands.shape, operands.dtype)
    to_x, to_y = numpy_sum_to(operands, operands.x), numpy_sum_to(operands, operands.y)

    def formula(grad: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (grad * b).sum_to_size(a.shape), (grad * a).sum_to_size(b.shape)

    def by_einsum(name: str, einsum: Callable[..., Any], grad: Any, a: Any, b: Any) -> Contestant:
        dx = contraction(einsum, operands, grad, b, operands.x)
        dy = contraction(einsum, operands, grad, a, operands.y)
        return Contestant(name, lambda _: (dx(), dy()))

    peers = [
        Contestant("torch", lambda _: formula(g_torch, x_torch, y_torch)),
        by_einsum("torch einsum", torch.einsum, g_torch, x_torch, y_torch),
        Contestant("numpy", lambda _: (to_x(g * y), to_y(g * x))),
        *compiled(settings, g.nbytes, formula, g_torch, x_torch, y_torch),
    ]
    if operands.dtype == F32:  # NumPy's einsum has no bfloat16
        peers.append(by_einsum("numpy einsum", np.einsum, g, x, y))
    traffic = g.nbytes + 2 * (x.nbytes + y.nbytes)
    return Contest(
        ours=[Contestant("rowkit", lambda _: rk.mul_grad(g, x, y))],
        peers=peers,
        size=g.nbytes,
        traffic=traffic,
        ceiling=copy_ceiling(traffic),
    )


def cases() -> Iterator[Case]:
    for op, operands in CASES:
        yield timed(f"{op} {operands}", partial(forward, op, operands), FORWARD)
    for _, operands in CASES:
        yield timed(f"mul_grad {operands}", partial(mul_grad, operands), GRADIENTS)
    for op, operands in CASES:
        if op == "add":
            yield timed(f"add_grad {operands}", partial(add_grad, operands))
