"""What the sharded layers share: one rank's rows, their initial values and their state dict."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rowkit.torch._backend import allocate
from rowkit.torch._sharded import hooks
from rowkit.torch._sharded.courier import Courier
from rowkit.torch._sharded.sharding import Group, Sharding, sharding_of
from rowkit.torch._sharded.state import distribute, own_rows

# Initial values are drawn in blocks of about this many, each from a seed of its own.
_BLOCK_VALUES = 1 << 18


class ShardedTable(nn.Module):
    """`weight` has this rank's `rows` of a [num_embeddings, embedding_dim] table.

    It is no `nn.Embedding`, as code that finds one takes `weight` for the whole table.
    """

    weight: nn.Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        padding_idx: int | None,
        max_norm: float | None,
        norm_type: float,
        scale_grad_by_freq: bool,
        sparse: bool,
        fused: bool,
        whole: Tensor | None,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
        group: Group,
    ) -> None:
        super().__init__()
        name, shape = type(self).__name__, (num_embeddings, embedding_dim)
        if min(shape) < 0:
            raise ValueError(f"{name}: the table's shape is {shape}, expected no negative entry")
        if scale_grad_by_freq:
            raise ValueError(f"{name}: scale_grad_by_freq is not supported")
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(
                f"{name}: padding_idx is {padding_idx}, outside the table's {num_embeddings} rows"
            )
        if whole is not None and whole.shape != shape:
            raise ValueError(f"{name}: _weight has shape {tuple(whole.shape)}, expected {shape}")
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.sparse, self.fused = sparse or fused, fused
        self.sharding = Sharding.over(group, num_embeddings)
        self.courier = Courier(self.sharding.ranks)
        hooks.install()

        if whole is not None:
            device, dtype = whole.device if device is None else device, dtype or whole.dtype
        self.weight = nn.Parameter(allocate((len(self.rows), embedding_dim), device, dtype))
        self._mark_shard()
        if whole is None:
            self.reset_parameters()
        else:
            self.weight.detach().copy_(own_rows("_weight", whole.detach(), self.sharding))

    @property
    def rows(self) -> range:
        """The rows of the whole table that `weight` holds."""
        return self.sharding.rows

    def shard(self) -> Tensor:
        """`weight`, once it is known to be the shard that the other ranks take it for."""
        weight = self._parameters.get("weight")
        sharding = None if weight is None else sharding_of(weight)
        if weight is None or (sharding is not self.sharding and sharding != self.sharding):
            raise RuntimeError(
                f"{type(self).__name__}: weight has been replaced, as FSDP and parametrizations "
                "do; to set its values, use load_state_dict or reset_parameters"
            )
        return weight

    @torch.no_grad()
    def reset_parameters(self, init_fn: Callable[[Tensor], object] = nn.init.normal_) -> None:
        """Fills the table by calling `init_fn` on blocks of rows, and zeroes the padding row.

        It takes one number from the CPU's generator. Ranks that have the same seed make the same
        table however many they are, and no two shards are alike.
        """
        seed = int(torch.randint(1 << 62, (), device="cpu"))
        shard, rows = self.shard(), self.rows
        if shard.is_meta or not rows:
            return
        each = max(1, _BLOCK_VALUES // max(1, self.embedding_dim))
        generator = (
            torch.cuda.default_generators[shard.device.index]
            if shard.is_cuda
            else torch.default_generator
        )
        room = shard.new_empty(min(each, self.num_embeddings), self.embedding_dim)
        before = generator.get_state()
        try:
            for start in range(rows.start - rows.start % each, rows.stop, each):
                generator.manual_seed(seed + start // each)
                block = room[: self.num_embeddings - start]
                init_fn(block)
                ours = block[max(0, rows.start - start) : rows.stop - start]
                shard.narrow(0, max(0, start - rows.start), len(ours)).copy_(ours)
        finally:
            generator.set_state(before)
        if (padding := self.sharding.place_of(self.padding_idx)) is not None:
            shard[padding] = 0

    def extra_repr(self) -> str:
        options = {"padding_idx": self.padding_idx, "max_norm": self.max_norm}
        shown = "".join(f", {name}={value}" for name, value in options.items() if value is not None)
        shown += ", fused=True" if self.fused else ""
        return f"{self.num_embeddings}, {self.embedding_dim}, rows={self.rows}{shown}"

    # Each of the next three can leave a new Parameter in the place of the shard.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.shard()
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._mark_shard()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if (here := Sharding.over(self.sharding.group, self.num_embeddings)) != self.sharding:
            raise RuntimeError(
                f"{type(self).__name__}: the saved layer has the rows {self.rows}, "
                f"but this rank holds {here.rows}; use rowkit.torch.save_checkpoint"
            )
        hooks.install()
        self._mark_shard()

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        key = f"{prefix}weight"
        if isinstance(whole := state_dict.get(key), Tensor):
            rows = own_rows(key, whole.detach(), self.sharding)
            # A view would keep the whole table alive.
            is_kept = metadata.get("assign_to_params_buffers", False)
            state_dict = {**state_dict, key: rows.clone() if is_kept else rows}
        super()._load_from_state_dict(state_dict, prefix, metadata, *rest)
        self._mark_shard()

    def _mark_shard(self) -> None:
        vars(self.weight)["_sharding"] = self.sharding

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}weight"] = distribute(self.shard(), self.sharding)
