"""From `torchrun` to a served table."""

import rowkit as rk
import torch
from safetensors.torch import load_file
from support import ROOT, run_python

from .servers import endpoints


def test_an_exported_table_is_served(serve, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    training = [ROOT / "examples/sharded_training.py", tmp_path, "--steps=2"]
    run_python(*torchrun, "--nproc-per-node=2", *training, env={"GLOO_SOCKET_IFNAME": "lo"})
    file, name = tmp_path / "tables.safetensors", "product.weight"
    ranges = ["0:300000", "300000:700001", "700001:1000000"]
    servers = [serve(file, "--tensor", name, "--rows", rows) for rows in ranges]
    ids = torch.arange(0, 1_000_000, 7)
    served = rk.lookup(rk.RemoteTable(endpoints(servers), name), ids)
    assert torch.equal(served, load_file(file)[name][ids])
