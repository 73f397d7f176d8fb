import numpy as np
import pytest
import reference
import rowkit as rk
from rowkit.optim import SGD, Adagrad, Adam, RowwiseAdagrad
from support import (
    FLOATS,
    HALVES,
    OPTIMIZERS,
    assert_equal,
    bits,
    each_dtype,
    f32,
    normal,
    read_only,
    whole,
)

each_optimizer = pytest.mark.parametrize("optimizer_type", OPTIMIZERS)


class Formula:
    """The update rules, in float64."""

    def __init__(self, rule, table, lr, decay):
        self.rule, self.lr, self.decay = rule, lr, decay
        self.table = table.astype(np.float64)
        self.first, self.second = np.zeros((2, *table.shape))
        self.steps = 0

    def step(self, ids, grad):
        self.steps += 1
        rows = np.unique(ids)
        g = reference.lookup_grad(grad.astype(np.float64), ids, len(self.table))[rows]
        self.table[rows] *= 1 - self.lr * self.decay
        self.table[rows] -= self.lr * self.direction(rows, g)

    def direction(self, rows, g):
        if self.rule is SGD:
            return g
        if self.rule is Adagrad:
            self.second[rows] += g**2
            return g / (np.sqrt(self.second[rows]) + 1e-10)
        if self.rule is RowwiseAdagrad:
            self.second[rows] += np.mean(g**2, 1, keepdims=True)
            return g / (np.sqrt(self.second[rows]) + 1e-8)
        self.first[rows] = m = 0.9 * self.first[rows] + 0.1 * g
        self.second[rows] = v = 0.999 * self.second[rows] + 0.001 * g**2
        return np.sqrt(1 - 0.999**self.steps) / (1 - 0.9**self.steps) * m / (np.sqrt(v) + 1e-8)


def push(optimizer, rows, value=1.0):
    """Steps with the same gradient in every column of `rows`."""
    height, width = optimizer.table.shape
    values = np.full((len(rows), width), value, optimizer.table.dtype)
    optimizer.step(rk.SparseRows(list(rows), values, height))


@each_optimizer
@each_dtype(FLOATS)
@pytest.mark.parametrize("width", [1, 3, 16, 50, 300])
@pytest.mark.parametrize("decay", [0, 0.4])
def test_steps_follow_the_formula(rng, optimizer_type, dtype, width, decay):
    table = normal(rng, (30, width), dtype)
    optimizer = optimizer_type(table, lr=0.25, decoupled_weight_decay=decay)
    formula = Formula(optimizer_type, table, 0.25, decay)
    # Stochastic rounding goes to either neighbour, so a 16-bit step may be off by a whole unit.
    tolerance = {"float64": 1e-12, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}
    for count in (40, 0, 5, 40):
        ids, grad = rng.integers(30, size=count), whole(rng, (count, width), dtype)
        formula.table = table.astype(np.float64)
        formula.step(ids, grad)
        optimizer.step(rk.SparseRows(ids, grad, 30))
        np.testing.assert_allclose(
            table.astype(np.float64),
            formula.table,
            rtol=tolerance[dtype.name],
            atol=min(tolerance[dtype.name], 1e-5),
        )
    assert optimizer.state_dict()["step"] == 4


@each_optimizer
@each_dtype(FLOATS)
def test_other_rows_are_not_touched(rng, optimizer_type, dtype):
    table = normal(rng, (6, 5), dtype)
    optimizer = optimizer_type(table, lr=0.25, decoupled_weight_decay=0.5)
    push(optimizer, range(6))
    before = table.copy()
    push(optimizer, [1, 4])
    assert (table != before).any(1).tolist() == [False, True, False, False, True, False]


def test_repeats_are_summed_before_the_update():
    optimizer = Adagrad(f32([[0]]), lr=0.1)
    push(optimizer, [0, 0])
    np.testing.assert_allclose(optimizer.table, [[-0.1]], rtol=1e-6)
    assert_equal(optimizer.state_dict()["sum"], f32([[4]]))


def test_lr_may_be_set_between_steps():
    table = f32([[0]])
    optimizer = SGD(table, lr=1)
    push(optimizer, [0])
    optimizer.lr = 0.25
    push(optimizer, [0])
    assert optimizer.table is table
    assert (optimizer.lr, table.item()) == (0.25, -1.25)


@each_optimizer
@pytest.mark.parametrize("shape", [(0, 4), (4, 0)], ids=str)
def test_empty_table(optimizer_type, shape):
    optimizer = optimizer_type(np.zeros(shape, np.float32))
    push(optimizer, range(shape[0]))
    assert optimizer.state_dict()["step"] == 1


def after_small_steps(dtype, rows=range(200), steps=1, **options):
    """A table of ones, after steps that rounding to nearest would lose."""
    optimizer = SGD(np.ones((200, 50), dtype), lr=2**-13, **options)
    for _ in range(steps):
        push(optimizer, rows)
    return optimizer.table


@each_dtype(HALVES)
def test_small_steps_on_a_16_bit_table_are_not_lost(dtype):
    moved = 1 - after_small_steps(dtype, steps=128).astype(np.float64)
    assert moved.mean() == pytest.approx(2**-6, rel=0.03)
    # Noise that is shared along a row, a column or the steps would not average out.
    np.testing.assert_allclose(moved.mean(0), 2**-6, rtol=0.2)
    np.testing.assert_allclose(moved.mean(1), 2**-6, rtol=0.4)
    assert moved.std() < 2**-6


@each_dtype(HALVES)
def test_stochastic_rounding_repeats_for_a_seed(dtype):
    assert bits(after_small_steps(dtype)) == bits(after_small_steps(dtype, seed=0))
    assert bits(after_small_steps(dtype)) != bits(after_small_steps(dtype, seed=1))


@each_dtype(HALVES)
def test_stochastic_rounding_of_a_row_ignores_the_rest_of_the_batch(dtype):
    rows = list(range(199, 0, -3))
    assert bits(after_small_steps(dtype, rows)[rows]) == bits(after_small_steps(dtype)[rows])


@each_dtype(HALVES)
def test_stochastic_rounding_keeps_exact_and_special_values(dtype):
    table = np.tile(np.array([3, np.inf, -np.inf, np.nan], dtype), (500, 1))
    push(SGD(table, lr=1), range(500))
    assert_equal(table, np.tile(np.array([2, np.inf, -np.inf, np.nan], dtype), (500, 1)))


@each_optimizer
@pytest.mark.parametrize(
    ("error", "table", "options", "word"),
    [
        (TypeError, np.zeros((2, 2), np.int32), {}, "int32"),
        (ValueError, f32([1, 2]), {}, "table"),
        (ValueError, read_only(f32([[1]])), {}, "table"),
        (ValueError, np.lib.stride_tricks.as_strided(f32([1]), (2, 1), (0, 4)), {}, "table"),
        (ValueError, f32([[1]]), {"lr": -1}, "lr"),
        (ValueError, f32([[1]]), {"lr": np.nan}, "lr"),
        (ValueError, f32([[1]]), {"decoupled_weight_decay": -1}, "decoupled_weight_decay"),
    ],
)
def test_bad_construction(optimizer_type, error, table, options, word):
    with pytest.raises(error, match=f"{optimizer_type.__name__}.*{word}"):
        optimizer_type(table, **options)


@pytest.mark.parametrize(
    "options", [{"eps": -1}, {"betas": (1, 0.9)}, {"betas": (0.9, -0.1)}, {"betas": (0.9,)}]
)
def test_bad_adam_options(options):
    with pytest.raises(ValueError, match=f"Adam.*{next(iter(options))}"):
        Adam(f32([[1]]), **options)


def test_bad_lr_is_refused_and_the_old_one_kept():
    optimizer = SGD(f32([[1]]), lr=0.5)
    with pytest.raises(ValueError, match="lr"):
        optimizer.lr = -1
    assert optimizer.lr == 0.5


@each_optimizer
@pytest.mark.parametrize(
    ("error", "make_grad"),
    [
        pytest.param(ValueError, lambda t: rk.SparseRows([0], t[:1].copy(), 5), id="height"),
        pytest.param(ValueError, lambda t: rk.SparseRows([0], t[:1, :2].copy(), 4), id="width"),
        pytest.param(TypeError, lambda t: rk.SparseRows([0], t[:1].astype(float), 4), id="dtype"),
        pytest.param(ValueError, lambda t: rk.SparseRows([1, 0], t[:2], 4), id="overlap"),
        pytest.param((TypeError, ValueError), np.copy, id="dense"),
    ],
)
def test_failed_step_changes_nothing(optimizer_type, error, make_grad):
    table = np.ones((4, 3), np.float32)
    optimizer = optimizer_type(table)
    before = optimizer.state_dict()
    with pytest.raises(error, match=f"{optimizer_type.__name__}.*grad"):
        optimizer.step(make_grad(table))
    assert (table == 1).all()
    np.testing.assert_equal(optimizer.state_dict(), before)
