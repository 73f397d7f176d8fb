"""The node tests for Add, Mul, Tile and Gather that the onnx package ships."""

import numpy as np
import pytest
import rowkit as rk
from onnx.backend.test.case import node
from onnx.backend.test.case.node import add, gather, mul, tile  # noqa: F401
from support import FLOATS, INTEGERS, assert_equal


def gather_by_lookup(data, indices, axis=0):
    """Gather along an axis is a lookup in the table whose rows are the slices along that axis."""
    slices = np.moveaxis(data, axis, 0)
    # ONNX counts a negative index from the end; to rowkit it is an error.
    rows = rk.lookup(slices.reshape(len(slices), -1), indices % len(slices))
    gathered = rows.reshape(indices.shape + slices.shape[1:])
    return np.moveaxis(gathered, range(indices.ndim), range(axis, axis + indices.ndim))


OPERATORS = {"Add": rk.add, "Mul": rk.mul, "Tile": rk.tile, "Gather": gather_by_lookup}

# Importing an operator's module adds its cases to this list. The public collect_testcases()
# builds those of every operator, which takes several seconds.
CASES = [c for c in node._NodeTestCases if c.data_sets[0][0][0].dtype in FLOATS + INTEGERS]


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == set(OPERATORS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case):
    (operator,) = case.model.graph.node
    ((inputs, (expected,)),) = case.data_sets
    attributes = {attribute.name: attribute.i for attribute in operator.attribute}
    assert_equal(OPERATORS[operator.op_type](*inputs, **attributes), expected)
