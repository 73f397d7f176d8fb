"""Lifetimes, leaks, the buffer cache, and how much memory a call takes."""

import contextlib
import gc
import sys
import weakref

import numpy as np
import pytest
import rowkit as rk
from calls import each_call
from frameworks import Producer, to_torch
from support import ROOT, assert_equal, f32, run_code

MB = 2**20


@pytest.fixture
def large():
    """An array whose results are large enough for the cache, which starts empty."""
    limit = rk.cache_limit()
    gc.collect()
    rk.empty_cache()
    yield np.ones(2 * MB, np.float32)
    rk.set_cache_limit(limit)


def test_freed_result_is_cached_until_the_cache_is_emptied(large):
    result = rk.add(large, 1)
    assert rk.cached_bytes() < large.nbytes
    del result
    assert rk.cached_bytes() >= large.nbytes
    rk.empty_cache()
    assert rk.cached_bytes() == 0


def test_cache_keeps_within_its_limit(large):
    rk.set_cache_limit(20 * MB)
    results = [rk.add(large, 1) for _ in range(5)]
    results.clear()
    assert 0 < rk.cached_bytes() <= rk.cache_limit() == 20 * MB
    rk.set_cache_limit(0)
    assert rk.cached_bytes() == 0


@pytest.mark.parametrize("wrap", [np.asarray, to_torch])
def test_view_of_a_result_keeps_its_memory(large, wrap):
    view = rk.add(wrap(large), 1)[5:]
    rk.add(wrap(large), 2)
    rk.empty_cache()
    assert (view == 2).all()


HOLDERS = {
    "SparseRows": lambda array: rk.SparseRows([0], array, 1),
    "Ragged": lambda array: rk.Ragged(array, [[0, 1]]),
    "Adam": rk.optim.Adam,
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_object_keeps_its_array_for_as_long_as_it_lives(hold):
    array = f32([[1, 2]])
    alive, holder = weakref.ref(array), hold(array)
    del array
    assert alive() is not None
    del holder
    assert alive() is None


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_cycle_through_an_object_is_collected(hold):
    tensor = to_torch(f32([[1, 2]]))
    tensor.holder = hold(tensor)
    alive = weakref.ref(tensor)
    del tensor
    gc.collect()
    assert alive() is None


def test_parts_of_a_sparse_result_outlive_it():
    sparse = rk.lookup_grad(f32([[1], [2]]), [4, 2], 5, sparse=True)
    rows, values = sparse.rows, sparse.values
    del sparse
    rk.lookup_grad(f32([[8], [9]]), [0, 1], 5, sparse=True)
    assert_equal(rows, np.array([2, 4]))
    assert_equal(values, f32([[2], [1]]))


@each_call
@pytest.mark.parametrize("wrap", [np.asarray, to_torch, Producer])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8], ids=["succeeding", "failing"])
def test_call_leaks_no_references(call, wrap, dtype):
    arrays = call.inputs(dtype)
    inputs = list(map(wrap, arrays))

    def counts_after(repeats):
        for _ in range(repeats):
            with contextlib.suppress(TypeError):
                call(*inputs)
        gc.collect(0)
        return [sys.getrefcount(item) for item in (*arrays, *inputs, arrays[0].dtype)]

    before = counts_after(10)
    blocks = sys.getallocatedblocks()
    assert counts_after(300) == before
    assert sys.getallocatedblocks() - blocks < 150


RESIDENT = f"""
    import re, sys
    import numpy as np
    import rowkit as rk
    sys.path.append({str(ROOT / "tests" / "python")!r})

    def megabytes(field):
        return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
"""


def test_calls_leak_no_memory():
    script = """
        from calls import CALLS, LARGE

        def run(scale):
            for call in CALLS.values():
                for count, repeats in ((2, 1000), (LARGE, 2)):
                    inputs = call.inputs(count=count)
                    for _ in range(scale * repeats):
                        call(*inputs)
            for _ in range(scale * 10):
                table = np.ones((LARGE, 8), np.float32)
                rk.optim.Adam(table).step(rk.SparseRows(np.arange(LARGE), table.copy(), LARGE))
            rk.empty_cache()
            return megabytes("VmRSS")

        before = run(1)
        print(run(10) - before)
    """
    # A fixed threshold makes malloc return every large block, so that only leaks stay resident.
    (growth,) = run_code(RESIDENT, script, env={"MALLOC_MMAP_THRESHOLD_": "65536"})
    assert int(growth) < 8


@pytest.mark.parametrize(
    "work",
    [
        "rk.mul_grad(big, big, big[0], need=(False, True))",
        "rk.mul_grad(big, big[:, :1], big[0])",
        "rk.add_grad(big, big.shape, big[0].shape)",
        "rk.tile_grad(big, (4096, 8), (1, 1024))",
        "rk.sum(big.T, 0)",
        "rk.lookup(big[:, :4000], [5, 7])",
        "rk.add(big, big[0].copy(), out=big)",
        "rk.optim.SGD(tall).step(rk.lookup_grad(tall[:9999], ids, len(tall), sparse=True))",
        "rk.optim.SGD(tall).step(rk.SparseRows(ids, tall[:9999].copy(), len(tall)))",
    ],
)
def test_no_temporary_of_a_large_inputs_size(work):
    inputs = """
        big = np.ones((4096, 8192), np.float32)
        tall = big.reshape(-1, 1)
        ids = np.arange(9999) * 3001
        before = megabytes("VmHWM")
    """
    (growth,) = run_code(RESIDENT, inputs, work, "print(megabytes('VmHWM') - before)")
    # An eighth of the input.
    assert int(growth) < 16
