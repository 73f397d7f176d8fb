"""The wheel of `make wheel` needs nothing of the machine but Python and the C and C++ runtimes."""

import re
import sys
import zipfile
from pathlib import Path

import pytest
from outside import TRAINING_STEP, distribution, table_server

# What the manylinux standard lets a wheel take from the system.
SYSTEM = re.compile(r"ld-linux.*|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+|z)\.so.*")
PRINT_MAPS = 'print(open("/proc/self/maps").read())'


def libraries(maps):
    return {Path(path) for path in re.findall(r" (/\S+\.so[.\d]*)$", maps, re.M)}


def foreign(maps, environment):
    """The libraries in `maps` that neither the environment nor Python with NumPy accounts for."""
    added = libraries(maps) - libraries(environment.python("import numpy", PRINT_MAPS))
    outside = {path for path in added if environment.folder not in path.parents}
    return {path for path in outside if not SYSTEM.fullmatch(path.name)}


def names_in_wheel():
    with zipfile.ZipFile(distribution("*.whl")) as wheel:
        return wheel.namelist()


@pytest.fixture
def installed(environment):
    environment.pip("install", "--only-binary=:all:", "--no-compile", distribution("*.whl"))
    return environment


def test_it_trains_with_its_own_libraries(installed):
    maps = installed.python(TRAINING_STEP, PRINT_MAPS)
    assert not foreign(maps, installed)
    bundled = {path.name for path in libraries(maps) if path.parent.name == "rowkit.libs"}
    assert {name.partition("-")[0] for name in bundled} == {"libhwy", "libpthreadpool"}
    assert "librowkit_" not in maps


@pytest.mark.parametrize(("kind", "needs"), [("ascend", "CANN"), ("cuda", "CUDA driver")])
def test_device_module_loads_on_demand(installed, kind, needs):
    if kind == "cuda" and "rowkit/librowkit_cuda.so" not in names_in_wheel():
        pytest.skip("the wheel was built without nvcc")
    script = f"""
        import numpy as np
        import rowkit as rk
        try:
            rk.to_device(np.ones(1, np.float32), "{kind}:0")
            print("it ran")
        except rk.DeviceError as error:
            print(error)
    """
    outcome, _, maps = installed.python(script, PRINT_MAPS).partition("\n")
    assert f"/site-packages/rowkit/librowkit_{kind}.so" in maps
    if outcome != "it ran":
        assert needs in outcome
        assert not {path for path in foreign(maps, installed) if "libcuda." not in path.name}


def test_it_serves_and_looks_up_with_its_own_grpc(installed):
    with table_server(installed.bin / "rowkit-serve", installed.folder) as (pid, endpoint):
        script = f"""
            import rowkit as rk
            assert rk.lookup(rk.RemoteTable("{endpoint}", "w"), [7]).tolist() == [[14, 15]]
        """
        for maps in installed.python(script, PRINT_MAPS), Path(f"/proc/{pid}/maps").read_text():
            assert "/rowkit.libs/libgrpc-" in maps
            assert not foreign(maps, installed)


@pytest.mark.parametrize("order", ["theirs, ours", "ours, theirs"])
def test_its_grpc_works_beside_grpcio_and_pytorch(installed, order):
    with table_server(installed.bin / "rowkit-serve", installed.folder) as (_, endpoint):
        script = f"""
            import sys
            import rowkit as rk
            sys.path += {sys.path}  # lends it the other packages of this environment

            def theirs():
                import grpc, torch
                direct = [("grpc.enable_http_proxy", 0)]
                with grpc.insecure_channel("{endpoint}", direct) as channel:
                    check = channel.unary_unary("/grpc.health.v1.Health/Check")
                    assert check(b"", timeout=60) == bytes([8, 1])  # SERVING
                return torch.tensor([7])

            def ours():
                return rk.RemoteTable("{endpoint}", "w")

            made = {{step: step() for step in ({order}, theirs)}}
            print(rk.lookup(made[ours], made[theirs]))
        """
        assert "tensor([[14., 15.]])" in installed.python(script)


def test_licences_go_with_it():
    names = names_in_wheel()
    licences = {name.partition("/licenses/")[2] for name in names}
    assert {"LICENSE", "nanobind/LICENSE", "common-licenses/Apache-2.0"} <= licences
    for package in ("libgrpc", "libhwy", "libprotozero", "libpthreadpool", "libssl", "nlohmann"):
        assert any(name.startswith(package) for name in licences)
    assert ("cuda/LICENSE" in licences) == ("rowkit/librowkit_cuda.so" in names)
