"""Runs the Python and C++ samples of README.md and docs/.

A word after a sample's language says how:

    python             after the page's earlier ones, in one fresh interpreter
    python cuda        the same, on a GPU
    python ascend      the same, on the fakes of CANN
    python signatures  each line is compared with the function's own parameters
    cpp                compiled as a program, and run
    cpp PATH           is a part of that file, which other tests build and run
"""

import importlib
import os
import re
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pytest
import rowkit as rk
from signatures import parameters, runtime_parameters
from support import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = {"rk": "rowkit", "rp": "rowkit.paddle", "rt": "rowkit.torch"}


class Sample(NamedTuple):
    page: Path
    language: str
    how: str
    code: str


SAMPLES = [
    Sample(page, *parts)
    for page in PAGES
    for parts in re.findall(r"^```(\S*) ?(.*)\n((?s:.*?))^```$", page.read_text(), re.M)
]


def each_sample(keep):
    samples = list(filter(keep, SAMPLES))
    return pytest.mark.parametrize("sample", samples, ids=[s.page.name for s in samples])


def each_page(how):
    """With its Python samples of one kind, as one script."""
    scripts = {}
    for sample in SAMPLES:
        if (sample.language, sample.how) == ("python", how):
            scripts[sample.page.name] = scripts.get(sample.page.name, "") + sample.code
    return pytest.mark.parametrize("script", scripts.values(), ids=scripts)


def test_no_sample_is_passed_over():
    assert {s.language for s in SAMPLES} <= {"python", "cpp", "cmake", "sh", "text", "proto"}
    kinds = {s.how for s in SAMPLES if s.language == "python"}
    assert kinds == {"", "cuda", "ascend", "signatures"}


@each_page("")
def test_python(script, tmp_path):
    activated = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    run_python("-c", script, folder=tmp_path, env={"PATH": activated})


@pytest.mark.usefixtures("gpu")
@each_page("cuda")
def test_python_on_a_gpu(script, tmp_path):
    run_python("-c", script, folder=tmp_path)


@pytest.mark.skipif("ROWKIT_FAKES" not in os.environ, reason="`make test-python` builds the fakes")
@each_page("ascend")
def test_python_on_fakes_of_cann(script):
    run_python("-c", script, env={"LD_LIBRARY_PATH": os.environ["ROWKIT_FAKES"] + "/cann8"})


@each_sample(lambda sample: sample.how == "signatures")
def test_signatures(sample):
    for line in sample.code.splitlines():
        module, name, listed = re.fullmatch(r"(\w+)\.(\w+)(\(.*?\))(?: +#.*)?", line).groups()
        function = getattr(importlib.import_module(MODULES[module]), name)
        assert parameters(f"def f{listed}: ...") == runtime_parameters(function), line


@each_sample(lambda sample: sample.language == "cpp" and not sample.how)
def test_cpp_program(sample, tmp_path):
    (library,) = Path(rk.__file__).parent.glob("librowkit.so.*")
    (tmp_path / "sample.cpp").write_text(sample.code)
    flags = ["-std=c++20", "-Wall", "-Werror", f"-I{ROOT}/include", f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["c++", *flags, "sample.cpp", library], cwd=tmp_path, check=True)
    subprocess.run(["./a.out"], cwd=tmp_path, check=True, timeout=60)


@each_sample(lambda sample: sample.language == "cpp" and sample.how)
def test_cpp_excerpt(sample):
    assert sample.code in (ROOT / sample.how).read_text()


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *PAGES[1:]], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
