"""Ordinary training loops, which must give the same on the dense, sparse and fused paths."""

import copy

import pytest
import rowkit.torch as rt
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from .oracle import FLOATS, OPTIMIZERS, assert_near, assert_unchanged, snapshot

ONE = torch.tensor([1])


def zero_table(path, name="SGD", lr=1.0, width=1, dtype=None):
    layer = rt.Embedding(3, width, _weight=torch.zeros(3, width, dtype=dtype), **path)
    return layer, getattr(rt.optim, name)(layer.parameters(), lr=lr)


def test_accumulation_steps_once(path):
    layer, optimizer = zero_table(path, "Adagrad", lr=0.1)
    for _ in range(2):
        layer(ONE).sum().backward()
    assert not layer.weight.any()
    optimizer.step()
    assert_near(layer.weight, [[0], [-0.1], [0]])
    assert optimizer.state[layer.weight]["sum"].tolist() == [[0], [4], [0]]


def test_a_gradient_lasts_until_it_is_zeroed(path):
    layer, optimizer = zero_table(path)
    layer(ONE).sum().backward()
    optimizer.step()
    optimizer.step()
    layer(ONE).sum().backward()
    optimizer.step()
    assert layer.weight.tolist() == [[0], [-4], [0]]


@pytest.mark.parametrize("who", ["optimizer", "layer", "model", "stock optimizer", "assignment"])
@pytest.mark.parametrize("set_to_none", [True, False])
def test_every_way_of_zeroing(path, who, set_to_none):
    layer, optimizer = zero_table(path)
    zero_grad = {
        "optimizer": optimizer.zero_grad,
        "layer": layer.zero_grad,
        "model": nn.Sequential(nn.Sequential(layer)).zero_grad,
        "stock optimizer": torch.optim.SGD(layer.parameters()).zero_grad,
        "assignment": lambda _: setattr(layer.weight, "grad", None),
    }[who]
    layer(ONE).sum().backward()
    zero_grad(set_to_none)
    optimizer.step()
    assert optimizer.state[layer.weight]["step"] == (not set_to_none and who != "assignment")
    layer(ONE + 1).sum().backward()
    optimizer.step()
    assert layer.weight.tolist() == [[0], [0], [-1]]


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_table_used_twice_and_a_graph_used_twice(path, dtype):
    layer, optimizer = zero_table(path, dtype=dtype)
    loss = layer(ONE).sum() + 2 * layer(torch.tensor([1, 2])).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    optimizer.step()
    assert layer.weight.tolist() == [[0], [-6], [-4]]


@pytest.mark.parametrize("clip", [False, True])
def test_a_table_tied_to_a_linear(path, clip):
    theirs = nn.Sequential(nn.Embedding(6, 3), nn.Linear(3, 6))
    theirs[1].weight = theirs[0].weight
    ours = rt.accelerate(copy.deepcopy(theirs), fused="fused" in path)
    ours[0].sparse = bool(path)
    for model, optim, utils in ((ours, rt.optim, rt), (theirs, torch.optim, nn.utils)):
        optimizer = optim.Adagrad(model.parameters(), lr=0.1)
        for ids in ([1, 1, 4], [0, 4]):
            optimizer.zero_grad()
            model(torch.tensor(ids)).square().sum().backward()
            if clip:
                utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_float16_table_that_is_tied_and_used_twice(path):
    layer, optimizer = zero_table(path, dtype=torch.float16)
    layer(ONE).sum().backward()
    (layer(ONE).sum() + layer.weight.sum() + layer(ONE + 1).sum()).backward()
    optimizer.step()
    assert layer.weight.tolist() == [[-1], [-3], [-2]]


def test_clipping_sums_repeats_first(path):
    layer, optimizer = zero_table(path, width=2)
    layer(torch.tensor([1, 1])).backward(torch.tensor([[3.0, 4.0]] * 2))
    assert rt.clip_grad_norm_(layer.parameters(), 1) == 10
    assert (layer.weight.grad is None) == ("fused" in path)
    optimizer.step()
    assert_near(layer.weight, [[0, 0], [-0.6, -0.8], [0, 0]])


@pytest.mark.parametrize("norm_type", [1, 2, float("inf")])
@pytest.mark.parametrize("max_norm", [0.5, 1e4])
def test_clipping_a_mix_of_gradients(norm_type, max_norm):
    theirs = nn.ModuleList(nn.Embedding(6, 3) for _ in range(6))
    ours = copy.deepcopy(theirs)
    ours[1].sparse = ours[2].sparse = ours[4].sparse = True
    rt.accelerate(ours[2])
    rt.accelerate(ours[3], fused=True)
    norms = []
    for model, optim, utils in ((ours, rt.optim, rt), (theirs, torch.optim, nn.utils)):
        optimizer = optim.SGD(model.parameters(), lr=1)
        for _ in range(2):
            loss = sum(layer(torch.tensor([1, 5, 1])).square().sum() for layer in model[:4])
            (loss + model[4](ONE[:0]).sum()).backward()
        norms.append(utils.clip_grad_norm_(model.parameters(), max_norm, norm_type))
        optimizer.step()
    assert_near(*norms)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_clipping_a_non_finite_or_large_gradient(path):
    layer = rt.Embedding(3, 4, dtype=torch.float16, **path)
    optimizer = rt.optim.SGD(layer.parameters())
    assert rt.clip_grad_norm_(layer.weight, 1) == 0
    layer(ONE).backward(torch.full((1, 4), 60_000).half())
    assert rt.clip_grad_norm_(layer.weight, 1) == 120_000
    assert rt.clip_grad_norm_(layer.weight, 1) == 1
    optimizer.zero_grad()
    layer(ONE).backward(torch.full((1, 4), torch.inf).half())
    with pytest.raises(RuntimeError, match="non-finite"):
        rt.clip_grad_norm_(layer.weight, 1, error_if_nonfinite=True)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.filterwarnings("error")
def test_loss_scaling(path, name, clip):
    (layer, optimizer), (plain, plain_optimizer) = (zero_table(path, name, width=2) for _ in "ab")
    scaler = torch.amp.GradScaler("cpu", init_scale=65536)
    ids, factors = torch.tensor([1, 1, 2]), torch.tensor([3.0, 4.0])

    def scaled_step(factors):
        optimizer.zero_grad()
        scaler.scale((layer(ids) * factors).sum()).backward()
        if clip:
            scaler.unscale_(optimizer)
            rt.clip_grad_norm_(layer.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()

    scaled_step(factors)
    (plain(ids) * factors).sum().backward()
    if clip:
        rt.clip_grad_norm_(plain.parameters(), 1)
    plain_optimizer.step()
    before = snapshot(plain_optimizer)
    assert_unchanged(optimizer, before)
    assert scaler.get_scale() == 65536
    scaled_step(torch.tensor([1, torch.inf]))
    assert_unchanged(optimizer, before)
    assert scaler.get_scale() == 32768


def test_autocast(path):
    bag, gate = rt.EmbeddingBag(5, 4, mode="sum", **path), nn.Linear(2, 2)
    head, ids = nn.Linear(4, 1), torch.tensor([[1, 3]])
    optimizer = rt.optim.SGD(bag.parameters(), lr=1)
    before = bag.weight.detach().clone()
    with torch.autocast("cpu", torch.bfloat16):
        weights = gate(torch.ones(1, 2))
        out = bag(ids, per_sample_weights=weights)
        loss = head(out).sum()
    loss.backward()
    optimizer.step()
    assert (out.dtype, gate.weight.grad.dtype) == (torch.float32, torch.float32)
    assert_near((before - bag.weight)[ids[0]], weights.T.float() * head.weight.bfloat16())


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_activation_checkpointing(path, reentrant, dtype):
    layer, optimizer = zero_table(path, dtype=dtype)
    inner = checkpoint(lambda f: layer(ONE) * f, layer(ONE) + 3, use_reentrant=reentrant)
    (inner + layer(ONE) + layer(ONE + 1)).sum().backward()
    optimizer.step()
    assert layer.weight.tolist() == [[0], [-4], [-1]]


def test_a_frozen_table_stays(path):
    layer, optimizer = zero_table(path)
    layer.requires_grad_(False)
    (layer(ONE) + torch.ones(1, requires_grad=True)).sum().backward()
    optimizer.step()
    assert not layer.weight.any()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation_between_steps(path, mode):
    layer, optimizer = zero_table(path)
    for step in range(2):
        with mode():
            out = layer(ONE)
        assert (out.item(), out.requires_grad) == (-step, False)
        optimizer.zero_grad()
        layer(ONE).sum().backward()
        optimizer.step()
