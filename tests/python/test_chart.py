"""The chart of speed-ups."""

import json
import re

from support import run_python


def timing(work, mode, speedup):
    return {"goal": work and {"work": work}, "mode": mode, "speedup": speedup}


def test_it_shows_every_timing_and_the_means(tmp_path):
    results = {
        "dlrm": [timing("DLRM-style step", "fused", speedup) for speedup in (2, 8)],
        "a_new_suite": [timing(None, "fresh", 0.5)],
        "remote": [{"goal": 2, "ours": [1, 2], "peer": [3, 9], "peer_name": "MGET"}],
        "memory": [{"case": "one with no timing"}],
    }
    figures, picture = tmp_path / "results.json", tmp_path / "chart.svg"
    machine = {"processor": "Abacus", "threads": "2"}
    figures.write_text(json.dumps({"environment": machine, "results": results}))
    run_python("-m", "bench.chart", figures, picture)
    texts = re.findall(r"<!-- (.*) -->", picture.read_text())
    assert {"Whole DLRM-style model, Adagrad, fused", "4.0x", "A new suite"} <= set(texts)
    assert {"Remote lookup (p50), against Redis", "3.0x"} <= set(texts)
    assert not any("FBGEMM" in text or "Memory" in text for text in texts)
