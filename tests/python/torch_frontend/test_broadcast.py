import pytest
import rowkit.torch as rt
import torch

from .oracle import FLOATS, assert_near, wide

# x, y, axis, and the shapes that x and y then stand for.
SHAPES = [
    ((), (), None, (), ()),
    ((2, 3), (3,), None, (2, 3), (1, 3)),
    ((2, 3), (2,), 0, (2, 3), (2, 1)),
    ((3,), (2, 3, 4), 1, (1, 3, 1), (2, 3, 4)),
    ((2, 3, 4), (4, 1), 2, (2, 3, 4), (1, 1, 4)),
    ((1, 3), (2, 1), -1, (1, 3), (2, 1)),
    ((2, 3), (2, 3), 1, (2, 3), (2, 3)),
]


@pytest.mark.parametrize("name", ["add", "mul"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shapes", SHAPES)
def test_values_and_gradients(name, dtype, shapes):
    x, y = (torch.randn(shape).to(dtype).requires_grad_() for shape in shapes[:2])
    wide_x, wide_y = wide(x), wide(y)
    out = getattr(rt, name)(x, y, axis=shapes[2])
    expected = getattr(torch, name)(wide_x.view(shapes[3]), wide_y.view(shapes[4]))
    grad = torch.randn_like(out)
    out.backward(grad)
    expected.backward(grad.double())
    assert_near(out, expected)
    assert_near(x.grad, wide_x.grad)
    assert_near(y.grad, wide_y.grad)
    assert getattr(rt, name)(x.to("meta"), y.to("meta"), axis=shapes[2]).shape == out.shape


@pytest.mark.parametrize("name", ["add", "mul"])
@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("need", [(True, True), (True, False), (False, True)])
def test_first_and_second_derivatives(name, shapes, need):
    inputs = [wide(torch.randn(shapes[i])).requires_grad_(need[i]) for i in (0, 1)]

    def call(x, y):
        return getattr(rt, name)(x, y, axis=shapes[2])

    assert torch.autograd.gradcheck(call, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)


def test_python_numbers():
    x = torch.tensor([0.001], dtype=torch.float16, requires_grad=True)
    assert rt.mul(x, 131072).item() == pytest.approx(131.1, abs=0.1)
    rt.add(2, rt.mul(3, x)).sum().backward()
    assert x.grad.item() == 3
    with pytest.raises(TypeError, match="tensor"):
        rt.add(1, 2)


def test_mul_keeps_only_what_a_gradient_reads():
    x, y = torch.ones(2, requires_grad=True), torch.full((2,), 3.0)
    hidden = x + 1
    out = rt.mul(hidden, y)
    hidden.zero_()
    out.sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_dtypes_mix_only_under_autocast():
    x, y = torch.ones(2, dtype=torch.bfloat16), torch.ones(2)
    with pytest.raises(TypeError, match="bfloat16"):
        rt.add(x, y)
    with torch.autocast("cpu"):
        assert rt.add(x, y).dtype == torch.float32


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("axis", [-2, 2, 3])
def test_bad_axis(device, axis):
    with pytest.raises(ValueError, match="axis"):
        rt.add(torch.ones(2, 3, device=device), torch.ones(3, device=device), axis=axis)


@pytest.mark.parametrize("times", [(2, 3), (2,), (2, 1, 2), (0, 1)])
def test_tile(times):
    x = wide(torch.randn(2, 3))
    assert torch.equal(rt.tile(x, times), x.tile(times))
    assert torch.equal(rt.tile(x.detach(), torch.tensor(times)), x.tile(times))
    assert rt.tile(x.to("meta"), times).shape == x.tile(times).shape
    assert torch.autograd.gradcheck(lambda x: rt.tile(x, times), x)
    assert torch.autograd.gradgradcheck(lambda x: rt.tile(x, times), x)
