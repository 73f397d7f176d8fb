"""The package as a whole: what it imports, the demo and the benchmark."""

import importlib.metadata
import json
import re

import rowkit as rk
from support import run_code, run_python


def test_it_needs_only_numpy():
    script = """
        import sys
        import numpy as np
        import rowkit as rk

        table = np.ones((2, 2), np.float32)
        rk.optim.Adam(table).step(rk.lookup_grad(rk.lookup(table, [0]), [0], 2, sparse=True))
        print(sorted({"torch", "ml_dtypes", "paddle"} & set(sys.modules)))
    """
    assert run_code(script) == ["[]"]


def test_bfloat16_works_when_ml_dtypes_is_imported_later():
    script = """
        import numpy as np
        import rowkit as rk
        rk.sum(np.ones(3))
        import ml_dtypes
        total = rk.sum(np.ones(3, ml_dtypes.bfloat16))
        print(total.dtype, float(total))
    """
    assert run_code(script) == ["bfloat16", "3.0"]


def test_objects_alive_at_exit_are_harmless():
    script = """
        import numpy as np
        import rowkit as rk
        table = rk.tile(np.ones(8, np.float32), (100_000, 1))
        optimizer = rk.optim.Adam(table)
        grad = rk.lookup_grad(table, np.arange(len(table)), len(table), sparse=True)
        print(grad.height)
    """
    assert run_code(script) == ["100000"]


def test_version_is_the_distributions():
    assert rk.__version__ == importlib.metadata.version("rowkit")


def test_cpu_is_the_first_device():
    assert rk.devices()[0] == "cpu"


def test_demo_learns():
    last_line = run_python("examples/movielens.py").splitlines()[-1]
    assert float(re.match(r"held-out RMSE (\S+)", last_line)[1]) <= 0.90


def test_benchmark_runs(tmp_path):
    figures, page = tmp_path / "results.json", tmp_path / "results.md"
    quick = r"\(16,16\)|\(4,16\)|ids=16 |D=3 table=512MB|small add|Adam.*=16 table=1MB|memory SGD"
    options = ["--no-compile", "--seconds=0", "-k", quick, "--json", figures, "--markdown", page]
    assert "## Targets" in run_python("-m", "bench", *options)
    assert "## Targets" in page.read_text()
    suites = json.loads(figures.read_text())["results"]
    assert all(suites[name] for name in ("broadcast", "lookup", "small_call", "tile", "training"))
