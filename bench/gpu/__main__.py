"""Time rowkit beside PyTorch on a GPU, and print one table against the targets.

A missed target is reported and is not an error. `--device cpu --shrink 512` rehearses the script.
"""

import argparse
import re
import statistics
from collections import Counter

import torch
from torch.profiler import ProfilerActivity, profile

from bench.gpu.cases import SUITES, Case
from bench.gpu.race import Device, Work, check_agreement

# For a suite's geometric mean.
MEAN_TARGETS = {"gradients": 2}


def against(value: float, shown: str, target: float | None) -> str:
    if target is None:
        return shown
    return f"{shown} ({'meets' if value >= target else 'MISSES'} {target:g})"


def kernel_times(work: Work) -> str:
    """The microseconds that one call spends in each kernel."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiled:
        work()
        torch.cuda.synchronize()
    times: Counter[str] = Counter()
    for event in profiled.events():
        if event.device_type.name == "CUDA":
            name = re.search(r"(\w+?)(_kernel|Kernel)|(Mem\w+)", event.name)
            times[(name[1] or name[3]) if name else event.name[:20]] += event.device_time
    return ", ".join(f"{name} {time:.0f}" for name, time in times.items())


def run(gpu: Device, case: Case, compiles: bool, profiles: bool) -> float:
    """Prints the case's row, and returns its speed-up."""
    race = case.make()
    written = check_agreement(race)
    peers = [race.peer]
    if compiles:
        # Or else a second shape would get a slower kernel, for dynamic shapes.
        torch.compiler.reset()
        peers.append(torch.compile(race.peer))
    ours, *theirs = gpu.time([race.ours, *peers])
    speedup = min(theirs) / ours
    cells = [case.name.replace("torch.", ""), f"{ours * 1e6:.0f}"]
    cells.append(against(speedup, f"{speedup:.2f}x", case.speedup))
    share = None if race.read is None else (race.read + written) / ours / gpu.copy_rate
    cells.append("" if share is None else against(share, f"{share:.2f}", case.share))
    print(f"| {' | '.join(cells)} |", kernel_times(race.ours) if profiles else "", flush=True)
    return speedup


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("-k", default="", metavar="PATTERN", help="only cases that match")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="a power of two to divide sizes by")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--kernels", action="store_true", help="add the µs of rowkit's kernels")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    gpu = Device(arguments.device, arguments.shrink)
    name = torch.cuda.get_device_name() if gpu.device.type == "cuda" else "Not a GPU"
    print(f"{name}, PyTorch {torch.__version__}; a copy moves {gpu.copy_rate / 1e9:.0f} GB/s.\n")
    print("| Case | µs | Speed-up | Share of a copy's bandwidth |\n|---|---|---|---|")
    for suite, cases in SUITES.items():
        compiles = suite == "forward" and not arguments.no_compile
        chosen = (case for case in cases(gpu) if re.search(arguments.k, case.name))
        if speedups := [run(gpu, case, compiles, arguments.kernels) for case in chosen]:
            mean = statistics.geometric_mean(speedups)
            shown = against(mean, f"{mean:.2f}x", MEAN_TARGETS.get(suite))
            print(f"| **{suite}**, geometric mean of {len(speedups)} | | {shown} | |")


if __name__ == "__main__":
    main()
