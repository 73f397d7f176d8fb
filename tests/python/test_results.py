"""Where results go: fresh memory, or `out`."""

import numpy as np
import pytest
import rowkit as rk
from calls import each_call
from support import FLOATS, assert_equal, bits, each_dtype, normal, read_only

# Each writes a result of x's shape.
WRITERS = {
    "add": lambda x, out: rk.add(x, 1, out=out),
    "mul": lambda x, out: rk.mul(2, x, out=out),
    "lookup": lambda x, out: rk.lookup(x, np.arange(len(x))[::-1], out=out),
    "tile": lambda x, out: rk.tile(x, 1, out=out),
}
each_writer = pytest.mark.parametrize("name", WRITERS)


@each_call
def test_result_is_new_memory_and_inputs_are_unchanged(call):
    inputs = call.inputs()
    before = bits(*inputs)
    results = call(*inputs)
    assert results[-1].flags.writeable
    assert not any(np.shares_memory(result, array) for result in results for array in inputs)
    assert bits(*inputs) == before


@each_writer
@each_dtype(FLOATS)
@pytest.mark.parametrize("shape", [(0, 3), (5, 3), (20_001, 33)], ids=str)
def test_out_is_filled_and_its_surroundings_are_not(rng, name, dtype, shape):
    x = normal(rng, shape, dtype)
    memory = np.full(x.size + 200, 77, dtype)
    out = memory[101:-99].reshape(shape)
    assert WRITERS[name](x, out) is out
    assert bits(out) == bits(WRITERS[name](x, None))
    assert (memory[:101] == 77).all()
    assert (memory[-99:] == 77).all()


@pytest.mark.parametrize(("operator", "ufunc"), [(rk.add, np.add), (rk.mul, np.multiply)])
@pytest.mark.parametrize("shape", [(5, 3), (7, 19), (50_001, 19)], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_out_may_be_exactly_an_input(rng, operator, ufunc, shape, order):
    x, bias = np.asarray(normal(rng, shape), order=order), normal(rng, shape[1])
    for operands in ((x, bias), (bias, x), (x, x), (x[...], 2)):
        expected = ufunc(*operands)
        assert operator(*operands, out=x) is x
        assert_equal(x, expected)


@each_writer
@pytest.mark.parametrize(
    "views",
    [
        pytest.param(lambda m: (m[:4], m[1:]), id="shifted"),
        pytest.param(lambda m: (m[:4], m[:4].T), id="transposed"),
        pytest.param(lambda m: (m[:4], m[:4][::-1]), id="reversed"),
    ],
)
def test_any_other_overlap_is_an_error(rng, name, views):
    memory = normal(rng, (5, 4))
    before = memory.copy()
    with pytest.raises(ValueError, match=f"{name}: .*out"):
        WRITERS[name](*views(memory))
    assert_equal(memory, before)


@pytest.mark.parametrize("name", ["lookup", "tile"])
def test_only_add_and_mul_work_in_place(rng, name):
    x = normal(rng, (4, 4))
    with pytest.raises(ValueError, match=f"{name}: .*out"):
        WRITERS[name](x, x)


def test_out_may_not_hold_a_stretched_operand_or_the_ids(rng):
    x = normal(rng, (4, 4))
    with pytest.raises(ValueError, match=r"add: .*out"):
        rk.add(x, x[0], out=x)
    out = np.zeros((4, 4), np.float32)
    with pytest.raises(ValueError, match=r"lookup: .*out"):
        rk.lookup(x, out[0].view(np.int32), out=out)


@each_writer
def test_column_blocks_of_one_array_do_not_overlap(rng, name):
    memory = normal(rng, (6, 8))
    x, out = memory[:, :4], memory[:, 4:]
    expected = np.hstack([x, WRITERS[name](x, None)])
    WRITERS[name](x, out)
    assert_equal(memory, expected)


@each_writer
@pytest.mark.parametrize(
    ("error", "out"),
    [
        pytest.param(ValueError, np.zeros((3, 2), np.float32), id="other shape"),
        pytest.param(ValueError, np.zeros((1, 2, 3), np.float32), id="other rank"),
        pytest.param(TypeError, np.zeros((2, 3), np.float64), id="other dtype"),
        pytest.param(TypeError, np.zeros((2, 3), ">f4"), id="other byte order"),
        pytest.param(ValueError, read_only(np.zeros((2, 3), np.float32)), id="read-only"),
        pytest.param(
            ValueError,
            np.lib.stride_tricks.as_strided(np.zeros(3, np.float32), (2, 3), (0, 4)),
            id="overlaps itself",
        ),
        pytest.param((TypeError, ValueError), [[0.0] * 3] * 2, id="list"),
    ],
)
def test_out_is_never_a_converted_copy(name, error, out):
    with pytest.raises(error, match=f"{name}: .*out"):
        WRITERS[name](np.ones((2, 3), np.float32), out)
    assert not np.any(out)


def test_bad_id_at_the_end_leaves_out_untouched(rng):
    ids = rng.integers(10, size=200_000)
    ids[-1] = 10
    out = np.zeros((len(ids), 8), np.float32)
    with pytest.raises(IndexError, match=r"ids\[199999\] is 10"):
        rk.lookup(np.ones((10, 8), np.float32), ids, out=out)
    assert not out.any()
