"""Parameters in one form, whether they were written down or compiled into the extension."""

import ast
import inspect
import re


def parameters(source):
    """The names, kinds and defaults of a function definition's parameters."""
    (definition,) = ast.parse(source).body
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return dict(inspect.signature(eval(f"lambda {ast.unparse(definition.args)}: 0")).parameters)


def runtime_parameters(function):
    if inspect.isfunction(function):
        return parameters(f"def f{inspect.signature(function)}: ...")
    ((signature, _, defaults),) = function.__nb_signature__
    return parameters(
        re.sub(r"\\=?(\d+)", lambda m: repr(defaults[int(m[1])]), signature) + ": ..."
    )
