"""The Ascend and Kunlun back ends, on fakes of their vendors' libraries.

A back end stays loaded for the life of a process, so each test starts its own.
"""

import os
from pathlib import Path

import pytest
import rowkit as rk
from support import run_code, run_python

FAKES = Path(os.environ.get("ROWKIT_FAKES", ""))
KUNLUN = FAKES / "libkunlun_on_fakes.so"

pytestmark = pytest.mark.skipif(
    "ROWKIT_FAKES" not in os.environ, reason="`make test-python` builds the fakes"
)

PRELUDE = """
    import numpy as np
    import rowkit as rk
    def report(call):
        try:
            call()
        except rk.DeviceError as error:
            print(error)
    x = np.ones(2, np.float32)
"""


def with_cann(folder, **more):
    return {"LD_LIBRARY_PATH": str(FAKES / folder), **more}


def output_of(code, env):
    return " ".join(run_code(PRELUDE, code, env=env))


def test_arrays_on_devices():
    tests = Path(__file__).with_name("on_fake_devices.py")
    assert " passed" in run_python("-m", "pytest", "-q", tests, env=with_cann("cann8"))


def test_cann_9_has_split_libraries():
    code = "print(rk.devices(), rk.to_device(rk.sum(rk.to_device(x, 'ascend')), 'cpu'))"
    assert output_of(code, with_cann("cann9")).endswith("'ascend:0', 'ascend:1'] 2.0")


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (with_cann("nowhere"), "needs Huawei's CANN on the library path"),
        (with_cann("cann_without_operators"), "this version has no aclCreateTensor"),
        (with_cann("cann8", ROWKIT_FAKE_DEVICES="0"), "finds no ascend device"),
    ],
    ids=["sdk", "version", "device"],
)
def test_ascend_says_what_is_missing(env, reason):
    # The second attempt finds the runtime already initialised.
    code = "assert 'ascend:0' not in rk.devices(); report(lambda: rk.to_device(x, 'ascend:0'))"
    assert reason in output_of(code, env)


def test_kunlun_says_what_is_missing():
    code = f"""
        report(lambda: rk.to_device(x, 'kunlun:0'))
        report(lambda: rk.load_backend({str(KUNLUN)!r}))
    """
    text = output_of(code, {"ROWKIT_FAKE_DEVICES": "0"})
    assert "this build of rowkit has none" in text
    assert "finds no kunlun device" in text


def test_older_ascend_chip_has_no_bfloat16():
    code = "rk.devices(); print(sorted({t for _, d, t in rk.kernels() if d == 'ascend'}))"
    text = output_of(code, with_cann("cann8", ROWKIT_FAKE_SOC="Ascend910B"))
    assert text == "['bool', 'float16', 'float32', 'int32', 'int64']"


def test_no_fake_is_installed():
    package = Path(rk.__file__).parent
    libraries = {path.name for path in package.glob("lib*")}
    assert "librowkit_ascend.so" in libraries
    assert not libraries & {path.name for path in FAKES.glob("lib*")}


def test_device_benchmark_runs():
    options = ["kunlun:0", "--backend", KUNLUN, "--ids=50", "--runs=1"]
    assert run_python("-m", "bench.device", *options).count("same result") == 9
