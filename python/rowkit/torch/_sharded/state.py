"""Shards in state dicts. They are DTensors there, since a plain tensor is taken for a replica."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, distributed
from torch.optim import Optimizer
from torch.optim.optimizer import StateDict

from rowkit.torch._sharded.sharding import Sharding, sharding_of

# torch.distributed.tensor is imported where it is used, as that takes about a second.


def distribute(shard: Tensor, sharding: Sharding) -> Tensor:
    """The whole array, as a DTensor over the shard's own memory."""
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor, Shard

    group: Any = sharding.group or distributed.group.WORLD
    mesh = DeviceMesh.from_group(group, "cpu" if shard.is_meta else shard.device.type)
    whole = torch.empty((sharding.height, *shard.shape[1:]), device="meta")
    return DTensor.from_local(
        shard.detach(), mesh, [Shard(0)], shape=whole.shape, stride=whole.stride()
    )


def own_rows(name: str, whole: Tensor, sharding: Sharding) -> Tensor:
    """This rank's rows of a whole array, which is a plain tensor or a DTensor."""
    from torch.distributed.tensor import DTensor, Shard

    if whole.shape[:1] != (sharding.height,):
        raise ValueError(
            f"{name} has shape {tuple(whole.shape)}, "
            f"expected the {sharding.height} rows of the whole table"
        )
    if not isinstance(whole, DTensor):
        return whole[sharding.rows.start : sharding.rows.stop]
    mesh = whole.device_mesh
    found = (tuple(whole.placements), mesh.size(), tuple(mesh.get_coordinate() or ()))
    if found != ((Shard(0),), sharding.ranks, (sharding.rank,)):
        raise ValueError(
            f"{name} holds part {found[2]} of {found[1]} under {found[0]}, expected the rows of "
            f"rank {sharding.rank} of {sharding.ranks}; torch.save keeps one rank's rows only, so "
            "use rowkit.torch.save_checkpoint"
        )
    return whole.to_local()


def distribute_state(optimizer: Optimizer, saved: StateDict) -> StateDict:
    return _convert_state(optimizer, saved, lambda _, array, sharding: distribute(array, sharding))


def localise_state(optimizer: Optimizer, loaded: StateDict) -> StateDict:
    return _convert_state(optimizer, loaded, own_rows)


def _convert_state(
    optimizer: Optimizer, given: StateDict, convert: Callable[[str, Tensor, Sharding], Tensor]
) -> StateDict:
    """Converts each array of a shard's state, all of which have an entry for each row."""
    states = dict(given["state"])
    # Groups that do not match are for `load_state_dict` to refuse.
    for group, given_group in zip(optimizer.param_groups, given["param_groups"], strict=False):
        for param, key in zip(group["params"], given_group["params"], strict=False):
            sharding = sharding_of(param)
            if sharding is not None and isinstance(states.get(key), Mapping):
                states[key] = {
                    name: convert(f"the saved {name}", value, sharding)
                    if isinstance(value, Tensor) and value.dim() > 0
                    else value
                    for name, value in states[key].items()
                }
    return {**given, "state": states}
