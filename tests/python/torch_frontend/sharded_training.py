"""Scenarios of training with sharded tables. Each takes the device, and runs on every rank."""

import contextlib
import copy
import itertools
from unittest import mock

import pytest
import rowkit.torch as rt
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from .sharded_support import (
    HEIGHTS,
    OPTIMIZERS,
    PATHS,
    TABLES,
    Model,
    assert_holds_its_part,
    copy_of,
    draw_bags,
    draw_batches,
    here,
    is_unchanged,
    joined_loss,
    twins,
)

SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


@scenario
def training_under_ddp_equals_one_process(device):
    rank, ranks = here()
    for path, make in itertools.product(PATHS, OPTIMIZERS):
        sharded, plain = twins(device, **path)
        wrapped = DistributedDataParallel(sharded)
        assert_holds_its_part(sharded, plain, rtol=0, atol=0)
        ours, theirs = (make(model.parameters(), lr=0.01) for model in (sharded, plain))
        for empty_rank in (None, ranks - 1):
            ours.zero_grad()
            theirs.zero_grad()
            for context in (wrapped.no_sync, contextlib.nullcontext):
                batches = draw_batches(empty_rank)
                with context():
                    wrapped(*batches[rank]).backward()
                joined_loss(plain, batches).backward()
            assert (sharded.tables[0].weight.grad is None) == ("fused" in path)
            ours.step()
            theirs.step()
        assert_holds_its_part(sharded, plain)


def compare_layers(device, ours, theirs, draw):
    """`draw` gives one rank's arguments. A float one gets a gradient."""
    rank, ranks = here()
    inputs = [draw() for _ in range(ranks)]
    own = [x.detach().to(device).requires_grad_(x.requires_grad) for x in inputs[rank]]
    out, outs = ours(*own), [theirs(*each) for each in inputs]
    torch.testing.assert_close(out.cpu(), outs[rank])
    out.square().sum().backward()
    sum(each.square().sum() for each in outs).backward()
    want = theirs.weight.grad.to_dense()[list(ours.rows)] / ranks
    torch.testing.assert_close(ours.weight.grad.to_dense().cpu(), want)
    for got, given in zip(own, inputs[rank], strict=True):
        if given.requires_grad:
            torch.testing.assert_close(got.grad.cpu(), given.grad)


@scenario
def embedding_takes_pytorchs_arguments(device):
    table = torch.randn(11, 5)
    for options in ({}, {"padding_idx": -2}, {"max_norm": 1.5, "norm_type": 1}):
        ours = rt.ShardedEmbedding.from_pretrained(table.to(device), False, **options)
        theirs = nn.Embedding.from_pretrained(table.clone(), False, **options)
        compare_layers(device, ours, theirs, lambda: [torch.randint(11, (4, 2, 3)).int().mT])
        assert ours.weight.grad.is_coalesced()
        assert_holds_its_part(ours, theirs)
    assert not rt.ShardedEmbedding.from_pretrained(table).weight.requires_grad


@scenario
def bag_takes_pytorchs_arguments(device):
    table = torch.randn(11, 5)

    def ragged(*offsets):
        return [torch.randint(11, (9,)), torch.tensor(offsets)]

    cases = [
        ({}, lambda: [torch.randint(11, (4, 3))]),
        ({"mode": "max", "padding_idx": 3}, lambda: ragged(0, 0, 4)),
        ({"mode": "mean", "padding_idx": -1}, lambda: ragged(0, 2, 9)),
        ({"include_last_offset": True, "max_norm": 1.0}, lambda: ragged(0, 2, 9)),
        ({"mode": "sum"}, lambda: [*ragged(0, 5), torch.randn(9, requires_grad=True)]),
    ]
    for options, draw in cases:
        ours = rt.ShardedEmbeddingBag.from_pretrained(table, False, **options, device=device)
        theirs = nn.EmbeddingBag.from_pretrained(table.clone(), False, **options)
        compare_layers(device, ours, theirs, draw)


@scenario
def a_shard_that_nobody_asks_counts_its_steps(device):
    for path in PATHS[1:]:
        plain = rt.Embedding(9, 2, sparse=True)
        sharded = rt.ShardedEmbedding(9, 2, _weight=plain.weight, device=device, **path)
        for layer in (sharded, plain):
            optimizer = rt.optim.SparseAdam(layer.parameters(), lr=0.1)
            for row in (0, 1, 8):
                optimizer.zero_grad()
                layer(torch.tensor([row], device=layer.weight.device)).sum().backward()
                optimizer.step()
        assert_holds_its_part(sharded, plain)


@scenario
def sixteen_bit_shards_round_as_the_whole_table_does(device):
    ids = torch.arange(12, device=device).repeat(3)
    for dtype, path in itertools.product((torch.bfloat16, torch.float16), PATHS[1:]):
        plain = rt.Embedding(12, 40, device=device, dtype=dtype, **path)
        sharded = rt.ShardedEmbedding(12, 40, _weight=plain.weight, **path)
        for layer in (sharded, plain):
            optimizer = rt.optim.SGD(layer.parameters(), lr=1e-4, seed=5)
            for _ in range(2):
                layer(ids).sum().backward()
                optimizer.step()
        assert_holds_its_part(sharded, plain.cpu(), rtol=0, atol=0)


@scenario
def a_frozen_table_stays_as_it_is(device):
    tables = rt.ShardedEmbeddingBagCollection([(9, 2), (9, 2)], device=device, fused=True)
    frozen, trained = tables.embedding_bags.values()
    frozen.requires_grad_(False)
    optimizer = rt.optim.SGD(tables.parameters(), lr=1)
    before = copy_of(tables)
    tables(torch.arange(9, device=device).repeat(2, 1)).sum().backward()
    optimizer.step()
    assert torch.equal(frozen.weight, before[0])
    torch.testing.assert_close(trained.weight, before[1] - 1)


@scenario
def the_clipped_norm_is_global(device):
    rank, _ = here()
    for path, norm_type in itertools.product(PATHS, (2, 1, float("inf"))):
        sharded, plain = twins(device, **path)
        wrapped = DistributedDataParallel(sharded)
        optimizers = [rt.optim.SGD(model.parameters(), lr=1) for model in (sharded, plain)]
        batches = draw_batches()
        wrapped(*batches[rank]).backward()
        joined_loss(plain, batches).backward()
        ours, theirs = (
            rt.clip_grad_norm_(m.parameters(), 0.1, norm_type) for m in (wrapped, plain)
        )
        assert theirs > 0.1
        torch.testing.assert_close(ours.cpu(), theirs)
        for optimizer in optimizers:
            optimizer.step()
        assert_holds_its_part(sharded, plain)


@scenario
def an_overflow_in_one_shard_skips_the_step_on_all(device):
    rank, _ = here()
    cases = [(path, rt.optim.SGD) for path in PATHS] + [({}, torch.optim.SGD)]
    for (path, make), unscales_first in itertools.product(cases, (False, True)):
        layer = rt.ShardedEmbedding(9, 2, device=device, **path)
        optimizer = make(layer.parameters(), lr=1)
        scaler = torch.amp.GradScaler(device, init_scale=8)
        before = layer.weight.detach().clone()
        for last, scale, moved in ((float("inf"), 4, 0), (1, 4, 1)):
            optimizer.zero_grad()
            factors = torch.ones(9, 1, device=device)
            factors[8] = last if rank == 0 else 1
            scaler.scale((layer(torch.arange(9, device=device)) * factors).sum()).backward()
            if unscales_first:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            assert scaler.get_scale() == scale
            torch.testing.assert_close(layer.weight, before - moved)


@scenario
def bad_input_on_one_rank_raises_on_all(device):
    rank, ranks = here()

    def put(*values):
        return torch.tensor(values, device=device)

    single = rt.ShardedEmbedding(9, 2, max_norm=0.01, device=device)
    bag = rt.ShardedEmbeddingBag(9, 2, mode="sum", device=device)
    many = rt.ShardedEmbeddingBagCollection([(9, 2), (3, 1)], device=device)
    good = put([0, 1], [2, 2])
    cases = [
        (
            single,
            [put([0, 1], [9, 2])],
            IndexError,
            r"ids\[1, 0\] is 9, outside the table's 9 rows",
        ),
        (single, [put(-1)], IndexError, r"ids\[0\] is -1"),
        (single, [put(0.5)], TypeError, "ids is float32"),
        (single, [None], TypeError, "ids is of type NoneType"),
        (single, [put(0).view((1,) * 8)], ValueError, "rank 8"),
        (bag, [put(0, 1), put(0, 3)], ValueError, r"offsets\[1\] is 3"),
        (bag, [put(0, 1)], ValueError, "without offsets"),
        (bag, [good, None, put(1.0)], ValueError, "weights has shape"),
        (bag, [good, None, good.double()], TypeError, "weights is float64"),
        (many, [put([8], [3])], IndexError, "outside the table's 3 rows"),
        (many, [put([0], [0], [0])], ValueError, "3 bags"),
        (many, [put(0, 1)], ValueError, "needs lengths or offsets"),
    ]
    for culprit, (layer, bad, error, words) in zip(itertools.cycle(range(ranks)), cases):
        before = copy_of(layer)
        with pytest.raises(error, match=words) as raised:
            layer(*bad) if rank == culprit else layer(good)
        assert (f"on rank {culprit}" in str(raised.value)) == (rank != culprit)
        assert is_unchanged(layer, before)
    assert many(good).shape == (1, 3)


def traffic_of(layer, *args, **kwargs):
    """Runs forward and backward. The result, and each all-to-all's (received, sent) sizes."""
    send = distributed.all_to_all_single
    with mock.patch.object(distributed, "all_to_all_single", wraps=send) as spy:
        out = layer(*args, **kwargs)
        out.sin().sum().backward()
    return out, [(call.args[0].numel(), call.args[1].numel()) for call in spy.call_args_list]


@scenario
def each_distinct_row_travels_once_in_three_collectives(device):
    tables = rt.ShardedEmbeddingBagCollection(TABLES, device=device)
    ids = torch.tensor([[1, 1, 9], [1, 10, 9], [0, 0, 0], [299, 5, 5]], device=device)
    values = 2 * 4 + 1 + 2 * 17
    _, (_, asked, rows, grads) = traffic_of(tables, ids)
    assert (asked[1], rows[0], grads[1]) == (5, values, values)
    # Now there is room for the ids beside their counts.
    assert traffic_of(tables, ids)[1][1:] == [rows, grads]


@scenario
def batches_may_grow_and_shrink_on_any_rank(device):
    rank, ranks = here()
    table = torch.randn(5000, 2)
    layer = rt.ShardedEmbedding.from_pretrained(table, device=device)
    for _ in range(30):
        sizes = torch.tensor([0, 1, 90, 100, 100, 100, 3000])[torch.randint(7, (ranks,))]
        ids = [torch.randint(5000, (size,)) for size in sizes][rank]
        assert torch.equal(layer(ids.to(device)).cpu(), table[ids])


@scenario
def owners_sum_long_bags(device):
    rank, ranks = here()

    def config(height, width, pooling, **options):
        return rt.EmbeddingBagConfig(height, width, pooling=pooling, **options)

    shared = config(3000, 64, "sum", feature_names=["a", "b"], padding_idx=2999)
    short = config(7, 3, "sum", padding_idx=0)
    cases = [
        ([short, shared], torch.float32, True),
        (
            [config(3000, 64, "mean", padding_idx=0), short, config(2000, 80, "sqrt")],
            torch.float64,
            True,
        ),
        ([config(3000, 64, "mean"), shared, config(3000, 64, "max")], torch.float64, True),
        ([config(3000, 64, "max")], torch.float32, False),
        ([shared], torch.bfloat16, False),
    ]
    for configs, dtype, are_summed in cases:
        plain = rt.EmbeddingBagCollection(configs, dtype=dtype)
        sharded = rt.ShardedEmbeddingBagCollection(configs, device=device, dtype=dtype)
        sharded.load_state_dict(plain.state_dict())
        heights = [c.num_embeddings for c in configs for _ in c.feature_names or [""]]
        # Rank 1 has short bags, and so asks for rows.
        batches = [draw_bags(heights, 40, 4 if each == 1 else 80) for each in range(ranks)]
        for ids, _ in batches:
            ids[::9] = 0
        ids, lengths = batches[rank]
        narrow = torch.int32 if dtype == torch.float32 else torch.int64
        out, traffic = traffic_of(sharded, ids.to(device, narrow), lengths=lengths.to(device))
        outs = [plain(ids, lengths=lengths) for ids, lengths in batches]
        torch.testing.assert_close(out.cpu(), outs[rank])
        if device == "cpu" and rank != 1:
            counts = lengths.view(len(heights), -1).sum(1).tolist()
            parts = iter(ids.split(counts))
            distinct = sum(
                len(torch.cat([next(parts) for _ in c.feature_names or [""]]).unique())
                * c.embedding_dim
                for c in configs
            )
            assert (traffic[-1][1] < 0.9 * distinct) == are_summed
        (sum(each.sin().sum() for each in outs) / ranks).backward()
        tolerance = {torch.float32: 1e-3, torch.float64: 1e-9, torch.bfloat16: 0.1}[dtype]
        for ours, theirs in zip(sharded.embedding_bags.values(), plain.parameters(), strict=True):
            want = theirs.grad.to_dense()[list(ours.rows)]
            got = ours.weight.grad.to_dense().cpu()
            torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)


@scenario
def runs_repeat_bit_for_bit(device):
    def run():
        torch.manual_seed(0)
        tables = rt.ShardedEmbeddingBagCollection(TABLES, device=device, fused=True)
        optimizer = rt.optim.Adagrad(tables.parameters(), lr=0.1)
        torch.manual_seed(here()[0])
        for _ in range(3):
            optimizer.zero_grad()
            ids, lengths = draw_bags(HEIGHTS, 500)
            tables(ids.to(device), lengths=lengths.to(device)).sin().sum().backward()
            optimizer.step()
        return tables

    assert is_unchanged(run(), copy_of(run()))


@scenario
def copies_and_conversions_stay_sharded(device):
    rank, _ = here()
    _, plain = twins(device)
    with torch.device("meta"):
        late, assigned = Model(True).double(), Model(True).double()
    late.to_empty(device=device).load_state_dict(plain.state_dict())
    assigned.load_state_dict(copy.deepcopy(plain).to(device).state_dict(), assign=True)
    batch = draw_batches()[rank]
    for model in (late, assigned, copy.deepcopy(late)):
        wrapped = DistributedDataParallel(model)
        assert_holds_its_part(model, plain, rtol=0, atol=0)
        torch.testing.assert_close(wrapped(*batch).cpu(), plain(*batch))


@scenario
def recomputed_and_compiled_models_give_the_same_gradient(device):
    layer = rt.ShardedEmbeddingBag(9, 2, mode="max", device=device)
    ids = torch.randint(9, (here()[1], 4, 3), device=device)[here()[0]]

    def loss(ids):
        return layer(ids).sin().sum()

    want = torch.autograd.grad(loss(ids), layer.weight)[0].to_dense()
    for run in (
        lambda ids: checkpoint(loss, ids, use_reentrant=False),
        torch.compile(loss, backend="eager"),
    ):
        layer.zero_grad()
        run(ids).backward()
        assert torch.equal(layer.weight.grad.to_dense(), want)
