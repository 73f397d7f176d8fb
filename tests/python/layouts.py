"""Copies of an array that lie in memory in other ways."""

import numpy as np
import pytest


def holding(view, array):
    view[...] = array
    return view


def unaligned(array):
    raw = np.empty(array.nbytes + 1, np.uint8)[1:]
    return holding(raw.view(array.dtype).reshape(array.shape), array)


def structured_field(array):
    """Its strides are no multiple of the element's size."""
    return holding(np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])["value"], array)


def padded_rows(array):
    wider = np.zeros((*array.shape[:-1], array.shape[-1] + 3), array.dtype)
    return holding(wider[..., 1:-2], array)


WRITABLE_LAYOUTS = {
    "transposed": np.asfortranarray,
    "every other element": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "padded rows": padded_rows,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "reversed rows": lambda array: array[::-1].copy()[::-1],
    "unaligned": unaligned,
    "structured field": structured_field,
}
each_writable_layout = pytest.mark.parametrize(
    "layout", WRITABLE_LAYOUTS.values(), ids=WRITABLE_LAYOUTS
)
