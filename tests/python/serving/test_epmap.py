"""`run_op` with the rows on table servers."""

import numpy as np
import pytest
import rowkit as rk
from support import bits

from .servers import endpoints, save

IDS = np.array([7, 1, 7, 4])


@pytest.fixture
def blocks(serve, tmp_path, table):
    """Sections of 4 and 6 rows, each a tensor of its own."""
    return [
        serve(save(tmp_path / name, rows, name))
        for name, rows in [("w.block0", table[:4]), ("w.block1", table[4:10])]
    ]


@pytest.fixture
def remote(blocks, epmap_options):
    names = ["w.block0", "w.block1"]
    return {"epmap": endpoints(blocks), "table_names": names, "height_sections": [4, 6]}


def lookup(attributes, **inputs):
    return rk.run_op("lookup_table_v2", {"Ids": IDS, **inputs}, attributes)["Out"]


@pytest.mark.parametrize("op", ["lookup_table", "lookup_table_v2"])
def test_same_bits_as_local(remote, table, op):
    ids = IDS[:, None]

    def results(inputs, attributes):
        out = rk.run_op(op, {**inputs, "Ids": rk.Ragged(ids, [[0, 1, 4]])}, attributes)["Out"]
        inputs = {**inputs, "Ids": ids, "Out@GRAD": out.values + 1}
        dense = rk.run_op(f"{op}_grad", inputs, attributes)["W@GRAD"]
        sparse = rk.run_op(f"{op}_grad", inputs, {**attributes, "is_sparse": True})["W@GRAD"]
        return out.lod, sparse.height, bits(out.values, dense, sparse.rows, sparse.values)

    for padding in ({}, {"padding_idx": 7}, {"padding_idx": 10}):
        expected = results({"W": table[:10]}, padding)
        assert results({}, {**remote, **padding}) == expected
        assert results({"W": np.zeros((1, 8), np.float32)}, {**remote, **padding}) == expected


def test_a_sentinel_gives_zeros(remote, table):
    out = lookup({**remote, "padding_idx": 12}, Ids=[12, 9])
    assert bits(out) == bits(np.stack([np.zeros(8, np.float32), table[9]]))


def test_the_parts_of_one_tensor_keep_their_order(serve_shards, file, table, epmap_options):
    epmap = endpoints(serve_shards(file, 0, 50, 100))
    attributes = {"epmap": epmap, "table_names": ["w", "w"], "height_sections": [50, 50]}
    assert bits(lookup(attributes, Ids=[99, 0])) == bits(table[[99, 0]])
    with pytest.raises(ValueError, match=r"has rows 50:100 .*, expected rows from 0"):
        lookup({**attributes, "epmap": epmap[::-1]})


def test_bad_nodes(remote):
    for error, cause, attributes, inputs in [
        (ValueError, "have 2, 1 and 2 entries", {"table_names": ["w.block0"]}, {}),
        (ValueError, "have 2, 2 and 0 entries", {"height_sections": []}, {}),
        (ValueError, "has rows 0:4 .*, expected 5 rows", {"height_sections": [5, 5]}, {}),
        (ValueError, "there is no table 'x'", {"table_names": ["w.block0", "x"]}, {}),
        (ValueError, "the input W is missing", {"epmap": []}, {}),
        (ValueError, "W's width, 3", {}, {"W": np.zeros((10, 3), np.float32)}),
        (TypeError, "expected float64 like W", {}, {"W": np.zeros((10, 8))}),
        (IndexError, "is 10, outside the table's 10 rows", {}, {"Ids": [10]}),
    ]:
        with pytest.raises(error, match=f"^lookup_table_v2: .*{cause}"):
            lookup({**remote, **attributes}, **inputs)


def test_calls_share_what_they_have_learnt(remote, blocks, table):
    lookup(remote)
    blocks[1].kill()
    assert bits(lookup(remote, Ids=[3])) == bits(table[[3]])


def test_servers_that_come_back_with_another_dtype(remote, blocks, table, tmp_path):
    lookup(remote)
    wide = table.astype(np.float64)
    for server, name, rows in zip(
        blocks, remote["table_names"], (wide[:4], wide[4:10]), strict=True
    ):
        server.restart(save(tmp_path / f"wide {name}", rows, name))
    with pytest.raises(rk.RemoteError, match="now has"):
        lookup(remote)
    assert bits(lookup(remote)) == bits(wide[IDS])


def test_the_timeout_can_be_set(remote, blocks, epmap_options):
    blocks[0].kill()
    epmap_options(timeout=2)
    with pytest.raises(rk.RemoteError, match=f"lookup_table_v2: {blocks[0].endpoint} .* 2 s"):
        lookup(remote)
