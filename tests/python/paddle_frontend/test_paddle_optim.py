"""`rowkit.paddle.optim` beside `paddle.optimizer`."""

from types import SimpleNamespace

import numpy as np
import paddle
import pytest
import rowkit.paddle as rp
from paddle_support import (
    Model,
    assert_close,
    batch,
    embedding,
    tensor,
    train,
    values_of,
    weights_of,
)

# The large epsilons tell Paddle's formulas from PyTorch's.
RULES = [
    ("SGD", {}),
    ("Adagrad", {}),
    ("Adagrad", {"epsilon": 0.1, "initial_accumulator_value": 0.5}),
    ("Adam", {}),
    ("Adam", {"lazy_mode": True}),
    ("Adam", {"lazy_mode": True, "beta1": 0.5, "beta2": 0.8, "epsilon": 0.1}),
]
each_rule = pytest.mark.parametrize(("name", "options"), RULES, ids=str)
each_name = pytest.mark.parametrize("name", ["SGD", "Adagrad", "Adam"])


class AdamByDenseKernel(paddle.optimizer.Adam):
    """Paddle's Adam, less its sparse CPU kernel, which applies the next step's bias correction."""

    def _append_optimize_op(self, block, pair):
        parameter, grad = self._update_param_group(pair) if isinstance(pair, dict) else pair
        if not grad.is_selected_rows():
            return super()._append_optimize_op(block, pair)
        rows, values = tensor(grad.rows()), grad._get_tensor_from_selected_rows()
        touched = tensor(np.isin(np.arange(parameter.shape[0]), grad.rows())[:, None])
        arrays = [parameter, *(self._get_accumulator(f"moment{n}", parameter) for n in (1, 2))]
        before = [array.clone() for array in arrays]
        dense = paddle.zeros_like(parameter).index_add(rows, 0, values)
        super()._append_optimize_op(block, (parameter, dense))
        if self._lazy_mode:
            for array, old in zip(arrays, before, strict=True):
                array.set_value(paddle.where(touched, array, old))


ORACLES = SimpleNamespace(
    SGD=paddle.optimizer.SGD, Adagrad=paddle.optimizer.Adagrad, Adam=AdamByDenseKernel
)
OURS, THEIRS = (rp, rp.optimizer), (paddle.nn, ORACLES)


def run(side, name, options, *, model=None, groups=None, rate=0.1, **training):
    """Parameters and state, after training. Both sides give their parameters the same names."""
    layers, optimizers = side
    with paddle.utils.unique_name.guard():
        net = Model(layers, **{"sparse": True, **(model or {})})
        parameters = groups(net) if groups else net.parameters()
        scheduler = rate() if callable(rate) else None
        optimizer = getattr(optimizers, name)(scheduler or rate, parameters=parameters, **options)
        train(net, optimizer, scheduler=scheduler, **training)
    return {**net.state_dict(), **optimizer.state_dict()}


def assert_same_state(actual, expected, tolerance=2e-5):
    assert actual.pop("LR_Scheduler", None) == expected.pop("LR_Scheduler", None)
    assert actual.keys() == expected.keys()
    for key in expected:
        assert_close(actual[key], expected[key], tolerance)


def assert_trains_as_paddle(*arguments, **options):
    assert_same_state(run(OURS, *arguments, **options), run(THEIRS, *arguments, **options))


@each_rule
@pytest.mark.parametrize(
    "model", [{}, {"sparse": False}, {"tied": True}, {"dtype": "float64"}], ids=str
)
def test_a_whole_model(name, options, model):
    assert_trains_as_paddle(name, options, model=model)


@each_rule
def test_accumulation(name, options):
    assert_trains_as_paddle(name, options, passes=3)


@each_rule
def test_sparse_gradients_of_paddles_own_layer(name, options):
    assert_same_state(run((paddle.nn, rp.optim), name, options), run(THEIRS, name, options))


@each_name
def test_a_scheduler(name):
    assert_trains_as_paddle(name, {}, rate=lambda: paddle.optimizer.lr.StepDecay(0.2, 2, 0.5))


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("SGD", {}),
        ("Adagrad", {"epsilon": 0.3, "initial_accumulator_value": 2.0}),
        ("Adam", {"lazy_mode": True, "beta1": 0.6, "epsilon": 0.01}),
    ],
)
def test_parameter_groups(name, own):
    def groups(net):
        clip = paddle.nn.ClipGradByNorm(0.5)
        return [
            {"params": [net.table.weight], "learning_rate": 0.3, **own},
            {"params": net.factors.parameters(), "weight_decay": 0.1, "grad_clip": clip},
        ]

    assert_trains_as_paddle(name, {}, groups=groups)


@pytest.mark.parametrize("name", ["SGD", "Adagrad"])
@pytest.mark.parametrize(
    "clip",
    [
        paddle.nn.ClipGradByGlobalNorm(0.5),
        paddle.nn.ClipGradByNorm(0.5),
        paddle.nn.ClipGradByValue(0.1),
    ],
    ids=lambda clip: type(clip).__name__,
)
def test_clipping_is_that_of_the_dense_gradient(name, clip):
    options = {"grad_clip": clip}
    expected = run(THEIRS, name, options, model={"sparse": False}, passes=2)
    assert_same_state(run(OURS, name, options, passes=2), expected)


@each_name
@pytest.mark.parametrize("decay", [0.1, paddle.regularizer.L1Decay(0.1)], ids=["L2", "L1"])
def test_weight_decay_reaches_every_row(name, decay):
    options = {"weight_decay": decay}
    assert_same_state(run(OURS, name, options), run(THEIRS, name, options, model={"sparse": False}))


def test_accumulated_passes_make_one_step():
    layer = embedding([[0]], sparse=True)
    optimizer = rp.optim.Adagrad(0.1, parameters=layer.parameters())
    for _ in range(2):
        layer(tensor([0])).sum().backward()
    optimizer.step()
    assert_close(layer.weight, [[-0.1]])
    assert_close(*optimizer.state_dict().values(), [[4]])


@pytest.mark.parametrize(("ids", "moved"), [([1, 1], [-0.6, -0.8]), ([0, 0], [0, 0])])
def test_clipping_sums_repeats_first(ids, moved):
    layer = embedding(np.zeros((2, 2)), sparse=True, padding_idx=0)
    optimizer = rp.optim.SGD(1.0, layer.parameters(), grad_clip=paddle.nn.ClipGradByGlobalNorm(1))
    layer(tensor(ids)).backward(tensor([[3.0, 4.0]] * 2))
    optimizer.step()
    assert_close(layer.weight, [[0, 0], moved])


def test_minimize_and_set_lr():
    first, second = embedding([[0]], sparse=True), embedding([[0]])
    optimizer = rp.optim.SGD(1.0, [first.weight, second.weight])
    loss = (first(tensor([0])) + second(tensor([0]))).sum()
    loss.backward()
    optimizer.minimize(loss)
    optimizer.set_lr(10)
    optimizer.minimize(loss, parameters=[first.weight])
    assert (first.weight.item(), second.weight.item()) == (-11, -1)


def test_a_parameter_without_elements():
    empty = paddle.create_parameter([3, 2, 0], "float32")
    layer = embedding([[0]], sparse=True)
    optimizer = rp.optim.Adam(1.0, parameters=[empty, layer.weight])
    (empty.sum() + layer(tensor([0])).sum()).backward()
    optimizer.step()
    assert_close(layer.weight, [[-1]])


def test_a_cast_model_goes_on_training():
    layer = embedding([[0]], sparse=True)
    optimizer = rp.optim.SGD(1.0, layer.parameters())
    for dtype in ("float32", "float64"):
        layer.to(dtype=dtype)
        layer(tensor([0])).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    assert_close(layer.weight, tensor([[-2]], "float64"))


def test_frozen_and_unused_parameters_are_left_alone():
    model, unused = Model(rp, sparse=True), embedding([[1]], sparse=True)
    model.factors[1].stop_gradient = True
    before = weights_of(model)
    optimizer = rp.optim.Adam(parameters=[*model.parameters(), unused.weight])
    train(model, optimizer)
    unchanged = [old == new for old, new in zip(before, weights_of(model), strict=True)]
    assert unchanged == [False, False, True, False, False]
    assert not any(key.startswith(unused.weight.name) for key in optimizer.state_dict())


def resumed(first, second, name, options, path, warm=False, **model):
    """Three steps on one side, a checkpoint, and two steps on the other."""
    for (layers, optimizers), steps in [(first, range(3)), (second, range(3, 5))]:
        with paddle.utils.unique_name.guard():
            net = Model(layers, sparse=True, **model)
            optimizer = getattr(optimizers, name)(0.1, parameters=net.parameters(), **options)
            if steps[0] > 0:
                train(net, optimizer, range(warm))
                net.set_state_dict(paddle.load(f"{path}/model"))
                optimizer.set_state_dict(paddle.load(f"{path}/optimizer"))
            train(net, optimizer, steps)
            paddle.save(net.state_dict(), f"{path}/model")
            paddle.save(optimizer.state_dict(), f"{path}/optimizer")
    return {**net.state_dict(), **optimizer.state_dict()}


empty_state_is_fine = pytest.mark.filterwarnings("ignore:The input state dict is empty")


@empty_state_is_fine
@each_rule
@pytest.mark.parametrize("warm", [False, True])
def test_a_resumed_run_has_the_same_bits(name, options, warm, tmp_path):
    assert_same_state(
        resumed(OURS, OURS, name, options, tmp_path, warm), run(OURS, name, options), 0
    )


@empty_state_is_fine
@each_rule
@pytest.mark.parametrize("sides", [(OURS, THEIRS), (THEIRS, OURS)], ids=["to", "from"])
def test_checkpoints_are_interchangeable_with_paddles(name, options, sides, tmp_path):
    assert_same_state(resumed(*sides, name, options, tmp_path), run(THEIRS, name, options))


@each_name
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_table_keeps_small_steps_and_resumes(name, dtype):
    def start():
        layer = embedding(np.ones((1, 1000)), dtype=dtype, sparse=True)
        return layer, getattr(rp.optim, name)(1e-4, parameters=layer.parameters())

    def advance(layer, optimizer):
        for _ in range(10):
            layer(tensor([0])).astype("float32").sum().backward()
            optimizer.step()
            optimizer.clear_grad()

    with paddle.utils.unique_name.guard():
        layer, optimizer = start()
        advance(layer, optimizer)
    with paddle.utils.unique_name.guard():
        twin, other = start()
        twin.set_state_dict(layer.state_dict())
        other.set_state_dict(optimizer.state_dict())
        advance(twin, other)
    advance(layer, optimizer)

    assert weights_of(twin) == weights_of(layer)
    moved = 1e-4 * (np.sum(np.arange(1, 21) ** -0.5) if name == "Adagrad" else 20)
    assert 1 - values_of(layer.weight).mean() == pytest.approx(moved, rel=0.25)
    assert {array.dtype for array in other.state_dict().values()} <= {paddle.float32, paddle.int64}


def test_options_are_refused_by_name():
    half = embedding([[1]], dtype="float16").parameters()
    with pytest.raises(NotImplementedError, match="amsgrad"):
        rp.optim.Adam(parameters=half, amsgrad=True)
    with pytest.raises(NotImplementedError, match="multi_precision"):
        rp.optim.SGD(parameters=half, multi_precision=True)


def test_options_that_change_nothing_are_accepted():
    options = {"multi_precision": True, "use_multi_tensor": True, "beta1": tensor([0.5])}
    assert_same_state(run(OURS, "Adam", options), run(OURS, "Adam", {"beta1": 0.5}), 0)


def test_a_refused_step_changes_no_group():
    model = Model(rp, sparse=True)
    groups = [
        {"params": model.factors.parameters()},
        {"params": [model.table.weight], "weight_decay": 0.1},
    ]
    before = weights_of(model)
    with pytest.raises(NotImplementedError, match="weight_decay"):
        train(model, rp.optim.Adam(parameters=groups, lazy_mode=True))
    assert weights_of(model) == before


@pytest.fixture
def scaler(monkeypatch):
    """One that is on. Paddle turns it off unless it sees float16 on a GPU."""

    class Tracer:
        _expected_place = type("Place", (), {"is_gpu_place": lambda self: True})()

    monkeypatch.setattr(paddle.amp.grad_scaler, "_dygraph_tracer", Tracer)
    monkeypatch.setattr(paddle.amp.grad_scaler.amp_global_state(), "amp_dtype", "float16")
    # The scale stays as it is after one overflow: lowering it fails in Paddle with a recent NumPy.
    scaler = paddle.amp.GradScaler(decr_every_n_nan_or_inf=2)
    assert scaler.is_enable()
    return scaler


def scaled_step(scaler, optimizer, loss):
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.clear_grad()


def test_loss_scaling_of_dense_gradients(scaler):
    layer = embedding([[0]])
    optimizer = rp.optim.Adagrad(0.1, parameters=layer.parameters())
    for factor in (2, float("inf")):
        scaled_step(scaler, optimizer, layer(tensor([0])).sum() * factor)
        assert_close(layer.weight, [[-0.1]])
        assert_close(*optimizer.state_dict().values(), [[4]])
    assert scaler.state_dict()["decr_count"] == 1


def test_loss_scaling_of_a_held_gradient_raises(scaler):
    model = Model(rp, sparse=True)
    optimizer, before = rp.optim.SGD(0.1, model.parameters()), weights_of(model)
    with pytest.raises(NotImplementedError, match="GradScaler"):
        scaled_step(scaler, optimizer, model(batch(0)))
    assert weights_of(model) == before


@pytest.mark.filterwarnings("ignore:AmpScaler can only be enabled")
def test_a_scaler_that_paddle_turned_off_just_steps():
    layer = embedding([[0]], sparse=True)
    optimizer = rp.optim.SGD(1.0, layer.parameters())
    scaled_step(paddle.amp.GradScaler(), optimizer, layer(tensor([0])).sum())
    assert_close(layer.weight, [[-1]])
