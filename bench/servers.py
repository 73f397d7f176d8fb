"""One table behind rowkit-serve and behind Redis, both on loopback."""

import select
import socket
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import redis
from safetensors.numpy import save_file

HOST = "127.0.0.1"
NAME = "table"


@contextmanager
def running(*command: str | Path) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def table_server(table: np.ndarray) -> Iterator[str]:
    """Gives its endpoint."""
    with tempfile.TemporaryDirectory() as folder:
        save_file({NAME: table}, file := Path(folder, "table.safetensors"))
        with running(Path(sysconfig.get_path("scripts"), "rowkit-serve"), file) as process:
            yield process.stdout.readline().split()[-1]


def redis_keys(ids: np.ndarray) -> list[bytes]:
    """An id's own 8 bytes, which are quicker to make than its digits."""
    return ids.view("V8").tolist()


@contextmanager
def redis_server(table: np.ndarray) -> Iterator[redis.Redis]:
    """Gives a client, once each row is the value of its key."""
    if not redis.utils.HIREDIS_AVAILABLE:
        raise ImportError("redis-py needs hiredis to parse its replies in C")
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--bind", HOST, "--port", str(port), "--save", "", "--loglevel", "warning"]
    with running("redis-server", *options) as process, redis.Redis(HOST, port) as client:
        while process.poll() is None and not is_listening(port):
            time.sleep(0.01)
        rows = table.view(f"V{table[0].nbytes}").ravel()
        for ids in np.array_split(np.arange(len(table)), 100):
            client.mset(dict(zip(redis_keys(ids), rows[ids].tolist(), strict=True)))
        yield client


def is_listening(port: int) -> bool:
    with socket.socket() as attempt:
        return attempt.connect_ex((HOST, port)) == 0


@dataclass
class Relay:
    endpoint: str
    # What TCP has carried for the connection, both ways.
    bytes: int = 0


@contextmanager
def counting_relay(endpoint: str) -> Iterator[Relay]:
    """Passes one connection on to `endpoint`."""

    def forward(listener: socket.socket) -> None:
        near, far = listener.accept()[0], socket.create_connection(endpoint.split(":"))
        with near, far, suppress(ConnectionError):
            while True:
                for source in select.select([near, far], [], [])[0]:
                    if not (data := source.recv(1 << 20)):
                        return
                    relay.bytes += len(data)
                    (far if source is near else near).sendall(data)

    with socket.create_server((HOST, 0)) as listener:
        relay = Relay(f"{HOST}:{listener.getsockname()[1]}")
        threading.Thread(target=forward, args=[listener], daemon=True).start()
        yield relay
