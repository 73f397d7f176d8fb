"""Time rowkit beside the fastest of PyTorch eager, torch.compile, NumPy and FBGEMM.

The exit status is 1 if any results disagree. A missed target is reported and is not an error.
"""

import argparse
import gc
import re
import sys
import time
from pathlib import Path

import rowkit as rk

from bench import elsewhere, fbgemm, report, suites
from bench.case import Case, Result, Run, Settings, Timing, format_seconds
from bench.contest import DisagreementError
from bench.peers import configure_torch


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", help=f"any of {', '.join(suites.names())}; by default all")
    add(
        "-k",
        dest="patterns",
        action="append",
        default=[],
        metavar="PATTERN",
        help="only cases whose name has this text or regular expression; repeat it to narrow down",
    )
    add("--list", action="store_true", help="name the cases and stop")
    add("--no-compile", action="store_true", help="leave out torch.compile")
    add("--threads", type=int, default=rk.get_num_threads(), help="for rowkit and PyTorch alike")
    add("--simd", choices=rk.simd_targets(), help="pin rowkit's instruction set")
    add("--seconds", type=float, default=0.4, help="time to spend on a case (default %(default)s)")
    add("-v", "--verbose", action="store_true", help="show every contestant's time")
    add("--markdown", type=Path, metavar="FILE", help="also write the results as Markdown")
    add("--json", type=Path, metavar="FILE", help="also write them, with every time, as JSON")
    add(
        "--fbgemm-python",
        type=Path,
        metavar="FILE",
        help="the Python of an environment with FBGEMM, to run the suites that have it as a peer",
    )
    add(elsewhere.HAND_BACK, type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(suites.names()):
        parser.error(f"no suite is called {min(unknown)}; there are {', '.join(suites.names())}")
    return arguments


def matches(pattern: str, name: str) -> bool:
    try:
        return pattern in name or re.search(pattern, name) is not None
    except re.error:  # plain text, such as the start of a shape
        return False


def select(arguments: argparse.Namespace) -> dict[str, list[Case]]:
    return {
        suite: [
            case
            for case in suites.cases(suite)
            if all(matches(pattern, case.name) for pattern in arguments.patterns)
        ]
        for suite in arguments.suites or suites.names()
    }


def run_suite(
    suite: str, cases: list[Case], settings: Settings, verbose: bool, failures: list[str]
) -> list[Result]:
    results: list[Result] = []
    table = report.LiveTable(suite, [case.name for case in cases])
    for case in cases:
        try:
            measured = case.measure(settings)
        except DisagreementError as error:
            failures.append(f"{case.name}: {error}")
            continue
        finally:
            gc.collect(1)
            rk.empty_cache()
        for result in measured:
            table.add(result)
        if verbose and isinstance(measured[0], Timing):
            for name, seconds in measured[0].all_seconds.items():
                print(f"    {name:32} {format_seconds(seconds):>12}")
        results += measured
    return results


def run_here(selection: dict[str, list[Case]], arguments: argparse.Namespace) -> Run:
    rk.set_num_threads(arguments.threads)
    configure_torch(arguments.threads)
    if arguments.simd:
        rk.set_simd_target(arguments.simd)
    settings = Settings(compile=not arguments.no_compile, budget=arguments.seconds)
    run = Run(report.environment(settings))
    if not arguments.hand_back:
        print(report.preamble(run.machine))
    for suite, cases in selection.items():
        run.results[suite] = run_suite(suite, cases, settings, arguments.verbose, run.failures)
    return run


def run_everywhere(selection: dict[str, list[Case]], arguments: argparse.Namespace) -> Run:
    """Each suite runs where its peers are."""
    away = [suite for suite, cases in selection.items() if cases and suites.uses_fbgemm(suite)]
    if not away or fbgemm.is_installed():
        return run_here(selection, arguments)
    if obstacle := elsewhere.obstacle(arguments.fbgemm_python):
        able = {s: cases for s, cases in selection.items() if not suites.needs_fbgemm(s)}
        run = run_here(able, arguments)
        run.machine["FBGEMM"] = f"left out, since {obstacle}"
    else:
        run = run_here({s: cases for s, cases in selection.items() if s not in away}, arguments)
        run.add(elsewhere.run(arguments.fbgemm_python, [*away, *shared_options(arguments)]))
    print(f"\nFBGEMM: {run.machine['FBGEMM']}")
    return run


def shared_options(arguments: argparse.Namespace) -> list[str]:
    options = [f"--threads={arguments.threads}", f"--seconds={arguments.seconds}"]
    options += [f"-k={pattern}" for pattern in arguments.patterns]
    options += [f"--simd={arguments.simd}"] if arguments.simd else []
    return options + ["--no-compile"] * arguments.no_compile + ["--verbose"] * arguments.verbose


def main() -> None:
    arguments = parse_arguments()
    selection = select(arguments)
    if not any(selection.values()):
        sys.exit("no case matches; --list names them")
    if arguments.list:
        for suite, cases in selection.items():
            for case in cases:
                print(f"{suite}: {case.name}")
        return

    if arguments.hand_back:
        elsewhere.hand_back(run_here(selection, arguments), arguments.hand_back)
        return

    start = time.perf_counter()
    run = run_everywhere(selection, arguments)
    print(f"{report.summary(run.results)}\nThe run took {time.perf_counter() - start:.0f} s.")
    if arguments.markdown:
        arguments.markdown.write_text(report.as_markdown(run.machine, run.results))
    if arguments.json:
        arguments.json.write_text(report.as_json(run.machine, run.results))
    if run.failures:
        sys.exit("\n".join(["Left out, because they went wrong:", *run.failures]))


if __name__ == "__main__":
    main()
