import enum
from types import SimpleNamespace

import pytest
import rowkit.torch as rt
import torch
from rowkit.torch import _backend

from .oracle import assert_near, pooled, wide

CONFIGS = [
    rt.EmbeddingBagConfig(10, 4, "goods", ["clicked", "bought"]),
    rt.EmbeddingBagConfig(7, 3, "tags", pooling="mean", padding_idx=0),
    rt.EmbeddingBagConfig(20, 17, "words", pooling="max"),
]
FEATURES = [("goods", "sum", None)] * 2 + [("tags", "mean", 0), ("words", "max", None)]
LENGTHS = torch.tensor([2, 0, 3, 1, 1, 1, 4, 0, 2, 3, 1, 2])
OFFSETS = torch.cat([torch.tensor([0]), LENGTHS.cumsum(0)])
IDS = torch.arange(20) * 5 % 7


class Keyed:
    """As much of TorchRec's KeyedJaggedTensor as a collection reads."""

    def __init__(self, bags, weighted=False):
        self.bags, self.weighted = bags, weighted

    def keys(self):
        return list(self.bags)

    def values(self):
        return torch.tensor([i for bags in self.bags.values() for bag in bags for i in bag])

    def lengths(self):
        return torch.tensor([len(bag) for bags in self.bags.values() for bag in bags])

    def weights_or_none(self):
        return self.values() + 1.0 if self.weighted else None


def expected_of(collection, offsets=OFFSETS):
    tables = {name: wide(bag.weight) for name, bag in collection.embedding_bags.items()}
    batch = (len(offsets) - 1) // len(FEATURES)
    parts = [
        pooled(tables[name], IDS, offsets[i * batch : (i + 1) * batch + 1], mode, None, padding)
        for i, (name, mode, padding) in enumerate(FEATURES)
    ]
    return torch.cat(parts, dim=1), tables


@pytest.mark.parametrize("backend", [True, False])
@pytest.mark.parametrize("form", ["lengths", "offsets", "rows"])
def test_result_and_gradients(form, backend, monkeypatch):
    monkeypatch.setattr(_backend, "has_backend", lambda _: backend)
    collection = rt.EmbeddingBagCollection(CONFIGS, sparse=backend)
    if form == "rows":
        out = collection(IDS.view(4, 5))
        expected, tables = expected_of(collection, torch.arange(0, 21, 5))
    else:
        out = collection(IDS, **{form: LENGTHS if form == "lengths" else OFFSETS})
        expected, tables = expected_of(collection)
    grad = torch.randn(out.shape)
    out.backward(grad)
    expected.backward(grad.double())
    assert_near(out, expected)
    for name, bag in collection.embedding_bags.items():
        assert_near(bag.weight.grad, tables[name].grad)


def test_training_with_a_frozen_table(path):
    collection = rt.EmbeddingBagCollection(CONFIGS, **{"sparse": False, **path})
    collection.embedding_bags["tags"].requires_grad_(False)
    optimizer = rt.optim.SGD(collection.parameters(), lr=0.5)
    expected, tables = expected_of(collection)
    expected.square().sum().backward()
    collection(IDS, lengths=LENGTHS).square().sum().backward()
    optimizer.step()
    for name, bag in collection.embedding_bags.items():
        assert_near(bag.weight, tables[name] - (name != "tags") * 0.5 * tables[name].grad)


def test_weights_and_their_gradient():
    collection = rt.EmbeddingBagCollection([(7, 2), (9, 5)])
    weights = torch.randn(20, requires_grad=True)
    wide_weights = wide(weights)
    parts = [
        pooled(wide(table), IDS, OFFSETS[6 * i : 6 * i + 7], "sum", wide_weights)
        for i, table in enumerate(collection.parameters())
    ]
    out, expected = collection(IDS, offsets=OFFSETS, weights=weights), torch.cat(parts, dim=1)
    (out.square().sum() + expected.square().sum()).backward()
    assert_near(out, expected)
    assert_near(weights.grad, wide_weights.grad)


def test_all_tables_are_one_autograd_node():
    collection = rt.EmbeddingBagCollection([(5, 2)] * 26)
    out = collection(torch.zeros(26 * 3, 1, dtype=torch.int64))
    inputs = [node.variable for node, _ in out.grad_fn.next_functions if node is not None]
    assert list(map(id, inputs)) == list(map(id, collection.parameters()))


def test_a_feature_without_ids_gets_an_empty_gradient():
    collection = rt.EmbeddingBagCollection([(5, 2), (5, 2)])
    collection(torch.tensor([3]), lengths=torch.tensor([1, 0])).sum().backward()
    assert [p.grad.indices().tolist() for p in collection.parameters()] == [[[3]], [[]]]


@pytest.mark.parametrize("keys", ["ab", "ba", "bxa"])
@pytest.mark.parametrize("is_weighted", [None, False, True])
def test_keyed_input_in_any_order(keys, is_weighted):
    configs = [rt.EmbeddingBagConfig(5, 2, "a"), rt.EmbeddingBagConfig(6, 3, "b")]
    collection = rt.EmbeddingBagCollection(configs, is_weighted)
    bags = {"a": [[1, 2], []], "b": [[5], [0, 0, 3]], "x": [[99], [98]]}
    out = collection(Keyed({key: bags[key] for key in keys}, weighted=True))
    a, b = (
        p * (1 if is_weighted is False else torch.arange(1, len(p) + 1)[:, None])
        for p in collection.parameters()
    )
    assert_near(out[:, :2], torch.stack([a[1] + a[2], 0 * a[0]]))
    assert_near(out[:, 2:], torch.stack([b[5], 2 * b[0] + b[3]]))


def test_torchrec_configs_and_keys():
    config = SimpleNamespace(
        name="ads",
        num_embeddings=4,
        embedding_dim=2,
        feature_names=["f"],
        pooling=enum.Enum("PoolingType", "SUM MEAN").MEAN,
        data_type=enum.Enum("DataType", "FP32 BF16").BF16,
        init_fn=lambda table: table.fill_(3),
    )
    collection = rt.EmbeddingBagCollection(tables=[config])
    out = collection(Keyed({"f": [[0, 1]]}))
    assert list(collection.state_dict()) == ["embedding_bags.ads.weight"]
    assert (out.tolist(), out.dtype) == ([[3, 3]], torch.bfloat16)


@pytest.mark.parametrize(
    ("ids", "options", "error"),
    [
        (IDS + 4, {"lengths": LENGTHS}, IndexError),
        (IDS, {"lengths": LENGTHS + 1}, ValueError),
        (IDS[:-2], {"lengths": LENGTHS[:-1]}, ValueError),
        (IDS, {"offsets": OFFSETS.flip(0)}, ValueError),
        (IDS, {"offsets": OFFSETS, "lengths": LENGTHS}, ValueError),
        (IDS, {}, ValueError),
        (IDS.tolist(), {}, TypeError),
        (Keyed({"clicked": [[1]]}), {}, ValueError),
    ],
)
def test_bad_input(ids, options, error):
    with pytest.raises(error):
        rt.EmbeddingBagCollection(CONFIGS)(ids, **options)


@pytest.mark.parametrize(
    "tables",
    [[], [CONFIGS[0]] * 2, [(2, 2, "items")], [rt.EmbeddingBagConfig(2, 2, pooling="none")]],
)
def test_bad_tables(tables):
    with pytest.raises(ValueError, match="EmbeddingBagCollection"):
        rt.EmbeddingBagCollection(tables)


def test_is_weighted_is_held_to():
    with pytest.raises(ValueError, match="no weights came"):
        rt.EmbeddingBagCollection([(7, 2)], True)(IDS, lengths=LENGTHS)
