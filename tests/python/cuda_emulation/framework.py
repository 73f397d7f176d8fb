"""A stand-in for PyTorch on the emulated GPU: DLPack's C exchange table, a stream, an allocator."""

import ctypes
import math
from ctypes import CFUNCTYPE, POINTER, PYFUNCTYPE, c_int, c_int32, c_int64, c_void_p, py_object

import numpy as np

CUDA = 2
KINDS = "iuf"


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Managed(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", CFUNCTYPE(None, c_void_p)),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


class Array:
    """Emulated device memory is the host's, so `memory` shows what has run so far."""

    stream = None
    # Nothing is freed, since queued work may still use it.
    everything = []  # noqa: RUF012
    allocations = 0

    def __init__(self, values, dtype=None):
        self.memory = np.asarray(values, dtype)
        self.shape = (c_int64 * self.memory.ndim)(*self.memory.shape)
        Array.everything.append(self)

    def describe(self):
        memory, dtype = self.memory, self.memory.dtype
        kind = (KINDS.index(dtype.kind), 8 * dtype.itemsize, 1)
        return DLTensor(memory.ctypes.data, CUDA, 0, memory.ndim, *kind, self.shape)

    def __dlpack__(self):
        raise NotImplementedError("only the exchange table is offered")


@CFUNCTYPE(c_int, POINTER(DLTensor), POINTER(c_void_p), c_void_p, c_void_p)
def allocate(like, out, _context, _on_error):
    Array.allocations += 1
    array = Array(np.full(like[0].shape[0], 0xFF, np.uint8))
    array.managed = Managed(version=(1, 3), tensor=array.describe())
    out[0] = ctypes.addressof(array.managed)
    return 0


@PYFUNCTYPE(c_int, POINTER(Managed), POINTER(c_void_p))
def import_owned(managed, out):
    tensor = managed[0].tensor
    if tensor.device_type != CUDA:
        return -1
    shape, dtype = tensor.shape[: tensor.ndim], np.dtype(f"{KINDS[tensor.code]}{tensor.bits // 8}")
    raw = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(tensor.data)
    array = Array(np.frombuffer(raw, dtype).reshape(shape))
    ctypes.pythonapi.Py_IncRef(py_object(array))
    out[0] = id(array)
    return 0


@PYFUNCTYPE(c_int, py_object, POINTER(DLTensor))
def export_borrowed(array, out):
    out[0] = array.describe()
    return 0


@CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
def current_stream(_device_type, _index, out):
    out[0] = Array.stream
    return 0


ENTRIES = (None, allocate, None, import_owned, export_borrowed, current_stream)
# Version 1.3, then the entries.
TABLE = (c_void_p * 7)(1 + (3 << 32), *(ctypes.cast(entry, c_void_p) for entry in ENTRIES))
NAME = b"dlpack_exchange_api"
Array.__dlpack_c_exchange_api__ = PYFUNCTYPE(py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)(TABLE, NAME, None)
