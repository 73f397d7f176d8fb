"""The layers among PyTorch's other machinery."""

import copy
import pickle

import pytest
import rowkit.torch as rt
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrize
from torch.utils.data import DataLoader

from .oracle import assert_near

IDS = torch.tensor([[1, 4], [1, 0]])
LAYERS = ["Embedding", "EmbeddingBag"]


def test_accelerate_keeps_parameters_ties_and_hooks():
    class Custom(nn.Embedding):
        pass

    model = nn.ModuleList(
        [nn.Embedding(5, 3, 0), nn.Sequential(nn.EmbeddingBag(5, 3)), Custom(5, 3)]
    )
    model[1][0].weight = model[0].weight
    model[0].register_forward_hook(lambda layer, inputs, out: out * 2)
    params, keys, out = list(model.parameters()), list(model.state_dict()), model[0](IDS)
    assert rt.accelerate(model) is model
    assert [type(model[0]), type(model[1][0]), type(model[2])] == [
        rt.Embedding,
        rt.EmbeddingBag,
        Custom,
    ]
    assert list(map(id, model.parameters())) == list(map(id, params))
    assert list(model.state_dict()) == keys
    assert torch.equal(model[0](IDS), out)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_still_gives_a_readable_sparse_gradient(clone):
    layer = rt.Embedding(5, 3, sparse=True)
    layer(IDS).sum().backward()
    copied = clone(layer)
    copied(IDS[1]).sum().backward()
    assert copied.weight.grad.indices().tolist() == [[0, 1]]
    assert layer.weight.grad.indices().tolist() == [[0, 1, 4]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: rt.Embedding(100_000, 8, fused=True),
        lambda: rt.EmbeddingBag(100_000, 8, fused=True),
        lambda: rt.EmbeddingBagCollection([(100_000, 8), (5, 2)], fused=True),
    ],
)
def test_construction_on_meta(make):
    with torch.device("meta"):
        layer = make()
    assert all(p.is_meta for p in layer.parameters())
    shape = layer(IDS.to("meta")).shape
    real = make()
    layer.to_empty(device="cpu").load_state_dict(real.state_dict())
    assert real(IDS).shape == shape
    assert torch.equal(layer(IDS), real(IDS))


def test_a_parametrized_table(path):
    class Doubled(nn.Module):
        def forward(self, table):
            return table * 2

    layer = rt.Embedding(5, 1, _weight=torch.ones(5, 1), **path)
    parametrize.register_parametrization(layer, "weight", Doubled())
    optimizer = rt.optim.SGD(layer.parameters(), lr=1)
    layer(IDS).sum().backward()
    optimizer.step()
    assert layer.weight.flatten().tolist() == [-2, -6, 2, 2, -2]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    "capture",
    [
        lambda layer: torch.jit._trace.trace(layer, IDS),
        torch.fx.symbolic_trace,
        lambda layer: make_fx(layer)(IDS),
        lambda layer: torch.export.export(layer, (IDS,)).module(),
    ],
    ids=["trace", "fx", "make_fx", "export"],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_tracers_record_the_lookup(name, capture):
    layer = getattr(rt, name)(5, 3).requires_grad_(False)
    assert_near(capture(layer)(4 - IDS), layer(4 - IDS))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_function_transforms():
    layer = rt.Embedding(5, 3).requires_grad_(False)
    tangent = torch.randn(5, 3)

    def call(table):
        return torch.func.functional_call(layer, {"weight": table}, IDS)

    assert torch.equal(torch.vmap(layer)(IDS), layer(IDS))
    assert torch.func.grad(lambda t: call(t).sum())(layer.weight)[:, 0].tolist() == [1, 2, 0, 0, 1]
    with forward_ad.dual_level():
        out = call(forward_ad.make_dual(layer.weight, tangent))
        assert torch.equal(forward_ad.unpack_dual(out).tangent, tangent[IDS])


def test_reading_the_state_for_a_checkpoint_takes_no_step():
    layer = rt.Embedding(5, 3, sparse=True)
    state = get_optimizer_state_dict(layer, rt.optim.SparseAdam(layer.parameters()))["state"]
    assert state["weight"]["step"] == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_data_loader_workers():
    layer, ids = rt.EmbeddingBag(1000, 64).requires_grad_(False), torch.randint(1000, (2, 4096, 20))
    expected = [layer(batch) for batch in ids]
    loader = DataLoader(
        ids, None, collate_fn=layer, num_workers=1, multiprocessing_context="fork", timeout=30
    )
    torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)


def test_same_bits_at_any_thread_count(path):
    start, ids = rt.EmbeddingBag(500, 32, **path), torch.randint(500, (4096, 10))
    grad, tables, before = torch.randn(4096, 32), [], torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            layer = copy.deepcopy(start)
            optimizer = rt.optim.Adagrad(layer.parameters(), initial_accumulator_value=1)
            layer(ids).backward(grad)
            optimizer.step()
            tables.append(layer.weight)
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*tables)
