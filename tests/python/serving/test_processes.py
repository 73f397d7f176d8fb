"""The remote module in a process: when it loads, beside what, and across forks."""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import rowkit as rk
from support import run_code, run_python


@pytest.fixture
def prelude(server, table):
    return f"""
        def connect():
            import rowkit as rk
            return rk.RemoteTable("{server.endpoint}", "w")

        def works(remote):
            import rowkit as rk
            return rk.lookup(remote, 3).tolist() == {table[3].tolist()}
    """


def test_grpc_loads_on_first_use_and_without_protobuf(prelude):
    script = """
        def loaded():
            maps = open("/proc/self/maps").read()
            return "libgrpc" in maps, "protobuf" in maps

        import numpy as np, rowkit as rk
        rk.run_op("lookup_table_v2", {"W": np.ones((2, 2)), "Ids": [1]}, {"epmap": []})
        rk.devices()
        print(*loaded(), works(connect()), *loaded())
    """
    assert run_code(prelude, script) == ["False", "False", "True", "True", "False"]


@pytest.mark.parametrize("order", ["ours(); theirs()", "theirs(); ours()"])
def test_beside_torch_paddle_and_grpcio(prelude, server, order, tmp_path):
    script = f"""
        def ours():
            print(works(connect()))

        def theirs():
            import torch, paddle, grpc
            with grpc.insecure_channel("{server.endpoint}", [("grpc.enable_http_proxy", 0)]) as c:
                reply = c.unary_unary("/grpc.health.v1.Health/Check")(b"")
            program = paddle.base.core.ProgramDesc().serialize_to_string()
            print(reply == b"\\x08\\x01" and bool(program) and torch.ones(2).sum().item() == 2)

        {order}; {order}
    """
    trace = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(tmp_path / "bindings")}
    assert run_code(prelude, script, env=trace) == ["True"] * 4

    # No symbol of gRPC or Abseil is bound from one side to the other.
    pattern = re.compile(r"file (\S+) \S+ to (\S+) .*symbol `\S*(?:grpc|gpr_|absl|upb|protobuf)")
    log = "".join(path.read_text() for path in tmp_path.glob("bindings.*"))
    sides = {
        tuple(bool(re.search("/(torch|paddle|grpc|google)/", file)) for file in files)
        for files in pattern.findall(log)
    }
    assert sides == {(True, True), (False, False)}


@pytest.mark.parametrize("fork_support", "01")
def test_a_forked_child_connects_or_says_why_not(prelude, fork_support):
    script = """
        import os, sys, rowkit as rk

        def in_child(attempt):
            if os.fork() != 0:
                return print(os.wait()[1], flush=True)
            try:
                print(attempt())
            except rk.RemoteError as error:
                print("spawn" in str(error) and "refused")
            sys.exit()

        in_child(lambda: works(connect()))
        remote = connect()
        in_child(lambda: works(remote))
        in_child(connect)
        print(works(remote))
    """
    said = run_code(prelude, script, env={"GRPC_ENABLE_FORK_SUPPORT": fork_support})
    assert said == ["True", "0", "refused", "0", "refused", "0", "True"]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_that_are_not_forked_take_the_parents_table(prelude, tmp_path, method):
    script = f"""
        if __name__ == "__main__":
            import multiprocessing
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                print(pool.apply(works, [connect()]))
    """
    (path := tmp_path / "script.py").write_text(textwrap.dedent(prelude) + textwrap.dedent(script))
    assert run_python(path) == "True\n"


def test_a_build_without_grpc_names_the_packages(server, tmp_path):
    ignore = shutil.ignore_patterns("librowkit_remote.so", "rowkit-serve")
    shutil.copytree(Path(rk.__file__).parent, tmp_path / "rowkit", ignore=ignore)
    attributes = {"epmap": [server.endpoint], "table_names": ["w"], "height_sections": [100]}
    for call in [
        f"rk.RemoteTable('{server.endpoint}', 'w')",
        f"rk.run_op('lookup_table_v2', {{'Ids': [0]}}, {attributes})",
        "from rowkit._serve import main; main()",
    ]:
        command = [sys.executable, "-c", f"import rowkit as rk; {call}"]
        said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
        assert re.search("this build of rowkit has no .*; install libgrpc", said)
