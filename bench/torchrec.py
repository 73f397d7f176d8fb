"""TorchRec's shardings of a workload's tables on Gloo, as peers.

Each has FBGEMM's fused kernels, int32 ids, and the update in its backward pass. `torchrec` is
imported late, since only the environment of `bench.elsewhere` has it.
"""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed

from bench import fbgemm
from bench.steps import LEARNING_RATE
from bench.workload import Batch, Workload

SHARDINGS = ("row-wise", "table-wise", "column-wise")

# Fills a part of a table, given the table's number and the part's first row and column.
Fill = Callable[[Tensor, int, int, int], None]


def names(work: Workload) -> list[str]:
    return [f"t{index}" for index in range(len(work.heights))]


def keyed(work: Workload, batch: Batch) -> Any:
    from torchrec import KeyedJaggedTensor

    ids, offsets = batch.narrow
    return KeyedJaggedTensor(names(work), ids, lengths=offsets.diff(), offsets=offsets).sync()


def sharded_layers(work: Workload, sharding: str, fill: Fill) -> Callable[[Any], Any]:
    """They take what `keyed` gives, return a KeyedTensor, and train with row-wise Adagrad."""
    import torchrec
    from torch.distributed.optim import _apply_optimizer_in_backward
    from torchrec.distributed import DistributedModelParallel, sharding_plan
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
    from torchrec.distributed.types import ShardingPlan

    # Notices of deprecated functions that it calls.
    warnings.filterwarnings("ignore", category=FutureWarning)
    logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)
    ranks = distributed.get_world_size()
    configs = [
        torchrec.EmbeddingBagConfig(height, work.width, name, feature_names=[name])
        for name, height in zip(names(work), work.heights, strict=True)
    ]
    tables = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    _apply_optimizer_in_backward(
        torchrec.optim.RowWiseAdagrad, tables.parameters(), {"lr": LEARNING_RATE, "eps": 1e-8}
    )
    place = {
        "row-wise": lambda _: sharding_plan.row_wise(compute_kernel="fused"),
        "table-wise": lambda index: sharding_plan.table_wise(index % ranks, compute_kernel="fused"),
        "column-wise": lambda _: sharding_plan.column_wise([*range(ranks)], compute_kernel="fused"),
    }[sharding]
    sharder = EmbeddingBagCollectionSharder()
    plan = sharding_plan.construct_module_sharding_plan(
        tables,
        {name: place(index) for index, name in enumerate(names(work))},
        sharder,
        local_size=ranks,
        world_size=ranks,
        device_type="cpu",
    )
    model = DistributedModelParallel(
        tables, device=torch.device("cpu"), plan=ShardingPlan({"": plan}), sharders=[sharder]
    )
    fbgemm.expect_vector_kernels()
    state = model.state_dict()
    for index, name in enumerate(names(work)):
        for part in state[f"embedding_bags.{name}.weight"].local_shards():
            fill(part.tensor.detach(), index, *part.metadata.shard_offsets)
    return lambda batch: model(batch).wait()


def in_order(work: Workload, result: Any) -> Tensor:
    """The layers leave the tables' columns in the order of their ranks."""
    return torch.cat([result[name] for name in names(work)], dim=1)
