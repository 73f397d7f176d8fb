import copy
import gc
import io
import weakref

import pytest
import rowkit.torch as rt
import torch
from torch import nn

from .oracle import OPTIMIZERS, assert_near, assert_unchanged, snapshot

IDS = torch.tensor([1, 1, 2])


@pytest.fixture
def layer():
    return rt.Embedding(3, 1, _weight=torch.zeros(3, 1), fused=True)


@pytest.fixture
def optimizer(layer):
    return rt.optim.SGD(layer.parameters(), lr=1)


def stepped(layer, optimizer):
    optimizer.step()
    return layer.weight.flatten().tolist()


def test_backward_makes_no_grad(layer, optimizer):
    layer(IDS).sum().backward()
    assert layer.weight.grad is None
    assert stepped(layer, optimizer) == [0, -2, -1]
    assert layer.weight.grad is None
    assert isinstance(layer.weight, nn.Parameter)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_same_bits_as_the_default_path(name):
    plain = rt.EmbeddingBagCollection(
        [(50, 17), (9, 4), rt.EmbeddingBagConfig(20, 8, pooling="max")]
    )
    models = [plain, rt.accelerate(copy.deepcopy(plain), fused=True)]
    optimizers = [getattr(rt.optim, name)(model.parameters(), lr=0.1) for model in models]
    for _ in range(3):
        ids = torch.randint(9, (3 * 16, 5))
        for model, optimizer in zip(models, optimizers, strict=True):
            optimizer.zero_grad()
            model(ids).square().sum().backward()
            optimizer.step()
    assert all(p.grad is None for p in models[1].parameters())
    assert_unchanged(optimizers[1], snapshot(optimizers[0]))


def test_backward_raises_without_a_rowkit_optimizer(layer):
    stock = torch.optim.SGD(layer.parameters())
    with pytest.raises(RuntimeError, match="no optimizer"):
        layer(IDS).sum().backward()
    optimizer = rt.optim.SGD(stock.param_groups[0]["params"], lr=1)
    layer(IDS).sum().backward()
    assert stepped(layer, optimizer) == [0, -2, -1]
    with pytest.raises(RuntimeError, match="no optimizer"):
        copy.deepcopy(layer)(IDS).sum().backward()
    del optimizer
    gc.collect()
    with pytest.raises(RuntimeError, match="no optimizer"):
        layer(IDS).sum().backward()


def test_autograd_grad_leaves_no_pairs(layer, optimizer):
    factor = torch.ones(1, requires_grad=True)
    (grad,) = torch.autograd.grad(layer(IDS).sum(), layer.weight)
    torch.autograd.grad((layer(IDS) * factor).sum(), factor)
    (layer(IDS) * factor).sum().backward(inputs=[factor])
    assert_near(grad, [[0], [2], [1]])
    assert stepped(layer, optimizer) == [0, 0, 0]
    layer(IDS).sum().backward(inputs=[layer.weight])
    layer(IDS).sum().backward()
    assert stepped(layer, optimizer) == [0, -4, -2]


def test_ids_and_weights_may_change_after_backward():
    bag = rt.EmbeddingBag(3, 1, mode="sum", _weight=torch.zeros(3, 1), fused=True)
    optimizer = rt.optim.SGD(bag.parameters(), lr=1)
    ids, offsets, weights = IDS.clone(), torch.tensor([0, 2]), torch.tensor([1.0, 2.0, 5.0])
    bag(ids, offsets, weights).backward(torch.tensor([[1.0], [2.0]]))
    for buffer in (ids, offsets, weights):
        buffer.zero_()
    assert stepped(bag, optimizer) == [0, -3, -10]


def test_max_pooling_keeps_the_winners_of_its_backward_pass():
    table = torch.tensor([[1.0], [0.5]])
    bag = rt.EmbeddingBag.from_pretrained(table, False, mode="max", fused=True)
    optimizer = rt.optim.SGD(bag.parameters(), lr=1)
    bag(torch.tensor([[0, 1]])).sum().backward()
    optimizer.step()
    assert stepped(bag, optimizer) == [-1, 0.5]


def test_a_changed_output_gradient_raises(layer, optimizer):
    grad = torch.ones(3, 1)
    layer(IDS).backward(grad)
    grad.mul_(2)
    before = snapshot(optimizer)
    with pytest.raises(RuntimeError, match="changed in place"):
        optimizer.step()
    with pytest.raises(RuntimeError, match="changed in place"):
        rt.clip_grad_norm_(layer.parameters(), 1)
    assert_unchanged(optimizer, before)
    layer.zero_grad()
    layer(IDS).backward(grad)
    assert stepped(layer, optimizer) == [0, -4, -2]


def test_an_output_gradient_that_also_goes_to_a_parameter(layer, optimizer):
    bias = nn.Parameter(torch.zeros(3, 1))

    def accumulate(term):
        for _ in range(2):
            ((layer(IDS) + term) * torch.tensor([[1.0], [2.0], [4.0]])).sum().backward()

    accumulate(bias)
    assert bias.grad.flatten().tolist() == [2, 4, 8]
    assert stepped(layer, optimizer) == [0, -6, -8]
    # Autograd takes a view of the output gradient as `.grad`, and then adds to it in place.
    bias.grad = None
    accumulate(bias.view(3, 1))
    with pytest.raises(RuntimeError, match="changed in place"):
        optimizer.step()


def test_a_hook_on_the_table_gets_a_gradient(layer, optimizer):
    layer.weight.register_hook(lambda grad: grad * 10)
    layer(IDS).sum().backward()
    assert stepped(layer, optimizer) == [0, -20, -10]


def test_pytorchs_own_code_sees_the_gradient(layer, optimizer):
    layer(IDS).sum().backward()
    torch.optim.SGD(layer.parameters(), lr=1).step()
    assert stepped(layer, optimizer) == [0, -4, -2]


def test_an_assigned_gradient_replaces_the_pairs(layer, optimizer):
    layer(IDS).sum().backward()
    layer.weight.grad = torch.ones(3, 1)
    assert stepped(layer, optimizer) == [-1, -1, -1]


def test_zero_grad_frees_the_output_gradient(layer, optimizer):
    grad = torch.ones(3, 1)
    layer(IDS).backward(grad)
    alive = weakref.ref(grad)
    del grad
    assert alive() is not None
    optimizer.zero_grad()
    assert alive() is None


def test_pairs_are_not_saved(layer, optimizer):
    layer(IDS).sum().backward()
    file = io.BytesIO()
    torch.save(dict(layer.named_parameters()), file)
    file.seek(0)
    loaded = torch.load(file, weights_only=True)["weight"]
    assert (type(loaded), vars(loaded)) == (nn.Parameter, {})
    assert stepped(layer, optimizer) == [0, -2, -1]


def test_a_table_with_pairs_can_be_wrapped_again(layer, optimizer):
    layer(IDS).sum().backward()
    assert rt.Embedding.from_pretrained(layer.weight).weight.data_ptr() == layer.weight.data_ptr()
    assert stepped(layer, optimizer) == [0, -2, -1]
