"""Shows a workload's NumPy arrays to each framework, and brings results back for comparison."""

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
import rowkit as rk
import torch

from bench.data import as_torch

Arguments = dict[str, Any]
Call = Callable[[], Any]

LEARNING_RATE = 0.125
# The height of a keyed table, whose keys are all below it.
KEY_SPACE = 2**31 - 1


class UnableError(Exception):
    """This interface or peer has no way to do the work."""


def converted(arguments: Arguments, convert: Callable[[np.ndarray], Any]) -> Arguments:
    return {k: convert(v) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}


def torch_view(array: np.ndarray) -> torch.Tensor:
    if min(array.strides, default=0) < 0:
        raise UnableError("a tensor has no negative strides")
    return as_torch(array)


def paddle_view(array: np.ndarray) -> Any:
    return paddle.from_dlpack(torch_view(array))


def with_backward(forward: Call, leaves: list[Any], seed_grad: Any) -> Call:
    """Returns the result and the leaves' gradients, in either framework."""
    grad = torch.autograd.grad if isinstance(seed_grad, torch.Tensor) else paddle.grad

    def both_passes() -> tuple[Any, ...]:
        result = forward()
        return result, *grad([result], leaves, [seed_grad])

    return both_passes


def tracked(arguments: Arguments) -> list[Any]:
    """Makes the operands ask for gradients, and returns them."""
    leaves = [arguments[name] for name in ("x", "y", "table") if name in arguments]
    for leaf in leaves:
        leaf.requires_grad = True
    return leaves


def dense_tensors(result: Any) -> list[torch.Tensor]:
    if isinstance(result, dict):
        result = tuple(result.values())
    if isinstance(result, tuple):
        return [tensor for part in result for tensor in dense_tensors(part)]
    if isinstance(result, rk.SparseRows):
        return dense_tensors(result.to_dense())
    if isinstance(result, paddle.Tensor):
        return [torch.from_dlpack(result.detach())]
    if isinstance(result, torch.Tensor):
        return [result.detach().to_dense()]
    return [as_torch(np.array(result, order="C"))]
