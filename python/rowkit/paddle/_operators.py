"""Differentiable broadcast arithmetic and tiling."""

from typing import Any

import paddle
from paddle.autograd import PyLayer

from rowkit import _core
from rowkit.paddle._autograd import expect_unchanged, refuse_second_derivative, untraced, version_of


@untraced
def add(x: Any, y: Any, *, axis: int | None = None) -> Any:
    """`rowkit.add`, with a gradient."""
    return _Add.apply(x, y, axis) if _tracked(x) or _tracked(y) else _core.add(x, y, axis=axis)


@untraced
def mul(x: Any, y: Any, *, axis: int | None = None) -> Any:
    """`rowkit.mul`, with a gradient."""
    return _Mul.apply(x, y, axis) if _tracked(x) or _tracked(y) else _core.mul(x, y, axis=axis)


@untraced
def tile(x: Any, times: Any) -> Any:
    """`rowkit.tile`, with a gradient."""
    if not _tracked(x):
        return _core.tile(x, times)
    # PyLayer would take a tensor of counts for an input, and the caller may reuse a list.
    if isinstance(times, (list, tuple)):
        times = [n.tolist() if isinstance(n, paddle.Tensor) else n for n in times]
    elif hasattr(times, "tolist"):
        times = times.tolist()
    return _Tile.apply(x, times)


def _tracked(x: Any) -> bool:
    return isinstance(x, paddle.Tensor) and not x.stop_gradient


def _note_operands(ctx: Any, op: str, x: Any, y: Any, axis: int | None) -> None:
    ctx.axis = axis
    ctx.need = _tracked(x), _tracked(y)
    ctx.is_tensor = isinstance(x, paddle.Tensor), isinstance(y, paddle.Tensor)
    # The result takes the type of the first array, and must be Paddle's to carry a gradient.
    if not ctx.is_tensor[0] and getattr(x, "ndim", 0) > 0:
        raise TypeError(f"{op}: x is {type(x).__name__}, expected a Paddle tensor or a number")


def _for_tensors(ctx: Any, dx: Any, dy: Any) -> Any:
    """PyLayer wants one gradient for each input that is a tensor."""
    if not ctx.is_tensor[0]:
        return dy
    return (dx, dy) if ctx.is_tensor[1] else dx


class _Add(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Any, y: Any, axis: int | None) -> Any:
        _note_operands(ctx, "add", x, y, axis)
        ctx.shapes = getattr(x, "shape", ()), getattr(y, "shape", ())
        return _core.add(x, y, axis=axis)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        refuse_second_derivative("add")
        dx, dy = _core.add_grad(grad, *ctx.shapes, axis=ctx.axis, need=ctx.need)
        # Paddle accumulates into a gradient in place, so two of them must not share memory.
        if dx is not None and dy is not None and dx.data_ptr() == dy.data_ptr():
            dy = _core.sum(dy, ())
        return _for_tensors(ctx, dx, dy)


class _Mul(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Any, y: Any, axis: int | None) -> Any:
        _note_operands(ctx, "mul", x, y, axis)
        ctx.x, ctx.y, ctx.versions = x, y, (version_of(x), version_of(y))
        return _core.mul(x, y, axis=axis)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        refuse_second_derivative("mul")
        if ctx.need[1]:
            expect_unchanged("mul", "x", ctx.x, ctx.versions[0])
        if ctx.need[0]:
            expect_unchanged("mul", "y", ctx.y, ctx.versions[1])
        dx, dy = _core.mul_grad(grad, ctx.x, ctx.y, axis=ctx.axis, need=ctx.need)
        return _for_tensors(ctx, dx, dy)


class _Tile(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Any, times: Any) -> Any:
        ctx.shape, ctx.times = x.shape, times
        return _core.tile(x, times)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        refuse_second_derivative("tile")
        return _core.tile_grad(grad, ctx.shape, ctx.times)
