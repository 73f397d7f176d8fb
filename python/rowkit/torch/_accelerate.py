"""Moves an existing model onto rowkit's layers."""

from typing import TypeVar

from torch import nn

from rowkit.torch._layers import Embedding, EmbeddingBag, fuse

_Model = TypeVar("_Model", bound=nn.Module)

_REPLACEMENTS: dict[type, type] = {nn.Embedding: Embedding, nn.EmbeddingBag: EmbeddingBag}


def accelerate(model: _Model, *, fused: bool = False) -> _Model:
    """Turns each `nn.Embedding` and `nn.EmbeddingBag` of `model` into rowkit's, and returns it.

    Only a layer's class changes, so Parameters, tied weights, hooks and existing optimizers stay
    valid. Subclasses are left alone, since they may have a forward of their own. `fused=True`
    also fuses the layers that were rowkit's already.
    """
    for layer in model.modules():
        if type(layer) in _REPLACEMENTS:
            layer.__class__ = _REPLACEMENTS[type(layer)]
        if fused and isinstance(layer, Embedding | EmbeddingBag):
            fuse(layer)
    return model
