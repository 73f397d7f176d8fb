"""What pooled lookup should give, bag by bag in float64."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Sums(NamedTuple):
    values: np.ndarray
    # The same sums over the terms' magnitudes, to which the rounding error is relative.
    magnitudes: np.ndarray


def shares(table, ids, offsets, mode="sum", weights=None, padding_idx=None):
    """[ids, D]: the factor with which each looked-up value enters its bag."""
    factors = np.zeros((len(ids), table.shape[1]))
    padding = None if padding_idx is None else padding_idx % len(table)
    for start, end in pairwise(offsets):
        places = start + np.flatnonzero(ids[start:end] != padding)
        if len(places) == 0:
            continue
        if mode == "max":
            # argmax gives the first NaN, or else the first of the largest.
            winners = table[ids[places]].astype(np.float64).argmax(0)
            factors[places[winners], np.arange(table.shape[1])] = 1
        else:
            factors[places] = len(places) ** {"sum": 0, "mean": -1.0, "sqrt": -0.5}[mode]
    return factors if weights is None else factors * weights.astype(np.float64)[:, None]


def bag_of_each_id(offsets):
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def scaled(rows, factors):
    """A value that has no share stays out, even if it is not finite."""
    return np.where(factors == 0, 0, rows.astype(np.float64)) * factors


def sums(terms, targets, height):
    totals = np.zeros((2, height, terms.shape[1]))
    order = np.argsort(targets, kind="stable")
    present, starts = np.unique(targets[order], return_index=True)
    if terms.size:
        totals[:, present] = np.add.reduceat(np.stack([terms, abs(terms)])[:, order], starts, 1)
    return Sums(*totals)


def pooled_lookup(table, ids, offsets, **options):
    terms = scaled(table[ids], shares(table, ids, offsets, **options))
    return sums(terms, bag_of_each_id(offsets), len(offsets) - 1)


def pooled_lookup_grad(grad, table, ids, offsets, **options):
    terms = scaled(grad[bag_of_each_id(offsets)], shares(table, ids, offsets, **options))
    return sums(terms, ids, len(table))


def pooled_weights_grad(grad, table, ids, offsets, padding_idx=None):
    rows = scaled(table[ids], shares(table, ids, offsets, padding_idx=padding_idx))
    terms = rows * grad[bag_of_each_id(offsets)].astype(np.float64)
    return Sums(terms.sum(1), abs(terms).sum(1))


def assert_rounds_from(actual, expected, dtype):
    """`actual` is a sum within the promised error of `expected`, rounded once to `dtype`."""
    assert (type(actual), actual.dtype, actual.shape) == (np.ndarray, dtype, expected.values.shape)
    slack = expected.magnitudes * (1e-12 if dtype == np.float64 else 1e-5)
    low, high = ((expected.values + error).astype(dtype) for error in (-slack, slack))
    wrong = np.argwhere(~((low <= actual) & (actual <= high)))
    assert len(wrong) == 0, f"at {wrong[0]}: {actual[tuple(wrong[0])]}, not {low[tuple(wrong[0])]}"
