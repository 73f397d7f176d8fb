"""Differentiable `add`, `mul` and `tile`."""

from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor
from torch.autograd import Function
from torch.compiler import is_dynamo_compiling

from rowkit import _core
from rowkit.torch._backend import PLAIN_TYPES, has_backend, is_intercepted

_Operand: TypeAlias = Tensor | float


def add(x: _Operand, y: _Operand, *, axis: int | None = None) -> Tensor:
    """`x + y`. With `axis`, the operand of lower rank lines up from that dimension of the other."""
    return _binary("add", _Add, x, y, axis)


def mul(x: _Operand, y: _Operand, *, axis: int | None = None) -> Tensor:
    """`x * y`, with `axis` as in `add`."""
    return _binary("mul", _Mul, x, y, axis)


def tile(x: Tensor, times: int | Sequence[int] | Tensor) -> Tensor:
    """Repeats `x` along each dimension, as `torch.tile` does."""
    counts = times if type(times) is tuple else _as_counts(times)
    if not _serves(x, x):
        return torch.tile(x, counts)
    out: Tensor = _Tile.apply(x, counts) if _needs_grad(x, x) else _core.tile(x, counts)
    return out


def _as_counts(times: Any) -> tuple[int, ...]:
    if isinstance(times, Tensor):
        times = times.tolist()
    return tuple(times) if isinstance(times, Sequence) else (times,)


def _serves(first: Tensor, last: Tensor) -> bool:
    return (
        # A compiler can fuse PyTorch's elementwise operators with their neighbours, but not ours.
        not is_dynamo_compiling()
        and type(first) in PLAIN_TYPES
        and type(last) in PLAIN_TYPES
        and has_backend(first)
        and (last is first or has_backend(last))
        and not is_intercepted()
    )


def _needs_grad(first: Tensor, last: Tensor) -> bool:
    return (first.requires_grad or last.requires_grad) and torch.is_grad_enabled()


def _binary(name: str, node: type[Function], x: Any, y: Any, axis: int | None) -> Tensor:
    # The tensors among the operands. A list of them would cost as much as a small call.
    first = x if isinstance(x, Tensor) else y
    last = y if isinstance(y, Tensor) else x
    if not isinstance(first, Tensor):
        raise TypeError(f"{name}: neither x nor y is a tensor, expected at least one")
    if not _serves(first, last):
        x, y = _aligned(name, x, y, axis)
        return cast(Tensor, x + y if name == "add" else x * y)
    if first.dtype is not last.dtype and torch.is_autocast_enabled(x.device.type):
        common = torch.result_type(x, y)
        x, y = x.to(common), y.to(common)
    run = _core.add if name == "add" else _core.mul
    out: Tensor = node.apply(x, y, axis) if _needs_grad(first, last) else run(x, y, axis=axis)
    return out


def _shape_of(operand: _Operand) -> tuple[int, ...]:
    return operand.shape if isinstance(operand, Tensor) else ()


def _aligned_shapes(
    name: str, x: tuple[int, ...], y: tuple[int, ...], axis: int | None
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Shapes that PyTorch broadcasts the way `axis` asks, for where its operators stand in."""
    if axis is None or axis == -1 or x == y:
        return x, y
    if len(x) < len(y):
        y, x = _aligned_shapes(name, y, x, axis)
        return x, y
    placed = (1,) * axis + y + (1,) * (len(x) - len(y) - axis)
    if not 0 <= axis <= len(x) or any(size != 1 for size in placed[len(x) :]):
        raise ValueError(
            f"{name}: axis is {axis}, where shape {tuple(y)} does not fit into {tuple(x)}"
        )
    return x, placed[: len(x)]


def _aligned(name: str, x: Any, y: Any, axis: int | None) -> tuple[Any, Any]:
    x_shape, y_shape = _aligned_shapes(name, _shape_of(x), _shape_of(y), axis)
    return (
        x.reshape(x_shape) if isinstance(x, Tensor) else x,
        y.reshape(y_shape) if isinstance(y, Tensor) else y,
    )


def _sum_to_operand(ctx: Any, which: int, terms: Tensor) -> Tensor:
    """With PyTorch's operators, so that a second derivative can follow."""
    stretched = _aligned_shapes("backward", ctx.shapes[0], ctx.shapes[1], ctx.axis)[which]
    return terms.sum_to_size(stretched).reshape(ctx.shapes[which])


class _Add(Function):
    @staticmethod
    def forward(ctx: Any, x: _Operand, y: _Operand, axis: int | None) -> Any:
        ctx.shapes, ctx.axis = (_shape_of(x), _shape_of(y)), axis
        return _core.add(x, y, axis=axis)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        need = ctx.needs_input_grad[:2]
        if torch.is_grad_enabled():
            return *(_sum_to_operand(ctx, i, grad) if need[i] else None for i in (0, 1)), None
        return *_core.add_grad(grad, *ctx.shapes, axis=ctx.axis, need=need), None


class _Mul(Function):
    @staticmethod
    def forward(ctx: Any, x: _Operand, y: _Operand, axis: int | None) -> Any:
        ctx.shapes, ctx.axis = (_shape_of(x), _shape_of(y)), axis
        ctx.numbers = None if isinstance(x, Tensor) else x, None if isinstance(y, Tensor) else y
        # An operand's values serve only the other's gradient.
        need_x, need_y, _ = ctx.needs_input_grad
        ctx.save_for_backward(
            x if need_y and isinstance(x, Tensor) else None,
            y if need_x and isinstance(y, Tensor) else None,
        )
        return _core.mul(x, y, axis=axis)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        need = ctx.needs_input_grad[:2]
        x, y = ctx.saved_tensors
        x = _unsaved_operand(ctx, 0, grad) if x is None else x
        y = _unsaved_operand(ctx, 1, grad) if y is None else y
        if not torch.is_grad_enabled():
            return *_core.mul_grad(grad, x, y, axis=ctx.axis, need=need), None
        x, y = _aligned("mul", x, y, ctx.axis)
        dx = _sum_to_operand(ctx, 0, grad * y) if need[0] else None
        dy = _sum_to_operand(ctx, 1, grad * x) if need[1] else None
        return dx, dy, None


def _unsaved_operand(ctx: Any, which: int, grad: Tensor) -> Any:
    """A number, or a stand-in for a tensor whose values were not needed."""
    number = ctx.numbers[which]
    return grad.new_zeros(()).expand(ctx.shapes[which]) if number is None else number


class _Tile(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, times: tuple[int, ...]) -> Any:
        ctx.shape, ctx.times = x.shape, times
        return _core.tile(x, times)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        run = _TileGrad.apply if torch.is_grad_enabled() else _core.tile_grad
        return run(grad, ctx.shape, ctx.times), None


class _TileGrad(Function):
    @staticmethod
    def forward(ctx: Any, grad: Tensor, shape: torch.Size, times: tuple[int, ...]) -> Any:
        ctx.times = times
        return _core.tile_grad(grad, shape, times)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Tile.apply(grad, ctx.times), None, None
