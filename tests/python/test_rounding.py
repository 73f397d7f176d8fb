import numpy as np
import pytest
import reference
import rowkit as rk
from support import BF16, FLOATS, HALVES, assert_equal, bits, each_dtype

# Each sums an [n, D] array over its rows.
COLUMN_SUMS = {
    "sum": lambda x: rk.sum(x, 0),
    "sum of a transpose": lambda x: rk.sum(x.T.copy(), 1),
    "add_grad": lambda x: rk.add_grad(x, x.shape, x.shape[1:])[1],
    "mul_grad": lambda x: rk.mul_grad(x, np.ones_like(x), x[0])[1],
    "tile_grad": lambda x: rk.tile_grad(x, x.shape[1:], (len(x), 1)),
    "lookup_grad": lambda x: rk.lookup_grad(x, np.zeros(len(x), np.int32), 1)[0],
    "merged": lambda x: rk.SparseRows(np.ones(len(x), np.int32), x, 2).merged().values[0],
}
each_column_sum = pytest.mark.parametrize("column_sum", COLUMN_SUMS.values(), ids=COLUMN_SUMS)


@pytest.fixture(params=rk.simd_targets())
def simd_target(request):
    before = rk.simd_target()
    rk.set_simd_target(request.param)
    yield request.param
    rk.set_simd_target(before)


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


@each_dtype(HALVES)
def test_every_16_bit_value_is_rounded_once_to_nearest_even(rng, dtype, simd_target):
    assert rk.simd_target() == simd_target
    x = every_value(dtype)
    # A neighbour gives ties; a random partner gives overflow, underflow, NaN and cancellation.
    for y in (np.roll(x, 1), rng.permutation(x)):
        assert_equal(rk.add(x, y), reference.binary(np.add, x, y))
        assert_equal(rk.mul(x, y), reference.binary(np.multiply, x, y))


@each_dtype(HALVES)
def test_copying_operators_keep_every_bit(dtype):
    table = every_value(dtype).reshape(-1, 4)
    assert bits(rk.lookup(table, np.arange(len(table)))) == bits(table)
    assert bits(rk.tile(table, (1, 2))) == bits(np.tile(table, (1, 2)))
    assert bits(rk.sum(table, ())) == bits(table)


@each_dtype([np.dtype(np.float32), np.dtype(np.float64)])
def test_special_values_follow_ieee_754(dtype):
    limits = np.finfo(dtype)
    magnitudes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 3, limits.max, np.inf, np.nan]
    x = np.array([*magnitudes, *np.negative(magnitudes)], dtype)
    for operator, ufunc in ((rk.add, np.add), (rk.mul, np.multiply)):
        actual, expected = operator(x[:, None], x), reference.binary(ufunc, x[:, None], x)
        assert_equal(actual, expected)
        assert_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@each_column_sum
@pytest.mark.parametrize(("dtype", "total"), [(np.float16, 5000), (BF16, 4992)], ids=str)
def test_16_bit_sum_does_not_stall(column_sum, dtype, total):
    assert_equal(column_sum(np.ones((5000, 1), dtype)), np.array([total], dtype))


@each_column_sum
def test_float16_sum_may_pass_its_largest_value_on_the_way(column_sum):
    x = np.array([[60_000]] * 40 + [[-60_000]] * 39, np.float16)
    assert_equal(column_sum(x), x[0])


@each_column_sum
def test_long_float32_sum_does_not_drift(column_sum):
    total = column_sum(np.full((1_000_000, 4), 0.1, np.float32))
    np.testing.assert_allclose(total, [100_000] * 4, rtol=1e-5)


@each_column_sum
@each_dtype(FLOATS)
def test_sums_keep_infinities_and_nan_to_their_own_column(column_sum, dtype):
    x = np.ones((200, 4), dtype)
    x[150] = [np.inf, np.inf, np.nan, 1]
    x[3, 1] = -np.inf
    assert_equal(column_sum(x), np.array([np.inf, np.nan, np.nan, 200], dtype))


@each_column_sum
def test_sums_keep_subnormals(column_sum):
    least = np.finfo(np.float32).smallest_subnormal
    assert_equal(column_sum(np.full((100, 2), least)), np.full(2, 100 * least))
