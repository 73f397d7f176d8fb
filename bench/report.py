"""Presents a run: as it goes on the terminal, and afterwards as Markdown or JSON."""

import dataclasses
import json
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import rowkit as rk
import torch

from bench import fbgemm, targets
from bench.case import Result, Settings
from bench.ceilings import copy_bandwidth

WORST_SHOWN = 10
MIN_COLUMN = 10
WIDE_COLUMNS = {"fastest peer": 17, "out of cache": 14}

LEGEND = """\
Times are medians of interleaved turns, with fresh ids for every call. "bandwidth" is the bytes that
the work must read and write, per second, as a share of the copy bandwidth above; work that stays in
cache can pass 100%. "out of cache" is the same against a bare loop that is timed beside the case.\
"""

Results = Mapping[str, Sequence[Result]]


class Row(Protocol):
    def cells(self) -> dict[str, str]: ...


def environment(settings: Settings) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "threads": str(rk.get_num_threads()),
        "copy bandwidth": f"{copy_bandwidth() / 1e9:.1f} GB/s, read plus written",
        "rowkit": f"{rk.__version__}, {rk.simd_target()}",
        "PyTorch": f"{torch.__version__}, {'with' if settings.compile else 'no'} torch.compile",
        "NumPy": np.__version__,
        **({"FBGEMM": fbgemm.describe()} if fbgemm.is_installed() else {}),
    }


def preamble(machine: Mapping[str, str]) -> str:
    return "\n".join([*(f"- {key}: {value}" for key, value in machine.items()), "", LEGEND])


def line(cells: Sequence[str], widths: Sequence[int]) -> str:
    return f"| {' | '.join(c.ljust(w) for c, w in zip(cells, widths, strict=True))} |"


def heading(title: str, columns: Sequence[str], widths: Sequence[int]) -> str:
    return f"\n## {title}\n\n{line(columns, widths)}\n{line(['-' * w for w in widths], widths)}"


def table(title: str, items: Sequence[Row]) -> str:
    if not items:
        return ""
    rows = [item.cells() for item in items]
    widths = [max(len(column), *(len(row[column]) for row in rows)) for column in rows[0]]
    lines = [line(list(row.values()), widths) for row in rows]
    return "\n".join([heading(title, list(rows[0]), widths), *lines, ""])


class LiveTable:
    """Prints each row as it comes, so its columns cannot be fitted to their contents."""

    def __init__(self, title: str, case_names: Sequence[str]) -> None:
        self.title = title
        self.wide = {**WIDE_COLUMNS, "case": max(map(len, case_names), default=0)}
        self.started = False

    def add(self, result: Result) -> None:
        cells = result.cells()
        widths = [max(len(column), self.wide.get(column, MIN_COLUMN)) for column in cells]
        if not self.started:
            print(heading(self.title, list(cells), widths))
            self.started = True
        print(line(list(cells.values()), widths), flush=True)


def flatten(results: Results) -> list[Result]:
    return [result for suite in results.values() for result in suite]


def summary(results: Results) -> str:
    flat = flatten(results)
    return (
        table("Worst against the peers", targets.by_speedup(flat)[:WORST_SHOWN])
        + table("Worst out of cache", targets.by_ceiling_share(flat)[:WORST_SHOWN])
        + table("Targets", list(targets.verdicts(flat)))
    )


def as_markdown(machine: Mapping[str, str], results: Results) -> str:
    suites = "".join(table(suite, rows) for suite, rows in results.items())
    return f"# Benchmark results\n\n{preamble(machine)}\n{suites}{summary(results)}"


def as_json(machine: Mapping[str, str], results: Results) -> str:
    verdicts = list(targets.verdicts(flatten(results)))
    document = {"environment": machine, "results": results, "targets": verdicts}
    return json.dumps(document, indent=1, default=dataclasses.asdict) + "\n"
