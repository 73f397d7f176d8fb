"""The checks that Paddle makes for its own operators and leaves out for a PyLayer."""

from typing import Any

import paddle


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
