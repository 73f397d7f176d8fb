"""Drop-in replacements for `nn.Embedding` and `nn.EmbeddingBag`."""

from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn

from rowkit.torch._autograd import embed, renorm
from rowkit.torch._backend import allocate, serves
from rowkit.torch._plan import Batch, Plan

if TYPE_CHECKING:
    from typing_extensions import Self


def weight_of(layer: Any) -> Tensor:
    """`layer.weight`, without the slow `Module.__getattr__` unless it is computed."""
    weight: Tensor | None = layer._parameters.get("weight")
    return layer.weight if weight is None else weight


def cast_weights(weights: Tensor | None, table: Tensor) -> Tensor | None:
    """Under autocast, a layer that computes per-sample weights need not give the table's dtype."""
    if weights is None or weights.dtype == table.dtype:
        return weights
    return weights.to(table.dtype) if torch.is_autocast_enabled(table.device.type) else weights


def fuse(layer: Any) -> None:
    # A fused step touches only the rows that were looked up, and so must the gradient that stands
    # in for it. DistributedDataParallel reads `sparse` to learn what to expect.
    layer.fused = layer.sparse = True


class Embedding(nn.Embedding):
    """`nn.Embedding` on rowkit's kernels.

    With `fused=True`, which implies `sparse=True`, backward makes no `.grad`, and an optimizer of
    `rowkit.torch.optim` sums the gradient and updates the table in one pass.
    """

    fused = False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        fused: bool = False,
    ) -> None:
        shape = (num_embeddings, embedding_dim)
        table = allocate(shape, device, dtype) if _weight is None else _weight.detach()
        super().__init__(
            *shape, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, table, _freeze
        )
        if _weight is None:
            self.reset_parameters()
        if fused:
            fuse(self)

    @classmethod
    def from_pretrained(cls, *args: Any, fused: bool = False, **kwargs: Any) -> "Self":
        """As `nn.Embedding.from_pretrained`, with `fused` added."""
        layer: Self = super().from_pretrained(*args, **kwargs)  # type: ignore[no-untyped-call]
        if fused:
            fuse(layer)
        return layer

    def forward(self, input: Tensor) -> Tensor:
        table = weight_of(self)
        if not serves(table, input):
            return super().forward(input)
        features = ((0, "sum", self.padding_idx),)
        plan = Plan(features, None, self.sparse, self.fused, self.scale_grad_by_freq)
        if self.max_norm is not None:
            renorm(plan, input, None, None, table, self.max_norm, self.norm_type)
        return embed(plan, input, None, None, (table,))

    def extra_repr(self) -> str:
        return super().extra_repr() + (", fused=True" if self.fused else "")


class EmbeddingBag(nn.EmbeddingBag):
    """`nn.EmbeddingBag` on rowkit's kernels. `fused` is as for `Embedding`."""

    fused = False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        fused: bool = False,
    ) -> None:
        shape = (num_embeddings, embedding_dim)
        super().__init__(
            *shape,
            max_norm,
            norm_type,
            scale_grad_by_freq,
            mode,
            sparse,
            allocate(shape, device, dtype) if _weight is None else _weight.detach(),
            include_last_offset,
            padding_idx,
        )
        if _weight is None:
            self.reset_parameters()
        if fused:
            fuse(self)

    @classmethod
    def from_pretrained(cls, *args: Any, fused: bool = False, **kwargs: Any) -> "Self":
        """As `nn.EmbeddingBag.from_pretrained`, with `fused` added."""
        layer = cast("Self", super().from_pretrained(*args, **kwargs))
        if fused:
            fuse(layer)
        return layer

    def forward(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        table = weight_of(self)
        if not (serves(table, input) or (_is_packed(input) and serves(table, input.values()))):
            return super().forward(input, offsets, per_sample_weights)
        ids, bags, bag_format, weights = as_bags(
            input, offsets, per_sample_weights, self.include_last_offset
        )
        if self.scale_grad_by_freq and self.mode == "max":
            raise ValueError("EmbeddingBag: mode 'max' does not take scale_grad_by_freq")
        features = ((0, self.mode, self.padding_idx),)
        plan = Plan(features, bag_format, self.sparse, self.fused, self.scale_grad_by_freq)
        weights = cast_weights(weights, table)
        if self.max_norm is not None:
            renorm(plan, ids, bags, weights, table, self.max_norm, self.norm_type)
        return embed(plan, ids, bags, weights, (table,))

    def extra_repr(self) -> str:
        return super().extra_repr() + (", fused=True" if self.fused else "")


def as_bags(
    ids: Tensor, offsets: Tensor | None, weights: Tensor | None, include_last_offset: bool
) -> Batch:
    """Reads the arguments of `EmbeddingBag.forward`."""
    if ids.is_nested and _is_packed(ids):
        return Batch(ids.values(), _offsets_of(ids), "offsets", _packed_weights(weights, ids))
    rank = ids.dim()
    if rank == 1 and offsets is not None:
        return Batch(ids, offsets, "offsets" if include_last_offset else "starts", weights)
    if rank == 2 and offsets is None:
        return Batch(ids, None, "rows", weights)
    raise ValueError(
        f"EmbeddingBag: input has rank {rank} and comes "
        f"{'without' if offsets is None else 'with'} offsets, "
        "expected rank 1 with offsets or rank 2 without"
    )


def _is_packed(ids: Any) -> bool:
    """Whether `ids` is a jagged tensor of bags without gaps between them."""
    is_jagged = isinstance(ids, Tensor) and ids.layout == torch.jagged
    return is_jagged and ids.dim() == 2 and ids.lengths() is None


def _offsets_of(jagged: Any) -> Tensor:
    offsets: Tensor = jagged.offsets()
    return offsets


def _packed_weights(weights: Tensor | None, ids: Tensor) -> Tensor | None:
    if weights is None:
        return None
    if weights.shape != ids.shape:
        raise ValueError(
            f"EmbeddingBag: per_sample_weights has shape {tuple(weights.shape)}, "
            f"expected the nested input's {tuple(ids.shape)}"
        )
    return weights.values()
