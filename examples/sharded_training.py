"""Trains a click model whose tables are sharded over the ranks, and exports them for serving.

    torchrun --standalone --nproc-per-node 2 examples/sharded_training.py FOLDER

Run it again, on any number of ranks, and it goes on from its checkpoint.
"""

import argparse
import contextlib
import os
from pathlib import Path

import rowkit.torch as rt
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

USERS, PRODUCTS, WIDTH = 100_000, 1_000_000, 16
BATCH, HISTORY = 512, 8


class ClickModel(nn.Module):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        configs = [
            rt.EmbeddingBagConfig(USERS, WIDTH, name="user"),
            rt.EmbeddingBagConfig(PRODUCTS, WIDTH, name="product", feature_names=["seen", "shown"]),
        ]
        self.tables = rt.ShardedEmbeddingBagCollection(configs, device=device, fused=True)
        self.head = nn.Sequential(nn.Linear(3 * WIDTH, 32), nn.ReLU(), nn.Linear(32, 1)).to(device)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        return self.head(self.tables(ids, lengths=lengths))[:, 0]


def draw_batch(seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Made-up ids, lengths and clicks. A few ids are common, and even products get clicked."""
    generator = torch.Generator().manual_seed(seed)
    counts = ((USERS, BATCH), (PRODUCTS, BATCH * HISTORY), (PRODUCTS, BATCH))
    user, seen, shown = (
        (rows ** torch.rand(count, generator=generator)).long() * 7919 % rows
        for rows, count in counts
    )
    lengths = torch.tensor([1, HISTORY, 1]).repeat_interleave(BATCH)
    return torch.cat([user, seen, shown]), lengths, (shown % 2 == 0).float()


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains sharded tables; start it with torchrun.")
    parser.add_argument("folder", type=Path, help="for the checkpoint and the exported tables")
    parser.add_argument("--steps", type=int, default=200, help="to add (default %(default)s)")
    parser.add_argument("--gpus", action="store_true", help="use one GPU for each rank")
    arguments = parser.parse_args()

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if arguments.gpus else "cpu")
    if arguments.gpus:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if arguments.gpus else "gloo")
    rank, ranks = distributed.get_rank(), distributed.get_world_size()

    torch.manual_seed(0)
    model = DistributedDataParallel(ClickModel(device))
    optimizers = [
        rt.optim.RowwiseAdagrad(model.module.tables.parameters(), lr=0.5),
        torch.optim.Adam(model.module.head.parameters(), lr=0.01),
    ]
    checkpoint, progress = arguments.folder / "checkpoint", {"steps": 0}
    with contextlib.suppress(FileNotFoundError):
        rt.load_checkpoint(checkpoint, model, optimizers, progress)

    last = progress["steps"] + arguments.steps
    for step in range(progress["steps"] + 1, last + 1):
        ids, lengths, clicks = (part.to(device) for part in draw_batch(step * ranks + rank))
        model.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(model(ids, lengths), clicks)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        if step % 100 == 0 or step == last:
            rt.save_checkpoint(checkpoint, model, optimizers, {"steps": step})
            if rank == 0:
                print(f"step {step}: loss {loss.item():.3f}")

    rt.export_safetensors(
        model.module.tables.embedding_bags, arguments.folder / "tables.safetensors"
    )
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
