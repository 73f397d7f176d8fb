"""Runs suites in FBGEMM's environment, which has the one PyTorch that FBGEMM works with.

rowkit links no libtorch, so this environment's build is lent to that one, and all contestants
still take turns in one process.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rowkit as rk

from bench.case import Run

HAND_BACK = "--hand-back"


def call(python: Path, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        # A link, since the folder that holds rowkit holds our PyTorch too.
        Path(folder, "rowkit").symlink_to(Path(rk.__file__).resolve().parent)
        environment = {**os.environ, "PYTHONPATH": folder}
        return subprocess.run([python, *arguments], env=environment, text=True, **options)


def obstacle(python: Path | None) -> str | None:
    """Why `python` cannot run the suites, if it cannot."""
    if python is None:
        return "no --fbgemm-python was given"
    if not python.is_file():
        return f"there is no {python}"
    done = call(python, "-c", "import fbgemm_gpu, torchrec, bench.layers", capture_output=True)
    if done.returncode == 0:
        return None
    last_line = done.stderr.strip().rpartition("\n")[2]
    return f"{python} ended with status {done.returncode}: {last_line}"


def run(python: Path, arguments: Sequence[str]) -> Run:
    """Runs the benchmark there, which prints its rows as they come."""
    sys.stdout.flush()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "run")
        status = call(python, "-m", "bench", *arguments, HAND_BACK, str(file)).returncode
        if status == 0:
            return pickle.loads(file.read_bytes())
    failure = f"the suites under {python} ended with status {status}"
    return Run({"FBGEMM": f"left out, since {failure}"}, failures=[failure])


def hand_back(finished: Run, file: Path) -> None:
    file.write_bytes(pickle.dumps(finished))
