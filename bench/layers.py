"""A workload's layers in rowkit and in torch.nn, and a training step through them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import rowkit.torch as rkt
import torch
from torch import Tensor, nn

from bench.contest import Contestant
from bench.steps import LEARNING_RATE, Rule
from bench.workload import Batch, Workload

# The modes of rowkit's contestants.
DEFAULT = "default"
FUSED = "fused"

# Given where its bags end, PyTorch's kernel need not copy the offsets to append that.
SUM_BAGS: dict[str, Any] = {"mode": "sum", "include_last_offset": True, "freeze": False}

MakeOptimizer = Callable[..., torch.optim.Optimizer]


class Layers(NamedTuple):
    # Returns [batch, the tables' widths added up].
    forward: Callable[[Batch], Tensor]
    tables: Sequence[Tensor]


RULES = {
    "SGD": Rule(rkt.optim.SGD, torch.optim.SGD, 0),
    "Adagrad": Rule(rkt.optim.Adagrad, torch.optim.Adagrad, 1),
    "SparseAdam": Rule(rkt.optim.SparseAdam, torch.optim.SparseAdam, 2),
}


def rowkit_layers(work: Workload, tables: Sequence[Tensor], **options: bool) -> Layers:
    """`options` are `sparse` and `fused`."""
    if work.bag is None:
        plain = rkt.Embedding.from_pretrained(tables[0], freeze=False, **options)
        return Layers(lambda batch: plain(batch.joined.ids), [plain.weight])
    if len(tables) == 1:
        pooled = rkt.EmbeddingBag.from_pretrained(tables[0], **SUM_BAGS, **options)
        return Layers(lambda batch: pooled(*batch.joined), [pooled.weight])
    many = rkt.EmbeddingBagCollection([tuple(t.shape) for t in tables], device="meta", **options)
    for bag, table in zip(many.embedding_bags.values(), tables, strict=True):
        bag.weight = nn.Parameter(table)
    return Layers(
        lambda batch: many(batch.joined.ids, offsets=batch.joined.offsets), list(many.parameters())
    )


def torch_layers(work: Workload, tables: Sequence[Tensor], *, sparse: bool) -> Layers:
    plain = work.bag is None
    layers = [
        nn.Embedding.from_pretrained(table, freeze=False, sparse=sparse)
        if plain
        else nn.EmbeddingBag.from_pretrained(table, sparse=sparse, **SUM_BAGS)
        for table in tables
    ]

    def forward(batch: Batch) -> Tensor:
        results = [
            layer(ids) if plain else layer(ids, offsets)
            for layer, (ids, offsets) in zip(layers, batch.by_table, strict=True)
        ]
        return results[0] if len(results) == 1 else torch.cat(results, dim=1)

    return Layers(forward, [layer.weight for layer in layers])


def training_step(
    layers: Layers, make_optimizer: MakeOptimizer, grad: Tensor
) -> Callable[[Batch], tuple[Tensor, ...]]:
    """The step returns the layers' result and their updated tables."""
    optimizer = make_optimizer(layers.tables, lr=LEARNING_RATE)

    def step(batch: Batch) -> tuple[Tensor, ...]:
        result = layers.forward(batch)
        result.backward(grad)
        optimizer.step()
        optimizer.zero_grad()
        return result, *layers.tables

    return step


def rowkit_trainer(
    work: Workload, make_optimizer: MakeOptimizer, grad: Tensor, mode: str
) -> Contestant:
    layers = rowkit_layers(work, work.new_tables(), sparse=True, fused=mode == FUSED)
    return Contestant("rowkit", training_step(layers, make_optimizer, grad), mode)


def sharded_trainer(
    work: Workload, grad: Tensor, mode: str
) -> tuple[rkt.ShardedEmbeddingBagCollection, Callable[[Batch], tuple[Tensor, ...]]]:
    """This rank's shards, and a step of row-wise Adagrad, at which FBGEMM is best."""
    shapes = [(height, work.width) for height in work.heights]
    many = rkt.ShardedEmbeddingBagCollection(shapes, fused=mode == FUSED)
    layers = Layers(
        lambda batch: many(batch.joined.ids, offsets=batch.joined.offsets), list(many.parameters())
    )
    return many, training_step(layers, rkt.optim.RowwiseAdagrad, grad)


def trainers(rule: Rule, work: Workload) -> tuple[list[Contestant], Contestant]:
    """rowkit's two modes, and PyTorch. Each has its own tables and state."""
    grad = work.new_gradient()
    ours = [rowkit_trainer(work, rule.ours, grad, mode) for mode in (DEFAULT, FUSED)]
    peer = training_step(torch_layers(work, work.new_tables(), sparse=True), rule.peer, grad)
    return ours, Contestant("torch", peer)
