"""PyTorch layers, optimizers and operators that run on rowkit."""

from rowkit.torch import optim
from rowkit.torch._accelerate import accelerate
from rowkit.torch._broadcast import add, mul, tile
from rowkit.torch._clip import clip_grad_norm_
from rowkit.torch._collection import EmbeddingBagCollection, EmbeddingBagConfig
from rowkit.torch._layers import Embedding, EmbeddingBag
from rowkit.torch._sharded.checkpoint import load_checkpoint, save_checkpoint
from rowkit.torch._sharded.export import export_safetensors
from rowkit.torch._sharded.layers import (
    ShardedEmbedding,
    ShardedEmbeddingBag,
    ShardedEmbeddingBagCollection,
)

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingBagConfig",
    "ShardedEmbedding",
    "ShardedEmbeddingBag",
    "ShardedEmbeddingBagCollection",
    "accelerate",
    "add",
    "clip_grad_norm_",
    "export_safetensors",
    "load_checkpoint",
    "mul",
    "optim",
    "save_checkpoint",
    "tile",
]
