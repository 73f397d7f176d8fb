"""Many pooled tables behind one call."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rowkit.torch._autograd import embed
from rowkit.torch._backend import serves
from rowkit.torch._layers import EmbeddingBag, cast_weights, weight_of
from rowkit.torch._plan import BagFormat, Batch, Feature, Plan

_NAME = "EmbeddingBagCollection"
MODES = ("sum", "mean", "sqrt", "max")
# By the names in TorchRec's DataType. Its default, FP32, is taken as no choice.
_DTYPES = {"FP32": None, "FP16": torch.float16, "BF16": torch.bfloat16}


@dataclass
class EmbeddingBagConfig:
    """One table of a collection. Without `feature_names` it has one feature, named as itself."""

    num_embeddings: int
    embedding_dim: int
    name: str = ""
    feature_names: Sequence[str] = ()
    pooling: str = "sum"
    padding_idx: int | None = None


class EmbeddingBagCollection(nn.Module):
    """Pools every feature from its table, and returns the results side by side.

    `tables` holds `EmbeddingBagConfig`s, TorchRec's, or `(num_embeddings, embedding_dim)` pairs.
    `is_weighted=True` demands weights; `False` ignores those of a keyed input, as TorchRec does.
    `feature_names` lists the features in the order of the result's columns.
    """

    def __init__(
        self,
        tables: Iterable[Any],
        is_weighted: bool | None = None,
        device: torch.device | str | None = None,
        *,
        dtype: torch.dtype | None = None,
        sparse: bool = True,
        fused: bool = False,
    ) -> None:
        super().__init__()
        self.is_weighted = is_weighted
        self.embedding_bags = nn.ModuleDict()
        self.feature_names: list[str] = []
        self._features: list[Feature] = []
        for index, given in enumerate(tables):
            config = EmbeddingBagConfig(*given) if isinstance(given, tuple | list) else given
            name = getattr(config, "name", "") or f"table_{index}"
            if name in self.embedding_bags:
                raise ValueError(f"{_NAME}: two tables are named {name!r}")
            if "." in name or hasattr(self.embedding_bags, name):
                raise ValueError(f"{_NAME}: {name!r} cannot name a table in an nn.ModuleDict")
            options = _bag_options(config, dtype)
            bag = self.embedding_bags[name] = self._make_bag(
                getattr(config, "init_fn", None),
                device=device,
                sparse=sparse,
                fused=fused,
                **options,
            )
            names = getattr(config, "feature_names", ()) or [name]
            for feature in [names] if isinstance(names, str) else names:
                self.feature_names.append(feature)
                self._features.append((index, bag.mode, bag.padding_idx))
        if not self._features:
            raise ValueError(f"{_NAME}: tables is empty, expected at least one table")

    def _make_bag(self, init_fn: Callable[[Tensor], Any] | None, **options: Any) -> Any:
        bag = EmbeddingBag(**options)
        if init_fn is not None:
            with torch.no_grad():
                init_fn(bag.weight)
        return bag

    def forward(
        self,
        ids: Any,
        *,
        lengths: Tensor | None = None,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Returns [batch, the features' widths added up].

        `ids` holds all bags of the first feature, then all of the second, and so on. They are cut
        by `lengths`, by `offsets` (one entry more, from 0 to `len(ids)`), or by being the rows of
        two-dimensional ids. Or `ids` is a `KeyedJaggedTensor`, with its keys in any order.
        """
        ids, bags, bag_format, weights = self._read(ids, lengths, offsets, weights)
        layers: list[Any] = list(self.embedding_bags.values())
        tables = [weight_of(layer) for layer in layers]
        weights = cast_weights(weights, tables[0])
        first = layers[0]
        if not serves(tables[0], ids):
            return self._pool_with_pytorch(layers, ids, bags, bag_format, weights)
        plan = Plan(self._features, bag_format, first.sparse, first.fused, False)
        return embed(plan, ids, bags, weights, tables)

    def _read(
        self, ids: Any, lengths: Tensor | None, offsets: Tensor | None, weights: Tensor | None
    ) -> Batch:
        if not isinstance(ids, Tensor):
            if lengths is not None or offsets is not None or weights is not None:
                raise ValueError(f"{_NAME}: a keyed input brings its own lengths and weights")
            ids, lengths, weights = self._unpack(ids)
        if self.is_weighted is not None and self.is_weighted != (weights is not None):
            came = "no weights came" if weights is None else "weights came"
            raise ValueError(f"{_NAME}: is_weighted is {self.is_weighted}, but {came}")
        return Batch(ids, *_bags(ids, lengths, offsets), weights)

    def _unpack(self, keyed: Any) -> tuple[Tensor, Tensor, Tensor | None]:
        """The ids, lengths and weights of a keyed input, in the order of `feature_names`."""
        if not hasattr(keyed, "keys") or not hasattr(keyed, "lengths"):
            raise TypeError(
                f"{_NAME}: ids is a {type(keyed).__name__}, "
                "expected a tensor or a KeyedJaggedTensor"
            )
        if hasattr(keyed, "variable_stride_per_key") and keyed.variable_stride_per_key():
            raise ValueError(f"{_NAME}: the keys have batches of different sizes")
        keys, ids, lengths = list(keyed.keys()), keyed.values(), keyed.lengths()
        weights = None if self.is_weighted is False else keyed.weights_or_none()
        if keys == self.feature_names:
            return ids, lengths, weights
        if missing := [name for name in self.feature_names if name not in keys]:
            raise ValueError(f"{_NAME}: the input lacks the features {missing}; it has {keys}")
        order = [keys.index(name) for name in self.feature_names]
        lengths, counts = _by_feature(ids, lengths, len(keys))

        def reordered(values: Tensor) -> Tensor:
            parts = torch.split(values, counts)
            return torch.cat([parts[i] for i in order])

        return (
            reordered(ids),
            lengths[order].flatten(),
            None if weights is None else reordered(weights),
        )

    def _pool_with_pytorch(
        self,
        layers: Sequence[EmbeddingBag],
        ids: Tensor,
        bags: Tensor | None,
        bag_format: BagFormat | None,
        weights: Tensor | None,
    ) -> Tensor:
        if bags is None:
            lengths = ids.new_full(ids.shape[:1], ids.shape[1])
        else:
            lengths = bags.diff() if bag_format == "offsets" else bags
        ids = ids.flatten()
        lengths, counts = _by_feature(ids, lengths, len(self._features))
        starts = (lengths.cumsum(1) - lengths).to(ids.dtype)
        id_parts = torch.split(ids, counts)
        weight_parts = None if weights is None else torch.split(weights.flatten(), counts)
        pooled = [
            layers[index](id_parts[i], starts[i], None if weight_parts is None else weight_parts[i])
            for i, (index, _, _) in enumerate(self._features)
        ]
        return torch.cat(pooled, dim=1)


def _bag_options(config: Any, dtype: torch.dtype | None) -> dict[str, Any]:
    """What a table's config says of its layer's arguments."""
    mode = _name_of(getattr(config, "pooling", "sum")).lower()
    if mode not in MODES:
        raise ValueError(f"{_NAME}: pooling is {mode!r}, expected one of {MODES}")
    data_type = _name_of(getattr(config, "data_type", "FP32"))
    if data_type not in _DTYPES:
        raise TypeError(f"{_NAME}: data_type is {data_type}, expected one of {tuple(_DTYPES)}")
    return {
        "num_embeddings": config.num_embeddings,
        "embedding_dim": config.embedding_dim,
        "mode": mode,
        "padding_idx": getattr(config, "padding_idx", None),
        "dtype": dtype or _DTYPES[data_type],
    }


def _name_of(choice: Any) -> str:
    """A string as it is, or the name of an enum's member."""
    return str(getattr(choice, "name", choice))


def _bags(
    ids: Tensor, lengths: Tensor | None, offsets: Tensor | None
) -> tuple[Tensor | None, BagFormat]:
    if lengths is not None and offsets is not None:
        raise ValueError(f"{_NAME}: both lengths and offsets came, expected one of them")
    if lengths is not None:
        return lengths, "lengths"
    if offsets is not None:
        return offsets, "offsets"
    if ids.dim() != 2:
        raise ValueError(f"{_NAME}: ids has rank {ids.dim()}, so it needs lengths or offsets")
    return None, "rows"


def _by_feature(ids: Tensor, lengths: Tensor, features: int) -> tuple[Tensor, list[int]]:
    """`lengths` as [features, batch], and each feature's count of ids."""
    if lengths.numel() % features != 0:
        raise ValueError(f"{_NAME}: {lengths.numel()} bags do not divide among {features} features")
    lengths = lengths.reshape(features, lengths.numel() // features)
    if lengths.is_meta:
        return lengths, [len(ids)] + [0] * (features - 1)
    counts: list[int] = lengths.sum(1).tolist()
    if not torch.compiler.is_compiling() and (sum(counts) != len(ids) or min(counts) < 0):
        raise ValueError(f"{_NAME}: the features' lengths add up to {counts}, for {len(ids)} ids")
    return lengths, counts
