"""Run by test_cuda.py, in a process whose CUDA module is the emulated one."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
import rowkit as rk
from framework import Array
from rowkit import _core

CUDA = ctypes.CDLL(str(Path(_core.__file__).with_name("librowkit_cuda.so")))


@pytest.fixture(autouse=True)
def _stream():
    Array.stream = ctypes.c_void_p()
    CUDA.cudaStreamCreateWithFlags(ctypes.byref(Array.stream), 1)
    yield
    rk.set_deferred_errors(False)


@pytest.fixture
def table():
    return Array([[1], [2], [3]], np.float32)


def finished(array):
    CUDA.cudaStreamSynchronize(Array.stream)
    return array.memory.ravel().tolist()


def test_the_module_loads_on_demand():
    assert rk.devices() == ["cpu", "cuda:0", "cuda:1"]


def test_the_framework_gives_the_stream_and_the_memory(table):
    allocations = Array.allocations
    doubled = rk.add(table, table)
    assert Array.allocations == allocations + 1
    CUDA.cudaStreamSynchronize(None)
    assert np.isnan(doubled.memory).all()
    assert finished(doubled) == [2, 4, 6]


def test_rowkits_own_arrays_leave_the_frameworks_stream(table):
    rk.add(table, table)
    allocations = Array.allocations
    own = rk.to_device(np.array([1.0, 2.0]), "cuda")
    rk.add(table, table)
    assert rk.to_device(rk.add(own, own), "cpu").tolist() == [2, 4]
    assert Array.allocations == allocations + 1


def test_errors(table):
    with pytest.raises(ValueError, match="ids is on cpu, expected cuda:0"):
        rk.lookup(table, np.array([0]))
    with pytest.raises(IndexError, match=r"lookup: ids\[1\] is 3"):
        rk.lookup(table, Array([2, 3]))
    rk.set_deferred_errors(True)
    rows = rk.lookup(table, Array([2, 3]))
    with pytest.raises(IndexError, match=r"lookup: ids\[1\] is 3"):
        rk.synchronize()
    assert finished(rows) == [3, 0]


def test_a_sparse_step(table):
    grad = rk.lookup_grad(Array([[1], [2]], np.float32), Array([1, 1]), 3, sparse=True)
    optimizer = rk.optim.SGD(table, lr=2)
    optimizer.step(grad)
    assert optimizer.state_dict()["step"] == 1
    assert finished(table) == [1, -4, 3]


def test_the_calls_of_a_fused_step_can_be_captured(table):
    counter, lr, graph = Array(0), Array(1, np.float32), ctypes.c_void_p()
    batch = ([table], [(0, "sum", None)], Array([0, 1]), Array([1, 1]), "lengths", None)
    CUDA.cudaStreamBeginCapture(Array.stream, 0)
    terms = _core.pool_features_terms(_core.pool_features(*batch), *batch)
    _core.step_tables("SGD", {}, [table], [[]], [(counter, lr, 0.0, 0)], [terms])
    CUDA.cudaStreamEndCapture(Array.stream, ctypes.byref(graph))
    for rate, want in ((0.5, [0.5, 1, 3]), (2, [-0.5, -1, 3])):
        lr.memory[...] = rate
        CUDA.cudaGraphLaunch(graph, Array.stream)
        assert finished(table) == want
    assert finished(counter) == [2]
