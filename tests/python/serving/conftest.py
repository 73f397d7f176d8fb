import importlib
import itertools
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import rowkit as rk
from support import normal, run_python

from .servers import Server, save


@pytest.fixture
def serve():
    started = []

    def start(*arguments):
        started.append(Server(*arguments))
        return started[-1]

    yield start
    for server in started:
        server.kill()


@pytest.fixture
def table(rng):
    return normal(rng, (100, 8))


@pytest.fixture
def file(tmp_path, table):
    return save(tmp_path / "w.safetensors", table)


@pytest.fixture
def server(serve, file):
    return serve(file)


@pytest.fixture
def serve_shards(serve):
    def start(file, *edges):
        return [serve(file, f"--rows={a}:{b}") for a, b in itertools.pairwise(edges)]

    return start


@pytest.fixture
def epmap_options():
    yield rk.set_epmap_options
    rk.set_epmap_options()


@pytest.fixture(scope="session")
def stock(tmp_path_factory):
    """What protoc makes of the installed .proto."""
    folder = tmp_path_factory.mktemp("generated")
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    run_python(
        "-m", "grpc_tools.protoc", f"-I{Path(rk.__file__).parent}", *outputs, "table_v1.proto"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(folder), *sys.path])
        messages, services = map(importlib.import_module, ["table_v1_pb2", "table_v1_pb2_grpc"])
    return SimpleNamespace(**{**vars(messages), **vars(services)})
