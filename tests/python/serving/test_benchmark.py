import json

from support import run_python


def test_the_remote_suite_runs_and_the_wire_carries_little_else(tmp_path):
    figures = tmp_path / "results.json"
    run_python("-m", "bench", "remote", "-k", "ids=20 ", "--no-compile", "--json", figures)
    [result] = json.loads(figures.read_text())["results"]["remote"]
    assert 0.9 < result["wire_bytes"] / result["needed_bytes"] < 1.1
