"""The extra memory of a sparse step, with the same batch on a short table and on a tall one."""

import ctypes
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rowkit as rk

from bench.case import Case, Footprint, Settings
from bench.data import F32, MB, Array, Rows
from bench.steps import RULES, Rule, new_gradient, rowkit_step, torch_step

# Narrow rows, so that even one byte for each row of the tall table would show.
SHORT, TALL = (Rows(4, F32, nbytes, 81_920, "uniform") for nbytes in (16 * MB, 256 * MB))

PROCESS = Path("/proc/self")
RESET_PEAK = "5"


def status_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+) kB", (PROCESS / "status").read_text())
    return int(kibibytes) * 1024


def extra_bytes(make_step: Callable[..., Callable[[Array], Any]], rule: Rule, rows: Rows) -> int:
    """How far a step raises resident memory, once every cache and free list has been emptied."""
    step = make_step(rule, rows, new_gradient(rows))
    ids = rows.draw(np.random.default_rng(0))
    step(ids)  # PyTorch makes some of its state in the first step
    rk.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    (PROCESS / "clear_refs").write_text(RESET_PEAK)
    before = status_bytes("VmRSS")
    step(ids)
    return max(0, status_bytes("VmHWM") - before)


def measure(name: str, rule: Rule, _: Settings) -> list[Footprint]:
    ours, peer = (
        (extra_bytes(make_step, rule, SHORT), extra_bytes(make_step, rule, TALL))
        for make_step in (rowkit_step, torch_step)
    )
    return [Footprint(name, (SHORT.height, TALL.height), SHORT.batch_bytes, ours, peer)]


def cases() -> Iterator[Case]:
    # It takes Linux to reset the peak.
    if (PROCESS / "clear_refs").exists():
        for name, rule in RULES.items():
            case = f"memory {name} {SHORT.dtype} D={SHORT.width} ids={SHORT.count}"
            yield Case(case, partial(measure, case, rule))
