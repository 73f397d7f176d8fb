"""Scenarios of saving and exporting sharded tables. Each runs on every rank."""

import copy
import json
from unittest import mock

import rowkit.torch as rt
import torch
from rowkit.torch._sharded import export
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from .sharded_support import assert_holds_its_part, here

DTYPES = [torch.bfloat16, torch.float64, torch.float16, torch.float32]
DTYPE_NAMES = {"BF16": DTYPES[0], "F64": DTYPES[1], "F16": DTYPES[2], "F32": DTYPES[3]}


def new_model(layer, device=None):
    """The second table leaves one of three ranks without rows."""
    return torch.nn.ModuleList(
        layer(*shape, sparse=True, device=device) for shape in ((11, 4), (2, 3))
    )


def step(model, optimizer, number):
    """Every rank has the same batch, so the average does not depend on how many there are."""
    optimizer.zero_grad()
    for layer in model:
        ids = torch.arange(number, number + 5, device=layer.weight.device) * 3
        layer(ids % layer.num_embeddings).sin().sum().backward()
    optimizer.step()


def trained_plainly(make, steps):
    torch.manual_seed(1)
    plain = new_model(rt.Embedding)
    optimizer = make(plain.parameters(), lr=0.1)
    for number in range(steps):
        step(plain, optimizer, number)
    return plain, optimizer


def train_and_save(device, folder, make):
    model = new_model(rt.ShardedEmbedding, device=device)
    model.load_state_dict(trained_plainly(make, 0)[0].state_dict())
    optimizer = make(model.parameters(), lr=0.1)
    for number in range(2):
        step(model, optimizer, number)
        rt.save_checkpoint(folder / "ours", model, optimizer, {"steps": number + 1})
    states = dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True))
    checkpoint.save(states, checkpoint_id=folder / "stock")


def load_and_go_on(device, folder, make):
    def load_ours(model, optimizer):
        extra = {"steps": 0}
        rt.load_checkpoint(folder / "ours", model, [optimizer], extra)
        assert extra == {"steps": 2}

    def load_stock(model, optimizer):
        states = dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True))
        checkpoint.load(states, checkpoint_id=folder / "stock")
        set_state_dict(
            model, optimizer, model_state_dict=states["model"], optim_state_dict=states["optim"]
        )

    for load in (load_ours, load_stock):
        plain, theirs = trained_plainly(make, 2)
        model = new_model(rt.ShardedEmbedding, device=device)
        ours = make(model.parameters(), lr=5)
        load(model, ours)
        assert_holds_its_part(model, plain)
        for layer, whole in zip(model, plain, strict=True):
            state = copy.copy(theirs.state[whole.weight])
            assert int(ours.state[layer.weight]["step"]) == state.pop("step") == 2
            for name, array in state.items():
                got = ours.state[layer.weight][name].cpu()
                torch.testing.assert_close(got, array[list(layer.rows)])
        step(model, ours, 2)
        step(plain, theirs, 2)
        assert_holds_its_part(model, plain)


def whole_tables():
    generator = torch.Generator().manual_seed(2)
    tables = {str(d): torch.randn(11, 3, generator=generator).to(d) for d in DTYPES}
    return tables | {"short": torch.ones(1, 2), "none": torch.ones(0, 2)}


def export_in_pieces(device, path):
    layers = {
        name: rt.ShardedEmbedding.from_pretrained(table, device=device)
        for name, table in whole_tables().items()
    }
    with mock.patch.object(export, "_PIECE_BYTES", 20):
        rt.export_safetensors(layers, path)
    assert path.exists(), f"rank {here()[0]} went on before the file was there"


def read_tables(path):
    """Without the safetensors package, which a machine with a GPU may lack."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    body = torch.tensor(list(data[start:]), dtype=torch.uint8)
    return {
        name: body[slice(*entry["data_offsets"])]
        .view(DTYPE_NAMES[entry["dtype"]])
        .view(entry["shape"])
        for name, entry in json.loads(data[8:start]).items()
    }
