"""The benchmark of untuned workloads, at sizes too small to time."""

import json

from support import run_code, run_python

FEATURES = (
    "bfloat16,bool,int32,unaligned,transposed,reversed,keys=,padding_idx=,weights=,mode=max,"
    "one giant,mostly empty,out=,seed_grad="
)


def test_every_interface_agrees_with_pytorch_on_every_operator(tmp_path):
    figures = tmp_path / "cases.json"
    options = ["--count=39", "--elements=500", "--seconds=0", "--json", figures]
    run_python("-m", "bench.sweep", *options, env={"OMP_NUM_THREADS": "1"})
    cases = json.loads(figures.read_text())
    assert {case["interface"] for case in cases} == {"C++", "NumPy", "run_op", "PyTorch", "Paddle"}
    assert len({case["workload"].split()[0] for case in cases}) == 13

    # Another process draws the same workloads from the seed, and a whole round has every feature.
    listing = run_python("-m", "bench.sweep", "--list", "--elements=500")
    assert {f"{case['name']} {case['workload']}" for case in cases} <= set(listing.splitlines())
    assert [feature for feature in FEATURES.split(",") if feature not in listing] == []


def test_wrong_result_is_reported():
    code = """
        import rowkit as rk
        from bench.contest import DisagreementError
        from bench.sweep.generator import workload
        from bench.sweep.trial import Trial

        rk.add = rk.mul
        try:
            Trial("1.0", workload(1, 0, 500))
        except DisagreementError as error:
            print(error)
    """
    assert run_code(code)[:2] == ["NumPy", "disagrees"]
