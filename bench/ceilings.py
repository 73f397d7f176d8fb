"""What the memory system allows: a streaming copy and a bare gather, independent of rowkit."""

import ctypes
import functools
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from bench import native
from bench.contest import Ceiling, Contestant, time_calls
from bench.data import CACHE_LINE, MB, Array, Rows, empty

# Work on this much memory is taken to run out of cache.
OUT_OF_CACHE = 128 * MB
COPY_BYTES = 256 * MB
PREFETCH_DISTANCES = (0, 8, 32, 96)


@functools.cache
def library() -> ctypes.CDLL:
    return native.load(Path(__file__).with_suffix(".cpp"), "-O3", "-march=native")


@functools.cache
def loop(name: str, pointers: int, integers: int) -> Callable[..., None]:
    """A function of ceilings.cpp, bound to PyTorch's thread pool."""
    torch_cpu = ctypes.CDLL(str(next(Path(torch.__file__).parent.glob("lib/libtorch_cpu.*"))))
    function = getattr(library(), name)
    function.argtypes = [ctypes.c_void_p] * (1 + pointers) + [ctypes.c_int64] * integers
    function.restype = None
    return functools.partial(function, ctypes.cast(torch_cpu.torch_parallel_for, ctypes.c_void_p))


@functools.cache
def copy_buffers() -> tuple[torch.Tensor, ...]:
    return tuple(empty([COPY_BYTES], np.dtype(np.uint8)).torch.fill_(1) for _ in range(2))


def copy_ceiling(traffic: int) -> Ceiling | None:
    """A copy that moves as many bytes as the work does, if that is too many for the cache."""
    if traffic < OUT_OF_CACHE:
        return None
    nbytes = min(traffic // 2, COPY_BYTES)
    copy = functools.partial(loop("bare_copy", 2, 2), *(b.data_ptr() for b in copy_buffers()))
    loops = [
        Contestant("memcpy", lambda _: copy(nbytes, False)),
        Contestant("streaming copy", lambda _: copy(nbytes, True)),
    ]
    return Ceiling("copy", 2 * nbytes, loops)


@functools.cache
def copy_bandwidth() -> float:
    """Bytes read plus bytes written in a second, by the best copy."""
    ceiling = copy_ceiling(2 * COPY_BYTES)
    assert ceiling is not None
    return ceiling.traffic / min(
        statistics.median(time_calls(copy.run, [None]) for _ in range(7)) for copy in ceiling.loops
    )


def gather_traffic(rows: Rows) -> int:
    return rows.ids_bytes + rows.distinct_bytes() + rows.batch_bytes


def gather_ceiling(rows: Rows, table: Array) -> Ceiling | None:
    """A gather of the same rows, if they or the result are too many for the cache."""
    reach = rows.row_bytes if rows.distribution == "equal" else rows.table_bytes
    if reach + rows.batch_bytes < OUT_OF_CACHE:
        return None
    gather = loop("bare_gather", 3, 4)
    out = empty((rows.count, rows.width), rows.dtype).torch.zero_()

    def variant(ahead: int, streaming: bool) -> Contestant:
        options = (rows.count, rows.row_bytes, ahead, streaming)
        return Contestant(
            f"{'streaming ' * streaming}gather, {ahead} ahead",
            lambda ids: gather(
                out.data_ptr(), table.torch.data_ptr(), ids.torch.data_ptr(), *options
            ),
        )

    stores = (False, True) if rows.row_bytes % CACHE_LINE == 0 else (False,)
    loops = [variant(ahead, streaming) for ahead in PREFETCH_DISTANCES for streaming in stores]
    return Ceiling("gather", gather_traffic(rows), loops)
