"""PyTorch layers, optimizers and operators that run on rowkit."""

from rowkit.torch import optim
from rowkit.torch._accelerate import accelerate
from rowkit.torch._broadcast import add, mul, tile
from rowkit.torch._clip import clip_grad_norm_
from rowkit.torch._collection import EmbeddingBagCollection, EmbeddingBagConfig
from rowkit.torch._layers import Embedding, EmbeddingBag

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingBagConfig",
    "accelerate",
    "add",
    "clip_grad_norm_",
    "mul",
    "optim",
    "tile",
]
