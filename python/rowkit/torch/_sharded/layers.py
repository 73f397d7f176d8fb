"""The sharded layers. Every rank makes the same ones, and calls them in the same order."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rowkit.torch._collection import MODES, EmbeddingBagCollection
from rowkit.torch._layers import as_bags
from rowkit.torch._plan import Batch
from rowkit.torch._sharded.lookup import look_up
from rowkit.torch._sharded.sharding import Group
from rowkit.torch._sharded.table import ShardedTable

if TYPE_CHECKING:
    from typing_extensions import Self


class ShardedEmbedding(ShardedTable):
    """`Embedding`, with its rows divided among the ranks of `process_group`.

    Each rank passes its own batch. A row's gradient is averaged over the ranks, and is sparse by
    default. `_weight` is the whole table, of which each rank copies its rows.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = True,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        fused: bool = False,
        process_group: Group = None,
    ) -> None:
        super().__init__(
            num_embeddings,
            embedding_dim,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
            fused=fused,
            whole=_weight,
            device=device,
            dtype=dtype,
            group=process_group,
        )
        self.requires_grad_(not _freeze)

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, *args: Any, **options: Any
    ) -> "Self":
        """As `Embedding.from_pretrained`. It also takes the constructor's other keywords."""
        options = {"_weight": embeddings, "_freeze": freeze, **options}
        return cls(*_shape_of(embeddings), *args, **options)

    def forward(self, input: Tensor) -> Tensor:
        # PyTorch returns the stored row at padding_idx, so that row is fetched like any other.
        return look_up((self,), ((0, "sum", None),), partial(Batch, input))


class ShardedEmbeddingBag(ShardedTable):
    """`EmbeddingBag`, sharded as `ShardedEmbedding` is."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = True,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        fused: bool = False,
        process_group: Group = None,
    ) -> None:
        if mode not in MODES:
            raise ValueError(f"ShardedEmbeddingBag: mode is {mode!r}, expected one of {MODES}")
        super().__init__(
            num_embeddings,
            embedding_dim,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
            fused=fused,
            whole=_weight,
            device=device,
            dtype=dtype,
            group=process_group,
        )
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = True,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **options: Any,
    ) -> "Self":
        """As `EmbeddingBag.from_pretrained`. It also takes the constructor's other keywords."""
        layer = cls(
            *_shape_of(embeddings),
            max_norm,
            norm_type,
            scale_grad_by_freq,
            mode,
            sparse,
            embeddings,
            include_last_offset,
            padding_idx,
            **options,
        )
        return layer.requires_grad_(not freeze)

    def forward(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        read = partial(as_bags, input, offsets, per_sample_weights, self.include_last_offset)
        return look_up((self,), ((0, self.mode, self.padding_idx),), read)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"


class ShardedEmbeddingBagCollection(EmbeddingBagCollection):
    """`EmbeddingBagCollection` of `ShardedEmbeddingBag`s, which share one set of collectives."""

    def __init__(
        self,
        tables: Iterable[Any],
        is_weighted: bool | None = None,
        device: torch.device | str | None = None,
        *,
        dtype: torch.dtype | None = None,
        sparse: bool = True,
        fused: bool = False,
        process_group: Group = None,
    ) -> None:
        self._group_while_building = process_group
        super().__init__(tables, is_weighted, device, dtype=dtype, sparse=sparse, fused=fused)
        del self._group_while_building

    def _make_bag(self, init_fn: Callable[[Tensor], Any] | None, **options: Any) -> Any:
        bag = ShardedEmbeddingBag(**options, process_group=self._group_while_building)
        if init_fn is not None:
            bag.reset_parameters(init_fn)
        return bag

    def forward(
        self,
        ids: Any,
        *,
        lengths: Tensor | None = None,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """As `EmbeddingBagCollection.forward`, for this rank's batch."""
        layers: list[Any] = list(self.embedding_bags.values())
        return look_up(layers, self._features, partial(self._read, ids, lengths, offsets, weights))


def _shape_of(embeddings: Tensor) -> tuple[int, int]:
    if embeddings.dim() != 2:
        raise ValueError(
            f"from_pretrained: embeddings has shape {tuple(embeddings.shape)}, expected rank 2"
        )
    return embeddings.shape[0], embeddings.shape[1]
