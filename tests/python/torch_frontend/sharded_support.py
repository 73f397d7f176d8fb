"""What the sharded scenarios share. Each runs on every rank, beside a plain model on the CPU that
takes the joined batch."""

import rowkit.torch as rt
import torch
from torch import distributed, nn

OPTIMIZERS = [rt.optim.SGD, rt.optim.Adagrad, rt.optim.RowwiseAdagrad, rt.optim.SparseAdam]
PATHS = [{"sparse": False}, {"sparse": True}, {"fused": True}]
TABLES = [
    rt.EmbeddingBagConfig(11, 4, "product", ["viewed", "bought"], padding_idx=9),
    # Too short for three ranks to have a row each.
    rt.EmbeddingBagConfig(2, 1, "flag", pooling="mean"),
    rt.EmbeddingBagConfig(300, 17, "shop", pooling="max"),
]
HEIGHTS = [11, 11, 2, 300]


def here():
    """This rank, and the number of ranks."""
    return distributed.get_rank(), distributed.get_world_size()


def draw_bags(heights, batch, limit=4):
    """Ids and lengths for each of these features."""
    lengths = torch.randint(limit, (len(heights), batch))
    ids = [torch.randint(n, (int(each.sum()),)) for n, each in zip(heights, lengths, strict=True)]
    return torch.cat(ids), lengths.flatten()


def draw_batches(empty_rank=None):
    """A batch for `Model` on each rank, all of different sizes."""
    sizes = [0 if rank == empty_rank else 3 + rank for rank in range(here()[1])]
    return [(torch.randint(7, (size,)), *draw_bags(HEIGHTS, size)) for size in sizes]


class Model(nn.Module):
    """Its tables lie below the root, where DistributedDataParallel looks for no list to ignore."""

    def __init__(self, sharded, **options):
        super().__init__()
        single, many = (
            (rt.ShardedEmbedding, rt.ShardedEmbeddingBagCollection)
            if sharded
            else (rt.Embedding, rt.EmbeddingBagCollection)
        )
        self.tables = nn.ModuleList([single(7, 3, **options), many(TABLES, **options)])
        self.head = nn.Linear(3 + 4 + 4 + 1 + 17, 1)

    def forward(self, user, ids, lengths):
        device = self.head.weight.device
        parts = [
            self.tables[0](user.to(device)),
            self.tables[1](ids.to(device), lengths=lengths.to(device)),
        ]
        return self.head(torch.cat(parts, 1)).square().sum()


def twins(device, **options):
    """A sharded model and a plain one, with the same values."""
    plain = Model(False, **{"sparse": True, **options}).double()
    sharded = Model(True, **options).to(device, torch.float64)
    sharded.load_state_dict(plain.state_dict())
    return sharded, plain


def joined_loss(plain, batches):
    return sum(plain(*batch) for batch in batches) / len(batches)


def assert_holds_its_part(sharded, plain, **tolerance):
    """Each shard has its rows of the plain table, and every other parameter is equal."""
    for (name, ours), whole in zip(sharded.named_parameters(), plain.parameters(), strict=True):
        layer = sharded.get_submodule(name.rpartition(".")[0])
        rows = list(getattr(layer, "rows", range(len(whole))))
        torch.testing.assert_close(ours.detach().cpu(), whole.detach()[rows], **tolerance)


def copy_of(model):
    return [param.detach().clone() for param in model.parameters()]


def is_unchanged(model, copy):
    return all(map(torch.equal, model.parameters(), copy))
