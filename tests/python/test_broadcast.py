import numpy as np
import pytest
import reference
import rowkit as rk
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from support import FLOATS, INTEGERS, assert_equal, each_dtype, f32, normal, whole

OPERATORS = [(rk.add, np.add), (rk.mul, np.multiply)]


@st.composite
def broadcasts(draw):
    """x's shape, y's shape and an axis. Either may be the shorter, and both may stretch."""
    shape = draw(
        array_shapes(min_dims=0, max_dims=8, min_side=1, max_side=3)
        | array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=35)
    )
    start = draw(st.integers(0, len(shape)))
    axis = draw(st.sampled_from([None, -1, start]))
    stop = draw(st.integers(start, len(shape))) if axis == start else len(shape)
    pair = [tuple(draw(st.sampled_from([n, n, 1])) for n in s) for s in (shape, shape[start:stop])]
    return (*draw(st.permutations(pair)), axis)


def check_forward(dtype, x_shape, y_shape, axis):
    rng = np.random.default_rng(0)
    fill = whole if dtype in INTEGERS else normal
    x, y = fill(rng, x_shape, dtype), fill(rng, y_shape, dtype)
    for operator, ufunc in OPERATORS:
        assert_equal(operator(x, y, axis=axis), reference.binary(ufunc, x, y, axis))


def check_gradients(dtype, x_shape, y_shape, axis, need=(True, True)):
    rng = np.random.default_rng(0)
    shapes = reference.result_shape(x_shape, y_shape, axis), x_shape, y_shape
    grad, x, y = (whole(rng, shape, dtype) for shape in shapes)
    actual = (
        *rk.add_grad(grad, x_shape, y_shape, axis=axis, need=need),
        *rk.mul_grad(grad, x, y, axis=axis, need=need),
    )
    expected = *reference.add_grad(grad, x, y, axis), *reference.mul_grad(grad, x, y, axis)
    for result, right, needed in zip(actual, expected, need * 2, strict=True):
        if needed:
            assert_equal(result, right)
        else:
            assert result is None


@each_dtype(FLOATS + INTEGERS)
@given(broadcasts())
def test_add_and_mul_match_numpy(dtype, shapes):
    check_forward(dtype, *shapes)


@each_dtype(FLOATS)
@given(broadcasts(), st.tuples(st.booleans(), st.booleans()) | st.just((True, True)))
def test_gradients_match_numpy(dtype, shapes, need):
    check_gradients(dtype, *shapes, need)


LARGE_SHAPES = [
    ((70_001, 3), (3,), None),
    ((70_001, 3), (70_001, 1), None),
    ((3001, 1), (1, 130), None),
    ((9, 50, 23, 23), (50,), 1),
    ((2, 150_001), (2, 1), None),
    ((300_007,), (), None),
]
OVERHANGING_ONES = [((2, 3, 4), (4, 1), 2), ((3, 1), (2, 5, 3), 2)]


@each_dtype(FLOATS)
@pytest.mark.parametrize(
    "shapes", reference.PADDLE_SHAPES + LARGE_SHAPES + OVERHANGING_ONES, ids=str
)
def test_chosen_shapes(dtype, shapes):
    check_forward(dtype, *shapes)
    check_gradients(dtype, *shapes)


def test_axis_is_honoured():
    x, y, ones = f32([[1, 2], [3, 4]]), f32([10, 100]), np.ones((2, 2), np.float32)
    assert_equal(rk.mul(x, y, axis=0), f32([[10, 20], [300, 400]]))
    assert_equal(rk.mul_grad(ones, x, y, axis=0)[1], f32([3, 7]))
    assert_equal(rk.mul_grad(ones, x, y, axis=-1)[1], f32([4, 6]))


@pytest.mark.parametrize("axis", [0, 1, 5, -3])
def test_equal_shapes_ignore_axis(axis):
    x = f32([[1, 2, 3], [4, 5, 6]])
    assert_equal(rk.add(x, x, axis=axis), x + x)


def test_gradient_is_summed_where_its_operand_was_stretched():
    ones = np.ones((2, 3), np.float32)
    assert_equal(rk.add_grad(ones, (2, 3), (1, 3))[1], f32([[2, 2, 2]]))
    assert_equal(rk.add_grad(ones, (3,), (2, 3))[0], f32([2, 2, 2]))


def test_add_grad_returns_grad_itself_for_an_operand_that_was_not_stretched(rng):
    grad = normal(rng, (2, 3))
    dx, dy = rk.add_grad(grad, (2, 3), (3,))
    assert dx is grad
    assert not np.shares_memory(dy, grad)
    assert all(result is grad for result in rk.add_grad(grad, (2, 3), (2, 3)))


def test_gradient_that_is_not_needed_is_not_made():
    # dx would take 2**60 bytes.
    grad = np.broadcast_to(f32(1), (2**29, 2**29))
    assert rk.mul_grad(grad, grad, grad, need=(False, False)) == (None, None)


@each_dtype(FLOATS + INTEGERS)
def test_python_number_keeps_the_arrays_dtype(dtype):
    x = np.array([1, 2, 3], dtype)
    for operator, expected in ((rk.add, [3, 4, 5]), (rk.mul, [2, 4, 6])):
        assert_equal(operator(x, 2), np.array(expected, dtype))
        assert_equal(operator(2, x), np.array(expected, dtype))


@each_dtype(FLOATS)
def test_python_number_takes_the_precision_of_the_computation(rng, dtype):
    x = normal(rng, 1000, dtype)
    computed = np.float64 if dtype == np.float64 else np.float32
    for operator, ufunc in OPERATORS:
        assert_equal(operator(x, 0.1), ufunc(x.astype(computed), computed(0.1)).astype(dtype))


def test_python_number_is_not_rounded_to_16_bits():
    assert_equal(rk.mul(np.array([0.001], np.float16), 131072), np.array([131.1], np.float16))


def test_python_integer_is_not_rounded_through_a_float():
    assert_equal(rk.add(np.array([2]), 2**62 + 1), np.array([2**62 + 3]))


def test_numpy_scalar_is_an_operand():
    x = f32([1, 2])
    assert_equal(rk.mul(x, x.sum()), f32([3, 6]))


def test_mul_grad_takes_a_python_number():
    dx, dy = rk.mul_grad(f32([1, 10]), f32([2, 3]), 0.5)
    assert_equal(dx, f32([0.5, 5]))
    assert_equal(dy, f32(32))


@each_dtype(INTEGERS)
def test_integers_wrap(rng, dtype):
    limits = np.iinfo(dtype)
    x, y = rng.integers(limits.min, limits.max, (2, 100), dtype, endpoint=True)
    assert_equal(rk.add(x, y), x + y)
    assert_equal(rk.mul(x, y), x * y)
    assert_equal(rk.sum(x), x.sum(dtype=dtype))
