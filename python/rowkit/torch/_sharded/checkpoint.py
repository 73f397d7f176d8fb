"""Checkpoints of `torch.distributed.checkpoint` that replace the last one only once they are whole.

A save that dies in a folder that holds a checkpoint leaves a mix of both, which loads without
complaint. So a save goes to `<path>.partial`, and then `<path>` steps aside as `<path>.previous`.
"""

import os
import shutil
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from rowkit.torch._sharded.courier import on_first_rank, share_error
from rowkit.torch._sharded.sharding import Group, sharding_of

# torch.distributed.checkpoint is imported where it is used, as that takes about a second.


def save_checkpoint(
    path: str | os.PathLike[str],
    model: nn.Module,
    optimizers: Optimizer | Iterable[Optimizer] = (),
    extra: dict[str, Any] | None = None,
    *,
    process_group: Group = None,
) -> None:
    """Saves a model, its optimizers and `extra` in the folder `path`, which all ranks must see.

    Every rank calls it. If it fails or is killed, the checkpoint that was there stays whole.
    """
    from torch.distributed.checkpoint.filesystem import FileSystemReader
    from torch.distributed.checkpoint.state_dict_saver import save

    folder, partial, previous = _folders(path)

    def prepare() -> None:
        for each in (folder, partial, previous):
            _expect_checkpoint(each)
        _remove(partial)
        partial.mkdir(parents=True)

    def commit() -> None:
        saved = FileSystemReader(partial).read_metadata()
        written = {place.relative_path for place in saved.storage_data.values()}
        if missing := written - set(os.listdir(partial)):
            raise FileNotFoundError(
                f"save_checkpoint: {partial} lacks {min(missing)}; all ranks must share that folder"
            )
        flush_folder(partial)
        if folder.exists():
            _remove(previous)
            folder.rename(previous)
        partial.rename(folder)
        flush_folder(folder.parent)
        _remove(previous)

    state = _state_of(model, _as_list(optimizers), extra)
    on_first_rank(process_group, _device_of(model), prepare)
    save(state, checkpoint_id=partial, process_group=process_group)
    on_first_rank(process_group, _device_of(model), commit)


def load_checkpoint(
    path: str | os.PathLike[str],
    model: nn.Module,
    optimizers: Optimizer | Iterable[Optimizer] = (),
    extra: dict[str, Any] | None = None,
    *,
    process_group: Group = None,
) -> None:
    """Loads in place what `save_checkpoint` saved, with any number of ranks.

    The entries that `extra` has take their saved values. Raises `FileNotFoundError` if there is no
    checkpoint.
    """
    from torch.distributed.checkpoint.state_dict import (
        set_model_state_dict,
        set_optimizer_state_dict,
    )
    from torch.distributed.checkpoint.state_dict_loader import load

    folder, _, previous = _folders(path)
    source = folder if folder.exists() else previous
    absent = FileNotFoundError(f"load_checkpoint: there is no checkpoint in {folder}")
    share_error(
        process_group, _device_of(model), None if (source / ".metadata").exists() else absent
    )
    optimizers = _as_list(optimizers)
    state = _state_of(model, optimizers, extra)
    load(state, checkpoint_id=source, process_group=process_group)
    set_model_state_dict(model, state["model"])
    if optimizers:
        set_optimizer_state_dict(model, optimizers, state["optimizers"])
    if extra is not None:
        extra.update({key: state[f"extra.{key}"] for key in extra})


def flush_folder(folder: Path) -> None:
    """Makes the names in it outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _device_of(model: nn.Module) -> torch.device:
    """One that the process group takes tensors on."""
    shards = filter(sharding_of, model.parameters())
    return next(chain(shards, model.parameters()), torch.empty(0)).device


def _as_list(optimizers: Optimizer | Iterable[Optimizer]) -> list[Optimizer]:
    return [optimizers] if isinstance(optimizers, Optimizer) else list(optimizers)


def _state_of(
    model: nn.Module, optimizers: list[Optimizer], extra: dict[str, Any] | None
) -> dict[str, Any]:
    from torch.distributed.checkpoint.state_dict import (
        get_model_state_dict,
        get_optimizer_state_dict,
    )

    state: dict[str, Any] = {"model": get_model_state_dict(model)}
    if optimizers:
        state["optimizers"] = get_optimizer_state_dict(model, optimizers)
    # Only at the top does PyTorch call the `state_dict` of an object, such as a scheduler.
    return state | {f"extra.{key}": value for key, value in (extra or {}).items()}


def _folders(path: str | os.PathLike[str]) -> tuple[Path, Path, Path]:
    folder = Path(path).resolve()
    return folder, Path(f"{folder}.partial"), Path(f"{folder}.previous")


def _expect_checkpoint(folder: Path) -> None:
    """It is going to be deleted, so it must hold nothing else."""
    for file in folder.iterdir() if folder.exists() else ():
        if not (file.name.startswith(".metadata") or file.suffix == ".distcp"):
            raise FileExistsError(
                f"save_checkpoint: {folder} holds {file.name}, expected only a checkpoint, "
                "since it is replaced"
            )


def _remove(folder: Path) -> None:
    if folder.exists():
        # Without this file, what a kill leaves of the rest cannot be loaded.
        (folder / ".metadata").unlink(missing_ok=True)
        shutil.rmtree(folder)
