"""The example and the benchmark suites that go through the PyTorch layers."""

import json
import re
import sys

import pytest
from support import run_python


def test_rating_model_learns_the_same_with_both_libraries(tmp_path):
    picture = tmp_path / "curves.png"
    printed = run_python("examples/rating_model.py", "--epochs=2", "--plot", picture)
    theirs, ours = map(float, re.findall(r"last epoch's loss (\S+)", printed))
    assert ours == pytest.approx(theirs, abs=0.005)
    assert ours < 0.8
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_layer_benchmarks_go_on_without_fbgemm(tmp_path):
    figures = tmp_path / "results.json"
    quick = r"(Adam|dense|pooled).*(rows=1K D=16|26 tables.*D=16 batch=256)|peak SGD 26.*bag=20"
    # This interpreter is one that lacks FBGEMM.
    options = ["--fbgemm-python", sys.executable, "--seconds=0", "-k", quick, "--json", figures]
    run_python("-m", "bench", *options)
    run = json.loads(figures.read_text())
    assert "No module named 'fbgemm_gpu'" in run["environment"]["FBGEMM"]
    ran = {suite for suite, results in run["results"].items() if results}
    assert ran == {"dense_gradient", "layer_memory", "layer_steps", "pooled_forward"}
    assert "Pooled forward, against PyTorch alone (fresh)" in [t["work"] for t in run["targets"]]
