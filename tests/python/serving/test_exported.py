"""Tables that sharded layers export are served as they were trained."""

import rowkit as rk
import torch
from torch_frontend import sharded_storage
from torch_frontend.ranks import Ranks

from .servers import endpoints


def test_each_dtype_is_served_in_other_shards_than_it_was_trained_in(serve, tmp_path):
    ranks, file = Ranks(3), tmp_path / "tables.safetensors"
    ranks.run(sharded_storage.export_in_pieces, "cpu", file)
    ranks.close()
    tables = sharded_storage.whole_tables()
    for name in map(str, sharded_storage.DTYPES):
        servers = [serve(file, "--tensor", name, "--rows", rows) for rows in ("0:5", "5:11")]
        served = rk.lookup(rk.RemoteTable(endpoints(servers), name), torch.arange(11))
        assert torch.equal(served, tables[name])
