import copy

import pytest
import rowkit.torch as rt
import torch
from torch import nn

from .oracle import assert_near


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class Model(nn.Module):
    """Every layer, a table used twice, a tied one and a frozen one."""

    def __init__(self, path):
        super().__init__()
        self.items = rt.Embedding(10, 4, padding_idx=0, **path)
        self.words = rt.Embedding(10, 4, scale_grad_by_freq=True, **path)
        self.bag = rt.EmbeddingBag(10, 4, mode="sum", **path)
        self.many = rt.EmbeddingBagCollection([(10, 3), (12, 1)], **{"sparse": False, **path})
        self.many.embedding_bags["table_1"].requires_grad_(False)
        self.weights, self.scale = nn.Parameter(torch.randn(2)), nn.Parameter(torch.randn(4))

    def forward(self, ids):
        flat, lengths = ids.flatten(), torch.ones_like(ids).flatten()
        out = self.items(ids[:, 0]) * self.items(ids[:, 1]) + self.words(ids).sum(1)
        out = out + self.bag(ids, per_sample_weights=rt.tile(self.weights, (len(ids), 1)))
        out = rt.add(out, self.many(flat, lengths=lengths))
        return (rt.mul(out, self.scale, axis=1) @ self.words.weight.T).square().mean()


def assert_trains_alike(eager, backend, batches):
    model = copy.deepcopy(eager)
    runs = [(eager, eager), (model, torch.compile(model, fullgraph=True, backend=backend))]
    optimizers = [rt.optim.SGD(owner.parameters(), lr=0.01) for owner, _ in runs]
    for ids in batches:
        losses = [call(ids).sum() for _, call in runs]
        for loss, optimizer in zip(losses, optimizers, strict=True):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        assert_near(*losses)
    torch.testing.assert_close(model.state_dict(), eager.state_dict())
    return model


def test_changing_batch_sizes(path):
    assert_trains_alike(Model(path), "aot_eager", [torch.randint(10, (n, 2)) for n in (3, 5, 8)])


def test_inductor():
    model = assert_trains_alike(Model({"sparse": True}), "inductor", torch.randint(10, (2, 6, 2)))
    assert model.items.weight.grad.is_coalesced()
    assert model.bag.weight.grad.is_coalesced()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_max_norm_and_max_pooling(backend):
    layer = rt.EmbeddingBag(10, 4, max_norm=1.0, mode="max", sparse=True)
    assert_trains_alike(layer, backend, torch.randint(10, (2, 6, 2)))


def test_bad_ids_raise():
    layer = torch.compile(rt.Embedding(3, 2), fullgraph=True, backend="aot_eager")
    with pytest.raises(IndexError):
        layer(torch.tensor([3]))


def test_a_table_that_ran_fused_before():
    layer = rt.Embedding(3, 1, _weight=torch.zeros(3, 1), fused=True)
    optimizer = rt.optim.SGD(layer.parameters(), lr=1)
    for call in (layer, torch.compile(layer, fullgraph=True, backend="aot_eager"), layer):
        call(torch.tensor([1])).sum().backward()
    optimizer.step()
    assert layer.weight.tolist() == [[0], [-3], [0]]


def test_a_whole_step_compiles_with_graph_breaks(path):
    layer = rt.Embedding(3, 1, _weight=torch.zeros(3, 1), **path)
    optimizer = rt.optim.SGD(layer.parameters(), lr=1)

    @torch.compile(backend="aot_eager")
    def step(ids):
        optimizer.zero_grad()
        layer(ids).sum().backward()
        optimizer.step()

    layer(torch.tensor([0])).sum().backward()
    for _ in range(2):
        step(torch.tensor([1]))
    assert layer.weight.tolist() == [[0], [-2], [0]]
