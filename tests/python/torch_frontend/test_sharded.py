"""Sharded tables on 1, 2 and 3 real processes."""

import functools
import io
import os
import re
import signal
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import rowkit as rk
import rowkit.torch as rt
import torch
from safetensors.torch import load_file
from support import ROOT, run_python
from torch import distributed, nn
from torch.distributed.checkpoint import FileSystemWriter
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

from . import sharded_storage as storage
from .ranks import TIMEOUT, Ranks
from .sharded_support import Model, assert_holds_its_part, copy_of, here, is_unchanged
from .sharded_training import SCENARIOS

COUNTS = [1, 2, 3]


@pytest.fixture(scope="module")
def groups():
    started = {count: Ranks(count) for count in COUNTS}
    yield started
    for ranks in started.values():
        ranks.close()


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_training(groups, count, scenario):
    groups[count].run(scenario, "cpu")


def initial_values():
    config = SimpleNamespace(
        num_embeddings=10, embedding_dim=2, init_fn=functools.partial(nn.init.uniform_, a=5, b=6)
    )
    layers = [
        rt.ShardedEmbedding(700, 1000, padding_idx=400),
        rt.ShardedEmbeddingBagCollection([config]),
    ]
    return [param.detach().numpy() for layer in layers for param in layer.parameters()], (
        torch.rand(()).item()
    )


def test_initial_values_do_not_depend_on_the_ranks(groups):
    (((normal, uniform), next_draw),) = groups[1].run(initial_values)
    assert len({row.tobytes() for row in normal}) == 700
    assert abs(normal.std() - 1) < 0.01
    assert not normal[400].any()
    assert len(set(uniform.flat)) == 20
    assert uniform.min() >= 5
    for count in COUNTS[1:]:
        shards, draws = zip(*groups[count].run(initial_values), strict=True)
        assert set(draws) == {next_draw}
        for parts, whole in zip(zip(*shards, strict=True), (normal, uniform), strict=True):
            assert [len(part) for part in parts] == [
                len(chunk) for chunk in torch.tensor(whole).chunk(count)
            ]
            assert b"".join(part.tobytes() for part in parts) == whole.tobytes()


def test_a_layer_needs_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        rt.ShardedEmbedding(4, 2)


def refuse_what_would_lose_a_shard():
    rank, _ = here()
    ids = torch.tensor([0])
    for layer in (rt.ShardedEmbedding, rt.ShardedEmbeddingBag):
        with pytest.raises(ValueError, match="scale_grad_by_freq"):
            layer(4, 2, scale_grad_by_freq=True)
        with pytest.raises(ValueError, match="padding_idx is 4"):
            layer(4, 2, padding_idx=4)
    layer = rt.ShardedEmbedding(4, 2)
    with pytest.raises(ValueError, match=r"Linear\.weight cannot be tied"):
        nn.Linear(2, 2).weight = layer.weight
    with pytest.raises(RuntimeError, match="without the wrapper"):
        DistributedDataParallel(layer)
    with pytest.raises(ValueError, match="one rank's rows"):
        ZeroRedundancyOptimizer(layer.parameters(), torch.optim.SGD)
    with pytest.raises(ValueError, match="expected the 4 rows of the whole table"):
        layer.load_state_dict({"weight": layer.weight})
    with pytest.raises(RuntimeError, match="second derivative"):
        torch.autograd.grad(layer(ids).sum(), layer.weight, create_graph=True)
    with pytest.raises(RuntimeError, match="same layers"):
        rt.ShardedEmbedding(4 + rank, 2)(ids)
    with pytest.raises(RuntimeError, match="no optimizer"):
        rt.ShardedEmbedding(4, 2, fused=True)(ids).sum().backward()
    layer(ids).sum().backward()
    # An older PyTorch has no norm of a sparse gradient, and raises before rowkit can.
    with pytest.raises(RuntimeError, match=r"use rowkit\.torch\.clip_grad_norm_|vector_norm"):
        nn.utils.clip_grad_norm_(layer.parameters(), 1)
    with pytest.raises(RuntimeError, match="weight has been replaced"):
        fully_shard(layer, mesh=init_device_mesh("cpu", (2,)))(ids)


def test_what_would_lose_a_shard_raises(groups):
    groups[2].run(refuse_what_would_lose_a_shard)


def load_what_the_first_rank_pickled():
    layer = rt.ShardedEmbedding(4, 2)
    optimizer = rt.optim.Adagrad(layer.parameters())
    for saved, load in (
        (layer.state_dict(), layer.load_state_dict),
        (optimizer.state_dict(), optimizer.load_state_dict),
        (layer, id),
    ):
        file = io.BytesIO()
        torch.save(saved, file)
        boxed = [file.getvalue()]
        distributed.broadcast_object_list(boxed)
        if here()[0] == 0:
            load(torch.load(io.BytesIO(boxed[0]), weights_only=False))
            continue
        with pytest.raises((ValueError, RuntimeError), match="save_checkpoint"):
            load(torch.load(io.BytesIO(boxed[0]), weights_only=False))


def test_one_ranks_rows_do_not_load_on_another(groups):
    groups[2].run(load_what_the_first_rank_pickled)


def train_in_a_subgroup():
    group = distributed.new_group([1, 2], TIMEOUT)
    plain = rt.Embedding(5, 2)
    if here()[0] == 0:
        with pytest.raises(ValueError, match="does not include"):
            rt.ShardedEmbedding(5, 2, process_group=group)
        return
    layer = rt.ShardedEmbedding.from_pretrained(plain.weight, False, process_group=group)
    model = nn.Sequential(layer, nn.Linear(2, 1))
    with pytest.raises(ValueError, match=r"sharded over the ranks \[1, 2\]"):
        DistributedDataParallel(model)
    DistributedDataParallel(model, process_group=group)
    for each in (layer, plain):
        each(torch.arange(5)).square().sum().backward()
        rt.clip_grad_norm_(each.parameters(), 0.5)
        rt.optim.SGD(each.parameters(), lr=1).step()
    layer.load_state_dict(layer.state_dict())
    assert_holds_its_part(layer, plain)


def test_a_subgroup_holds_a_table(groups):
    groups[3].run(train_in_a_subgroup)


@pytest.mark.parametrize(
    "make",
    [rt.optim.SparseAdam, rt.optim.RowwiseAdagrad, torch.optim.Adagrad],
    ids=["Adam", "RowwiseAdagrad", "PyTorch's Adagrad"],
)
def test_a_checkpoint_loads_on_any_number_of_ranks(groups, make, tmp_path):
    groups[2].run(storage.train_and_save, "cpu", tmp_path, make)
    assert sorted(os.listdir(tmp_path)) == ["ours", "stock"]
    for count in COUNTS:
        groups[count].run(storage.load_and_go_on, "cpu", tmp_path, make)


def save_over_other_files(folder):
    model = Model(True)
    with pytest.raises(FileExistsError, match=r"holds notes\.txt"):
        rt.save_checkpoint(folder, model)
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        rt.load_checkpoint(folder, model)


def test_a_save_replaces_only_a_checkpoint(groups, tmp_path):
    (tmp_path / "notes.txt").touch()
    groups[2].run(save_over_other_files, tmp_path)
    assert os.listdir(tmp_path) == ["notes.txt"]


def save_to_separate_disks(folder):
    model = Model(True)
    rt.save_checkpoint(folder / "0", model)
    before = copy_of(model)
    model.tables[0].reset_parameters()
    own = folder / str(here()[0])
    with pytest.raises(FileNotFoundError, match="all ranks must share"):
        rt.save_checkpoint(own, model)
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        rt.load_checkpoint(own, model)
    rt.load_checkpoint(folder / "0", model)
    assert is_unchanged(model, before)


def test_a_folder_that_the_ranks_do_not_share_keeps_its_checkpoint(groups, tmp_path):
    groups[2].run(save_to_separate_disks, tmp_path)


def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)


def train_until_killed(folder, moment):
    """The checkpoint after two steps is whole. Then a rank is killed."""
    storage.train_and_save("cpu", folder, rt.optim.SparseAdam)
    model = storage.new_model(rt.ShardedEmbedding)
    optimizer = rt.optim.SparseAdam(model.parameters())
    rename = os.rename
    victim, patch = {
        "backward": (1, mock.patch("rowkit._core.pack_grads", die)),
        "writing": (1, mock.patch.object(FileSystemWriter, "write_data", die)),
        "renaming": (
            0,
            mock.patch("os.rename", lambda a, b: (die if b == folder / "ours" else rename)(a, b)),
        ),
    }[moment]
    if here()[0] == victim:
        patch.start()
    storage.step(model, optimizer, 0)
    rt.save_checkpoint(folder / "ours", model, optimizer, {"steps": 3})


@pytest.mark.parametrize("moment", ["backward", "writing", "renaming"])
def test_a_killed_rank_fails_the_other_and_leaves_the_checkpoint_whole(groups, moment, tmp_path):
    running = groups[2].submit(train_until_killed, tmp_path, moment)
    errors = [each.exception(2 * TIMEOUT.seconds) for each in running]
    groups[2].close()
    assert None not in errors
    assert sum(isinstance(error, BrokenProcessPool) for error in errors) == 1
    groups[3].run(storage.load_and_go_on, "cpu", tmp_path, rt.optim.SparseAdam)
    groups[3].run(storage.train_and_save, "cpu", tmp_path, rt.optim.SparseAdam)
    assert sorted(os.listdir(tmp_path)) == ["ours", "stock"]


@pytest.mark.parametrize("count", COUNTS)
def test_an_export_is_a_safetensors_file(groups, count, tmp_path):
    groups[count].run(storage.export_in_pieces, "cpu", tmp_path / "tables")
    assert os.listdir(tmp_path) == ["tables"]
    for read in (load_file, storage.read_tables):
        torch.testing.assert_close(
            read(tmp_path / "tables"), storage.whole_tables(), rtol=0, atol=0
        )


@pytest.mark.parametrize("release", ["0.2.0"])
def test_checkpoints_of_a_release_still_load(groups, release):
    """`train_and_save` wrote them there, on two ranks with PyTorch 2.11. Never write them anew."""
    folder = Path(__file__).with_name("stored") / release
    groups[3].run(storage.load_and_go_on, "cpu", folder, rt.optim.SparseAdam)


def export_a_model_and_then_fail(path):
    model = Model(True)
    rt.export_safetensors(DistributedDataParallel(model), path)
    before = copy_of(model)
    model.tables[0].reset_parameters()
    full = mock.patch("os.fsync", side_effect=OSError("no room"))
    with full, pytest.raises(OSError, match="no room"):
        rt.export_safetensors(model, path)
    with pytest.raises(OSError, match="No such file"):
        rt.export_safetensors(model, path.with_name("absent") / "tables")
    assert model.load_state_dict(load_file(path), strict=False).missing_keys == [
        "head.weight",
        "head.bias",
    ]
    assert is_unchanged(model, before)


def test_a_failed_export_raises_on_all_and_keeps_the_last_file(groups, tmp_path):
    groups[2].run(export_a_model_and_then_fail, tmp_path / "tables")
    assert os.listdir(tmp_path) == ["tables"]


def peak_rise_from_making_to_export(path):
    def resident(field):
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10

    def run(height):
        layer = rt.ShardedEmbedding(height, 32)
        optimizer = rt.optim.Adagrad(layer.parameters())
        layer(torch.randint(height, (1000,))).sum().backward()
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        rt.export_safetensors(layer, path)

    run(2)
    rk.empty_cache()
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    run(1 << 20)
    return resident("VmHWM") - before


def test_a_rank_holds_only_its_share_of_table_and_state(groups, tmp_path):
    share = 2 * (64 << 20)
    for rise in groups[2].run(peak_rise_from_making_to_export, tmp_path / "table"):
        assert share * 0.9 < rise < share + (48 << 20)


def test_the_example_runs_under_torchrun_and_resumes_on_fewer_ranks(tmp_path):
    losses = []
    for count, last in ((2, 30), (1, 60)):
        printed = run_python(
            *("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"),
            *(f"--nproc-per-node={count}", ROOT / "examples/sharded_training.py"),
            *(tmp_path, "--steps=30"),
            env={"GLOO_SOCKET_IFNAME": "lo"},
        )
        losses += map(float, re.findall(rf"step {last}: loss (.*)", printed))
    assert 0.69 > losses[0] > losses[1]
    assert load_file(tmp_path / "tables.safetensors")["product.weight"].shape == (1_000_000, 16)
