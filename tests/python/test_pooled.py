"""Pooled lookup and its gradients, against a float64 reference and PyTorch."""

import numpy as np
import pooled_reference as reference
import pytest
import rowkit as rk
import torch
from layouts import each_writable_layout
from pooled_reference import assert_rounds_from
from support import BF16, FLOATS, INTEGERS, assert_equal, bits, each_dtype, f32, normal, whole
from torch.testing import assert_close

MODES = ["sum", "mean", "sqrt", "max"]
each_mode = pytest.mark.parametrize("mode", MODES)
each_pooling = pytest.mark.parametrize("pooling", [*MODES, "weighted"])

LENGTHS = {
    "no bags": [],
    "all empty": [0, 0, 0],
    "all 1": [1] * 70,
    "0 or 1": [1, 0, 0, 1, 1, 0] * 9,
    "as many ids as bags": [0, 2, 1] * 9,
    "up to 128": [*range(20), 31, 32, 33, 64, 127, 128, 0],
    "over 128": [129, 0, 1, 255, 256, 257, 3, 1100],
    "one giant": [20_011],
}
HEIGHT = 40


def offsets_of(lengths):
    return np.cumsum([0, *lengths])


def problem(rng, lengths, width, pooling, dtype=np.float32, values=normal):
    """The gradient, the positional arguments and the options."""
    offsets = offsets_of(lengths)
    # Skewed, so that some rows are hot and some untouched.
    ids = (rng.zipf(1.3, offsets[-1]) - 1) % (HEIGHT - 3)
    weighted = pooling == "weighted"
    options = {"weights": values(rng, len(ids), dtype)} if weighted else {"mode": pooling}
    table = values(rng, (HEIGHT, width), dtype)
    return values(rng, (len(lengths), width), dtype), (table, ids, offsets), options


def results(grad, arguments, **options):
    sparse = rk.pooled_lookup_grad(grad, *arguments, **options, sparse=True)
    return (
        rk.pooled_lookup(*arguments, **options),
        rk.pooled_lookup_grad(grad, *arguments, **options),
        sparse.rows,
        sparse.values,
        rk.pooled_weights_grad(grad, *arguments, padding_idx=options.get("padding_idx")),
    )


def check(grad, arguments, options, padding_idx):
    options, dtype = {**options, "padding_idx": padding_idx}, grad.dtype
    pooled, dense, rows, values, of_weights = results(grad, arguments, **options)
    assert_rounds_from(pooled, reference.pooled_lookup(*arguments, **options), dtype)
    assert_rounds_from(dense, reference.pooled_lookup_grad(grad, *arguments, **options), dtype)
    if "weights" in options:
        expected = reference.pooled_weights_grad(grad, *arguments, padding_idx)
        assert_rounds_from(of_weights, expected, dtype)
    padding = [] if padding_idx is None else [padding_idx % HEIGHT]
    assert_equal(rows, np.setdiff1d(arguments[1], padding))
    assert bits(values) == bits(dense[rows])


@each_pooling
@each_dtype(FLOATS)
@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
@pytest.mark.parametrize("padding_idx", [None, 0])
def test_bag_lengths(rng, pooling, dtype, lengths, padding_idx):
    check(*problem(rng, lengths, 9, pooling, dtype), padding_idx)


@each_pooling
@each_dtype(FLOATS)
@pytest.mark.parametrize("width", [0, 1, 3, 16, 50, 129, 300])
@pytest.mark.parametrize("padding_idx", [None, 1 - HEIGHT])
def test_widths(rng, pooling, dtype, width, padding_idx):
    for lengths in ([1] * 5, [3, 0, 1, 20, 128], [2, 0, 300]):
        check(*problem(rng, lengths, width, pooling, dtype), padding_idx)


@pytest.mark.parametrize("pooling", ["sum", "weighted", "max"])
@pytest.mark.parametrize("lengths", [[5] * 9000, [100_003], [0, 60_000, 7] * 2], ids=len)
def test_no_term_of_a_large_batch_is_lost(rng, pooling, lengths):
    grad, arguments, options = problem(rng, lengths, 3, pooling, values=whole)
    pooled, dense, *_ = results(grad, arguments, **options)
    assert_equal(pooled, f32(reference.pooled_lookup(*arguments, **options).values))
    assert_equal(dense, f32(reference.pooled_lookup_grad(grad, *arguments, **options).values))


@pytest.mark.parametrize("pooling", ["sum", "mean", "max", "weighted"])
@pytest.mark.parametrize("padding_idx", [None, 0, -39])
def test_against_torch(rng, pooling, padding_idx):
    grad, arguments, options = problem(rng, LENGTHS["up to 128"], 19, pooling, np.float64)
    grad, table, ids, offsets = map(torch.from_numpy, (grad, *arguments))
    if "weights" in options:
        options["weights"] = torch.from_numpy(options["weights"]).requires_grad_()
    expected = torch.nn.functional.embedding_bag(
        ids,
        table.requires_grad_(),
        offsets,
        mode=options.get("mode", "sum"),
        per_sample_weights=options.get("weights"),
        include_last_offset=True,
        padding_idx=padding_idx,
    )
    expected.backward(grad)
    pooled, dense, *_, of_weights = results(
        grad, (table, ids, offsets), **options, padding_idx=padding_idx
    )
    assert_close((pooled, dense), (expected, table.grad))
    if "weights" in options:
        assert_close(of_weights, options["weights"].grad)


@each_pooling
@each_dtype([np.dtype(np.float32), BF16])
@pytest.mark.parametrize(
    "lengths", [[20] * 2000, [1] * 40_000, [100_003], [0, 30_000, 7, 129] * 2], ids=len
)
def test_same_bits_at_any_thread_count(rng, set_threads, pooling, dtype, lengths):
    grad, arguments, options = problem(rng, lengths, 19, pooling, dtype)
    seen = []
    for threads in (1, 2, 3, 7):
        set_threads(threads)
        seen.append(bits(*results(grad, arguments, **options, padding_idx=2)))
    assert seen[1:] == seen[:-1]


@each_pooling
@each_writable_layout
@each_dtype(INTEGERS)
def test_any_layout_and_integer_type(rng, pooling, layout, dtype):
    grad, arguments, options = problem(rng, [3, 0, 1, 20, 300], 19, pooling)
    expected = results(grad, arguments, **options)
    table, ids, offsets = arguments
    arguments = layout(table), layout(ids.astype(dtype)), layout(offsets.astype(dtype))
    if "weights" in options:
        options["weights"] = layout(options["weights"])
    assert bits(*results(layout(grad), arguments, **options)) == bits(*expected)

    out = layout(np.full_like(grad, np.nan))
    assert rk.pooled_lookup(*arguments, **options, out=out) is out
    assert bits(out) == bits(expected[0])


@each_mode
def test_out_is_written_and_its_surroundings_are_not(mode):
    wide = np.full((5, 7), 9, np.float32)
    rk.pooled_lookup(
        np.ones((2, 3), np.float32), [0, 1], [0, 1, 1, 2], mode=mode, out=wide[1:4, 2:5]
    )
    expected = np.full((5, 7), 9, np.float32)
    expected[1:4, 2:5] = [[1], [0], [1]]
    assert_equal(wide, expected)


@each_pooling
@pytest.mark.parametrize("padding_idx", [None, 0, 1])
def test_a_keyed_table_acts_as_its_dense_form(rng, pooling, padding_idx):
    grad, (table, ids, offsets), options = problem(rng, [3, 0, 1, 20, 300], 5, pooling)
    # The padding id 1 is no key. Every key comes twice, and its second row must not count.
    keys = rng.permutation([key for key in range(HEIGHT) if key != 1 or padding_idx != 1])
    keyed = rk.SparseRows(np.tile(keys, 2), np.vstack([table[keys], table[keys] + 9]), HEIGHT)
    options["padding_idx"] = padding_idx
    actual, expected = (results(grad, (t, ids, offsets), **options) for t in (keyed, table))
    assert bits(*actual) == bits(*expected)


def test_a_keyed_table_of_great_height():
    keyed = rk.SparseRows([2**40, 5], f32([[1], [2]]), 2**41)
    arguments = keyed, [5, 2**40, 5], [0, 3]
    assert_equal(rk.pooled_lookup(*arguments), f32([[5]]))
    grad = rk.pooled_lookup_grad(f32([[1]]), *arguments, sparse=True)
    assert (grad.rows.tolist(), grad.values.tolist()) == ([5, 2**40], [[2], [1]])
    assert grad.height == 2**41


@pytest.mark.parametrize(
    ("mode", "pooled", "share"),
    [("sum", -8, 1), ("mean", -2, 0.25), ("sqrt", -4, 0.5), ("max", -2, 0.25)],
)
def test_padding_neither_counts_nor_competes(mode, pooled, share):
    arguments = f32([[np.nan], [-2]]), [0, 1, 1, 0, 1, 1, 0, 0], [0, 6, 8]
    actual = results(f32([[1], [np.inf]]), arguments, mode=mode, padding_idx=0)
    expected = [[pooled], [0]], [[0], [4 * share]], [1], [[4 * share]], [0, -2, -2, 0, -2, -2, 0, 0]
    assert [array.tolist() for array in actual] == list(expected)


def test_the_weight_of_a_padding_id_does_not_matter():
    arguments, options = (f32([[1], [2]]), [0, 1], [0, 2]), {"weights": f32([np.nan, 3])}
    pooled, dense, *_ = results(f32([[1]]), arguments, **options, padding_idx=0)
    assert (pooled.tolist(), dense.tolist()) == ([[6]], [[0], [3]])


@each_dtype(FLOATS)
@pytest.mark.parametrize("width", [1, 19])
@pytest.mark.parametrize("gap", [0, 200, 30_000])
@pytest.mark.parametrize(
    ("column", "winner"),
    [
        ([1, 5, 5], 1),
        ([5, 1, 5], 0),
        ([np.nan, 5, np.inf], 0),
        ([np.inf, np.nan, np.nan], 1),
        ([1, 5, np.nan], 2),
        ([-np.inf] * 3, 0),
        ([-0.0, 0.0, -1], 0),
        ([0.0, -0.0, -1], 0),
    ],
    ids=str,
)
def test_nan_and_ties_in_max(dtype, width, gap, column, winner):
    # Row 3 never wins, and puts the others in different blocks of a long bag.
    table = np.repeat(np.array([*column, -np.inf])[:, None], width, 1).astype(dtype)
    ids = np.array([0, *[3] * gap, 1, *[3] * gap, 2])
    grad = np.ones((1, width), dtype)
    pooled, dense, *_ = results(grad, (table, ids, [0, len(ids)]), mode="max")
    assert_equal(pooled, table[[winner]])
    if column[winner] == 0:
        assert bits(pooled) == bits(table[[winner]])
    assert_equal(dense, (np.eye(4)[:, [winner] * width]).astype(dtype))


def test_max_gives_its_losers_no_part_of_an_infinite_gradient():
    dense = rk.pooled_lookup_grad(f32([[np.inf]]), f32([[1], [2]]), [0, 1], [0, 2], mode="max")
    assert_equal(dense, f32([[0], [np.inf]]))


@pytest.mark.parametrize("mode", ["sum", "mean", "sqrt"])
def test_infinities_and_nan_stay_in_their_bags(mode):
    table = f32([[np.inf], [-np.inf], [np.nan], [0]])
    pooled = rk.pooled_lookup(table, [0, 3, 0, 1, 2, 3, 3], [0, 2, 4, 6, 7], mode=mode)
    assert_equal(pooled, f32([[np.inf], [np.nan], [np.nan], [0]]))


@pytest.mark.parametrize(("dtype", "total"), [(np.float16, 5000), (BF16, 4992)])
def test_16_bit_sums_do_not_stall(dtype, total):
    one, ids = np.ones((1, 1), dtype), np.zeros(5000, np.int64)
    pooled, dense, *_ = results(one, (one, ids, [0, 5000]))
    assert (pooled.item(), dense.item()) == (total, total)


def test_a_16_bit_mean_is_rounded_only_at_the_end():
    table = np.full((1, 1), 60_000, np.float16)
    assert_equal(rk.pooled_lookup(table, [0] * 4, [0, 4], mode="mean"), table)


def test_a_long_float32_sum_does_not_drift():
    tenth, ids = f32([[0.1] * 4]), np.zeros(1_000_000, np.int32)
    pooled, dense, *_ = results(tenth, (tenth, ids, [0, len(ids)]))
    np.testing.assert_allclose([pooled, dense], 100_000, rtol=1e-5)


def test_a_strided_table_is_read_where_it_lies():
    table = np.arange(12, dtype=np.float32).reshape(3, 4)[:, :3]
    pooled = rk.pooled_lookup(table, [0, 1, 2], [0, 2, 3], mode="mean")
    assert_equal(pooled, f32([[2, 3, 4], [8, 9, 10]]))


def test_empty_bags_are_zeros():
    table = np.arange(15, dtype=np.float32).reshape(5, 3)
    pooled = rk.pooled_lookup(table, np.arange(5), [0, 1, 1, 3, 3, 5], mode="mean")
    assert_equal(pooled, f32([[0, 1, 2], [0] * 3, [4.5, 5.5, 6.5], [0] * 3, [10.5, 11.5, 12.5]]))


@each_mode
def test_a_table_without_rows(mode):
    arguments = np.zeros((0, 3), np.float32), [], [0, 0]
    pooled, dense, *_ = results(np.ones((1, 3), np.float32), arguments, mode=mode)
    assert_equal(pooled, f32([[0, 0, 0]]))
    assert_equal(dense, arguments[0])


def test_a_row_past_a_32_bit_offset():
    # Untouched pages cost no memory.
    table = np.zeros((32769, 65536), np.float16)
    table[-1] = 3
    ids = np.array([32768, 32768], np.int32)
    assert_equal(rk.pooled_lookup(table, ids, [0, 2]), np.full((1, 65536), 6, np.float16))
