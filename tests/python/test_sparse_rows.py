import pickle

import numpy as np
import pytest
import reference
import rowkit as rk
from support import FLOATS, assert_equal, bits, each_dtype, f32, normal, whole


@pytest.fixture
def sparse():
    return rk.SparseRows([7, 2, 7], f32([[1, 2], [3, 4], [5, 6]]), 9)


def test_it_keeps_rows_as_given_and_shares_values():
    values = f32([[1], [2], [3]])
    sparse = rk.SparseRows(np.array([4, 0, 4], np.int32), values, 5)
    assert_equal(sparse.rows, np.array([4, 0, 4]))
    assert np.shares_memory(sparse.values, values)
    assert sparse.height == 5


def test_rows_are_its_own_read_only_copy():
    rows = np.array([4, 0])
    sparse = rk.SparseRows(rows, f32([[1], [2]]), 5)
    rows[0] = 1
    assert sparse.rows.tolist() == [4, 0]
    with pytest.raises(ValueError, match="read-only"):
        sparse.rows[0] = 1


@each_dtype(FLOATS)
@pytest.mark.parametrize("count", [0, 1, 500])
def test_repeats_add_up(rng, dtype, count):
    rows, values = rng.integers(60, size=count), whole(rng, (count, 5), dtype)
    sparse = rk.SparseRows(rows, values, 70)
    dense = reference.lookup_grad(values, rows, 70)
    merged = sparse.merged()
    assert_equal(sparse.to_dense(), dense)
    assert_equal(merged.rows, np.unique(rows))
    assert_equal(merged.values, dense[merged.rows])
    assert merged.height == 70


def test_merging_what_is_merged_shares_no_values(sparse):
    once = sparse.merged()
    twice = once.merged()
    assert bits(twice.rows, twice.values) == bits(once.rows, once.values)
    assert not np.shares_memory(twice.values, once.values)


@pytest.mark.parametrize("scalar", [2, 2.0, f32(2), f32([2])], ids=repr)
def test_mul_scales_the_stored_rows(sparse, scalar):
    for scaled in (rk.mul(sparse, scalar), rk.mul(scalar, sparse)):
        assert isinstance(scaled, rk.SparseRows)
        assert (scaled.rows.tolist(), scaled.height) == ([7, 2, 7], 9)
        assert_equal(scaled.values, f32([[2, 4], [6, 8], [10, 12]]))
    assert_equal(sparse.values, f32([[1, 2], [3, 4], [5, 6]]))


def test_mul_refuses_more_than_a_scalar(sparse):
    with pytest.raises(ValueError, match="mul"):
        rk.mul(sparse, f32([1, 2]))


def test_it_pickles(sparse):
    loaded = pickle.loads(pickle.dumps(sparse))
    assert bits(loaded.rows, loaded.values) == bits(sparse.rows, sparse.values)
    assert loaded.height == 9


def test_repeated_key_gives_its_first_row(sparse):
    assert_equal(rk.lookup(sparse, [[2, 7]]), f32([[[3, 4], [1, 2]]]))


@pytest.mark.parametrize("key", [3, 9, -1])
def test_missing_key_is_an_error_and_writes_nothing(sparse, key):
    out = np.zeros((2, 2), np.float32)
    with pytest.raises(IndexError, match=rf"lookup: ids\[1\] is {key}"):
        rk.lookup(sparse, [7, key], out=out)
    assert not out.any()


def test_padding_key_need_not_be_stored_and_counts_from_the_height(sparse):
    assert_equal(rk.lookup(sparse, [8, 2], padding_idx=-1), f32([[0, 0], [3, 4]]))
    assert_equal(rk.lookup(sparse, [7, 2], padding_idx=7), f32([[0, 0], [3, 4]]))


def test_keyed_table_sees_later_changes_to_its_values(sparse):
    assert_equal(rk.lookup(sparse, [2]), f32([[3, 4]]))
    sparse.values[1] = 0
    assert_equal(rk.lookup(sparse, [2]), f32([[0, 0]]))


@pytest.mark.parametrize("stride", [1, 2**20, 2**40])
def test_many_keys_far_apart(rng, stride):
    keys, values = rng.permutation(20_000) * stride, normal(rng, (20_000, 3))
    picks = rng.integers(len(keys), size=50_000)
    assert_equal(rk.lookup(rk.SparseRows(keys, values, 2**62), keys[picks]), values[picks])
