import pickle

import numpy as np
import pytest
import rowkit as rk
from support import assert_equal

VALUES = np.arange(10, dtype=np.float32).reshape(5, 2)
IDS = np.array([[0], [1], [2], [1], [4]])
LOD = [[0, 1, 2], [0, 2, 5]]
OTHER_LOD = [[0, 4, 5]]


@pytest.mark.parametrize("lod", [[], [[0, 2, 5]], [[0, 0, 5, 5]], LOD], ids=str)
def test_it_holds_values_and_lod(lod):
    ragged = rk.Ragged(VALUES, lod)
    assert np.shares_memory(ragged.values, VALUES)
    assert ragged.lod == lod


def test_levels_may_be_arrays():
    assert rk.Ragged(VALUES, [np.array(LOD[0], np.int32), np.array(LOD[1])]).lod == LOD


def test_no_sequences():
    assert rk.Ragged(VALUES[:0], [[0]]).lod == [[0]]


def test_it_pickles():
    loaded = pickle.loads(pickle.dumps(rk.Ragged(VALUES, LOD)))
    assert_equal(loaded.values, VALUES)
    assert loaded.lod == LOD


@pytest.mark.parametrize(
    ("values", "lod"),
    [
        pytest.param(VALUES, [[1, 5]], id="does not start at 0"),
        pytest.param(VALUES, [[0, 3, 2, 5]], id="falls"),
        pytest.param(VALUES[:0], [[0, 2, 0]], id="falls to an empty end"),
        pytest.param(VALUES, [[0, 4]], id="ends early"),
        pytest.param(VALUES, [[0, 6]], id="ends late"),
        pytest.param(VALUES, [[]], id="empty level"),
        pytest.param(VALUES, [[0, 5], [0, 2, 5]], id="outer level counts rows"),
        pytest.param(VALUES[0, 0, ...], [[0, 1]], id="no dimension 0"),
    ],
)
def test_bad_lod(values, lod):
    with pytest.raises(ValueError, match="Ragged: "):
        rk.Ragged(values, lod)


@pytest.mark.parametrize("op", ["lookup_table", "lookup_table_v2"])
def test_lookup_keeps_the_lod_of_ids(op):
    inputs = {"W": VALUES, "Ids": rk.Ragged(IDS, LOD)}
    out = rk.run_op(op, inputs)["Out"]
    assert out.lod == LOD
    assert_equal(out.values.reshape(5, 2), VALUES[IDS[:, 0]])
    grad = rk.run_op(f"{op}_grad", {**inputs, "Out@GRAD": out})["W@GRAD"]
    assert_equal(grad, rk.lookup_grad(VALUES[IDS], IDS, 5))


@pytest.mark.parametrize("op", ["elementwise_add", "elementwise_mul"])
def test_elementwise_keeps_the_lod_of_x_and_each_gradient_its_inputs(op):
    inputs = {"X": rk.Ragged(VALUES, LOD), "Y": rk.Ragged(VALUES, OTHER_LOD)}
    out = rk.run_op(op, inputs)["Out"]
    assert out.lod == LOD
    assert_equal(out.values, rk.run_op(op, {"X": VALUES, "Y": VALUES})["Out"])
    grads = rk.run_op(f"{op}_grad", {**inputs, "Out@GRAD": VALUES})
    assert (grads["X@GRAD"].lod, grads["Y@GRAD"].lod) == (LOD, OTHER_LOD)


def test_lod_of_y_or_of_the_incoming_gradient_is_not_passed_on():
    inputs = {"X": VALUES, "Y": rk.Ragged(VALUES, LOD)}
    assert_equal(rk.run_op("elementwise_add", inputs)["Out"], VALUES * 2)
    grads = rk.run_op("elementwise_add_grad", {**inputs, "Out@GRAD": rk.Ragged(VALUES, LOD)})
    assert_equal(grads["X@GRAD"], VALUES)


def test_expand_keeps_the_lod_only_while_dimension_0_is_unchanged():
    inputs = {"X": rk.Ragged(VALUES, LOD)}
    assert rk.run_op("expand", inputs, {"expand_times": [1, 3]})["Out"].lod == LOD
    taller = rk.run_op("expand", inputs, {"expand_times": [2, 1]})["Out"]
    assert_equal(taller, np.tile(VALUES, (2, 1)))
    grads = rk.run_op("expand_grad", {**inputs, "Out@GRAD": taller}, {"expand_times": [2, 1]})
    assert grads["X@GRAD"].lod == LOD
    assert_equal(grads["X@GRAD"].values, VALUES * 2)
