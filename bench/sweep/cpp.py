"""Calls the C++ API through cpp.cpp, which has the arguments as tensors before the clock starts."""

import ctypes
import functools
from pathlib import Path
from typing import Any

import numpy as np
import rowkit as rk

from bench import native
from bench.data import Shape
from bench.sweep.arrays import KEY_SPACE, LEARNING_RATE, Arguments, UnableError


@functools.cache
def library() -> ctypes.CDLL:
    installed = Path(rk.__file__).parent
    flags = ["-O1", f"-I{native.ROOT / 'include'}", f"-Wl,-rpath,{installed}"]
    # The compiled code holds the layout of the headers' types, so it is made anew with the library.
    (shared,) = installed.glob("librowkit.so*")
    flags += [str(shared), f"-DROWKIT_BUILT_AT={shared.stat().st_mtime_ns}"]
    loaded = native.load(Path(__file__).with_suffix(".cpp"), *flags)
    loaded.new_job.restype = ctypes.c_void_p
    return loaded


def described(array: np.ndarray) -> tuple[Any, ...]:
    address = ctypes.c_void_p(array.ctypes.data)
    return address, str(array.dtype).encode(), array.ndim, array.ctypes.shape, array.ctypes.strides


class Job:
    """Calling it runs the operator and frees the results."""

    def __init__(self, op: str, arguments: Arguments) -> None:
        self.handle = ctypes.c_void_p(library().new_job())
        if "seed_grad" in arguments:
            raise UnableError("no autograd")
        given = {**arguments, "lr": LEARNING_RATE, "key_space": KEY_SPACE}
        words = [given.pop(name) for name in ("rule", "mode") if name in given]
        self.arrays = {
            name: np.array(value, np.int64) if isinstance(value, tuple) else np.asarray(value)
            for name, value in given.items()
        }
        for name, array in self.arrays.items():
            library().set_argument(self.handle, name.encode(), *described(array))
        library().prepare(self.handle, op.encode(), "".join(words).encode())
        self.run = functools.partial(library().run, self.handle)

    def __call__(self) -> None:
        self.run()

    def __del__(self) -> None:
        library().free_job(self.handle)

    def results(self, like: list[tuple[Shape, np.dtype]]) -> tuple[np.ndarray, ...]:
        """Runs it, and copies the results into new arrays of these shapes and dtypes."""
        results = tuple(np.empty(shape, dtype) for shape, dtype in like)
        for index, array in enumerate(results):
            library().set_argument(self.handle, f"result {index}".encode(), *described(array))
        library().run_and_copy(self.handle)
        return results
