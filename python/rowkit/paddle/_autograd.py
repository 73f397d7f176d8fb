"""What Paddle does for its own operators and leaves out for a PyLayer."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import paddle
from paddle.jit.marker import force_dynamic
from paddle.jit.sot.utils import no_eval_frame

_P = ParamSpec("_P")
_R = TypeVar("_R")


def untraced(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Keeps out `to_static`'s default tracer, whose tensors have no memory."""
    wrapper = functools.wraps(function)(no_eval_frame(function))
    force_dynamic(wrapper)
    return wrapper


def version_of(value: Any) -> int:
    """Rises whenever a tensor is changed in place."""
    return getattr(value, "inplace_version", 0)


def expect_unchanged(op: str, name: str, value: Any, version: int) -> None:
    if version_of(value) != version:
        raise RuntimeError(f"{op}: {name} was changed in place, but the gradient needs it")


def refuse_second_derivative(op: str) -> None:
    """For a backward pass, whose results Paddle would take for constants."""
    if paddle.is_grad_enabled():
        raise RuntimeError(f"{op}: create_graph=True is not supported")
