"""Arrays of any framework go in without a copy, and results come back as the same type."""

import numpy as np
import paddle
import pytest
import rowkit as rk
import torch
from calls import each_call
from frameworks import LegacyProducer, Producer, from_torch, to_torch
from support import BF16, FLOATS, INTEGERS, assert_equal, bits, each_dtype, f32, normal, read_only


def to_paddle(array):
    # Paddle spells bfloat16 as uint16 in NumPy.
    return paddle.to_tensor(array.view(np.uint16) if array.dtype == BF16 else array, place="cpu")


def from_paddle(tensor):
    assert isinstance(tensor, paddle.Tensor)
    return tensor.numpy().view(BF16) if tensor.dtype == paddle.bfloat16 else tensor.numpy()


each_framework = pytest.mark.parametrize(
    ("wrap", "unwrap"), [(to_torch, from_torch), (to_paddle, from_paddle)], ids=["torch", "paddle"]
)
each_producer = pytest.mark.parametrize("producer", [Producer, LegacyProducer])


@each_framework
@each_call
@each_dtype(FLOATS)
def test_result_has_the_type_of_the_inputs(wrap, unwrap, call, dtype):
    inputs = call.inputs(dtype)
    assert bits(*map(unwrap, call(*map(wrap, inputs)))) == bits(*call(*inputs))


@each_producer
@each_call
def test_any_dlpack_producer_is_an_array(producer, call):
    inputs = call.inputs()
    assert bits(*map(np.from_dlpack, call(*map(producer, inputs)))) == bits(*call(*inputs))


@each_framework
@each_dtype([*INTEGERS, np.dtype(bool)])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)], ids=str)
def test_other_dtypes_and_shapes(wrap, unwrap, dtype, shape):
    x = np.ones(shape, dtype)
    assert_equal(unwrap(rk.tile(wrap(x), ())), x)


@each_framework
def test_first_array_argument_decides_the_type(wrap, unwrap):
    x, ids = f32([[1], [2]]), np.array([1])
    assert_equal(unwrap(rk.add(wrap(x), x)), x + x)
    assert_equal(rk.add(x, wrap(x)), x + x)
    assert_equal(unwrap(rk.add(1, wrap(x))), x + 1)
    assert_equal(unwrap(rk.lookup(wrap(x), ids)), x[ids])
    assert_equal(unwrap(rk.lookup(wrap(x), [1])), x[ids])
    assert_equal(rk.lookup(x, wrap(ids)), x[ids])
    assert_equal(rk.tile(x, wrap(np.array([1, 2]))), np.tile(x, 2))


@each_framework
def test_strided_tensor(rng, wrap, unwrap):
    x = normal(rng, (6, 9))
    assert_equal(unwrap(rk.mul(wrap(x)[1:, 2::3].T, 2)), x[1:, 2::3].T * 2)


@each_framework
def test_writes_reach_the_callers_memory(wrap, unwrap):
    table = wrap(f32([[1], [2]]))
    assert rk.add(f32([[1], [2]]), 1, out=table) is table
    rk.optim.SGD(table, lr=1).step(rk.SparseRows([1], f32([[10]]), 2))
    assert_equal(unwrap(table), f32([[2], [-7]]))


@each_producer
def test_writes_reach_a_producers_memory(producer):
    memory = np.zeros((2, 2), np.float32)
    rk.add(f32([1, 2]), 1, out=producer(memory[:, 1]))
    assert_equal(memory, f32([[0, 2], [0, 3]]))


def test_read_only_producer_is_read_but_not_written():
    x = Producer(read_only(f32([1, 2])))
    assert_equal(rk.add(f32(1), x), f32([2, 3]))
    with pytest.raises(ValueError, match=r"add: .*out"):
        rk.add(f32([1, 1]), 1, out=x)


@pytest.mark.parametrize("wrap", [lambda t: t, Producer], ids=["torch", "producer"])
def test_input_is_not_copied(wrap):
    # A copy would not fit in any memory.
    table = torch.tensor([[1.0, 2.0]]).expand(2**50, 2)
    assert np.from_dlpack(rk.lookup(wrap(table), [2**49])).tolist() == [[1, 2]]


def test_overlap_is_seen_across_frameworks():
    memory = np.zeros(5, np.float32)
    with pytest.raises(ValueError, match=r"add: .*out"):
        rk.add(memory[:4], 1, out=to_torch(memory)[1:])


def test_tensor_that_requires_grad_is_read_but_not_tracked():
    result = rk.mul(torch.nn.Parameter(torch.tensor([1.0, 2.0])), 2)
    assert not result.requires_grad
    assert_equal(from_torch(result), f32([2, 4]))
    trained = paddle.to_tensor([1.0, 2.0], place="cpu", stop_gradient=False)
    assert_equal(from_paddle(rk.mul(trained, 2)), f32([2, 4]))


@pytest.mark.parametrize(
    "write",
    [
        pytest.param(lambda t: rk.add(t, 1, out=t), id="add"),
        pytest.param(lambda t: rk.lookup(torch.ones(1, 3), [0, 0], out=t), id="lookup"),
        pytest.param(lambda t: rk.tile(torch.ones(3), (2, 1), out=t), id="tile"),
        pytest.param(
            lambda t: rk.optim.SGD(t).step(rk.SparseRows([0], torch.ones(1, 3), 2)), id="step"
        ),
    ],
)
def test_autograd_notices_a_write_in_place(write):
    weight = torch.nn.Parameter(torch.ones(2, 3))
    loss = weight.square().sum()
    write(weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_reading_or_failing_leaves_the_version_alone():
    table, out = torch.ones(2, 3), torch.ones(1, 3)
    rk.lookup(table, [0])
    with pytest.raises(IndexError):
        rk.lookup(table, [2], out=out)
    assert (table._version, out._version) == (0, 0)


def test_write_in_inference_mode():
    with torch.inference_mode():
        x = torch.ones(2)
        assert rk.add(x, 1, out=x).tolist() == [2, 2]


def test_optimizer_follows_a_tensor_whose_memory_moved():
    table = torch.nn.Parameter(torch.zeros(2, 1))
    optimizer = rk.optim.SGD(table, lr=1)
    table.data = table.data.clone()
    optimizer.step(rk.SparseRows([1], torch.ones(1, 1), 2))
    assert table.tolist() == [[0], [-1]]


@pytest.mark.parametrize(
    "tensor",
    [
        pytest.param(lambda: torch.ones(2, device="meta"), id="meta"),
        pytest.param(lambda: torch.ones(2).to_sparse(), id="sparse"),
        pytest.param(lambda: torch.ones(2, dtype=torch.uint8), id="uint8"),
    ],
)
def test_unusable_tensor_is_an_error(tensor):
    with pytest.raises((TypeError, ValueError), match="sum: "):
        rk.sum(tensor())
