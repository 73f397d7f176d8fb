"""Bad arguments to pooled lookup raise by name and change nothing."""

import numpy as np
import pytest
import rowkit as rk
from support import assert_equal, bits, f32, read_only


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def good():
    return {"table": ones(4, 3), "ids": np.array([0, 3, 1]), "offsets": np.array([0, 2, 3])}


KEYED = rk.SparseRows([0, 1], ones(2, 3), 4)

# The change to the good arguments, the error, and a part of its message.
SHARED = [
    ({"ids": [0, 4, 1]}, IndexError, r"ids\[1\] is 4"),
    ({"ids": [0, 1, -1]}, IndexError, r"ids\[2\] is -1"),
    ({"ids": [0, 1, -1], "padding_idx": -1}, IndexError, r"ids\[2\] is -1"),
    ({"ids": [2**32, 0, 0]}, IndexError, r"ids\[0\] is 4294967296"),
    ({"table": KEYED}, IndexError, r"ids\[1\] is 3"),
    ({"ids": ones(3)}, TypeError, "ids"),
    ({"ids": [[0, 3, 1]]}, ValueError, "ids"),
    ({"offsets": []}, ValueError, "offsets is empty"),
    ({"offsets": [1, 2, 3]}, ValueError, r"offsets\[0\] is 1"),
    ({"offsets": [0, -1, 3]}, ValueError, r"offsets\[1\] is -1"),
    ({"offsets": [0, 3, 2]}, ValueError, r"offsets\[2\] is 2"),
    ({"offsets": [0, 2, 4]}, ValueError, r"offsets\[2\] is 4"),
    ({"offsets": [0, 2**62, 3]}, ValueError, r"offsets\[1\]"),
    ({"offsets": [0, 1, 2]}, ValueError, "offsets ends at 2"),
    ({"ids": [], "offsets": [0, 2, 0]}, ValueError, r"offsets\[1\] is 2"),
    ({"offsets": f32([0, 2, 3])}, TypeError, "offsets"),
    ({"offsets": None}, TypeError, "offsets"),
    ({"offsets": [[0, 2, 3]]}, ValueError, "offsets"),
    ({"table": ones(4)}, ValueError, "table"),
    ({"table": ones(4, 3, dtype=np.int32)}, TypeError, "table"),
    ({"padding_idx": 4}, ValueError, "padding_idx is 4"),
    ({"padding_idx": -5}, ValueError, "padding_idx is -5"),
]
POOLING = [
    ({"mode": "median"}, ValueError, "mode"),
    ({"weights": ones(2)}, ValueError, "weights"),
    ({"weights": ones(3, 1)}, ValueError, "weights"),
    ({"weights": ones(3, dtype=np.float64)}, TypeError, "weights"),
    *[({"weights": ones(3), "mode": m}, ValueError, "weights") for m in ("mean", "sqrt", "max")],
]
GRAD = [
    ({"grad": ones(3, 3)}, ValueError, "grad"),
    ({"grad": ones(2, 4)}, ValueError, "grad"),
    ({"grad": ones(6)}, ValueError, "grad"),
    ({"grad": ones(2, 3, dtype=np.float16)}, TypeError, "grad"),
]


def each(faults):
    return pytest.mark.parametrize(("change", "error", "message"), faults)


@each(SHARED + POOLING)
def test_pooled_lookup(change, error, message):
    out = ones(2, 3)
    with pytest.raises(error, match=f"^pooled_lookup: .*{message}"):
        rk.pooled_lookup(**{**good(), **change}, out=out)
    assert_equal(out, ones(2, 3))


@each(SHARED + POOLING + GRAD)
@pytest.mark.parametrize("sparse", [False, True])
def test_pooled_lookup_grad(change, error, message, sparse):
    with pytest.raises(error, match=f"^pooled_lookup_grad: .*{message}"):
        rk.pooled_lookup_grad(**{"grad": ones(2, 3), **good(), **change}, sparse=sparse)


@each(SHARED + GRAD)
def test_pooled_weights_grad(change, error, message):
    with pytest.raises(error, match=f"^pooled_weights_grad: .*{message}"):
        rk.pooled_weights_grad(**{"grad": ones(2, 3), **good(), **change})


@pytest.mark.parametrize(
    ("out", "error"),
    [
        (ones(3, 3), ValueError),
        (ones(6), ValueError),
        (ones(2, 3, dtype=np.float64), TypeError),
        (read_only(ones(2, 3)), ValueError),
        (np.lib.stride_tricks.as_strided(ones(3), (2, 3), (0, 4)), ValueError),
        ([[1.0] * 3] * 2, TypeError),
    ],
)
def test_a_bad_out(out, error):
    with pytest.raises(error, match=r"^pooled_lookup: out"):
        rk.pooled_lookup(**good(), out=out)
    assert np.all(np.equal(out, 1))


@pytest.mark.parametrize("name", ["table", "ids", "offsets", "weights"])
def test_out_may_overlap_no_input(name):
    arguments = {**good(), "weights": ones(3)}
    given = arguments[name]
    memory = np.zeros(12, np.float32)
    arguments[name] = memory.view(given.dtype)[: given.size].reshape(given.shape)
    arguments[name][...] = given
    before = bits(memory)
    with pytest.raises(ValueError, match=f"out .*{name}"):
        rk.pooled_lookup(**arguments, out=memory[:6].reshape(2, 3))
    assert bits(memory) == before


@pytest.mark.parametrize("width", [0, 8])
def test_a_bad_id_at_the_end_of_a_large_batch(set_threads, width):
    set_threads(3)
    ids, out = np.zeros(200_000, np.int32), ones(10_000, width)
    ids[-1] = 4
    with pytest.raises(IndexError, match=r"ids\[199999\] is 4"):
        rk.pooled_lookup(ones(4, width), ids, np.arange(0, 200_001, 20), out=out)
    assert_equal(out, ones(10_000, width))


def test_a_result_too_large_is_a_quick_error():
    table = np.broadcast_to(np.float32(1), (1, 2**45))
    with pytest.raises(MemoryError, match="pooled_lookup"):
        rk.pooled_lookup(table, [], np.zeros(1000, np.int64))
