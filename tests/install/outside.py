"""Runs commands as a user would: in a folder of their own, with no checkout in sight."""

import contextlib
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

ROOT = Path(__file__).parents[2]
VERSION = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.M)[1]

TRAINING_STEP = """
    import numpy as np
    import rowkit as rk

    # Large enough to start threads.
    table = np.zeros((50_000, 32), np.float32)
    ids = np.arange(0, len(table), 2)
    grad = rk.add(rk.lookup(table, ids), -1)
    rk.optim.SGD(table, lr=0.5).step(rk.lookup_grad(grad, ids, len(table), sparse=True))
    assert (table[::2] == 0.5).all() and not table[1::2].any()
"""


def distribution(pattern):
    [path] = (ROOT / "dist").glob(pattern)
    return path


def run(*command, folder, succeeds=True, env=None):
    """The command's output. Builds in any folder share one compiler cache."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("LD_LIBRARY_PATH", "PYTHONPATH")}
    caching = {
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CCACHE_BASEDIR": str(folder),
        "CXX": "g++",
        "TMPDIR": str(folder),
    }
    done = subprocess.run(
        command,
        cwd=folder,
        env=inherited | caching | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=3600,
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


@contextlib.contextmanager
def table_server(program, folder):
    """Its process id and its endpoint. Row i of its table "w" is [2i, 2i + 1]."""
    save_file({"w": np.arange(20, dtype=np.float32).reshape(10, 2)}, folder / "w.safetensors")
    command = [program, "w.safetensors", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=folder, env={}, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.pid, re.fullmatch(r"listening on (.*)\n", server.stdout.readline())[1]
        finally:
            server.kill()


class Environment:
    """A new virtual environment in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "venv/bin"

    def pip(self, *arguments, **options):
        pip = [sys.executable, "-m", "pip", "--python", self.bin / "python"]
        return run(*pip, *arguments, folder=self.folder, **options)

    def build(self, requirement, *definitions, **options):
        """Installs from source. The cache hits if the build folder is as deep as the checkout's."""
        settings = [f"-Ccmake.define.{each}" for each in ("ROWKIT_CUDA=OFF", *definitions)]
        return self.pip("install", "-Cbuild-dir=build/python", *settings, requirement, **options)

    def python(self, *pieces):
        """Runs a script with no programs on the path but the environment's."""
        script = "\n".join(map(textwrap.dedent, pieces))
        return run("python", "-c", script, folder=self.folder, env={"PATH": str(self.bin)})
