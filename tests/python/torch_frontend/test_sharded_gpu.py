"""The sharded scenarios on a real GPU. NCCL takes one rank to a GPU, so two share it on Gloo."""

import pytest
import rowkit.torch as rt
import torch

from . import sharded_storage as storage
from .ranks import Ranks
from .sharded_training import SCENARIOS

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture(scope="module")
def groups():
    started = {"nccl": Ranks(1, "nccl"), "gloo": Ranks(2)}
    yield started
    for ranks in started.values():
        ranks.close()


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_training(groups, backend, scenario):
    groups[backend].run(scenario, "cuda")


@pytest.mark.parametrize(("saver", "loader"), [("gloo", "nccl"), ("nccl", "gloo")])
def test_a_checkpoint_loads_on_another_number_of_ranks(groups, saver, loader, tmp_path):
    groups[saver].run(storage.train_and_save, "cuda", tmp_path, rt.optim.SparseAdam)
    groups[loader].run(storage.load_and_go_on, "cuda", tmp_path, rt.optim.SparseAdam)


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_export(groups, backend, tmp_path):
    groups[backend].run(storage.export_in_pieces, "cuda", tmp_path / "tables")
    got = storage.read_tables(tmp_path / "tables")
    torch.testing.assert_close(got, storage.whole_tables(), rtol=0, atol=0)
