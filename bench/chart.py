"""Draw the speed-ups of a run, from the file that `python -m bench --json` wrote."""

import argparse
import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

# Each row takes the timings whose "suite: goal (mode)" has its pattern, unless an earlier row has.
SECTIONS = {
    "Training, against torch.nn and torch.optim": {
        "Embedding step, SGD": r"layer_steps: SGD.*default",
        "Embedding step, SGD, fused": r"layer_steps: SGD.*fused",
        "Embedding step, Adam": r"layer_steps: SparseAdam.*default",
        "Embedding step, Adam, fused": r"layer_steps: SparseAdam.*fused",
        "Embedding step, Adagrad": r"layer_steps: Adagrad.*default",
        "Embedding step, Adagrad, fused": r"layer_steps: Adagrad.*fused",
        "Whole DLRM-style model, Adagrad": r"dlrm:.*default",
        "Whole DLRM-style model, Adagrad, fused": r"dlrm:.*fused",
        "Embedding steps of small batches": r"layer_steps:",
        "Embedding steps through NumPy": r"training:",
        "Forward and backward, dense gradient": r"dense_gradient:",
    },
    "Fused training, against FBGEMM": {
        "SGD": r"fbgemm_steps: SGD",
        "Adagrad": r"fbgemm_steps: Adagrad",
        "Row-wise Adagrad": r"fbgemm_steps: RowwiseAdagrad",
    },
    "Tables larger than one machine": {
        "Step on 2 ranks, against TorchRec": r"sharded_steps:.*default",
        "The same, fused": r"sharded_steps:.*fused",
        "Remote lookup (p50), against Redis": r"remote:",
    },
    "Operators, against the fastest peer for each case": {
        "Pooled lookup": r"pooled_forward:",
        "Lookup, add, mul, tile": r"(lookup|broadcast|tile): Forward.*fresh",
        "The same with out=": r"(lookup|broadcast|tile): Forward.*out=",
        "Gradients": r"(lookup|broadcast|tile):",
        "Calls on 8 by 16 values": r"small_call:",
    },
}
# So that no timing is left out, any other has a row for its suite here.
OTHER_SECTION = "Other suites, each against its own peers"

WIN, LOSS, INK, FAINT = "#1f77b4", "#d95f02", "#1f2328", "#d8dee4"

Rows = dict[str, dict[str, list[float]]]


def timings_of(results: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, float]]:
    """The "goal (mode)" and the speed-up of each result that is a Timing or a Latency."""
    for result in results:
        if "speedup" in result:
            yield f"{(result['goal'] or {}).get('work')} ({result['mode']})", result["speedup"]
        elif "peer_name" in result:
            yield "", result["peer"][0] / result["ours"][0]


def row_of(suite: str, kind: str) -> tuple[str, str]:
    for section, rows in SECTIONS.items():
        for label, pattern in rows.items():
            if re.match(pattern, f"{suite}: {kind}"):
                return section, label
    return OTHER_SECTION, suite.replace("_", " ").capitalize()


def speedups_by_row(results: Mapping[str, Sequence[Mapping[str, Any]]]) -> Rows:
    """In the order of SECTIONS. A row without timings is left out."""
    found: Rows = defaultdict(dict)
    for section, rows in SECTIONS.items():
        found[section] = {label: [] for label in rows}
    for suite in results:
        for kind, speedup in timings_of(results[suite]):
            section, label = row_of(suite, kind)
            found[section].setdefault(label, []).append(speedup)
    return {
        section: {label: figures for label, figures in rows.items() if figures}
        for section, rows in found.items()
        if any(rows.values())
    }


def draw_section(axes: Axes, title: str, rows: Mapping[str, Sequence[float]]) -> None:
    rng = np.random.default_rng(0)
    for y, figures in enumerate(rows.values()):
        colours = [WIN if figure >= 1 else LOSS for figure in figures]
        heights = y + rng.uniform(-0.22, 0.22, len(figures))
        axes.scatter(figures, heights, s=14, c=colours, alpha=0.65, linewidths=0)
        mean = statistics.geometric_mean(figures)
        axes.vlines(mean, y - 0.38, y + 0.38, INK, linewidth=2)
        beside = axes.get_yaxis_transform()
        axes.text(1.09, y, f"{mean:.1f}x", transform=beside, ha="right", va="center", weight="bold")
    axes.axvline(1, color=LOSS, linewidth=1, zorder=0.6)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_title(title, loc="left", size="medium", weight="bold")
    axes.set_axisbelow(True)
    axes.grid(axis="x", color=FAINT)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(sections: Rows, machine: Mapping[str, str]) -> Figure:
    """On a white ground of its own, so that it reads the same on a dark page."""
    heights = [len(rows) for rows in sections.values()]
    size = (9, 1 + 0.4 * len(heights) + 0.25 * sum(heights))
    figure = Figure(size, facecolor="white", layout=ConstrainedLayoutEngine(w_pad=0.15, h_pad=0.06))
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (title, rows) in zip(panels, sections.items(), strict=True):
        axes.set_xscale("log")
        draw_section(axes, title, rows)
    scale = panels[-1].xaxis
    scale.set_major_locator(LogLocator(subs=(1, 2, 5)))
    scale.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    scale.set_minor_locator(NullLocator())
    figure.suptitle(f"rowkit's speed-up: {machine['processor']}, {machine['threads']} threads")
    figure.supxlabel(
        "A dot is one case, orange if rowkit is slower. Bars and figures are geometric means.",
        size="medium",
    )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="an .svg or .png file to write")
    arguments = parser.parse_args()
    run = json.loads(arguments.results.read_text())
    sections = speedups_by_row(run["results"])
    if not sections:
        parser.error(f"{arguments.results} has no timings")
    # The same results then give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "rowkit"}):
        draw(sections, run["environment"]).savefig(arguments.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
