"""Lets FBGEMM see the processor's vector instructions.

PyPI's PyTorch 2.14 has two copies of the cpuinfo library, and fills in libtorch's. FBGEMM reads
libc10's, finds no AVX2 there, and silently runs scalar reference kernels that take many times as
long. Loaded first and globally, libc10's copy serves both.
"""

import ctypes
import importlib.util
from pathlib import Path


def library_of(package: str, name: str) -> Path | None:
    """A file of an installed package, found without importing it."""
    spec = importlib.util.find_spec(package)
    path = Path(spec.origin).parent / name if spec and spec.origin else None
    return path if path and path.exists() else None


def share_with_fbgemm() -> None:
    """Works only before PyTorch is imported."""
    if library_of("fbgemm_gpu", "fbgemm.so") and (c10 := library_of("torch", "lib/libc10.so")):
        ctypes.CDLL(str(c10), ctypes.RTLD_GLOBAL)


def fbgemm_sees_avx2() -> bool:
    """Asks the FBGEMM that has been imported."""
    library = ctypes.CDLL(str(library_of("fbgemm_gpu", "fbgemm.so")))
    library.cpuinfo_initialize()
    has_avx2 = library["_ZN6fbgemm20fbgemmHasAvx2SupportEv"]
    has_avx2.restype = ctypes.c_bool
    return has_avx2()
