"""Arrays on a device. test_vendors.py runs these in a process that can find the fakes."""

import ctypes
import gc
import re

import numpy as np
import pytest
import rowkit as rk
from support import FLOATS, INTEGERS, ROOT, assert_equal, each_dtype, f32, whole
from test_vendors import FAKES, KUNLUN

TABLE = f32([[1, 2], [3, 4], [5, 6]])


@pytest.fixture(scope="module", autouse=True)
def _kunlun():
    assert rk.load_backend(KUNLUN) == "kunlun"


@pytest.fixture(params=["ascend:0", "kunlun:1"])
def device(request):
    return request.param


def host(array):
    assert type(array) is rk.DeviceArray
    return rk.to_device(array, "cpu")


class Foreign:
    """Another framework's array."""

    def __init__(self, array, **options):
        self.array, self.options = array, options

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options | self.options)


@each_dtype([*FLOATS, *INTEGERS, np.dtype(bool)])
def test_there_and_back(device, dtype, rng):
    x = whole(rng, (3, 4), dtype)[::-1, ::2]
    there = rk.to_device(x, device)
    assert (there.shape, there.ndim, there.dtype, there.device) == ((3, 2), 2, dtype, device)
    assert repr(there) == f"<DeviceArray: (3, 2) {dtype} on {device}>"
    assert_equal(host(there), x)
    assert_equal(host(rk.to_device(there, "ascend:1")), x)
    assert rk.to_device(there, device) is there
    assert rk.to_device(x, "cpu") is x


def test_containers_move(device):
    sparse = rk.to_device(rk.SparseRows([2, 0, 2], TABLE, 4), device)
    assert_equal(host(sparse.to_dense()), f32([[3, 4], [0, 0], [6, 8], [0, 0]]))
    assert_equal(rk.to_device(sparse.merged(), "cpu").rows, [0, 2])
    ragged = rk.to_device(rk.Ragged(TABLE, [[0, 1, 3]]), device)
    assert (ragged.values.device, ragged.lod) == (device, [[0, 1, 3]])


def test_lists_of_ids_follow_the_arrays(device):
    table = rk.to_device(TABLE, device)
    assert_equal(host(rk.lookup(table, [2, 1], padding_idx=1)), f32([[5, 6], [0, 0]]))
    assert host(rk.lookup(table, [])).shape == (0, 2)
    assert_equal(host(rk.lookup_grad(table, [1, 1, 0], 2)), f32([[5, 6], [4, 6]]))
    assert_equal(host(rk.lookup_grad(table, [9, 9, 0], 10, sparse=True).rows), [0, 9])
    assert_equal(host(rk.lookup(rk.SparseRows([7, 8, 9], table, 10), [9])), TABLE[2:])
    assert_equal(host(rk.run_op("lookup_table_v2", {"Ids": [2], "W": table})["Out"]), TABLE[2:])
    with pytest.raises(IndexError, match=r"ids\[1\] is 3"):
        rk.lookup(table, [0, 3])


def test_arithmetic(device):
    x = rk.to_device(TABLE, device)
    inputs = {"X": x, "ExpandTimes": rk.to_device(np.array([2, 1]), device)}
    assert_equal(host(rk.run_op("expand", inputs)["Out"]), np.tile(TABLE, (2, 1)))
    assert rk.mul(x, 2, out=x) is x
    assert_equal(host(rk.sum(x, 0)), f32([18, 24]))


def test_nothing_moves_or_falls_back_unasked(device):
    x = rk.to_device(TABLE, device)
    with pytest.raises(ValueError, match=f"ids is on cpu, expected {device}"):
        rk.lookup(x, np.array([0]))
    with pytest.raises(TypeError, match="to_device"):
        np.asarray(x)
    with pytest.raises(rk.DeviceError, match="back end has no pool"):
        rk.pooled_lookup(x, [0, 1], [0, 2])


@pytest.mark.parametrize("name", ["", "npu:0", "ascend:", "ascend:-1", "ascend:0x", "ascend:1:2"])
def test_bad_device_names(name):
    with pytest.raises(ValueError, match="to_device: device is"):
        rk.to_device(TABLE, name)


def test_missing_device_and_relative_module():
    with pytest.raises(rk.DeviceError, match="to_device: there is no ascend:2"):
        rk.to_device(TABLE, "ascend:2")
    with pytest.raises(ValueError, match="absolute"):
        rk.load_backend(KUNLUN.name)


def test_dlpack_shares_memory_and_keeps_it_alive(device):
    x = rk.to_device(TABLE, device)
    assert x.__dlpack_device__() == (12, int(device[-1]))
    shared = rk.from_dlpack(Foreign(x), device.partition(":")[0])
    rk.add(x, 1, out=x)
    del x
    gc.collect()
    rk.empty_cache()
    assert shared.device == device
    assert_equal(host(rk.mul(shared, 2, out=shared)), (TABLE + 1) * 2)


def test_imported_memory_goes_back_only_when_its_work_is_done(device):
    fake = ctypes.CDLL(FAKES / "libfake_device.so")
    shared = rk.from_dlpack(Foreign(rk.to_device(TABLE, device)), device)
    doubled = rk.add(shared, shared)
    queued = fake.fake_queued_work()
    del shared
    assert fake.fake_queued_work() < queued
    assert_equal(host(doubled), 2 * TABLE)


def test_dlpack_copies_on_request(device):
    x = rk.to_device(TABLE, device)
    copied = rk.from_dlpack(Foreign(x, copy=True), device)
    rk.add(x, 1, out=x)
    assert_equal(host(copied), TABLE)


def test_dlpack_needs_the_device_named():
    foreign = Foreign(rk.to_device(TABLE, "kunlun:1"))
    with pytest.raises(ValueError, match="device is needed"):
        rk.from_dlpack(foreign)
    for wrong in ("kunlun:0", "cpu", "cuda:1"):
        with pytest.raises(ValueError, match="the array is on device 1"):
            rk.from_dlpack(foreign, wrong)
    with pytest.raises(ValueError, match="expected an accelerator's"):
        rk.from_dlpack(TABLE)
    with pytest.raises(rk.DeviceError, match="from_dlpack"):
        rk.sum(foreign)


def test_documented_operators_are_the_registered_ones():
    page = (ROOT / "docs/backends.md").read_text()
    table = re.search(r"^\| Operator \|.*?\n\n", page, re.MULTILINE | re.DOTALL)[0]
    header, _, *rows = (line.strip("|").split("|") for line in table.strip().splitlines())
    kinds = [name.strip().lower() for name in header[1:]]
    documented = {
        (op, kind, dtype)
        for ops, *cells in rows
        for op in re.findall(r"`(\w+)`", ops)
        for kind, cell in zip(kinds, cells, strict=True)
        for dtype in cell.replace(",", " ").split()
    }
    present = {name.partition(":")[0] for name in rk.devices()}
    assert {"cpu", "ascend", "kunlun"} <= present
    assert {key for key in documented if key[1] in present} == set(rk.kernels())
