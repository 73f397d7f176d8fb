import copy
import pickle

import pytest
import rowkit as rk
import rowkit.torch as rt
import torch
from torch import nn

from .oracle import OPTIMIZERS, Stepper, assert_near, assert_unchanged, snapshot

NAMESAKES = ["SGD", "Adagrad", "SparseAdam"]


def train(layer, optimizer, seeds):
    for seed in seeds:
        ids = torch.randint(10, (8,), generator=torch.Generator().manual_seed(seed))
        optimizer.zero_grad()
        (layer(ids) - 1).square().sum().backward()
        optimizer.step()


def twins(name, **options):
    theirs = nn.Embedding(10, 4, sparse=True)
    ours = rt.accelerate(copy.deepcopy(theirs))
    return [
        (layer, getattr(module, name)(layer.parameters(), **{"lr": 0.1, **options}))
        for layer, module in ((ours, rt.optim), (theirs, torch.optim))
    ]


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("source", ["dense", "sparse", "fused", "stock"])
def test_formula(name, dtype, source):
    options = {"sparse": source != "dense", "dtype": dtype}
    layer = nn.Embedding(10, 5, **options)
    if source != "stock":
        rt.accelerate(layer, fused=source == "fused")
    optimizer = getattr(rt.optim, name)(layer.parameters(), lr=0.1, decoupled_weight_decay=0.2)
    expected = Stepper(name, layer.weight, 0.1, decay=0.2)
    for count in (8, 0, 3, 8):
        ids, grad = torch.randint(10, (count,)), torch.randn(count, 5, dtype=dtype)
        optimizer.zero_grad()
        layer(ids).backward(grad)
        optimizer.step()
        summed = torch.zeros(10, 5, dtype=torch.float64).index_add_(0, ids, grad.double())
        expected.step(summed, range(10) if source == "dense" else ids.tolist())
    assert_near(layer.weight, expected.table)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_dense_parameters_of_any_rank_and_layout(name):
    params = [
        nn.Parameter(values)
        for values in (
            torch.randn(()),
            torch.randn(5),
            torch.randn(10)[::2],
            torch.randn(3, 4).T,
            torch.randn(2, 3, 4),
            torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
            torch.randn(0, 3, 2),
            torch.randn(3, 2, dtype=torch.float64),
        )
    ]
    optimizer = getattr(rt.optim, name)(params, lr=0.1)
    steppers = [Stepper(name, torch.atleast_1d(p), 0.1) for p in params]
    for _ in range(2):
        versions = [p._version for p in params]
        for param, stepper in zip(params, steppers, strict=True):
            param.grad = torch.randn_like(param)
            stepper.step(torch.atleast_1d(param.grad), range(len(stepper.table)))
        optimizer.step()
        assert all(p._version > version for p, version in zip(params, versions, strict=True))
    for param, stepper in zip(params, steppers, strict=True):
        assert_near(torch.atleast_1d(param), stepper.table)


def test_sparse_gradient_of_a_vector():
    param = nn.Parameter(torch.zeros(4))
    param.gather(0, torch.tensor([1, 3, 1]), sparse_grad=True).sum().backward()
    rt.optim.SGD([param], lr=1).step()
    assert param.tolist() == [0, -2, 0, -1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"maximize": True, "lr": 0.01, "foreach": False}),
        ("SGD", {"lr": torch.tensor(0.05)}),
        ("Adagrad", {"lr_decay": 0.5, "initial_accumulator_value": 2.0, "eps": 0.1}),
        ("Adagrad", {"maximize": True}),
        ("SparseAdam", {"betas": (0.5, 0.7), "eps": 0.1, "maximize": True}),
    ],
)
def test_options_match_the_namesake(name, options):
    pairs = twins(name, **options)
    for pair in pairs:
        train(*pair, range(4))
    assert_near(pairs[0][0].weight, pairs[1][0].weight)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("SGD", "momentum", 0.9),
        ("SGD", "dampening", 0.1),
        ("SGD", "nesterov", True),
        ("SGD", "weight_decay", 0.1),
        ("SGD", "differentiable", True),
        ("SGD", "lr", -1),
        ("Adagrad", "weight_decay", 0.1),
        ("Adagrad", "lr_decay", -1),
        ("RowwiseAdagrad", "weight_decay", 0.1),
        ("SparseAdam", "betas", (1.0, 0.5)),
    ],
)
def test_refuses_by_name(name, option, value):
    make = getattr(rt.optim, name)
    with pytest.raises(ValueError, match=option):
        make([nn.Parameter(torch.zeros(2, 2))], **{option: value})
    optimizer = make([nn.Parameter(torch.zeros(2, 2))])
    with pytest.raises(ValueError, match=option):
        optimizer.add_param_group({"params": [nn.Parameter(torch.zeros(2))], option: value})
    assert len(optimizer.param_groups) == len(optimizer.state) == 1


def test_refuses_momentum_from_a_scheduler_or_a_checkpoint():
    (layer, optimizer), (_, stock) = twins("SGD")
    stock.param_groups[0]["momentum"] = 0.9
    with pytest.raises(ValueError, match="momentum"):
        optimizer.load_state_dict(stock.state_dict())
    torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5)
    with pytest.raises(ValueError, match="momentum"):
        train(layer, optimizer, [0])


def test_refuses_what_it_cannot_step():
    with pytest.raises(rk.DeviceError, match="meta"):
        rt.optim.SGD(rt.Embedding(3, 2, device="meta").parameters())
    with pytest.raises(TypeError, match="complex"):
        rt.optim.SGD([nn.Parameter(torch.zeros(2, dtype=torch.complex64))])


@pytest.mark.parametrize("lr", [0.1, torch.tensor(0.1)])
def test_scheduler(lr):
    pairs = twins("Adagrad", lr=lr)
    for layer, optimizer in pairs:
        optimizer.param_groups[0]["lr"] = copy.deepcopy(lr)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
        for seed in range(3):
            train(layer, optimizer, [seed])
            scheduler.step()
    assert_near(pairs[0][0].weight, pairs[1][0].weight)


def test_groups_have_their_own_options_and_state_from_the_start():
    params = [nn.Parameter(torch.zeros(2, 3)) for _ in range(3)]
    optimizer = rt.optim.Adagrad([{"params": params[:1]}, {"params": params[1:2], "lr": 2}], lr=1)
    optimizer.add_param_group({"params": params[2:], "initial_accumulator_value": 3})
    assert [optimizer.state[p]["sum"][0, 0] for p in params] == [0, 0, 3]
    sum(params).sum().backward()
    optimizer.step()
    assert [p[0, 0].item() for p in params] == [-1, -2, -0.5]


def test_closure_hooks_and_profiler(path):
    layer = rt.Embedding(3, 1, _weight=torch.ones(3, 1), **path)
    optimizer = rt.optim.SGD(layer.parameters(), lr=1)

    def closure():
        optimizer.zero_grad()
        loss = layer(torch.tensor([1])).sum()
        loss.backward()
        return loss

    with torch.no_grad():
        assert optimizer.step(closure) == 1
    with torch.autograd.profiler.profile() as profile:
        assert optimizer.step(closure=closure) == 0
    assert "Optimizer.step#SGD.step" in [event.name for event in profile.function_events]
    seen = []
    optimizer.register_step_pre_hook(lambda *_: seen.append(layer.weight[1].item()))
    optimizer.register_step_post_hook(lambda *_: seen.append(layer.weight[1].item()))
    optimizer.step(closure)
    assert seen == [-1, -2]


@pytest.mark.parametrize("name", NAMESAKES)
@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("direction", [1, -1])
def test_state_dict_moves_both_ways(name, steps, direction):
    (layer, optimizer), (heir_layer, heir) = twins(name)[::direction]
    train(layer, optimizer, range(steps))
    heir.param_groups[0]["lr"] = 7
    heir_layer.load_state_dict(layer.state_dict())
    heir.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    train(layer, optimizer, [8, 9])
    train(heir_layer, heir, [8, 9])
    assert_near(heir_layer.weight, layer.weight)


@pytest.mark.parametrize("name", ["Adagrad", "SparseAdam"])
def test_state_dict_has_the_namesakes_form(name):
    pairs = twins(name)
    for pair in pairs:
        train(*pair, range(2))
    ours, theirs = (optimizer.state_dict() for _, optimizer in pairs)
    torch.testing.assert_close(ours["state"], theirs["state"])
    assert ours["param_groups"][0].items() >= theirs["param_groups"][0].items()


def test_loading_keeps_float32_state_for_a_16_bit_table():
    optimizer = rt.optim.Adagrad(rt.Embedding(2, 2, dtype=torch.bfloat16).parameters())
    saved = copy.deepcopy(optimizer.state_dict())
    saved["state"][0]["sum"].fill_(1.001)
    optimizer.load_state_dict(saved)
    saved["state"][0]["sum"].zero_()
    assert torch.equal(optimizer.state_dict()["state"][0]["sum"], torch.full((2, 2), 1.001))


def test_a_failed_load_changes_nothing():
    (layer, optimizer), _ = twins("Adagrad")
    train(layer, optimizer, range(2))
    before = snapshot(optimizer)
    with pytest.raises(ValueError, match="sum has shape"):
        optimizer.load_state_dict(rt.optim.RowwiseAdagrad(layer.parameters()).state_dict())
    assert_unchanged(optimizer, before)
    assert optimizer.param_groups[0]["lr"] == 0.1


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("fault", ["row", "lr"])
def test_a_failed_step_changes_nothing(name, fault):
    params = [nn.Parameter(torch.ones(3, 2)) for _ in range(2)]
    optimizer = getattr(rt.optim, name)([{"params": [p]} for p in params])
    rows = [[3 if fault == "row" else 1]]
    optimizer.param_groups[1]["lr"] = -1 if fault == "lr" else 0.5
    params[0].grad = torch.ones(3, 2).to_sparse(1)
    params[1].grad = torch.sparse_coo_tensor(rows, torch.ones(1, 2), (3, 2), check_invariants=False)
    before = snapshot(optimizer)
    with pytest.raises(IndexError if fault == "row" else ValueError):
        optimizer.step()
    assert_unchanged(optimizer, before)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_of_a_16_bit_run_goes_on_with_the_same_bits(name, clone, path):
    layer = rt.Embedding(10, 4, dtype=torch.bfloat16, **path)
    original = (layer, getattr(rt.optim, name)(layer.parameters(), lr=0.01, seed=5))
    train(*original, range(2))
    copied = clone(original)
    for pair in (original, copied):
        train(*pair, [2, 3])
    assert copied[0].weight is not layer.weight
    assert_unchanged(copied[1], snapshot(original[1]))


def test_small_steps_on_a_16_bit_table_are_not_lost():
    layer = rt.Embedding(1, 512, _weight=torch.ones(1, 512, dtype=torch.bfloat16), fused=True)
    optimizer = rt.optim.SGD(layer.parameters(), lr=0.0005)
    layer(torch.tensor([0])).sum().backward()
    for _ in range(200):
        optimizer.step()
    assert layer.weight.float().mean().item() == pytest.approx(0.9, abs=0.005)


def test_share_memory():
    optimizer = rt.optim.Adagrad(rt.Embedding(70_000, 8).parameters())
    optimizer.share_memory()
    assert optimizer.state_dict()["state"][0]["sum"].is_shared()
