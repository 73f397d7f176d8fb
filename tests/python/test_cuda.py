"""The Python side of the CUDA back end, without a GPU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import rowkit as rk

SCENARIOS = Path(__file__).with_name("cuda_emulation")


def run_with_module(variable, folder, *arguments):
    """Runs Python on a copy of rowkit whose CUDA module is the one that `variable` names."""
    module = Path(os.environ.get(variable, ""))
    if not module.is_file():
        pytest.skip(f"{variable} names no module; `make test` builds it")
    package = shutil.copytree(Path(rk.__file__).parent, folder / "rowkit")
    shutil.copy(module, package / "librowkit_cuda.so")
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False
    )


def test_on_the_emulated_gpu(tmp_path):
    arguments = ("-m", "pytest", "-q", f"--confcutdir={SCENARIOS}", SCENARIOS / "scenarios.py")
    done = run_with_module("ROWKIT_CUDA_EMULATED", tmp_path, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="there is a driver")
def test_the_real_module_without_a_driver(tmp_path):
    script = f"""
import sys
sys.path.append({str(SCENARIOS)!r})
import rowkit as rk
from framework import Array
print(rk.devices())
rk.sum(Array([1.0]))
"""
    done = run_with_module("ROWKIT_CUDA_MODULE", tmp_path, "-c", script)
    assert done.stdout == "['cpu']\n"
    assert "DeviceError: sum: x is on cuda:0, but finding a CUDA driver" in done.stderr
