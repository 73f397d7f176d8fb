"""Inputs, comparisons and subprocesses that many tests need."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import rowkit as rk

ROOT = Path(__file__).parents[2]

BF16 = np.dtype(ml_dtypes.bfloat16)
HALVES = [np.dtype(np.float16), BF16]
FLOATS = [np.dtype(np.float32), np.dtype(np.float64), *HALVES]
INTEGERS = [np.dtype(np.int32), np.dtype(np.int64)]
OPTIMIZERS = [rk.optim.SGD, rk.optim.Adagrad, rk.optim.RowwiseAdagrad, rk.optim.Adam]


def each_dtype(dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=str)


def f32(values):
    return np.array(values, np.float32)


def normal(rng, shape, dtype=np.float32):
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def whole(rng, shape, dtype=np.float32):
    """Small whole numbers. Their products and sums are exact in float32, in any order."""
    return np.asarray(rng.integers(-8, 9, shape)).astype(dtype)


def assert_equal(actual, expected):
    """The same array type, dtype, shape and values. NaNs are equal, and so are both zeros."""
    expected = np.asarray(expected)
    assert type(actual) is np.ndarray
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype == BF16:
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)


def bits(*arrays):
    """A value that is equal only for arrays of the same dtypes, shapes and bits."""
    return [(array.dtype, array.shape, array.tobytes()) for array in arrays]


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def run_python(*arguments, env=None, folder=ROOT):
    """The output of a fresh interpreter, which must succeed."""
    inherited = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env={**inherited, **(env or {})},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "nanobind: leaked" not in done.stderr
    return done.stdout


def run_code(*pieces, env=None):
    """The words that a script prints."""
    return run_python("-c", "\n".join(map(textwrap.dedent, pieces)), env=env).split()
