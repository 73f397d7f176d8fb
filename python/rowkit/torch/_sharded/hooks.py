"""Teaches the parts of PyTorch that take every parameter for a replica to tell a shard from one.

None of the hooks changes anything for a module or an optimizer that holds no shard.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor, distributed, nn
from torch.amp.grad_scaler import GradScaler
from torch.nn.modules import module as modules
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad
from torch.optim import Optimizer

from rowkit.torch._optimizer import RowOptimizer
from rowkit.torch._sharded.collectives import from_each_rank
from rowkit.torch._sharded.sharding import Group, sharding_of
from rowkit.torch._sharded.state import distribute_state, localise_state

if distributed.is_available():
    # PyTorch imports this with the first optimizer, and it keeps any default group that exists
    # by then. Gloo's threads would outlive destroy_process_group(), and at times abort the exit.
    import torch.distributed.nn

_Flags: TypeAlias = dict[torch.device, Tensor]


@functools.cache
def install() -> None:
    modules.register_module_module_registration_hook(_hide_from_ddp)
    modules.register_module_parameter_registration_hook(_refuse_ties)
    # These have no hooks. The first is the method that PyTorch's own sharded scaler overrides.
    _wrap(GradScaler, "_unscale_grads_", _with_shared_flags)
    _wrap(clip_grad, "_clip_grads_with_norm_", _without_shards)
    _wrap(Optimizer, "add_param_group", _with_sharded_state)


def _wrap(owner: object, name: str, wrapper: Callable[[Any], Any]) -> None:
    setattr(owner, name, wrapper(getattr(owner, name)))


def _hide_from_ddp(parent: nn.Module, name: str, model: nn.Module | None) -> None:
    """Runs as the wrapper takes its model: after it has read the root's list of parameters to
    ignore, and before it gives rank 0's values to all."""
    if not isinstance(parent, DistributedDataParallel) or name != "module" or model is None:
        return
    for key, param in model.named_parameters(remove_duplicate=False):
        if (sharding := sharding_of(param)) is None:
            continue
        sharded, replicated = _members(sharding.group), _members(parent.process_group)
        if sharded != replicated:
            raise ValueError(
                f"DistributedDataParallel: {key} is sharded over the ranks {sharded}, expected "
                f"the wrapper's ranks, {replicated}; copies of a table would not be kept alike"
            )
        # It spells a parameter of the root module both ways.
        parent.parameters_to_ignore |= {key, f".{key}"}
    # It has checked this with the shards counted in, and would go on to crash.
    trained = {key for key, param in model.named_parameters() if param.requires_grad}
    if trained <= parent.parameters_to_ignore and any(map(sharding_of, model.parameters())):
        raise RuntimeError(
            "DistributedDataParallel: only sharded tables need a gradient, and they average their "
            "own; use the model without the wrapper"
        )


def _members(group: Group) -> list[int]:
    whole: Any = group or distributed.group.WORLD
    return sorted(distributed.get_process_group_ranks(whole))


def _refuse_ties(module: nn.Module, name: str, param: Tensor | None) -> None:
    sharding = None if param is None else sharding_of(param)
    if sharding is None or isinstance(module, nn.ParameterList | nn.ParameterDict):
        return
    if getattr(module, "sharding", None) != sharding:
        raise ValueError(
            f"{type(module).__name__}.{name} cannot be tied to a sharded table, of which this rank "
            f"has only the rows {sharding.rows}"
        )


def _with_sharded_state(add_group: Callable[..., None]) -> Callable[..., None]:
    """Gives PyTorch's optimizers the state dicts that rowkit's have."""

    @functools.wraps(add_group)
    def adapted(optimizer: Optimizer, param_group: dict[str, Any]) -> None:
        had_shards = any(_shards_in(optimizer))
        add_group(optimizer, param_group)
        if had_shards or isinstance(optimizer, RowOptimizer) or not any(_shards_in(optimizer)):
            return
        if type(optimizer).__module__.startswith("torch.distributed."):
            raise ValueError(
                f"{type(optimizer).__name__} would give one rank's rows of a sharded table to all; "
                "give the table to an optimizer of rowkit.torch.optim"
            )
        optimizer.register_state_dict_post_hook(distribute_state, prepend=True)
        optimizer.register_load_state_dict_pre_hook(localise_state)

    return adapted


def _shards_in(optimizer: Optimizer) -> Iterator[tuple[Group, torch.device]]:
    """Where each of its shards is."""
    for group in optimizer.param_groups:
        for param in group["params"]:
            if (sharding := sharding_of(param)) is not None:
                yield sharding.group, param.device


def _with_shared_flags(unscale: Callable[..., _Flags]) -> Callable[..., _Flags]:
    """Makes an overflow in any rank's shard count on all, for the step and for the next scale."""

    @functools.wraps(unscale)
    def shared(scaler: GradScaler, optimizer: Optimizer, *args: Any, **kwargs: Any) -> _Flags:
        flags = unscale(scaler, optimizer, *args, **kwargs)
        for group, device in dict.fromkeys(_shards_in(optimizer)):
            own = flags.get(device, torch.zeros((), dtype=torch.float32, device=device))
            flags[device] = from_each_rank(group, [own]).max()
        return flags

    return shared


def _without_shards(clip: Callable[..., None]) -> Callable[..., None]:
    """PyTorch's `clip_grad_norm_` would scale each rank's copy of a model by another factor."""

    @functools.wraps(clip)
    def checked(parameters: Iterable[Tensor], *args: Any, **kwargs: Any) -> None:
        parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        if any(map(sharding_of, parameters)):
            raise RuntimeError(
                "torch.nn.utils.clip_grad_norm_ sees only this rank's rows of a sharded table; "
                "use rowkit.torch.clip_grad_norm_"
            )
        clip(parameters, *args, **kwargs)

    return checked
