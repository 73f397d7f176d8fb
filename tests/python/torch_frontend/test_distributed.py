import contextlib
import datetime
import os

import pytest
import rowkit.torch as rt
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
PATHS = {"dense": {"sparse": False}, "sparse": {"sparse": True}, "fused": {"fused": True}}


class Model(nn.Module):
    def __init__(self, path):
        super().__init__()
        torch.manual_seed(0)
        self.items = rt.Embedding(10, 4, **path)
        self.many = rt.EmbeddingBagCollection([(10, 3), (10, 1)], **path)
        self.head = nn.Linear(4, 1)

    def forward(self, ids, rank):
        # Rank 1 has no ids for the second table.
        lengths = torch.tensor([2, 2, 0, 0] if rank else [1, 1, 1, 1])
        return self.head(self.items(ids[:2]) * self.many(ids, lengths=lengths)).square().mean()


def batches():
    """[step, micro-batch, rank, id]"""
    return torch.randint(10, (3, 2, RANKS, 4), generator=torch.Generator().manual_seed(1))


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group(
        "gloo",
        f"file://{folder}/store",
        datetime.timedelta(seconds=60),
        world_size=RANKS,
        rank=rank,
    )
    results = {}
    for name, path in PATHS.items():
        model = DistributedDataParallel(Model(path))
        optimizer = rt.optim.Adagrad(model.parameters(), lr=0.1)
        for step in batches():
            optimizer.zero_grad()
            for context, ids in zip((model.no_sync, contextlib.nullcontext), step, strict=True):
                with context():
                    model(ids[rank], rank).backward()
            optimizer.step()
        results[name] = model.module.state_dict()
    torch.save(results, folder / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(run_rank, (folder,), RANKS)
    return [torch.load(folder / f"{rank}.pt") for rank in range(RANKS)]


@pytest.mark.parametrize("name", PATHS)
def test_ranks_agree_with_one_process(results, name):
    model = Model(PATHS[name])
    optimizer = rt.optim.Adagrad(model.parameters(), lr=0.1)
    for step in batches():
        optimizer.zero_grad()
        for ids in step:
            (sum(model(ids[rank], rank) for rank in range(RANKS)) / RANKS).backward()
        optimizer.step()
    torch.testing.assert_close(results[0][name], results[1][name], rtol=0, atol=0)
    torch.testing.assert_close(results[0][name], model.state_dict())
