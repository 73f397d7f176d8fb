"""How far some work raises the process's resident memory."""

import ctypes
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import rowkit as rk

PROCESS = Path("/proc/self")
RESET_PEAK = "5"


def is_measurable() -> bool:
    """It takes Linux to reset the peak."""
    return (PROCESS / "clear_refs").exists()


def status_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+) kB", (PROCESS / "status").read_text())
    return int(kibibytes) * 1024


def reset_peak() -> int:
    """Empties every cache and free list, and returns the resident bytes."""
    rk.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    (PROCESS / "clear_refs").write_text(RESET_PEAK)
    return status_bytes("VmRSS")


def peak_rise(step: Callable[[Any], Any], batches: Sequence[Any]) -> int:
    """Over a step on each batch, once every cache and free list has been emptied."""
    step(batches[0])  # PyTorch makes some of its state in the first step
    before = reset_peak()
    for batch in batches:
        step(batch)
    return max(0, status_bytes("VmHWM") - before)
