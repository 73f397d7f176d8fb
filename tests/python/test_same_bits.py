"""The same values give the same bits, whatever their layout and the number of threads."""

import numpy as np
import pytest
import rowkit as rk
from calls import LARGE, each_call
from layouts import WRITABLE_LAYOUTS, each_writable_layout
from support import BF16, FLOATS, OPTIMIZERS, bits, each_dtype, normal, read_only


@each_call
@each_dtype(FLOATS)
@pytest.mark.parametrize("count", [37, 3001])
def test_layout_of_the_inputs(call, dtype, count):
    inputs = call.inputs(dtype, count)
    expected = bits(*call(*inputs))
    for name, layout in {**WRITABLE_LAYOUTS, "read-only": read_only}.items():
        assert bits(*call(*map(layout, inputs))) == expected, name
        assert bits(*call(layout(inputs[0]), *inputs[1:])) == expected, name


@each_call
@pytest.mark.parametrize("axis", [0, -1])
def test_zero_strides(call, axis):
    inputs = [np.broadcast_to(a.take([0], axis), a.shape) for a in call.inputs(count=3001)]
    assert bits(*call(*inputs)) == bits(*call(*(array.copy() for array in inputs)))


@each_writable_layout
def test_layout_of_out(rng, layout):
    x, ids = normal(rng, (37, 19)), rng.integers(37, size=37)
    for operator, arguments in [
        (rk.add, (x, x[0])),
        (rk.mul, (x, 3)),
        (rk.lookup, (x, ids)),
        (rk.tile, (x[:1], (37, 1))),
    ]:
        out = layout(np.zeros_like(x))
        assert operator(*arguments, out=out) is out
        assert bits(out) == bits(operator(*arguments))


@each_call
@each_dtype([np.dtype(np.float32), BF16])
def test_thread_count(call, dtype, set_threads):
    inputs = call.inputs(dtype, LARGE)
    set_threads(1)
    expected = bits(*call(*inputs))
    for threads in (2, 3, 7):
        set_threads(threads)
        assert bits(*call(*inputs)) == expected, threads


def test_hot_rows_on_every_run(rng, set_threads):
    grad, ids = normal(rng, (100_000, 64)), rng.integers(8, size=100_000)
    results = set()
    for run in range(20):
        set_threads(run % 7 + 1)
        results.add(rk.lookup_grad(grad, ids, 8).tobytes())
    assert len(results) == 1


def trained(optimizer_type, dtype, layout=np.copy, merge=False):
    rng = np.random.default_rng(0)
    table = layout(normal(rng, (3000, 19), dtype))
    optimizer = optimizer_type(table, lr=0.01)
    for _ in range(2):
        values = layout(normal(rng, (10_000, 19), dtype))
        grad = rk.SparseRows(rng.zipf(1.2, len(values)) % len(table), values, len(table))
        optimizer.step(grad.merged() if merge else grad)
    return bits(table)


@pytest.mark.parametrize("optimizer_type", OPTIMIZERS)
@each_dtype([np.dtype(np.float32), BF16])
def test_optimizers_at_any_layout_and_thread_count(optimizer_type, dtype, set_threads):
    set_threads(1)
    expected = trained(optimizer_type, dtype)
    for threads, (name, layout) in enumerate(WRITABLE_LAYOUTS.items(), 1):
        set_threads(threads)
        assert trained(optimizer_type, dtype, layout) == expected, name


@pytest.mark.parametrize("optimizer_type", OPTIMIZERS)
def test_step_whether_or_not_its_gradient_is_merged_first(optimizer_type):
    assert trained(optimizer_type, np.float32, merge=True) == trained(optimizer_type, np.float32)
