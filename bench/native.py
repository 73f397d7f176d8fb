"""Compiles and loads the benchmarks' C++."""

import ctypes
import hashlib
import os
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build" / "bench"


def load(source: Path, *flags: str) -> ctypes.CDLL:
    """Compiles only if the source or the flags have changed."""
    digest = hashlib.sha256(source.read_bytes() + repr(flags).encode()).hexdigest()[:16]
    target = BUILD / f"{source.stem}-{digest}.so"
    if not target.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        partial = target.with_suffix(f".{os.getpid()}")
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        options = ["-std=c++20", "-shared", "-fPIC", *flags]
        subprocess.run([*compiler, source, *options, "-o", partial], check=True)
        partial.replace(target)
    return ctypes.CDLL(str(target))
