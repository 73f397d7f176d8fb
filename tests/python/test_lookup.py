import numpy as np
import pytest
import reference
import rowkit as rk
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from support import FLOATS, INTEGERS, assert_equal, bits, each_dtype, f32, normal, whole


@st.composite
def lookups(draw):
    """A table, ids, a gradient of the result, and a padding index."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    dtype = draw(st.sampled_from(FLOATS))
    height = draw(st.sampled_from([1, 2, 9, 300, 5000]))
    width = draw(st.sampled_from([0, 1, 2, 3, 7, 16, 50, 64, 129]))
    shape = draw(array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=12))
    ids = np.asarray(rng.integers(height, size=shape), draw(st.sampled_from(INTEGERS)))
    padding_idx = draw(st.none() | st.integers(-height, height - 1))
    table, grad = whole(rng, (height, width), dtype), whole(rng, (*shape, width), dtype)
    return table, ids, grad, padding_idx


@given(lookups())
def test_lookup_matches_numpy(case):
    table, ids, _, padding_idx = case
    padded = table.copy()
    if padding_idx is not None:
        padded[padding_idx] = 0
    assert_equal(rk.lookup(table, ids, padding_idx=padding_idx), padded[ids])


@given(lookups())
def test_gradients_match_numpy(case):
    table, ids, grad, padding_idx = case
    expected = reference.lookup_grad(grad, ids, len(table))
    rows = np.unique(ids).astype(np.int64)
    if padding_idx is not None:
        expected[padding_idx] = 0
        rows = rows[rows != padding_idx % len(table)]

    assert_equal(rk.lookup_grad(grad, ids, len(table), padding_idx=padding_idx), expected)
    sparse = rk.lookup_grad(grad, ids, len(table), padding_idx=padding_idx, sparse=True)
    assert sparse.height == len(table)
    assert_equal(sparse.rows, rows)
    assert_equal(sparse.values, expected[rows])


@each_dtype(FLOATS)
@pytest.mark.parametrize(("height", "width"), [(3, 1), (8, 64), (700, 3), (100_000, 16)])
def test_dense_and_sparse_gradients_have_the_same_bits(rng, dtype, height, width):
    ids = rng.zipf(1.2, 30_000) % height
    grad = normal(rng, (len(ids), width), dtype)
    dense = rk.lookup_grad(grad, ids, height)
    sparse = rk.lookup_grad(grad, ids, height, sparse=True)
    assert bits(sparse.values) == bits(dense[sparse.rows])
    assert bits(sparse.to_dense()) == bits(dense)
    assert bits(rk.SparseRows(ids, grad, height).merged().values) == bits(sparse.values)


def test_gradient_starts_from_zeros():
    grad = f32([[10], [20]])
    # Leaves a buffer of the gradient's size, full of other values, for the allocator to reuse.
    rk.lookup(f32([[1], [2], [3]]), [0, 1, 2])
    assert_equal(rk.lookup_grad(grad, [0, 0], 3), f32([[30], [0], [0]]))


def test_large_gradient_starts_from_zeros_in_a_reused_buffer():
    ones = np.ones((100_000, 16), np.float32)
    rk.add(ones, ones)
    assert np.count_nonzero(rk.lookup_grad(ones[:1], [5], len(ones))) == 16


def test_padding_row_is_not_trained():
    grad = f32([[5], [7]])
    assert_equal(rk.lookup_grad(grad, [0, 1], 3, padding_idx=0), f32([[0], [7], [0]]))
    assert rk.lookup_grad(grad, [0, 1], 3, padding_idx=0, sparse=True).rows.tolist() == [1]


def test_padding_gives_zeros_whatever_the_table_and_gradient_hold():
    poisoned = f32([[1, 2], [np.nan, np.inf]])
    assert bits(rk.lookup(poisoned, [1], padding_idx=-1)) == bits(f32([[0, 0]]))
    assert_equal(rk.lookup_grad(poisoned, [0, 1], 2, padding_idx=1), f32([[1, 2], [0, 0]]))


@pytest.mark.parametrize("padding_idx", [None, -1, 0])
@pytest.mark.parametrize("bad", [-1, 4, 2**32, -(2**63)])
def test_id_outside_the_table_is_an_error(bad, padding_idx):
    table = np.ones((4, 3), np.float32)
    with pytest.raises(IndexError, match=str(bad)):
        rk.lookup(table, [bad], padding_idx=padding_idx)
    for sparse in (False, True):
        with pytest.raises(IndexError, match=str(bad)):
            rk.lookup_grad(table[:1], [bad], 4, padding_idx=padding_idx, sparse=sparse)


@pytest.mark.parametrize("ids", [[], [2, 0], [[2], [1]], [[], []], [np.int32(1), np.int64(2)]])
def test_ids_may_be_a_list(rng, ids):
    table = normal(rng, (3, 2))
    assert_equal(rk.lookup(table, ids), table[np.array(ids, np.int64)])


def test_ids_of_rank_seven_give_a_result_of_rank_eight(rng):
    table, ids = normal(rng, (3, 2)), rng.integers(3, size=(2,) * 7)
    assert_equal(rk.lookup(table, ids), table[ids])


def test_table_without_rows():
    table = np.zeros((0, 4), np.float32)
    assert_equal(rk.lookup(table, []), table)
    assert_equal(rk.lookup_grad(table, [], 0), table)
    with pytest.raises(IndexError):
        rk.lookup(table, [0])


@each_dtype(INTEGERS)
def test_offsets_are_64_bit(dtype):
    # 4 GiB of addresses, of which only the touched pages take memory.
    table = np.zeros((32769, 65536), np.float16)
    table[32768] = 7
    assert_equal(rk.lookup(table, np.array([32768], dtype)), table[32768:])


def test_sparse_gradient_of_a_table_too_tall_to_exist():
    ids = [2**61, 5, 2**61, 2**32 + 5]
    sparse = rk.lookup_grad(f32([[1], [2], [4], [8]]), ids, 2**62, sparse=True)
    assert sparse.rows.tolist() == [5, 2**32 + 5, 2**61]
    assert_equal(sparse.values, f32([[2], [8], [5]]))


def test_strided_table_is_read_where_it_lies():
    table = np.arange(12, dtype=np.float32).reshape(3, 4)[:, :3]
    assert_equal(rk.lookup(table, [0, 1, 2]), f32([[0, 1, 2], [4, 5, 6], [8, 9, 10]]))
    # A contiguous copy of this one would not fit in any memory.
    endless = np.broadcast_to(table[1], (2**50, 3))
    assert_equal(rk.lookup(endless, [2**50 - 1]), f32([[4, 5, 6]]))
