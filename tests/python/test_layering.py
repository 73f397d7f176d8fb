"""Includes and imports run one way, as docs/architecture.md describes."""

import ast
import re
from graphlib import TopologicalSorter

import pytest
from support import ROOT

PUBLIC = {"rowkit"}
CORE = PUBLIC | {"core"}
# The folders whose headers each folder may include, besides its own.
MAY_INCLUDE = {
    "include/rowkit": PUBLIC,
    "src/core": PUBLIC,
    "src/backends/cpu/simd": CORE,
    "src/backends/cpu": CORE | {"backends/cpu/simd"},
    "src/backends/cuda": CORE,
    "src/backends/vendor": CORE,
    "src/backends/ascend": CORE | {"backends/vendor"},
    "src/backends/kunlun": CORE | {"backends/vendor"},
    "src/ops": CORE,
    "src/remote": CORE,
    "bindings": CORE | {"ops"},
    "examples": PUBLIC,
}
FRAMEWORKS = {"paddle", "torch"}


def cpp_files(folder, pattern="*"):
    paths = (ROOT / folder).glob(pattern)
    return [path for path in paths if path.suffix in (".h", ".cpp", ".cu", ".cuh")]


def test_each_source_folder_has_a_rule():
    folders = {str(path.parent.relative_to(ROOT)) for path in cpp_files("src", "**/*")}
    assert folders <= set(MAY_INCLUDE)


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_includes_point_down(folder):
    allowed = MAY_INCLUDE[folder] | {folder.removeprefix("src/")}
    assert cpp_files(folder)
    for path in cpp_files(folder):
        assert set(re.findall(r'#include "(.*)/', path.read_text())) <= allowed, path


def test_public_headers_need_only_the_standard_library():
    for path in cpp_files("include/rowkit"):
        assert not re.findall(r"#include <.*[./].*>", path.read_text()), path


def imports_by_module(top, package):
    """`from a import b` counts as importing a.b if that is a module, and else a."""
    paths = {
        ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (top / package).rglob("*.py*")
        if path.suffix in (".py", ".pyi")
    }
    imports = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imports[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                imports[module] |= {name if name in paths else node.module for name in names}
    return imports


@pytest.mark.parametrize(("top", "package"), [("python", "rowkit"), (".", "bench")])
def test_imports_have_no_cycle(top, package):
    imports = imports_by_module(ROOT / top, package)
    assert set(TopologicalSorter(imports).static_order()) >= set(imports)


def test_a_framework_stays_in_its_front_end():
    def frameworks(*modules):
        return FRAMEWORKS & {name.removeprefix("rowkit.").partition(".")[0] for name in modules}

    for module, imported in imports_by_module(ROOT / "python", "rowkit").items():
        assert frameworks(*imported) <= frameworks(module), module
