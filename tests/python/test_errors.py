"""A bad argument raises the right type, and the message says where it was and what came."""

import numpy as np
import pytest
import rowkit as rk


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


TABLE = ones(10, 3)
X = ones(2, 3, 4)
RANK_NINE = ones(*[1] * 9)
TOO_LARGE = (ValueError, MemoryError)


def bad(error, operator, arguments, *words, **keywords):
    name = f"{operator.__name__} {' '.join(words)}"
    return pytest.param(error, operator, arguments, keywords, words, id=name)


BAD_CALLS = [
    bad(IndexError, rk.lookup_grad, (ones(2, 3), [0, 12], 10), "ids[1]", "12", "10"),
    bad(IndexError, rk.SparseRows, ([0, 12], ones(2, 3), 10), "rows[1]", "12", "10"),
    bad(IndexError, rk.SparseRows, ([-1], ones(1, 3), 10), "rows[0]", "-1"),
    bad(TypeError, rk.lookup, (TABLE, ones(2)), "ids", "float32", "int64"),
    bad(TypeError, rk.lookup, (TABLE, ones(2, dtype=np.int16)), "ids", "int16"),
    bad(TypeError, rk.lookup, (TABLE, ones(2, dtype=np.uint64)), "ids", "uint64"),
    bad(TypeError, rk.lookup, (TABLE, ones(2, dtype=bool)), "ids", "bool"),
    bad(TypeError, rk.lookup, (TABLE, [0.5]), "ids", "float"),
    bad(TypeError, rk.lookup, (ones(4, 3, dtype=np.int32), [0]), "table", "int32"),
    bad(TypeError, rk.lookup_grad, (ones(1, 3, dtype=np.int64), [0], 4), "grad", "int64"),
    bad(TypeError, rk.add, (X, X.astype(np.float64)), "float32", "float64"),
    bad(TypeError, rk.mul, (X.astype(np.int32), X.astype(np.int64)), "int32", "int64"),
    bad(TypeError, rk.add, (X.astype(np.int32), 0.5), "int32"),
    bad(TypeError, rk.mul, (2.0, X.astype(np.int64)), "int64"),
    bad(TypeError, rk.add, (X.astype(bool), X.astype(bool)), "bool"),
    bad(TypeError, rk.add, (X.astype(np.complex64), 1), "complex64"),
    bad(TypeError, rk.sum, (X.astype(bool),), "bool"),
    bad(TypeError, rk.sum, (X.astype(object),), "object"),
    bad(TypeError, rk.tile, (X.astype(np.uint8), 2), "uint8"),
    bad(TypeError, rk.tile, (X, ones(1)), "times", "float32"),
    bad(TypeError, rk.mul_grad, (X.astype(np.float16), X, X), "float16", "float32"),
    bad(ValueError, rk.lookup, (X, [0]), "table"),
    bad(ValueError, rk.lookup, (ones(3), [0]), "table"),
    bad(ValueError, rk.lookup, (TABLE, [[0, 1], [2]]), "ids"),
    bad(ValueError, rk.lookup, (TABLE, [0]), "padding_idx", "10", padding_idx=10),
    bad(ValueError, rk.lookup, (TABLE, [0]), "padding_idx", "-11", padding_idx=-11),
    bad(ValueError, rk.lookup, (TABLE, np.zeros((1,) * 8, np.int64)), "8"),
    bad(ValueError, rk.lookup_grad, (ones(2, 3), [0, 1, 2], 10), "grad", "2", "3"),
    bad(ValueError, rk.lookup_grad, (ones(), [], 10), "grad"),
    bad(ValueError, rk.lookup_grad, (ones(0, 3), [], -1), "num_rows", "-1"),
    bad(ValueError, rk.lookup_grad, (ones(1, 3), [0], 4), "padding_idx", "4", padding_idx=4),
    bad(ValueError, rk.SparseRows, ([0, 1], ones(3, 2), 10), "values", "3"),
    bad(ValueError, rk.SparseRows, ([0, 1], ones(2), 10), "values"),
    bad(ValueError, rk.SparseRows, ([[0]], ones(1, 2), 10), "rows"),
    bad(ValueError, rk.SparseRows, ([], ones(0, 2), -1), "height", "-1"),
    bad(ValueError, rk.add, (X, ones(5)), "4", "5"),
    bad(ValueError, rk.add, (ones(0), ones(2)), "0", "2"),
    bad(ValueError, rk.mul, (X, ones(4)), "3", "4", axis=1),
    bad(ValueError, rk.add, (X, ones(4)), "axis", "-2", axis=-2),
    bad(ValueError, rk.add, (X, ones(4, 2)), "axis", "2", axis=2),
    bad(ValueError, rk.mul, (ones(4), X), "axis", "3", axis=3),
    bad(ValueError, rk.add, (RANK_NINE, 1), "8"),
    bad(ValueError, rk.add_grad, (X, (3, 4), (4,)), "grad"),
    bad(ValueError, rk.add_grad, (X, (2, 3, 4), (5,)), "4", "5"),
    bad(ValueError, rk.add_grad, (X, (2, 3, 4), (-4,)), "-4"),
    bad(ValueError, rk.add_grad, (X, X.shape, X.shape), "need", need=(True,)),
    bad(ValueError, rk.mul_grad, (ones(3, 4), X, ones(4)), "grad"),
    bad(ValueError, rk.tile, (X, (2, -1)), "times", "-1"),
    bad(ValueError, rk.tile, (X, (1,) * 9), "8"),
    bad(ValueError, rk.tile, (X, np.ones((2, 2), np.int64)), "times"),
    bad(ValueError, rk.tile_grad, (ones(7), (3,), 2), "grad", "7", "6"),
    bad(ValueError, rk.tile_grad, (ones(6), (-3,), -2), "-"),
    bad(ValueError, rk.sum, (X, 3), "axes", "3"),
    bad(ValueError, rk.sum, (X, -4), "axes", "-4"),
    bad(ValueError, rk.sum, (X, (1, -2)), "axes"),
    bad(ValueError, rk.set_num_threads, (0,), "0"),
    bad(ValueError, rk.set_cache_limit, (-1,), "-1"),
    bad(ValueError, rk.set_simd_target, ("abacus",), "abacus"),
    bad(TOO_LARGE, rk.tile, (ones(1, 1, 1), (10**8,) * 3)),
    bad(TOO_LARGE, rk.tile, (ones(4), 2**62)),
    bad(TOO_LARGE, rk.tile, (ones(4), 2**64)),
    bad(TOO_LARGE, rk.lookup_grad, (ones(1, 4), [0], 2**62)),
    bad(MemoryError, rk.tile, (ones(1), 2**58)),
    bad(MemoryError, rk.lookup_grad, (ones(1, 4), [0], 2**56)),
    bad(MemoryError, rk.add, (np.broadcast_to(ones(), (2**29, 2**29)), 1)),
    bad((IndexError, ValueError), rk.lookup, (TABLE, [2**64]), "ids"),
    bad((TypeError, ValueError), rk.add, (1, 2)),
    bad((TypeError, ValueError), rk.add, (X, "one"), "y", "str"),
    bad((TypeError, ValueError), rk.sum, ([1.0, 2.0],), "x", "list"),
]


@pytest.mark.parametrize(("error", "operator", "arguments", "keywords", "words"), BAD_CALLS)
def test_bad_call(error, operator, arguments, keywords, words):
    with pytest.raises(error) as caught:
        operator(*arguments, **keywords)
    name, _, detail = str(caught.value).partition(": ")
    assert name == operator.__name__
    assert [word for word in words if word not in detail] == []


def test_bad_id_message_in_full():
    with pytest.raises(IndexError) as caught:
        rk.lookup(TABLE, [0, 1, 2, 17])
    assert str(caught.value) == "lookup: ids[3] is 17, outside the table's 10 rows"


@pytest.mark.parametrize("threads", [1, 4])
def test_first_bad_id_is_the_one_named(set_threads, threads):
    set_threads(threads)
    ids = np.zeros(1_000_000, np.int64)
    ids[240_000], ids[250_000:] = 11, 12
    with pytest.raises(IndexError, match=r"ids\[240000\] is 11"):
        rk.lookup(TABLE, ids)
