import inspect

import pytest
import rowkit.torch as rt
import torch
from torch import nn

from .oracle import FLOATS, assert_near, pooled, wide

IDS = torch.tensor([1, 4, 1, 0, 7, 2, 2, 9, 4, 1])
OFFSETS = torch.tensor([0, 3, 3, 4, 8, 10])
LAYERS = ["Embedding", "EmbeddingBag"]


@pytest.mark.parametrize("name", LAYERS)
def test_constructor_is_pytorchs(name):
    def defaults(layer):
        return [(p.name, p.default) for p in inspect.signature(layer).parameters.values()]

    assert defaults(getattr(rt, name)) == [*defaults(getattr(nn, name)), ("fused", False)]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("height", [10, 70_000])
def test_starts_as_pytorchs_layer(name, height):
    def make(module):
        torch.manual_seed(1)
        return getattr(module, name)(height, 8, padding_idx=-2, max_norm=3.0, sparse=True)

    ours, theirs = make(rt), make(nn)
    assert isinstance(ours, type(theirs))
    assert type(ours.weight) is nn.Parameter
    assert repr(ours) == repr(theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert ours.share_memory().weight.is_shared()
    assert torch.equal(ours.weight, theirs.weight)


@pytest.mark.parametrize("name", LAYERS)
def test_from_pretrained(name):
    table = torch.randn(5, 3)
    frozen = getattr(rt, name).from_pretrained(table)
    assert type(frozen) is getattr(rt, name)
    assert frozen.weight.data_ptr() == table.data_ptr()
    assert not frozen(torch.tensor([[1]])).requires_grad
    fused = getattr(rt, name).from_pretrained(table, False, fused=True)
    assert fused.weight.requires_grad
    assert "fused=True" in repr(fused)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("shape", [(), (0,), (7,), (2, 3, 4)])
def test_embedding(dtype, sparse, shape):
    layer = rt.Embedding(6, 5, sparse=sparse, dtype=dtype)
    ids = torch.randint(6, shape, dtype=torch.int32)
    grad = torch.randn(*shape, 5).to(dtype)
    table = wide(layer.weight)
    out = layer(ids)
    out.backward(grad)
    table[ids.long()].backward(grad.double())
    assert torch.equal(out, layer.weight[ids.long()])
    assert layer.weight.grad.is_sparse == sparse
    assert_near(layer.weight.grad, table.grad)


@pytest.mark.parametrize("sparse", [False, True])
def test_padding_gives_the_stored_row_and_is_not_trained(sparse):
    table = torch.tensor([[1.0], [2.0], [3.0]])
    layer = rt.Embedding.from_pretrained(table, False, padding_idx=0, sparse=sparse)
    out = layer(torch.tensor([0, 1]))
    out.backward(torch.tensor([[5.0], [7.0]]))
    assert out.tolist() == [[1], [2]]
    assert layer.weight.grad.to_dense().tolist() == [[0], [7], [0]]
    assert not sparse or layer.weight.grad.indices().tolist() == [[1]]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", ["sum", "mean", "sqrt", "max"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("padding_idx", [None, 1])
def test_bag(dtype, mode, sparse, padding_idx):
    layer = rt.EmbeddingBag(10, 5, mode=mode, sparse=sparse, padding_idx=padding_idx, dtype=dtype)
    grad = torch.randn(5, 5).to(dtype)
    table = wide(layer.weight)
    out, expected = layer(IDS, OFFSETS[:-1]), pooled(table, IDS, OFFSETS, mode, None, padding_idx)
    out.backward(grad)
    expected.backward(grad.double())
    assert_near(out, expected)
    assert_near(layer.weight.grad, table.grad)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("form", ["starts", "last", "rows", "transposed", "nested"])
def test_bag_input_forms_match_pytorch(mode, form):
    theirs = nn.EmbeddingBag(10, 4, mode=mode, include_last_offset=form == "last")
    ours = rt.EmbeddingBag(10, 4, mode=mode, include_last_offset=form == "last")
    ours.load_state_dict(theirs.state_dict())
    inputs = {
        "starts": (IDS.int(), OFFSETS[:-1].int()),
        "last": (IDS, OFFSETS),
        "rows": (IDS.view(5, 2),),
        "transposed": (IDS.view(2, 5).T,),
        "nested": (torch.nested.nested_tensor_from_jagged(IDS, OFFSETS),),
    }[form]
    grad = torch.randn(5, 4)
    outs = [layer(*inputs) for layer in (ours, theirs)]
    torch.autograd.backward(outs, [grad, grad])
    assert_near(*outs)
    assert_near(ours.weight.grad, theirs.weight.grad)


def test_nested_ids_in_an_embedding():
    layer = rt.Embedding(10, 4)
    out = layer(torch.nested.nested_tensor_from_jagged(IDS, OFFSETS))
    assert torch.equal(out.values(), layer.weight[IDS])


@pytest.mark.parametrize("form", ["offsets", "rows", "nested"])
@pytest.mark.parametrize("frozen", [False, True])
def test_per_sample_weights(form, frozen):
    layer = rt.EmbeddingBag(10, 4, mode="sum", padding_idx=2).requires_grad_(not frozen)
    weights, grad = torch.randn(10, requires_grad=True), torch.randn(5, 4)
    offsets = torch.arange(0, 11, 2)
    if form == "offsets":
        out = layer(IDS, offsets[:-1], weights)
    elif form == "rows":
        out = layer(IDS.view(5, 2), per_sample_weights=weights.view(5, 2))
    else:
        ids, nested = (torch.nested.nested_tensor_from_jagged(t, offsets) for t in (IDS, weights))
        out = layer(ids, per_sample_weights=nested)
    table, wide_weights = wide(layer.weight), wide(weights)
    expected = pooled(table, IDS, offsets, "sum", wide_weights, 2)
    out.backward(grad)
    expected.backward(grad.double())
    assert_near(out, expected)
    assert_near(weights.grad, wide_weights.grad)
    if frozen:
        assert layer.weight.grad is None
    else:
        assert_near(layer.weight.grad, table.grad)


def test_an_accumulated_float16_gradient_is_readable():
    layer = rt.Embedding(10, 1, sparse=True, dtype=torch.float16)
    for ids in ([7, 2], [2, 4]):
        layer(torch.tensor(ids)).sum().backward()
    assert layer.weight.grad.indices().tolist() == [[2, 4, 7]]
    assert layer.weight.grad.values().tolist() == [[2], [1], [1]]


def test_sparse_gradient_is_always_readable():
    layer, stock = rt.Embedding(10, 2, sparse=True), nn.Embedding(10, 2, sparse=True)
    stock.weight = layer.weight
    counts = torch.zeros(10)
    for users in ([layer], [layer], [layer, layer], [stock, layer]):
        ids = torch.randint(10, (6,))
        sum(each(ids).sum() for each in users).backward()
        counts += len(users) * ids.bincount(minlength=10)
        grad = layer.weight.grad
        assert grad.indices().tolist() == [counts.nonzero().flatten().tolist()]
        assert grad.values()[:, 0].tolist() == counts[counts > 0].tolist()


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "SparseAdam"])
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_stock_optimizers_take_the_sparse_gradient(name):
    ours, theirs = rt.Embedding(10, 4, sparse=True), nn.Embedding(10, 4, sparse=True)
    ours.load_state_dict(theirs.state_dict())
    for layer in (ours, theirs):
        layer(IDS).square().sum().backward()
        getattr(torch.optim, name)(layer.parameters(), lr=0.1).step()
    assert_near(ours.weight, theirs.weight)


@pytest.mark.parametrize(("dtype", "total"), [(torch.float16, 5000), (torch.bfloat16, 4992)])
def test_16_bit_sums_do_not_stall(dtype, total):
    layer = rt.Embedding(2, 1, dtype=dtype)
    layer(torch.ones(5000, dtype=torch.int64)).sum().backward()
    assert layer.weight.grad.tolist() == [[0], [total]]


def test_scale_grad_by_freq_in_a_bag(path):
    layer = rt.EmbeddingBag(4, 3, mode="sum", scale_grad_by_freq=True, **path)
    optimizer = rt.optim.SGD(layer.parameters(), lr=1)
    before = layer.weight.detach().clone()
    layer(torch.tensor([[1, 1, 3]])).sum().backward()
    optimizer.step()
    assert_near(before - layer.weight, [[0] * 3, [1] * 3, [0] * 3, [1] * 3])


def test_scale_grad_by_freq_matches_pytorch_in_an_embedding():
    ours, theirs = (m.Embedding(10, 4, padding_idx=2, scale_grad_by_freq=True) for m in (rt, nn))
    grad = torch.randn(2, 5, 4)
    for layer in (ours, theirs):
        layer(IDS.view(2, 5).int()).backward(grad)
    assert_near(ours.weight.grad, theirs.weight.grad)


def test_scale_grad_by_freq_does_not_overflow():
    layer = rt.Embedding(1, 1, scale_grad_by_freq=True, dtype=torch.float16)
    layer(torch.zeros(70_000, dtype=torch.int64)).backward(torch.ones(70_000, 1).half())
    assert layer.weight.grad.item() == 1


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("norm_type", [1.0, 2.0])
def test_max_norm_rescales_each_row_once(name, norm_type):
    table = torch.tensor([[3.0, 4.0], [0.3, 0.4], [6.0, 8.0]])
    layer = getattr(rt, name).from_pretrained(table, False, max_norm=1, norm_type=norm_type)
    out = layer(torch.tensor([0, 1] * 2000).view(-1, 1))
    first = [3 / 7, 4 / 7] if norm_type == 1 else [0.6, 0.8]
    assert_near(layer.weight, [first, [0.3, 0.4], [6, 8]])
    assert_near(out.view(-1, 2)[-2:], [first, [0.3, 0.4]])


def test_max_norm_with_a_table_used_twice():
    layer = rt.EmbeddingBag(4, 3, max_norm=0.1, mode="sum")
    (layer(torch.tensor([[0]])) + layer(torch.tensor([[2]]))).sum().backward()
    assert layer.weight.grad[:, 0].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("max_norm", [None, 0.1])
@pytest.mark.parametrize(
    ("name", "inputs", "error"),
    [
        ("Embedding", ([0, 4],), IndexError),
        ("Embedding", ([0, -1],), IndexError),
        ("Embedding", ([0.0],), TypeError),
        ("EmbeddingBag", ([0, 4], [0]), IndexError),
        ("EmbeddingBag", ([[0, -1]],), IndexError),
        ("EmbeddingBag", ([0, 1], [1]), ValueError),
        ("EmbeddingBag", ([0, 1], [0, 2, 1]), ValueError),
        ("EmbeddingBag", ([0, 1], [0, 3]), ValueError),
        ("EmbeddingBag", ([0, 1],), ValueError),
        ("EmbeddingBag", ([[0, 1]], [0]), ValueError),
        ("EmbeddingBag", ([[[0]]],), ValueError),
        ("EmbeddingBag", ([0, 1], [0], [1.0, 1.0]), ValueError),
    ],
)
def test_bad_input_raises_and_changes_nothing(name, inputs, error, max_norm):
    layer = getattr(rt, name)(4, 3, max_norm=max_norm)
    before = layer.weight.detach().clone()
    with pytest.raises(error):
        layer(*map(torch.tensor, inputs))
    assert torch.equal(layer.weight, before)


def test_backward_raises_if_what_it_reads_has_changed():
    layer, ids = rt.EmbeddingBag(10, 4, mode="max"), IDS.view(5, 2).clone()
    for changed in (ids, layer.weight.detach()):
        out = layer(ids)
        changed.zero_()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            out.sum().backward()


def test_second_derivative_of_an_embedding():
    layer = rt.Embedding(10, 3, dtype=torch.float64)

    def call(table):
        return torch.func.functional_call(layer, {"weight": table}, IDS).sin()

    assert torch.autograd.gradgradcheck(call, wide(layer.weight))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    "options", [{"sparse": True}, {"fused": True}, {"scale_grad_by_freq": True}]
)
def test_other_second_derivatives_raise(name, options):
    layer = getattr(rt, name)(10, 3, **options)
    ids = IDS.view(5, 2)
    (plain,) = torch.autograd.grad(layer(ids).square().sum(), layer.weight)
    (grad,) = torch.autograd.grad(layer(ids).square().sum(), layer.weight, create_graph=True)
    assert_near(grad, plain)
    with pytest.raises(RuntimeError, match="second derivative"):
        torch.autograd.grad(grad.to_dense().sum() + layer.weight.sum(), layer.weight)


def test_a_gradient_adds_to_one_without_rows():
    layer = rt.Embedding(5, 2, sparse=True)
    for ids in ([], [3, 3]):
        layer(torch.tensor(ids, dtype=torch.int64)).sum().backward()
    assert layer.weight.grad.to_dense().sum(1).tolist() == [0, 0, 0, 4, 0]
