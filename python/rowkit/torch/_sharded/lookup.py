"""A lookup in sharded tables, as one autograd node.

Forward takes three all-to-alls: the counts, with any error; the distinct ids; their rows. Backward
takes one, of the merged gradients. In between, the plain layers' kernels run on the rows that came.
"""

import operator
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.autograd import Function

from rowkit import _core
from rowkit.torch import _plan
from rowkit.torch._autograd import deliver
from rowkit.torch._backend import has_backend, is_intercepted
from rowkit.torch._layers import cast_weights
from rowkit.torch._plan import Batch, Feature, Plan
from rowkit.torch._sharded.collectives import all_to_all, trade
from rowkit.torch._sharded.table import ShardedTable


class _Traffic(NamedTuple):
    """What a rank asks of each rank, or is asked by each."""

    # Rows, for each (rank, table).
    counts: list[int]
    # For each rank.
    ids: list[int]
    values: list[int]

    @classmethod
    def of(cls, by_rank: list[list[int]], widths: list[int]) -> "_Traffic":
        return cls(
            [count for counts in by_rank for count in counts],
            [sum(counts) for counts in by_rank],
            [sum(map(operator.mul, counts, widths)) for counts in by_rank],
        )


class _Exchange(NamedTuple):
    """A routed batch, which every rank has agreed to go on with."""

    layers: Sequence[ShardedTable]
    # For the rows that come back, as are the ids of `batch`.
    plan: Plan
    batch: Batch
    wanted_ids: Tensor
    wanted: _Traffic
    asked: _Traffic


def look_up(
    layers: Sequence[ShardedTable], features: Sequence[Feature], read: Callable[[], Batch]
) -> Tensor:
    """`read` gives the layer's input. What it raises, like a bad id, is raised on every rank."""
    run = _disable_dynamo(_look_up) if torch.compiler.is_compiling() else _look_up
    return run(layers, features, read)


def _look_up(
    layers: Sequence[ShardedTable], features: Sequence[Feature], read: Callable[[], Batch]
) -> Tensor:
    shards = [layer.shard() for layer in layers]
    if is_intercepted():
        raise RuntimeError("a sharded table cannot be traced, exported or transformed")
    if not has_backend(shards[0]):
        raise _core.DeviceError(
            f"a sharded table is on {shards[0].device}, for which rowkit has no back end"
        )
    exchange = _agree(layers, shards, features, read)
    out: Tensor = _Lookup.apply(exchange, exchange.batch.weights, *shards)
    return out


def _agree(
    layers: Sequence[ShardedTable],
    shards: Sequence[Tensor],
    features: Sequence[Feature],
    read: Callable[[], Batch],
) -> _Exchange:
    first, tables = layers[0], len(layers)
    group, ranks, device = first.sharding.group, first.sharding.ranks, shards[0].device
    try:
        batch, wanted_ids, counts = _route(layers, shards, features, read())
    except Exception as error:
        trade(group, device, [[0] * (1 + tables)] * ranks, error)
        raise
    widths = [layer.embedding_dim for layer in layers]
    shapes = f"{[layer.num_embeddings for layer in layers]} by {widths} in {shards[0].dtype}"
    stamp = zlib.crc32(shapes.encode())
    wanted = [counts[start : start + tables] for start in range(0, len(counts), tables)]
    notes = trade(group, device, [[stamp, *each] for each in wanted], None)
    if any(note[0] != stamp for note in notes):
        raise RuntimeError(
            f"this rank is looking up sharded tables of {shapes}, and another rank is not; "
            "all must make the same layers, and call them in the same order"
        )
    padding = len(wanted_ids)
    joined = [(table, mode, None if index is None else padding) for table, mode, index in features]
    return _Exchange(
        layers,
        Plan(joined, batch.bag_format, first.sparse, first.fused, False),
        batch,
        wanted_ids,
        _Traffic.of(wanted, widths),
        _Traffic.of([note[1:] for note in notes], widths),
    )


def _route(
    layers: Sequence[ShardedTable],
    shards: Sequence[Tensor],
    features: Sequence[Feature],
    batch: Batch,
) -> tuple[Batch, Tensor, list[int]]:
    """The batch with positions for its ids, the ids to send, and their counts."""
    ids, bags, bag_format, weights = batch
    edges = [layer.sharding.edges for layer in layers]
    weights = cast_weights(weights, shards[0])
    wanted_ids, positions, counts = (
        _core.route_ids(shards[0], edges[0], ids)
        if bag_format is None
        else _core.route_features(shards, edges, features, ids, bags, bag_format, weights)
    )
    return Batch(positions, bags, bag_format, weights), wanted_ids, counts


def _columns_of(rows: Tensor, shards: Sequence[Tensor]) -> list[Tensor]:
    """Each table's view of the rows that came back."""
    widths = [shard.shape[1] for shard in shards]
    views = {width: rows[:, :width] for width in set(widths)}
    return [views[width] for width in widths]


def _fetch(exchange: _Exchange, shards: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The ids that this rank was asked for, and the rows that it wanted, with one to spare."""
    layers, plan, _, wanted_ids, wanted, asked = exchange
    first = layers[0]
    group = first.sharding.group
    asked_ids = wanted_ids.new_empty(sum(asked.ids))
    all_to_all(group, asked_ids, wanted_ids, asked.ids, wanted.ids)
    if first.max_norm is not None:
        unpooled = plan._replace(bag_format=None)
        _plan.renorm(unpooled, asked_ids, None, None, shards[0], first.max_norm, first.norm_type)
    answers = _core.gather_rows(shards, asked.counts, asked_ids)
    room = _core.make_room(shards, wanted.counts)
    all_to_all(group, room[: sum(wanted.values)], answers, wanted.values, asked.values)
    if all(layer.embedding_dim == first.embedding_dim for layer in layers):
        return asked_ids, room.view(len(wanted_ids) + 1, first.embedding_dim)
    return asked_ids, _core.join_rows(shards, wanted.counts, room)


class _Lookup(Function):
    @staticmethod
    def forward(ctx: Any, exchange: _Exchange, weights: Tensor | None, *shards: Tensor) -> Tensor:
        asked_ids, rows = _fetch(exchange, shards)
        plan, (positions, bags, _, _) = exchange.plan, exchange.batch
        out = _plan.result(plan, positions, bags, weights, _columns_of(rows, shards))
        if not (ctx.needs_input_grad[1] or any(mode == "max" for _, mode, _ in plan.features)):
            # No gradient depends on their values.
            rows = rows.new_empty(()).expand(rows.shape)
        ctx.save_for_backward(positions, bags, weights, rows, asked_ids)
        ctx.kept = exchange.layers, plan, exchange.wanted, exchange.asked, shards
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("a sharded table has no second derivative; use create_graph=False")
        layers, plan, wanted, asked, shards = ctx.kept
        positions, bags, weights, rows, asked_ids = ctx.saved_tensors
        tables = _columns_of(rows, shards)
        _, needs_weights, *trained = ctx.needs_input_grad
        of_weights = (
            _plan.weights_grad(plan, grad, positions, bags, tables) if needs_weights else None
        )
        if True not in trained:
            return None, of_weights, *[None] * len(shards)

        terms: Any = _plan.table_terms(plan, grad, positions, bags, weights, tables)
        sums = _core.pack_grads(tables, wanted.counts, [term for (term,) in terms])
        arrived = _core.make_room(shards, asked.counts)[: sum(asked.values)]
        all_to_all(layers[0].sharding.group, arrived, sums, asked.values, wanted.values)
        padding = [layer.sharding.place_of(layer.padding_idx) for layer in layers]
        terms = list(zip(_core.unpack_grads(shards, asked.counts, asked_ids, arrived, padding)))
        return None, of_weights, *deliver(plan, trained, shards, terms, arrived)
