"""A lookup in sharded tables, as one autograd node.

Forward takes two all-to-alls: the requests, with any error, and the rows. Backward takes one, of
the merged gradients. In between, the plain layers' kernels run on the rows that came.
"""

import operator
import zlib
from collections.abc import Callable, Sequence
from itertools import chain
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
from rowkit.torch._sharded.collectives import all_to_all
from rowkit.torch._sharded.table import ShardedTable


class _Traffic(NamedTuple):
    """What a rank asks of each rank, or is asked by each."""

    # The rows and the words of each (rank, table).
    counts: tuple[list[int], list[int]]
    # For each rank.
    values: list[int]

    @classmethod
    def of(cls, notes: list[list[int]], widths: list[int]) -> "_Traffic":
        """Each note has a stamp, and then the rows and the words of each table."""
        rows = [note[1 : 1 + len(widths)] for note in notes]
        words = [note[1 + len(widths) :] for note in notes]
        counts = list(chain.from_iterable(rows)), list(chain.from_iterable(words))
        return cls(counts, [sum(map(operator.mul, each, widths)) for each in rows])


class _Exchange(NamedTuple):
    """A routed batch, which every rank has agreed to go on with."""

    layers: Sequence[ShardedTable]
    # For the rows that come back, as is `batch`.
    plan: Plan
    batch: Batch
    wanted: _Traffic
    asked: _Traffic
    asked_words: Tensor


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
    group = first.sharding.group
    try:
        plan, batch, words, (rows, sizes) = _route(layers, shards, features, read())
    except Exception as error:
        first.courier.fail(group, error, 1 + 2 * tables, shards[0].device)
        raise
    widths = [layer.embedding_dim for layer in layers]
    shapes = f"{[layer.num_embeddings for layer in layers]} by {widths} in {shards[0].dtype}"
    stamp = zlib.crc32(shapes.encode())
    by_rank = [slice(start, start + tables) for start in range(0, len(rows), tables)]
    sent = [[stamp, *rows[rank], *sizes[rank]] for rank in by_rank]
    notes, asked = first.courier.trade(group, sent, words, [sum(sizes[rank]) for rank in by_rank])
    if any(note[0] != stamp for note in notes):
        raise RuntimeError(
            f"this rank is looking up sharded tables of {shapes}, and another rank is not; "
            "all must make the same layers, and call them in the same order"
        )
    return _Exchange(
        layers, plan, batch, _Traffic.of(sent, widths), _Traffic.of(notes, widths), asked
    )


def _route(
    layers: Sequence[ShardedTable],
    shards: Sequence[Tensor],
    features: Sequence[Feature],
    batch: Batch,
) -> tuple[Plan, Batch, Tensor, tuple[list[int], list[int]]]:
    """The lookup to run on the rows that come back, and the words and counts that ask for them."""
    first, (ids, bags, bag_format, weights) = layers[0], batch
    edges = [layer.sharding.edges for layer in layers]
    weights = cast_weights(weights, shards[0])
    words, counts, positions, offsets, shares = (
        _core.route_ids(shards[0], edges[0], ids)
        if bag_format is None
        else _core.route_features(
            shards, edges, features, ids, bags, bag_format, weights, first.max_norm is not None
        )
    )
    if offsets is not None:
        bags, bag_format, weights = offsets, "offsets", shares
    padding = sum(counts[0])
    joined = [
        (table, mode if shares is None else "sum", None if index is None else padding)
        for table, mode, index in features
    ]
    plan = Plan(joined, bag_format, first.sparse, first.fused, False)
    return plan, Batch(positions, bags, bag_format, weights), words, counts


def _columns_of(rows: Tensor, shards: Sequence[Tensor]) -> list[Tensor]:
    """Each table's view of the rows that came back."""
    widths = [shard.shape[1] for shard in shards]
    views = {width: rows[:, :width] for width in set(widths)}
    return [views[width] for width in widths]


def _fetch(exchange: _Exchange, shards: Sequence[Tensor]) -> Tensor:
    """Answers every rank, and returns the rows that this one wanted, with one to spare."""
    layers, plan, _, wanted, asked, asked_words = exchange
    first = layers[0]
    if first.max_norm is not None:
        unpooled = plan._replace(bag_format=None)
        _plan.renorm(unpooled, asked_words, None, None, shards[0], first.max_norm, first.norm_type)
    answers = _core.answer(shards, asked.counts, asked_words)
    room: Tensor = _core.make_room(shards, wanted.counts)
    arrived = room[: sum(wanted.values)]
    all_to_all(first.sharding.group, arrived, answers, wanted.values, asked.values)
    if all(layer.embedding_dim == first.embedding_dim for layer in layers):
        return room.view(sum(wanted.counts[0]) + 1, first.embedding_dim)
    rows: Tensor = _core.join_rows(shards, wanted.counts, room)
    return rows


class _Lookup(Function):
    @staticmethod
    def forward(ctx: Any, exchange: _Exchange, weights: Tensor | None, *shards: Tensor) -> Tensor:
        rows = _fetch(exchange, shards)
        plan, (positions, bags, _, _) = exchange.plan, exchange.batch
        out = _plan.result(plan, positions, bags, weights, _columns_of(rows, shards))
        if not (ctx.needs_input_grad[1] or any(mode == "max" for _, mode, _ in plan.features)):
            # No gradient depends on their values.
            rows = rows.new_empty(()).expand(rows.shape)
        ctx.save_for_backward(positions, bags, weights, rows, exchange.asked_words)
        ctx.kept = exchange.layers, plan, exchange.wanted, exchange.asked, shards
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("a sharded table has no second derivative; use create_graph=False")
        layers, plan, wanted, asked, shards = ctx.kept
        positions, bags, weights, rows, asked_words = ctx.saved_tensors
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
        terms = list(zip(_core.unpack_grads(shards, asked.counts, asked_words, arrived, padding)))
        return None, of_weights, *deliver(plan, trained, shards, terms, arrived)
