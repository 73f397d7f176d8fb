"""Differentiable `add`, `mul` and `tile`, and `run_op`, beside Paddle's operators."""

import numpy as np
import paddle
import pytest
import reference
import rowkit as rk
import rowkit.paddle as rp
from paddle_support import assert_close, leaf, raises_in_backward, tensor
from support import normal

each_binary = pytest.mark.parametrize("op", [rp.add, rp.mul])


def backward(rng, result, *leaves):
    """A random gradient of `result`, then autograd's gradient of each leaf."""
    grad = tensor(normal(rng, result.shape, np.float64))
    return grad, *paddle.grad(result, leaves, grad)


@pytest.mark.parametrize(("name", "theirs"), [("add", paddle.add), ("mul", paddle.multiply)])
@pytest.mark.parametrize(
    ("x_shape", "y_shape", "axis"), [*reference.PADDLE_SHAPES, ((0, 3), (3,), -1)], ids=str
)
def test_add_and_mul(rng, name, theirs, x_shape, y_shape, axis):
    x, y = leaf(normal(rng, x_shape, np.float64)), leaf(normal(rng, y_shape, np.float64))
    # Paddle 3 has no `axis`.
    expected = theirs(*map(paddle.reshape, (x, y), reference.aligned(x_shape, y_shape, axis)))
    grad, dx, dy = backward(rng, expected, x, y)

    result = getattr(rp, name)(x, y, axis=axis)
    result.backward(grad)
    op, inputs, attributes = f"elementwise_{name}", {"X": x, "Y": y}, {"axis": axis}
    grads = rk.run_op(f"{op}_grad", {**inputs, "Out@GRAD": grad}, attributes)
    for actual in [
        (result, x.grad, y.grad),
        (rk.run_op(op, inputs, attributes)["Out"], grads["X@GRAD"], grads["Y@GRAD"]),
    ]:
        for got, want in zip(actual, (expected, dx, dy), strict=True):
            assert_close(got, want, 1e-12)


@pytest.mark.parametrize(("op", "slope"), [(rp.add, 1), (rp.mul, 3)])
@pytest.mark.parametrize("other", [3, 3.0, np.float32(3), tensor([3.0])], ids=type)
@pytest.mark.parametrize("first", [False, True])
def test_an_operand_without_a_gradient(op, slope, other, first):
    x = leaf([1.0, 2.0])
    (op(other, x) if first else op(x, other)).sum().backward()
    assert_close(x.grad, [slope, slope])


@each_binary
def test_a_foreign_first_operand_is_refused(op):
    with pytest.raises(TypeError, match="expected a Paddle tensor"):
        op(np.ones(2, np.float32), leaf([1.0, 2.0]))


def test_gradients_of_add_accumulate_apart():
    x, y = leaf([1.0]), leaf([1.0])
    for _ in range(3):
        (rp.add(x, y) * 2).sum().backward()
    assert (x.grad.item(), y.grad.item()) == (6, 6)


@pytest.mark.parametrize(("op", "slope"), [(rp.add, 2), (rp.mul, 6)])
def test_one_tensor_as_both_operands(op, slope):
    x = leaf([3.0])
    op(x, x).sum().backward()
    assert x.grad.item() == slope


def test_strided_operands_and_gradients(rng):
    x, y = leaf(normal(rng, (4, 6), np.float64)), leaf(normal(rng, (8,), np.float64))
    grad, dx, dy = backward(rng, paddle.tile(x.T * y[::2], (2, 1)).T, x, y)
    rp.tile(rp.mul(x.T, y[::2]), (2, 1)).T.backward(grad)
    assert_close(x.grad, dx)
    assert_close(y.grad, dy)


def test_untracked_tensors_and_integers():
    result = rp.tile(rp.add(rp.mul(tensor([1, 2]), 3), tensor([1])), 2)
    assert_close(result, tensor([4, 7, 4, 7]), 0)
    assert result.stop_gradient
    with paddle.no_grad():
        assert rp.mul(leaf([1.0]), 2).stop_gradient


@each_binary
def test_errors_are_the_operators(op):
    with pytest.raises(ValueError, match=op.__name__):
        op(leaf([1.0, 2.0]), leaf([1.0, 2.0, 3.0]))
    with pytest.raises(TypeError, match=op.__name__):
        op(leaf([1.0]), tensor([1]))


def test_an_operand_changed_before_backward_raises():
    y = tensor([2.0])
    loss = rp.mul(leaf([1.0]), y).sum()
    y.scale_(3)
    with raises_in_backward("changed in place"):
        loss.backward()


@pytest.mark.parametrize("op", [rp.add, rp.mul, rp.tile])
def test_second_derivative_raises(op):
    x = leaf([1.0])
    with raises_in_backward("create_graph"):
        paddle.grad(op(x, 2).square().sum(), x, create_graph=True)


@pytest.mark.parametrize(
    "times", [[3], (2, 1, 4), (2, 3, 1, 2), tensor([2, 3]), [tensor(2), 3]], ids=repr
)
def test_tile(rng, times):
    x = leaf(normal(rng, (2, 3, 5), np.float64))
    expected = paddle.tile(x, times)
    grad, dx = backward(rng, expected, x)
    result = rp.tile(x, times)
    result.backward(grad)
    assert_close(result, expected, 0)
    assert_close(x.grad, dx, 1e-12)


def test_tile_by_zero():
    x = leaf([1.0] * 10)
    result = rp.tile(x, 0)
    result.sum().backward()
    assert result.shape == [0]
    assert_close(x.grad, np.zeros(10), 0)


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ({}, {"expand_times": [2, 1, 3]}),
        ({"ExpandTimes": tensor([2, 1, 3], "int32")}, {}),
        ({"expand_times_tensor": [tensor([n], "int32") for n in (2, 1, 3)]}, {}),
    ],
    ids=["attribute", "vector", "list"],
)
def test_run_op_expand(rng, inputs, attributes):
    x = leaf(normal(rng, (2, 3, 5), np.float64))
    expected = paddle.tile(x, (2, 1, 3))
    grad, dx = backward(rng, expected, x)
    inputs = {"X": x, **inputs}
    assert_close(rk.run_op("expand", inputs, attributes)["Out"], expected, 0)
    grads = rk.run_op("expand_grad", {**inputs, "Out@GRAD": grad}, attributes)
    assert_close(grads["X@GRAD"], dx, 1e-12)


@pytest.mark.parametrize("op", ["lookup_table", "lookup_table_v2"])
@pytest.mark.parametrize("padding_idx", [-1, 2])
@pytest.mark.parametrize("sparse", [False, True])
def test_run_op_lookup(rng, op, padding_idx, sparse):
    table, ids = leaf(normal(rng, (6, 5), np.float64)), tensor(rng.integers(6, size=(9, 4, 1)))
    attributes = {"padding_idx": padding_idx, "is_sparse": sparse}
    expected = paddle._C_ops.embedding(ids, table, padding_idx, False)
    if op == "lookup_table":
        expected = expected.squeeze(2)
        assert_close(
            paddle._legacy_C_ops.lookup_table(table, ids, "padding_idx", padding_idx), expected
        )
    # The dense gradient is the oracle for both forms: Paddle's sparse one trains the padding row.
    grad, dense = backward(rng, expected, table)

    inputs = {"W": table, "Ids": ids}
    assert_close(rk.run_op(op, inputs, attributes)["Out"], expected, 0)
    actual = rk.run_op(f"{op}_grad", {**inputs, "Out@GRAD": grad}, attributes)["W@GRAD"]
    assert_close(actual.to_dense() if sparse else actual, dense, 1e-12)


def test_under_to_static():
    def function(x):
        return rp.tile(rp.mul(rp.add(x * 2, 1), x), 2).sum()

    x = leaf([1.0, 2.0])
    for _ in range(2):
        paddle.jit.to_static(function)(x).backward()
    assert_close(x.grad, [20, 36])
    with pytest.raises(TypeError, match="add"):
        paddle.jit.to_static(function, full_graph=True)(x)
