"""Paddle tensors, and a model that can be built from Paddle's layers or rowkit's."""

import numpy as np
import paddle
import pytest
import rowkit.paddle as rp
from support import normal

HEIGHT, WIDTH = 20, 7


def tensor(values, dtype=None):
    return paddle.to_tensor(values, dtype, place="cpu")


def leaf(values):
    return paddle.to_tensor(values, place="cpu", stop_gradient=False)


def values_of(array):
    return array.astype("float64").numpy()


def assert_close(actual, expected, tolerance=1e-5):
    if isinstance(expected, paddle.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        expected = values_of(expected)
    np.testing.assert_allclose(values_of(actual), expected, rtol=tolerance, atol=tolerance)


def raises_in_backward(message):
    """Paddle turns whatever a PyLayer's backward pass raises into an OSError with its text."""
    return pytest.raises(OSError, match=message)


def embedding(values, library=rp, dtype="float32", **options):
    values = np.asarray(values, np.float64)
    layer = library.Embedding(*values.shape, dtype=dtype, **options)
    layer.weight.set_value(tensor(values).astype(dtype))
    return layer


class Model(paddle.nn.Layer):
    """Its table is used twice, and its other parameters have ranks 0 to 3."""

    def __init__(self, library, dtype="float32", tied=False, **options):
        super().__init__()
        rng = np.random.default_rng(1)
        self.table = embedding(normal(rng, (HEIGHT, WIDTH)), library, dtype, **options)
        self.tied = tied
        self.factors = paddle.nn.ParameterList()
        for shape in [(), (WIDTH,), (3, WIDTH), (1, 3, WIDTH)]:
            self.factors.append(self.create_parameter(shape, dtype=dtype))
            self.factors[len(shape)].set_value(tensor(1 + normal(rng, shape) / 4).astype(dtype))

    def forward(self, ids):
        hidden = self.table(ids) + self.table(ids[:, :1])
        for factor in self.factors:
            hidden = hidden * factor
        if self.tied:
            hidden = paddle.matmul(hidden, self.table.weight, transpose_y=True) / HEIGHT
        return paddle.sin(hidden).mean(0).sum()


def batch(seed):
    """Few enough ids to leave rows untouched, and enough to repeat some."""
    return tensor(np.random.default_rng(seed).integers(HEIGHT, size=(4, 3)))


def train(model, optimizer, steps=range(5), passes=1, scheduler=None):
    for step in steps:
        for part in range(passes):
            model(batch([step, part])).backward()
        optimizer.step()
        optimizer.clear_grad()
        if scheduler:
            scheduler.step()


def weights_of(model):
    return [values_of(parameter).tolist() for parameter in model.parameters()]
