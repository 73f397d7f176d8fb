"""Results and gradients agree with PyTorch's operators, autograd and optimizers."""

import pytest
import reference
import rowkit as rk
import torch
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaf(shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def backward(result, *leaves):
    """A random gradient of `result`, then autograd's gradient of each leaf."""
    grad = torch.randn_like(result)
    return grad, *torch.autograd.grad(result, leaves, grad)


@pytest.mark.parametrize("padding_idx", [None, 0, -2])
def test_lookup(padding_idx):
    table, ids = leaf((20, 7)), torch.randint(20, (30, 4))
    # PyTorch returns what the padding row holds, and keeps zeros there by convention.
    if padding_idx is not None:
        table.data[padding_idx] = 0
    expected = torch.nn.functional.embedding(ids, table, padding_idx)
    grad, dense = backward(expected, table)
    assert_close(rk.lookup(table, ids, padding_idx=padding_idx), expected)
    assert_close(rk.lookup_grad(grad, ids, 20, padding_idx=padding_idx), dense)

    padding = -1 if padding_idx is None else padding_idx % 20
    theirs = torch.ops.aten.embedding_sparse_backward(grad, ids, 20, padding, False).coalesce()
    ours = rk.lookup_grad(grad, ids, 20, padding_idx=padding_idx, sparse=True)
    assert_close((ours.rows, ours.values), (theirs.indices()[0], theirs.values()))


@pytest.mark.parametrize(("x_shape", "y_shape", "axis"), reference.PADDLE_SHAPES, ids=str)
def test_add_and_mul(x_shape, y_shape, axis):
    x, y = leaf(x_shape), leaf(y_shape)
    a, b = map(torch.reshape, (x, y), reference.aligned(x_shape, y_shape, axis))

    assert_close(rk.add(x, y, axis=axis), a + b)
    grad, *expected = backward(a + b, x, y)
    assert_close(rk.add_grad(grad, x.shape, y.shape, axis=axis), expected)

    assert_close(rk.mul(x, y, axis=axis), a * b)
    grad, *expected = backward(a * b, x, y)
    assert_close(rk.mul_grad(grad, x, y, axis=axis), expected)


@pytest.mark.parametrize("times", [(3,), (2, 1, 4), (2, 3, 1, 2)], ids=str)
def test_tile(times):
    x = leaf((2, 3, 5))
    assert_close(rk.tile(x, times), x.tile(times))
    grad, expected = backward(x.tile(times), x)
    assert_close(rk.tile_grad(grad, x.shape, times), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_narrower_dtypes(dtype):
    x, y = torch.randn(2, 40, 50).to(dtype)
    assert torch.equal(rk.add(x, y[0]), x + y[0])
    assert torch.equal(rk.mul(x, y[:, :1]), x * y[:, :1])
    assert_close(rk.sum(x, 0), x.sum(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (rk.optim.SGD, torch.optim.SGD, {}),
        (rk.optim.SGD, torch.optim.SGD, {"lr": 0.3}),
        (rk.optim.Adagrad, torch.optim.Adagrad, {}),
        (rk.optim.Adagrad, torch.optim.Adagrad, {"lr": 0.3, "eps": 0.1}),
        (rk.optim.Adam, torch.optim.SparseAdam, {}),
        (rk.optim.Adam, torch.optim.SparseAdam, {"lr": 0.3, "eps": 0.1, "betas": (0.5, 0.8)}),
    ],
)
def test_optimizers(dtype, ours, theirs, options):
    layer = torch.nn.Embedding(50, 19, sparse=True, dtype=dtype)
    table = layer.weight.detach().clone()
    optimizer, peer = ours(table, **options), theirs(layer.parameters(), **options)
    with torch.sparse.check_sparse_tensor_invariants():
        for _ in range(10):
            ids, grad = torch.randint(50, (40,)), torch.randn(40, 19, dtype=dtype)
            optimizer.step(rk.lookup_grad(grad, ids, 50, sparse=True))
            peer.zero_grad()
            layer(ids).backward(grad)
            peer.step()

    assert_close(table, layer.weight.detach())
    state = optimizer.state_dict()
    for name, expected in peer.state[layer.weight].items():
        if name == "step":
            assert state[name] == expected
        else:
            assert_close(torch.as_tensor(state[name]), expected)
