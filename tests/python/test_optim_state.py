import copy
import pickle

import numpy as np
import pytest
import rowkit as rk
from frameworks import to_torch
from rowkit.optim import SGD, Adagrad, Adam, RowwiseAdagrad
from support import BF16, FLOATS, OPTIMIZERS, assert_equal, bits, each_dtype, f32, normal

SHAPE = (7, 5)


def train(optimizer, seed):
    rng = np.random.default_rng(seed)
    for _ in range(3):
        values = normal(rng, (9, SHAPE[1]), optimizer.table.dtype)
        optimizer.step(rk.SparseRows(rng.integers(SHAPE[0], size=9), values, SHAPE[0]))
    return optimizer


def trained(optimizer_type, dtype=np.float32):
    options = {"lr": 0.03, "decoupled_weight_decay": 0.1, "seed": 2**63 + 5}
    return train(optimizer_type(np.ones(SHAPE, dtype), **options), seed=0)


@each_dtype(FLOATS)
@pytest.mark.parametrize(
    ("optimizer_type", "numbers", "arrays"),
    [
        (SGD, {"lr": 1e-3}, {}),
        (Adagrad, {"lr": 1e-2, "eps": 1e-10}, {"sum": SHAPE}),
        (RowwiseAdagrad, {"lr": 1e-2, "eps": 1e-8}, {"sum": SHAPE[:1]}),
        (
            Adam,
            {"lr": 1e-3, "eps": 1e-8, "betas": (0.9, 0.999)},
            {"exp_avg": SHAPE, "exp_avg_sq": SHAPE},
        ),
    ],
)
def test_fresh_state(dtype, optimizer_type, numbers, arrays):
    state = optimizer_type(np.ones(SHAPE, dtype)).state_dict()
    for name, shape in arrays.items():
        assert_equal(state.pop(name), np.zeros(shape, dtype if dtype == np.float64 else np.float32))
    assert state == {"step": 0, "seed": 0, "decoupled_weight_decay": 0, **numbers}


def load_into_a_fresh_one(optimizer):
    fresh = type(optimizer)(optimizer.table.copy())
    fresh.load_state_dict(optimizer.state_dict())
    return fresh


@pytest.mark.parametrize("optimizer_type", OPTIMIZERS)
@each_dtype(FLOATS)
@pytest.mark.parametrize(
    "duplicate",
    [load_into_a_fresh_one, copy.deepcopy, lambda o: pickle.loads(pickle.dumps(o))],
    ids=["state_dict", "deepcopy", "pickle"],
)
def test_resumed_run_has_the_same_bits(optimizer_type, dtype, duplicate):
    original = trained(optimizer_type, dtype)
    resumed = duplicate(original)
    assert type(resumed) is optimizer_type
    assert not np.shares_memory(resumed.table, original.table)
    assert bits(train(resumed, seed=1).table) == bits(train(original, seed=1).table)
    np.testing.assert_equal(resumed.state_dict(), original.state_dict())


def test_state_is_copied_both_ways():
    optimizer = trained(Adam)
    state = optimizer.state_dict()
    before = copy.deepcopy(state)
    train(optimizer, seed=1)
    optimizer.load_state_dict(state)
    train(optimizer, seed=1)
    np.testing.assert_equal(state, before)


def test_state_of_a_16_bit_table_is_not_narrowed_on_loading():
    optimizer = Adagrad(np.ones((1, 1), BF16))
    optimizer.load_state_dict({**optimizer.state_dict(), "sum": f32([[1.001]])})
    assert_equal(optimizer.state_dict()["sum"], f32([[1.001]]))


def test_state_may_come_from_another_framework():
    optimizer = Adagrad(f32([[1, 1]]))
    optimizer.load_state_dict({**optimizer.state_dict(), "sum": to_torch(f32([[2, 3]]))})
    assert_equal(optimizer.state_dict()["sum"], f32([[2, 3]]))


# As version 0.1 wrote them. Users have these in their checkpoints: add to them, never edit them.
COMMON = {"step": 1, "lr": 0.5, "seed": 7, "decoupled_weight_decay": 0.5}
STORED = [
    (SGD, COMMON, -1.25),
    (Adagrad, {**COMMON, "eps": 3.0, "sum": f32([[9]])}, 0.5),
    (RowwiseAdagrad, {**COMMON, "eps": 3.0, "sum": f32([9])}, 0.5),
    (
        Adam,
        {
            **COMMON,
            "eps": 1.0,
            "betas": (0.5, 0.75),
            "exp_avg": f32([[2]]),
            "exp_avg_sq": f32([[16]]),
        },
        0.75 - 0.5 * (1 - 0.75**2) ** 0.5 / (1 - 0.5**2) * 3 / (4 + 1),
    ),
]


@pytest.mark.parametrize(("optimizer_type", "state", "expected"), STORED)
def test_stored_state_still_loads(optimizer_type, state, expected):
    optimizer = optimizer_type(f32([[1]]))
    optimizer.load_state_dict(state)
    np.testing.assert_equal(optimizer.state_dict(), state)
    optimizer.step(rk.SparseRows([0], f32([[4]]), 1))
    assert optimizer.table.item() == pytest.approx(expected, rel=1e-6)


MISSING = object()


@pytest.mark.parametrize(
    ("error", "name", "value"),
    [
        (ValueError, "exp_avg_sq", MISSING),
        (ValueError, "step", MISSING),
        (ValueError, "exp_avg_sq", np.zeros(SHAPE[::-1], np.float32)),
        (TypeError, "exp_avg_sq", np.zeros(SHAPE, np.int32)),
        (ValueError, "sum", np.zeros(SHAPE, np.float32)),
        (ValueError, "step", -1),
        (ValueError, "lr", -1.0),
        (ValueError, "betas", (0.9, 1.0)),
    ],
)
def test_failed_load_changes_nothing(error, name, value):
    optimizer = trained(Adam)
    before = optimizer.state_dict()
    state = {**Adam(optimizer.table).state_dict(), name: value}
    with pytest.raises(error, match=name):
        optimizer.load_state_dict({k: v for k, v in state.items() if v is not MISSING})
    np.testing.assert_equal(optimizer.state_dict(), before)
