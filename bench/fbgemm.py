"""FBGEMM's table-batched layers on CPU, as peers.

Each gets int32 ids, all tables in one layer, and its default bounds checks. Its own buffers would
lie in small pages, so it is given ones like the other contestants'. `fbgemm_gpu` is imported late,
since only the environment of `bench.elsewhere` has it.
"""

import importlib.metadata
import importlib.util
import os
from collections.abc import Sequence

import numpy as np
import torch

from bench import cpuinfo
from bench.data import F32, empty
from bench.layers import Layers
from bench.steps import LEARNING_RATE
from bench.workload import Workload


def is_installed() -> bool:
    return importlib.util.find_spec("fbgemm_gpu") is not None


def describe() -> str:
    fbgemm, torchrec = map(importlib.metadata.version, ("fbgemm-gpu-cpu", "torchrec"))
    return f"{fbgemm}, beside TorchRec {torchrec} and PyTorch {torch.__version__}"


def state_width(work: Workload, optimizer: str) -> int:
    """The values of state for each row."""
    return {"EXACT_SGD": 0, "EXACT_ROWWISE_ADAGRAD": 1, "EXACT_ADAGRAD": work.width}[optimizer]


def training_layers(work: Workload, optimizer: str = "EXACT_SGD") -> Layers:
    """Its backward pass updates its tables. `optimizer` is an `OptimType`."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

    widths = {"weights": work.width, "momentum1": state_width(work, optimizer)}
    buffers = {
        name: empty([sum(work.heights) * width], F32).torch.zero_()
        for name, width in widths.items()
        if width
    }
    layer = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(n, work.width, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU) for n in work.heights],
        optimizer=tbe.OptimType[optimizer],
        learning_rate=LEARNING_RATE,
        preallocated_host_buffers=buffers,
    )
    return as_layers(work, layer, layer.split_embedding_weights())


def serving_layers(work: Workload) -> Layers:
    """Its layer for inference, with float32 tables."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_inference as tbe

    # Read at its first call. By default it takes one thread.
    os.environ.setdefault("FBGEMM_TBE_MAX_NUM_THREADS", str(torch.get_num_threads()))
    os.environ.setdefault("FBGEMM_TBE_MIN_TABLES_PER_THREAD", "1")
    float32, host = tbe.SparseType.FP32, tbe.EmbeddingLocation.HOST
    layer = tbe.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", n, work.width, float32, host) for n in work.heights],
        device="cpu",
        output_dtype=float32,
    )
    layer.initialize_weights()
    layer.weights_host = empty(layer.weights_host.shape, np.dtype(np.uint8)).torch
    tables = [rows.view(torch.float32) for rows, _ in layer.split_embedding_weights()]
    return as_layers(work, layer, tables)


def expect_vector_kernels() -> None:
    if torch.backends.cpu.get_cpu_capability().startswith("AVX") and not cpuinfo.fbgemm_sees_avx2():
        raise RuntimeError("FBGEMM would run its scalar kernels; see bench/cpuinfo.py")


def as_layers(work: Workload, layer: torch.nn.Module, tables: Sequence[torch.Tensor]) -> Layers:
    """Fills `tables`, which are views of the layer's, with the workload's values."""
    expect_vector_kernels()
    for table, values in zip(tables, work.new_tables(), strict=True):
        table.copy_(values)
    return Layers(lambda batch: layer(*batch.narrow), tables)
