"""`rowkit.paddle.Embedding` beside `paddle.nn.Embedding`."""

import copy
import pickle

import numpy as np
import paddle
import pytest
import rowkit.paddle as rp
from paddle_support import (
    HEIGHT,
    WIDTH,
    Model,
    assert_close,
    batch,
    embedding,
    leaf,
    raises_in_backward,
    tensor,
    train,
    values_of,
    weights_of,
)
from support import normal

each_sparse = pytest.mark.parametrize("sparse", [False, True])


def trained_table(values, **options):
    """A sparse layer, and the optimizer that moves it by minus its gradient."""
    layer = embedding(values, sparse=True, **options)
    return layer, rp.optim.SGD(1.0, layer.parameters())


@pytest.mark.parametrize("shape", [(), (0,), (9,), (4, 1), (3, 5, 2)], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": "float64"},
        {"padding_idx": 0},
        {"padding_idx": -2},
        {"max_norm": 2.0},
        {"max_norm": 5.0, "norm_type": 1.0},
    ],
    ids=str,
)
def test_results_and_dense_gradients_are_paddles(rng, shape, options):
    values = normal(rng, (5, WIDTH))
    ours, theirs = embedding(values, **options), embedding(values, paddle.nn, **options)
    ids = tensor(np.asarray(rng.integers(5, size=shape)))
    result, expected = ours(ids), theirs(ids.flatten()).reshape([*shape, WIDTH])
    grad = tensor(normal(rng, (*shape, WIDTH))).astype(result.dtype)
    result.backward(grad)
    expected.backward(grad)
    assert_close(result, expected)
    assert_close(ours.weight, theirs.weight)
    assert_close(ours.weight.grad, theirs.weight.grad)


def test_scale_grad_by_freq():
    layer = embedding(np.ones((4, 1)), scale_grad_by_freq=True)
    layer(tensor([1, 1, 3])).sum().backward()
    assert_close(layer.weight.grad, [[0], [1], [0], [1]])


def test_it_starts_as_paddles_layer_does():
    layers = []
    for library in (rp, paddle.nn):
        paddle.seed(3)
        layers.append(library.Embedding(6, 3, 2, sparse=True))
    ours, theirs = layers
    assert isinstance(ours, paddle.nn.Embedding)
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(ours(x=tensor([0, 2], "int32")), theirs(tensor([0, 2])), 0)
    assert_close(ours(input=tensor([5])), theirs(input=tensor([5])), 0)


def test_padding_row_gives_zeros_and_is_not_trained():
    layer, optimizer = trained_table([[1], [2], [3]], padding_idx=0)
    result = layer(tensor([0, 1]))
    result.backward(tensor([[5.0], [7.0]]))
    optimizer.step()
    assert_close(result, [[0], [2]])
    assert_close(layer.weight, [[1], [-5], [3]])


@pytest.mark.parametrize(
    "options", [{}, {"sparse": True}, {"padding_idx": -1}, {"max_norm": 0.1}], ids=str
)
@pytest.mark.parametrize("bad", [-1, 4])
def test_a_bad_id_changes_nothing(options, bad):
    layer = embedding(np.ones((4, 3)), **options)
    with pytest.raises(IndexError, match=rf"ids\[1\] is {bad}"):
        layer(tensor([0, bad]))
    assert_close(layer.weight, np.ones((4, 3)), 0)


@each_sparse
def test_no_graph_without_gradients(sparse):
    layer = embedding([[1], [2]], sparse=sparse)
    assert not layer(tensor([1])).stop_gradient
    with paddle.no_grad():
        assert layer(tensor([1])).stop_gradient
    layer.weight.stop_gradient = True
    assert layer(tensor([1])).stop_gradient


@pytest.mark.parametrize(("dtype", "total"), [("float16", 5000), ("bfloat16", 4992)])
def test_16_bit_sums_do_not_stall(dtype, total):
    layer = embedding([[0]], dtype=dtype)
    layer(tensor([0] * 5000)).astype("float32").sum().backward()
    assert_close(layer.weight.grad, [[total]], 0)


@each_sparse
def test_ids_changed_before_backward_raise(sparse):
    layer, ids = embedding([[1], [2]], sparse=sparse), tensor([0])
    loss = layer(ids).sum()
    ids[0] = 1
    with raises_in_backward("changed in place"):
        loss.backward()


def test_ids_and_grad_may_change_after_backward():
    layer, optimizer = trained_table([[1], [2]])
    ids, grad = tensor([0]), tensor([[3.0]])
    layer(ids).backward(grad)
    ids[0], grad[0] = 1, 100
    optimizer.step()
    assert_close(layer.weight, [[-2], [2]])


@pytest.mark.parametrize("add", [paddle.add, rp.add])
def test_a_held_gradient_is_not_another_tensors(add):
    layer, optimizer = trained_table([[0], [0]])
    other = leaf([[1.0]])
    for row in (0, 1):
        (add(other, layer(tensor([row]))) * 2).sum().backward()
    other.clear_gradient()
    optimizer.step()
    assert_close(layer.weight, [[-2], [-2]])


def test_a_held_gradient_outlives_a_retained_one():
    layer, optimizer = trained_table([[0]])
    result = layer(tensor([0] * 1000))
    result.retain_grads()
    (result * 1).sum().backward()
    result.clear_gradient(False)  # frees it
    _in_freed_memory = [paddle.full([1000, 1], 7.0) for _ in range(5)]
    optimizer.step()
    assert_close(layer.weight, [[-1000]])


@pytest.mark.parametrize("shape", [(), (0,), (2, 0)], ids=str)
def test_held_gradients_of_one_id_and_of_none(shape):
    layer, optimizer = trained_table([[1], [2]])
    layer(tensor(np.ones(shape, np.int64))).sum().backward()
    optimizer.step()
    assert_close(layer.weight, [[1], [2 - np.prod(shape)]])


def test_a_computed_table_gets_a_dense_gradient():
    source = leaf([[1.0], [2.0]])
    layer = rp.Embedding(2, 1, sparse=True, _weight=source * 3)
    layer(tensor([1, 1])).sum().backward()
    assert_close(source.grad, [[0], [6]])


def test_second_derivative_raises():
    layer = embedding([[1], [2]])
    with raises_in_backward("create_graph"):
        paddle.grad(layer(tensor([0])).square().sum(), layer.weight, create_graph=True)


def test_a_stock_optimizer_alone_raises():
    layer, dropped = trained_table([[1], [2]])
    del dropped
    _others = paddle.optimizer.SGD(1.0, layer.parameters()), trained_table([[1]])
    with raises_in_backward("none has this table"):
        layer(tensor([0])).sum().backward()


@pytest.mark.parametrize(
    "read",
    [
        lambda weight: weight.grad,
        lambda weight: paddle.optimizer.SGD(1.0, [weight]).step(),
        lambda weight: paddle.optimizer.Adam(parameters=[weight]).step(),
        lambda weight: paddle.nn.utils.clip_grad_norm_([weight], 1.0),
        lambda weight: paddle.nn.utils.clip_grad_value_([weight], 1.0),
    ],
    ids=["grad", "SGD", "Adam", "clip_grad_norm_", "clip_grad_value_"],
)
def test_code_that_would_miss_a_held_gradient_raises(read):
    layer, _optimizer = trained_table([[1], [2]])
    layer(tensor([0])).sum().backward()
    with pytest.raises(RuntimeError, match="other code cannot read it"):
        read(layer.weight)


def test_paddle_grad_leaves_nothing_for_the_next_step():
    layer, optimizer = trained_table([[1], [2]])
    x = leaf([2.0])
    assert_close(paddle.grad((layer(tensor([1])) * x).sum(), x)[0], [2])
    with pytest.raises(ValueError, match="does not appear in the backward graph"):
        paddle.grad(layer(tensor([1])).sum(), layer.weight)
    optimizer.step()
    assert_close(layer.weight, [[1], [2]])


@pytest.mark.parametrize(
    "clear",
    [
        lambda layer, optimizer: optimizer.clear_grad(),
        lambda layer, optimizer: optimizer.clear_gradients(False),
        lambda layer, optimizer: layer.clear_gradients(),
        lambda layer, optimizer: layer.weight.clear_grad(),
        lambda layer, optimizer: setattr(layer.weight, "grad", None),
    ],
)
def test_each_way_of_clearing_drops_a_held_gradient(clear):
    layer, optimizer = trained_table([[1], [2]])
    layer(tensor([0])).sum().backward()
    clear(layer, optimizer)
    assert layer.weight.grad is None
    layer(tensor([1])).sum().backward()
    optimizer.step()
    assert_close(layer.weight, [[1], [1]])


def test_distributed_jobs_are_refused(monkeypatch):
    monkeypatch.setattr(paddle.distributed, "get_world_size", lambda: 2)
    with pytest.raises(NotImplementedError, match="distributed"):
        embedding([[1]], sparse=True)(tensor([0]))


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))],
    ids=["deepcopy", "pickle"],
)
def test_a_copy_trains_on_its_own(duplicate):
    layer, _optimizer = trained_table([[1], [2]])
    layer(tensor([0])).sum().backward()
    twin = duplicate(layer)
    optimizer = rp.optim.SGD(1.0, twin.parameters())
    twin(tensor([1])).sum().backward()
    optimizer.step()
    assert_close(twin.weight, [[1], [1]])
    assert_close(layer.weight, [[1], [2]])


@pytest.mark.parametrize("nested", [False, True])
def test_paddles_layer_loads_a_saved_table(tmp_path, nested):
    ours, theirs = Model(rp, sparse=True), Model(paddle.nn)
    train(ours, rp.optim.SGD(0.1, ours.parameters()))
    path = tmp_path / "model.pdparams"
    paddle.save(
        {"model": ours.state_dict(), "epoch": 1} if nested else ours.state_dict(), str(path)
    )
    assert b"rowkit" not in path.read_bytes()
    loaded = paddle.load(str(path))
    theirs.set_state_dict(loaded["model"] if nested else loaded)
    assert weights_of(theirs) == weights_of(ours)


def test_an_exported_model_has_paddles_own_operator(rng, tmp_path):
    values, ids = normal(rng, (HEIGHT, WIDTH)), batch(0)
    layer = embedding(values, sparse=True)
    expected = layer(ids)
    path = str(tmp_path / "model")
    paddle.jit.save(layer, path, [paddle.static.InputSpec([None, 3], "int64")])
    assert_close(paddle.jit.load(path)(ids), values_of(expected), 0)


@pytest.mark.filterwarnings("ignore:Tensor do not have 'place'")
@pytest.mark.parametrize("full_graph", [False, True])
def test_a_compiled_model_trains_alike(full_graph):
    eager, compiled = (Model(rp, sparse=True, padding_idx=3) for _ in range(2))
    for model in (eager, paddle.jit.to_static(compiled, full_graph=full_graph)):
        train(model, rp.optim.SGD(0.1, model.parameters()))
    for actual, expected in zip(compiled.parameters(), eager.parameters(), strict=True):
        assert_close(actual, expected)
