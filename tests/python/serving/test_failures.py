"""Servers that die, stall, come back, or lose their file."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rowkit as rk
from support import bits

from .servers import PATIENCE, Server, endpoints, save

# Enough for a live server on a loaded machine.
SHORT = 2


@pytest.mark.parametrize("stop", [Server.kill, Server.freeze], ids=["dead", "stalled"])
def test_the_error_names_the_server_at_the_deadline(serve_shards, file, table, stop):
    servers = serve_shards(file, 0, 30, 60, 100)
    remote, out = rk.RemoteTable(endpoints(servers), "w", timeout=SHORT), np.ones_like(table)
    stop(servers[1])
    start = time.monotonic()
    with pytest.raises(
        rk.RemoteError, match=f"lookup: {servers[1].endpoint} did not answer .* 2 s"
    ):
        rk.lookup(remote, np.arange(100), out=out)
    assert SHORT - 0.01 <= time.monotonic() - start < SHORT + 10
    assert (out == 1).all()
    servers[1].restart()
    assert bits(rk.lookup(remote, np.arange(100))) == bits(table)


def test_a_server_that_is_down_at_the_start(server):
    server.kill()
    with pytest.raises(ConnectionError, match=f"RemoteTable: {server.endpoint} .*refused"):
        rk.RemoteTable([server.endpoint], "w", timeout=1)


@pytest.mark.parametrize("signal", ["kill", "terminate"])
def test_a_restart_in_mid_run_goes_unnoticed(serve_shards, tmp_path, rng, signal):
    table = rng.random((30_000, 64), np.float32)
    servers = serve_shards(save(tmp_path / "w", table), 0, 10_000, 20_000, 30_000)
    remote, ids = rk.RemoteTable(endpoints(servers), "w", timeout=PATIENCE), rng.permutation(30_000)
    expected, done, calls = table[ids], threading.Event(), threading.Semaphore(0)

    def run():
        while not done.is_set():
            assert np.array_equal(rk.lookup(remote, ids), expected)
            calls.release()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            for server in servers:
                assert calls.acquire(timeout=PATIENCE)
                getattr(server.process, signal)()
                server.process.wait(PATIENCE)
                server.restart()
        finally:
            done.set()
        running.result()
    assert bits(rk.lookup(remote, ids)) == bits(expected)


def test_waiting_releases_the_interpreter_lock(server, table):
    remote = rk.RemoteTable([server.endpoint], "w")
    server.freeze()
    threading.Timer(0.1, server.thaw).start()
    assert bits(rk.lookup(remote, 0)) == bits(table[0])


@pytest.mark.parametrize(
    ("shape", "dtype", "rows"),
    [((100, 8), "f4", "50:100"), ((100, 16), "f2", "0:50"), ((100, 4), "f4", "0:50")],
)
def test_a_server_that_comes_back_with_other_rows(
    serve_shards, file, table, tmp_path, shape, dtype, rows
):
    first, _ = servers = serve_shards(file, 0, 50, 100)
    remote = rk.RemoteTable(endpoints(servers), "w")
    first.restart(save(tmp_path / "other", np.zeros(shape, dtype)), "--rows", rows)
    with pytest.raises(rk.RemoteError, match=f"{first.endpoint}: the server now has rows {rows}"):
        rk.lookup(remote, [1])
    first.restart(file, "--rows=0:50")
    assert bits(rk.lookup(remote, 1)) == bits(table[1])


def test_a_file_that_is_replaced_is_served_until_a_restart(server, file, table, tmp_path):
    remote = rk.RemoteTable([server.endpoint], "w")
    save(tmp_path / "new", table + 1).replace(file)
    assert bits(rk.lookup(remote, 7)) == bits(table[7])
    server.restart()
    assert bits(rk.lookup(remote, 7)) == bits(table[7] + 1)


@pytest.mark.parametrize("keep", [0, 1], ids=["truncated", "rewritten"])
def test_a_file_that_changes_in_place_gives_no_wrong_rows(serve, file, keep):
    os.utime(file, (0, 0))
    server = serve(file)
    remote = rk.RemoteTable([server.endpoint], "w")
    file.write_bytes(bytes(keep * file.stat().st_size))
    with pytest.raises(rk.RemoteError, match="the file has changed"):
        rk.lookup(remote, [99])
    assert server.process.poll() is None
