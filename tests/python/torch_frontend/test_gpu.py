"""The front end on a real GPU, against its own results on the CPU. Skipped without a GPU."""

import copy

import pytest
import rowkit as rk
import rowkit.torch as rt
import torch

OPTIMIZERS = [rt.optim.SGD, rt.optim.Adagrad, rt.optim.RowwiseAdagrad, rt.optim.SparseAdam]
TABLES = [(50, 16), (9, 5), (300, 16)]


@pytest.fixture(autouse=True)
def _gpu(gpu):
    yield
    rk.set_deferred_errors(False)


def train(layer, optimizer, ids):
    optimizer.zero_grad()
    layer(ids).square().sum().backward()
    optimizer.step()


def assert_same_tables(ours, theirs, **tolerance):
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(a.cpu(), b.cpu(), **tolerance)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("options", [{"sparse": False}, {"sparse": True}, {"fused": True}])
def test_training_matches_the_cpu(optimizer, options):
    on_cpu = rt.EmbeddingBagCollection(TABLES, dtype=torch.float64, **options)
    on_gpu = copy.deepcopy(on_cpu).cuda()
    batches = torch.randint(9, (3, 3 * 40, 4))
    for layer, ids in ((on_cpu, batches), (on_gpu, batches.cuda())):
        stepper = optimizer(layer.parameters(), lr=1e-3)
        for batch in ids:
            train(layer, stepper, batch)
    assert_same_tables(on_gpu, on_cpu)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_one_optimizer_takes_tables_on_two_devices(optimizer):
    layers = [rt.Embedding(9, 4, sparse=True)]
    layers.append(copy.deepcopy(layers[0]).cuda())
    before = layers[0].weight.clone()
    stepper = optimizer([layer.weight for layer in layers], lr=0.1)
    for layer in layers:
        layer(torch.tensor([1, 1, 5], device=layer.weight.device)).sum().backward()
    stepper.step()
    assert_same_tables(*layers)
    assert not torch.equal(layers[0].weight, before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_broadcasts_and_their_gradients(dtype):
    x, y = (torch.randint(-3, 4, shape).to(dtype) for shape in ((30, 24), (24,)))
    results = []
    for device in ("cpu", "cuda"):
        inputs = [each.to(device).requires_grad_() for each in (x.clone(), y.clone())]
        out = rt.tile(rt.add(rt.mul(*inputs), inputs[1]), (2, 1))
        results.append([each.cpu() for each in (out, *torch.autograd.grad(out.sum(), inputs))])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_work_goes_on_the_current_stream():
    x = torch.zeros(1 << 20, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(1 << 28)
        x.fill_(1)
        assert rk.sum(x).item() == 1 << 20


def test_memory_comes_from_pytorch():
    x = torch.ones(1 << 20, device="cuda")
    before = torch.cuda.memory_allocated()
    doubled = rk.add(x, x)
    assert torch.cuda.memory_allocated() >= before + doubled.nbytes
    del doubled
    assert torch.cuda.memory_allocated() == before


def test_errors_leave_the_context_working():
    table = torch.ones(3, 2, device="cuda")
    bad = torch.tensor([0, 1 << 40], device="cuda")
    with pytest.raises(ValueError, match="ids is on cpu"):
        rk.lookup(table, bad.cpu())
    with pytest.raises(IndexError, match=r"ids\[1\]"):
        rk.lookup(table, bad)
    rk.set_deferred_errors(True)
    rows = rk.lookup(table, bad)
    with pytest.raises(IndexError, match=r"ids\[1\]"):
        rk.synchronize()
    assert rk.add(rows, 1).tolist() == [[2, 2], [1, 1]]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_captured_step_follows_the_count_and_the_rate(optimizer):
    eager = rt.EmbeddingBagCollection(TABLES, fused=True, device="cuda")
    replayed = copy.deepcopy(eager)
    lr = torch.tensor(1e-3, device="cuda")
    ids = torch.randint(9, (3 * 40, 4), device="cuda")
    steppers = [optimizer(layer.parameters(), lr=lr) for layer in (eager, replayed)]
    train(eager, steppers[0], ids)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        train(replayed, steppers[1], ids)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        train(replayed, steppers[1], ids)
    for _ in range(3):
        ids.random_(9)
        lr.mul_(0.5)
        train(eager, steppers[0], ids)
        graph.replay()
    assert_same_tables(replayed, eager, rtol=0, atol=0)

    ids[0, 0] = -1
    graph.replay()
    with pytest.raises(IndexError):
        rk.synchronize()
    assert_same_tables(replayed, eager, rtol=0, atol=0)
