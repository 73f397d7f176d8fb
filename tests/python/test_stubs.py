"""The type stubs match the module. mypy's stubtest cannot read nanobind's signatures."""

import ast
from pathlib import Path

import numpy as np
import pytest
import rowkit as rk
from rowkit import _core
from signatures import parameters, runtime_parameters
from support import OPTIMIZERS

STUB = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())


def public(names):
    return {name for name in names if not name.startswith("_")}


def declarations(scope):
    """Of overloads, the last one, which is the general form."""
    return {
        node.target.id if isinstance(node, ast.AnnAssign) else node.name: node
        for node in scope.body
        if isinstance(node, ast.AnnAssign | ast.FunctionDef | ast.ClassDef)
    }


DECLARED = declarations(STUB)
SCOPES = [(_core, STUB)] + [
    (getattr(_core, name), node)
    for name, node in DECLARED.items()
    if isinstance(node, ast.ClassDef)
]
FUNCTIONS = [
    pytest.param(getattr(owner, name), node, id=f"{owner.__name__}.{name}")
    for owner, scope in SCOPES
    for name, node in declarations(scope).items()
    if isinstance(node, ast.FunctionDef)
    and not isinstance(getattr(owner, name), property)
    and owner not in OPTIMIZERS
]


@pytest.mark.parametrize(("owner", "scope"), SCOPES, ids=[owner.__name__ for owner, _ in SCOPES])
def test_names(owner, scope):
    assert public(declarations(scope)) == public(vars(owner))


@pytest.mark.parametrize(("function", "node"), FUNCTIONS)
def test_parameters(function, node):
    assert parameters(ast.unparse(node)) == runtime_parameters(function)


@pytest.mark.parametrize("optimizer_type", OPTIMIZERS)
def test_optimizer_options(optimizer_type):
    """Their constructors take options by name, and the state tells which and their defaults."""
    constructor = declarations(DECLARED[optimizer_type.__name__])["__init__"]
    _, _, *options = parameters(ast.unparse(constructor)).values()
    defaults = {option.name: option.default for option in options}
    table = np.ones((1, 1))
    for optimizer in (optimizer_type(table), optimizer_type(table=table, **defaults)):
        state = optimizer.state_dict()
        assert {k: v for k, v in state.items() if not hasattr(v, "shape")} == {
            "step": 0,
            **defaults,
        }


def test_package_exports_the_whole_module():
    stub = Path(_core.__file__).with_name("_core.pyi").read_text()
    _, for_front_ends = stub.split("# For the framework front ends only.")
    private = {
        statement.name
        for statement in ast.parse(for_front_ends.partition("\n")[2]).body
        if isinstance(statement, ast.FunctionDef | ast.ClassDef)
    }
    assert public(vars(_core)) - private <= {*rk.__all__, *rk.optim.__all__}
