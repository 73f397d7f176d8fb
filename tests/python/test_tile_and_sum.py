import numpy as np
import pytest
import reference
import rowkit as rk
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, valid_tuple_axes
from support import FLOATS, INTEGERS, assert_equal, each_dtype, f32, whole

tilings = st.tuples(
    array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=17),
    array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4),
)
# Split into copies and positions, this has sixteen dimensions that cannot be merged.
RANK_EIGHT = ((2,) * 8, (2,) * 8)


@st.composite
def reductions(draw):
    shape = draw(
        array_shapes(min_dims=0, max_dims=8, min_side=1, max_side=3)
        | array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=40)
    )
    return shape, draw(st.none() | valid_tuple_axes(len(shape)))


@each_dtype([*FLOATS, *INTEGERS, np.dtype(bool)])
@given(tiling=tilings)
@example(tiling=RANK_EIGHT)
@example(tiling=((30_001, 3), (2, 5)))
def test_tile_matches_numpy(dtype, tiling):
    shape, times = tiling
    x = whole(np.random.default_rng(0), shape, dtype)
    assert_equal(rk.tile(x, times), np.tile(x, times))


@each_dtype(FLOATS)
@given(tiling=tilings)
@example(tiling=RANK_EIGHT)
@example(tiling=((10_001, 3), (2, 5)))
def test_tile_grad_matches_numpy(dtype, tiling):
    shape, times = tiling
    grad = whole(np.random.default_rng(0), np.tile(np.empty(shape), times).shape, dtype)
    assert_equal(rk.tile_grad(grad, shape, times), reference.tile_grad(grad, shape, times))


@pytest.mark.parametrize(
    "times", [2, np.int64(2), [2], (1, 2), np.array([1, 2]), np.array([2], np.int32)], ids=repr
)
def test_counts_may_be_an_integer_a_sequence_or_an_array(times):
    assert_equal(rk.tile(f32([[1, 2]]), times), f32([[1, 2, 1, 2]]))
    assert_equal(rk.tile_grad(f32([[1, 2, 3, 4]]), [1, 2], times), f32([[4, 6]]))


def test_zero_count():
    tiled = rk.tile(np.ones(10, np.float32), 0)
    assert tiled.shape == (0,)
    assert_equal(rk.tile_grad(tiled, (10,), 0), np.zeros(10, np.float32))


def test_empty_result_with_huge_counts_is_quick():
    assert rk.tile(np.ones((0, 1), np.float32), (10**9, 10**9)).shape == (0, 10**9)


def test_tiling_once_copies():
    x = f32([1, 2])
    assert not np.shares_memory(rk.tile(x, 1), x)
    assert not np.shares_memory(rk.tile_grad(x, (2,), 1), x)


@each_dtype(FLOATS + INTEGERS)
@given(reductions(), st.booleans())
def test_sum_matches_numpy(dtype, reduction, keepdims):
    shape, axes = reduction
    x = whole(np.random.default_rng(0), shape, dtype)
    expected = x.astype(np.float64).sum(axes, keepdims=keepdims).astype(dtype)
    assert_equal(rk.sum(x, axes, keepdims=keepdims), expected)


@pytest.mark.parametrize("axes", [1, -1, [1], np.array([1])], ids=repr)
def test_axes_may_be_an_integer_a_sequence_or_an_array(axes):
    assert_equal(rk.sum(f32([[1, 2], [3, 4]]), axes), f32([3, 7]))
