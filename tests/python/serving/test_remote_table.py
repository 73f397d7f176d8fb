"""A RemoteTable gives what the local table gives."""

import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rowkit as rk
import torch
from support import FLOATS, bits, each_dtype, normal

from .servers import endpoints, save


@each_dtype(FLOATS)
@pytest.mark.parametrize("edges", [(0, 100), (0, 1, 63, 100)], ids=["one", "three"])
def test_same_bits_as_local(serve_shards, tmp_path, rng, dtype, edges):
    table = normal(rng, (100, 7), dtype)
    table[5, :3] = np.nan, -0.0, np.inf
    servers = serve_shards(save(tmp_path / "w", table), *edges)
    remote = rk.RemoteTable(endpoints(servers)[::-1], "w")
    assert (remote.shape, remote.dtype) == (table.shape, dtype)
    assert remote.endpoints == endpoints(servers)

    ids, offsets = rng.integers(100, size=600), [0, 0, 1, 30, 330, 600]
    grad, weights = normal(rng, (5, 7), dtype), normal(rng, 600, dtype)

    def results(source, **padding):
        yield rk.lookup(source, ids.reshape(20, 30).T, **padding)
        yield rk.lookup(source, ids.astype(np.int32), out=np.ones((7, 600), dtype).T, **padding)
        yield rk.pooled_weights_grad(grad, source, ids, offsets, **padding)
        modes = [{"mode": mode} for mode in ("sum", "mean", "sqrt", "max")]
        for options in ({**extra, **padding} for extra in [*modes, {"weights": weights}]):
            yield rk.pooled_lookup(source, ids, offsets, **options)
            yield rk.pooled_lookup(source, ids, offsets, out=np.ones_like(grad), **options)
            yield rk.pooled_lookup_grad(grad, source, ids, offsets, **options)
            sparse = rk.pooled_lookup_grad(grad, source, ids, offsets, sparse=True, **options)
            yield from (sparse.rows, sparse.values)

    for padding in (None, 0, -30):
        expected = bits(*results(table, padding_idx=padding))
        assert bits(*results(remote, padding_idx=padding)) == expected


def test_calls_that_read_no_rows_need_no_server(server, table):
    remote = rk.RemoteTable(server.endpoint, "w")
    server.kill()

    def results(source):
        return bits(
            rk.lookup(source, np.zeros((2, 0), np.int64)),
            rk.lookup(source, [3, 3], padding_idx=3),
            rk.pooled_lookup(source, [], [0, 0]),
            rk.pooled_lookup(source, [3], [0, 1], mode="max", padding_idx=3),
            rk.pooled_lookup_grad(table[:1], source, [1, 2], [0, 2], mode="mean"),
        )

    assert results(remote) == results(table)


def test_only_the_shards_that_have_the_rows_are_asked(serve_shards, file, table):
    servers = serve_shards(file, 0, 40, 40, 100)
    remote = rk.RemoteTable(endpoints(servers), "w")
    servers[0].kill()
    servers[1].kill()
    assert bits(rk.lookup(remote, [99, 40])) == bits(table[[99, 40]])


@pytest.mark.parametrize("shape", [(40_000, 64), (1_000_000, 1), (3, 1_200_000), (5, 0)], ids=str)
def test_more_than_a_message_holds(serve_shards, tmp_path, rng, shape):
    table = rng.random(shape, np.float32)
    servers = serve_shards(save(tmp_path / "w", table), 0, 1, len(table))
    ids = rng.permutation(len(table))
    assert bits(rk.lookup(rk.RemoteTable(endpoints(servers), "w"), ids)) == bits(table[ids])


def test_the_result_has_the_type_of_the_first_array(server, table):
    remote, ids = rk.RemoteTable([server.endpoint], "w"), torch.tensor([4, 2])
    assert torch.equal(rk.lookup(remote, ids), torch.from_numpy(table)[ids])
    for arguments, weights in [((ids, [0, 1, 2]), None), (([4, 2], [0, 1, 2]), torch.ones(2))]:
        pooled = rk.pooled_lookup(remote, *arguments, weights=weights)
        assert torch.equal(pooled, torch.from_numpy(table)[ids])


def test_a_bad_id_changes_nothing(server):
    remote, out = rk.RemoteTable([server.endpoint], "w"), np.ones((1, 2, 8), np.float32)
    with pytest.raises(IndexError, match=r"lookup: ids\[0, 1\] is 100, outside the table's 100"):
        rk.lookup(remote, [[0, 100]], out=out)
    with pytest.raises(IndexError, match=r"pooled_lookup: ids\[1\] is -1"):
        rk.pooled_lookup(remote, [0, -1], [0, 1, 2], out=out[0])
    with pytest.raises(IndexError, match=r"pooled_lookup_grad: ids\[0\] is 100"):
        rk.pooled_lookup_grad(out[0], remote, [100], [0, 1, 1])
    assert (out == 1).all()


@pytest.mark.parametrize(
    ("ranges", "cause"),
    [
        (["0:40", "50:100"], "gap: no server has rows 40:50"),
        (["10:100"], "gap: no server has rows 0:10"),
        (["0:40", "40:99"], "gap: no server has rows 99:100"),
        (["0:60", "50:100"], "overlap: .* has rows 0:60 .* has rows 50:100"),
        (["0:100", "0:100"], "overlap"),
    ],
)
def test_shards_must_cover_each_row_once(serve, file, ranges, cause):
    with pytest.raises(ValueError, match=f"RemoteTable: .*{cause}"):
        rk.RemoteTable([serve(file, "--rows", rows).endpoint for rows in ranges], "w")


@pytest.mark.parametrize(("shape", "dtype"), [((100, 9), "f4"), ((100, 8), "f2"), ((101, 8), "f4")])
def test_shards_must_be_of_one_table(serve, file, tmp_path, shape, dtype):
    other = save(tmp_path / "other", np.zeros(shape, dtype))
    first, second = endpoints([serve(file, "--rows=0:50"), serve(other, "--rows=50:100")])
    with pytest.raises(ValueError, match=f"mismatch: {first} has .*, but {second} has"):
        rk.RemoteTable([first, second], "w")


def test_an_unknown_table(server):
    with pytest.raises(ValueError, match=f"{server.endpoint}: there is no table 'x'; .* has 'w'"):
        rk.RemoteTable([server.endpoint], "x")


def test_bad_arguments(server):
    good = {"endpoints": [server.endpoint], "name": "w"}
    for error, cause, arguments in [
        (ValueError, "no endpoints", {"endpoints": []}),
        (ValueError, "expected host:port", {"endpoints": ["127.0.0.1"]}),
        (ValueError, "expected host:port", {"endpoints": [f"http://{server.endpoint}"]}),
        (TypeError, "endpoints is of type int", {"endpoints": [5]}),
        (TypeError, "name is of type NoneType", {"name": None}),
        (ValueError, "timeout is 0", {"timeout": 0}),
        (ValueError, "timeout is nan", {"timeout": float("nan")}),
        (ValueError, "timeout is inf", {"timeout": float("inf")}),
        (ValueError, "all three files", {"tls_ca": "ca.pem"}),
        (TypeError, "tls_key is of type int", {"tls_key": 1}),
    ]:
        with pytest.raises(error, match=f"RemoteTable: .*{cause}"):
            rk.RemoteTable(**{**good, **arguments})


def test_a_pickled_copy_connects_for_itself(serve_shards, file, table):
    servers = serve_shards(file, 0, 50, 100)
    copy = pickle.loads(pickle.dumps(rk.RemoteTable(endpoints(servers), "w", timeout=20)))
    assert bits(rk.lookup(copy, [99, 0])) == bits(table[[99, 0]])


def test_many_threads(serve_shards, file, table, rng):
    remote = rk.RemoteTable(endpoints(serve_shards(file, 0, 30, 60, 100)), "w")
    batches = list(rng.integers(100, size=(400, 20)))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda ids: rk.lookup(remote, ids), batches))
    assert bits(*results) == bits(*table[batches])


def test_a_proxy_in_the_environment_is_not_used(server, table, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for variable in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(variable, "http://{}:{}".format(*proxy.getsockname()))
        for variable in ("no_grpc_proxy", "no_proxy"):
            monkeypatch.delenv(variable, raising=False)
        assert bits(rk.lookup(rk.RemoteTable([server.endpoint], "w"), 1)) == bits(table[1])
