import numpy as np
import pytest
import reference
import rowkit as rk
from support import FLOATS, INTEGERS, assert_equal, each_dtype, f32, whole

W = np.arange(1, 13, dtype=np.float32).reshape(4, 3)
LOOKUP = {"W": W, "Ids": np.array([[3], [0]])}
BINARY = {"X": W, "Y": W[0]}
EXPAND = {"X": f32([1, 2])}

LOOKUPS = ["lookup_table", "lookup_table_v2"]
OPERATORS = [*LOOKUPS, "elementwise_add", "elementwise_mul", "expand"]


def run(op, inputs, attributes=None):
    """The only output."""
    (value,) = rk.run_op(op, inputs, attributes).values()
    return value


def test_kernels_lists_every_operator_and_dtype():
    kernels = rk.kernels()
    assert len(set(kernels)) == len(kernels)
    expected = {(op + grad, d) for op in OPERATORS for grad in ("", "_grad") for d in FLOATS}
    expected |= {(op, d) for op in OPERATORS if op not in LOOKUPS for d in INTEGERS}
    expected.add(("expand", np.dtype(bool)))
    assert {(op, "cpu", dtype.name) for op, dtype in expected} <= set(kernels)


@each_dtype(FLOATS)
@pytest.mark.parametrize(("op", "shape"), [(LOOKUPS[0], (2, 5, 3)), (LOOKUPS[1], (2, 5, 1, 3))])
def test_lookup_and_its_gradient(rng, dtype, op, shape):
    inputs = {"W": W.astype(dtype), "Ids": rng.integers(4, size=(2, 5, 1))}
    assert_equal(rk.run_op(op, inputs)["Out"], inputs["W"][inputs["Ids"]].reshape(shape))

    inputs["Out@GRAD"] = grad = whole(rng, shape, dtype)
    expected = reference.lookup_grad(grad.reshape(-1, 3), inputs["Ids"].ravel(), 4)
    assert_equal(rk.run_op(f"{op}_grad", inputs)["W@GRAD"], expected)
    sparse = rk.run_op(f"{op}_grad", inputs, {"is_sparse": True})["W@GRAD"]
    assert isinstance(sparse, rk.SparseRows)
    assert_equal(sparse.to_dense(), expected)


@pytest.mark.parametrize("op", LOOKUPS)
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    ("padding_idx", "first_id"), [(-1, 3), (3, 3), (4, 4), (2**40, 2**40), (4, 3)]
)
def test_padding_idx(op, is_sparse, padding_idx, first_id):
    """-1 is none, and one beyond the table is a sentinel."""
    inputs = {"W": W, "Ids": np.array([[first_id], [0]])}
    attributes = {"padding_idx": padding_idx, "is_sparse": is_sparse}
    kept = first_id != padding_idx
    out = run(op, inputs, attributes)
    assert_equal(out.reshape(2, 3), np.stack([W[3] * kept, W[0]]))

    grad = run(f"{op}_grad", {**inputs, "Out@GRAD": np.ones_like(out)}, attributes)
    if is_sparse:
        assert grad.rows.tolist() == ([0, 3] if kept else [0])
        grad = grad.to_dense()
    assert_equal(grad, f32([[1] * 3, [0] * 3, [0] * 3, [kept] * 3]))


def test_keyed_table():
    inputs = {"W": rk.SparseRows([70, 20], W[:2], 100), "Ids": np.array([20, 20])}
    out = run("lookup_table_v2", inputs)
    assert_equal(out, W[[1, 1]])
    grad = run("lookup_table_v2_grad", {**inputs, "Out@GRAD": out}, {"is_sparse": True})
    assert (grad.rows.tolist(), grad.height) == ([20], 100)
    assert_equal(grad.values, W[1:2] * 2)


def test_ids_may_be_a_list():
    assert_equal(run("lookup_table", {"W": W, "Ids": [[3], [0]]}), W[[3, 0]])


@pytest.mark.parametrize(("x_shape", "y_shape", "axis"), reference.PADDLE_SHAPES, ids=str)
@pytest.mark.parametrize(
    ("op", "ufunc", "gradients"),
    [
        ("elementwise_add", np.add, reference.add_grad),
        ("elementwise_mul", np.multiply, reference.mul_grad),
    ],
)
def test_elementwise_and_its_gradients(rng, op, ufunc, gradients, x_shape, y_shape, axis):
    x, y = whole(rng, x_shape), whole(rng, y_shape)
    out = rk.run_op(op, {"X": x, "Y": y}, {"axis": axis})["Out"]
    assert_equal(out, reference.binary(ufunc, x, y, axis))

    grad = whole(rng, out.shape)
    grads = rk.run_op(f"{op}_grad", {"X": x, "Y": y, "Out@GRAD": grad}, {"axis": axis})
    dx, dy = gradients(grad, x, y, axis)
    assert sorted(grads) == ["X@GRAD", "Y@GRAD"]
    assert_equal(grads["X@GRAD"], dx)
    assert_equal(grads["Y@GRAD"], dy)


def test_axis_defaults_to_numpy_broadcasting():
    assert_equal(run("elementwise_add", {"X": W[:3], "Y": W[0]}), W[:3] + W[0])


@pytest.mark.parametrize("op", ["elementwise_add_grad", "elementwise_mul_grad"])
@pytest.mark.parametrize("outputs", [[], ["X@GRAD"], ["Y@GRAD"]], ids=str)
def test_only_the_chosen_outputs_come_back(op, outputs):
    inputs = {**BINARY, "Out@GRAD": W}
    everything = rk.run_op(op, inputs)
    np.testing.assert_equal(
        rk.run_op(op, inputs, outputs=outputs), {name: everything[name] for name in outputs}
    )


@each_dtype([*FLOATS, *INTEGERS, np.dtype(bool)])
def test_expand(rng, dtype):
    x = whole(rng, (2, 1, 3), dtype)
    out = rk.run_op("expand", {"X": x}, {"expand_times": [2, 3, 1]})["Out"]
    assert_equal(out, np.tile(x, (2, 3, 1)))


COUNT_VECTOR = {"ExpandTimes": np.array([4, 1], np.int32)}
COUNT_LIST = {"expand_times_tensor": [np.array([3], np.int32), np.array([2])]}


@pytest.mark.parametrize(
    ("counts", "times"),
    [
        ({}, (1, 5)),
        ({"expand_times_tensor": []}, (1, 5)),
        (COUNT_LIST, (3, 2)),
        (COUNT_VECTOR, (4, 1)),
        ({**COUNT_LIST, **COUNT_VECTOR}, (4, 1)),
    ],
)
def test_counts_from_the_vector_then_the_list_then_the_attribute(rng, counts, times):
    inputs, attributes = {"X": W, **counts}, {"expand_times": [1, 5]}
    out = run("expand", inputs, attributes)
    assert_equal(out, np.tile(W, times))
    grad = whole(rng, out.shape)
    grads = rk.run_op("expand_grad", {**inputs, "Out@GRAD": grad}, attributes)
    assert_equal(grads["X@GRAD"], reference.tile_grad(grad, W.shape, times))


def test_attribute_is_not_checked_when_a_tensor_overrides_it():
    # Paddle writes -1 for each count that comes from a tensor.
    out = run("expand", {"X": W, **COUNT_LIST}, {"expand_times": [-1, -1]})
    assert_equal(out, np.tile(W, (3, 2)))


def test_attributes_that_cannot_change_the_result_are_accepted():
    common = {"op_role": 0, "op_role_var": [], "op_namescope": "/", "use_mkldnn": False}
    assert_equal(run("elementwise_add", BINARY, common), W + W[0])
    attributes = {
        **common,
        "trainer_id": 0,
        "remote_prefetch": False,
        "is_distributed": False,
        "grad_inplace": False,
        "epmap": [],
        "table_names": [],
        "height_sections": [],
    }
    assert_equal(run("lookup_table", LOOKUP, attributes), W[[3, 0]])


@pytest.mark.parametrize(
    ("error", "op", "inputs", "attributes", "words"),
    [
        (ValueError, "conv2d", BINARY, {}, ["conv2d", "elementwise_add"]),
        (TypeError, "lookup_table", {**LOOKUP, "W": W.astype(np.int32)}, {}, ["int32", "float32"]),
        (TypeError, "elementwise_add", {"X": W, "Y": W.astype(float)}, {}, ["float64"]),
        (ValueError, "elementwise_add", {"X": W}, {}, ["Y"]),
        (ValueError, "elementwise_add", {**BINARY, "Z": W}, {}, ["Z"]),
        (ValueError, "elementwise_add", BINARY, {"axes": 0}, ["axes"]),
        (ValueError, "elementwise_add", BINARY, {"axis": -2}, ["axis", "-2"]),
        ((TypeError, ValueError), "elementwise_add", BINARY, {"axis": "last"}, ["axis"]),
        ((TypeError, ValueError), "elementwise_add", BINARY, {"axis": 0.5}, ["axis"]),
        ((TypeError, ValueError), "elementwise_add", {"X": W, "Y": [W, W]}, {}, ["Y"]),
        (ValueError, "elementwise_mul_grad", BINARY, {}, ["Out@GRAD"]),
        (ValueError, "elementwise_add_grad", {**BINARY, "Out@GRAD": W[:2]}, {}, []),
        (ValueError, "lookup_table", {"Ids": LOOKUP["Ids"]}, {}, ["W"]),
        (ValueError, "lookup_table", {"W": W, "Ids": np.array([0, 1])}, {}, ["Ids"]),
        (ValueError, "lookup_table", {"W": W, "Ids": np.array(0)}, {}, ["Ids"]),
        (ValueError, "lookup_table", LOOKUP, {"padding_idx": -2}, ["padding_idx", "-2"]),
        (ValueError, "lookup_table_grad", {**LOOKUP, "Out@GRAD": W[:2, :2]}, {}, []),
        (IndexError, "lookup_table_v2", {"W": W, "Ids": np.array([-1])}, {"padding_idx": -1}, []),
        (IndexError, "lookup_table_v2", {"W": W, "Ids": np.array([5])}, {"padding_idx": 4}, ["5"]),
        (ValueError, "expand", EXPAND, {}, []),
        (ValueError, "expand", EXPAND, {"expand_times": [0]}, ["0"]),
        (ValueError, "expand", EXPAND, {"expand_times": [2, 2]}, []),
        (ValueError, "expand", {"X": W}, {"expand_times": [2]}, []),
        (ValueError, "expand", {"X": f32(1)}, {"expand_times": []}, ["X"]),
        (ValueError, "expand", {**EXPAND, "ExpandTimes": np.array([-1])}, {}, ["-1"]),
        (ValueError, "expand", {**EXPAND, "expand_times_tensor": [np.array([-1])]}, {}, ["-1"]),
        (ValueError, "expand", {**EXPAND, "expand_times_tensor": [np.array([2, 2])]}, {}, []),
        (TypeError, "expand", {**EXPAND, "ExpandTimes": f32([2])}, {}, ["float32"]),
    ],
)
def test_bad_node(error, op, inputs, attributes, words):
    with pytest.raises(error) as caught:
        rk.run_op(op, inputs, attributes)
    assert [word for word in (op, *words) if word not in str(caught.value)] == []


def test_unknown_output_is_an_error():
    with pytest.raises(ValueError, match=r"elementwise_add.*X@GRAD"):
        rk.run_op("elementwise_add", BINARY, outputs=["X@GRAD"])
