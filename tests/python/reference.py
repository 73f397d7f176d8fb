"""What the operators should give, in plain NumPy."""

import numpy as np

# The shapes that PaddlePaddle's own tests use: x, y, axis.
PADDLE_SHAPES = [
    ((), (), -1),
    ((), (13, 17), -1),
    ((13, 17), (), -1),
    ((100, 2, 3), (100,), 0),
    ((2, 100, 3), (100,), 1),
    ((2, 3, 100), (100,), -1),
    ((2, 10, 12, 3), (10, 12), 1),
    ((2, 3, 100), (1, 1, 100), -1),
    ((2, 3, 4), (1, 1), -1),
    ((100, 2, 1, 2), (100, 1), 0),
    ((10, 3, 12), (10, 1, 12), -1),
    ((1, 1, 20, 5), (20, 5, 1, 1), -1),
    ((10, 12), (2, 2, 10, 12), 2),
]


def aligned(x_shape, y_shape, axis):
    """Both shapes at one rank."""
    rank = max(len(x_shape), len(y_shape))

    def pad(shape):
        leading = rank - len(shape) if axis in (None, -1) or len(shape) == rank else axis
        return ((1,) * leading + tuple(shape) + (1,) * rank)[:rank]

    return pad(x_shape), pad(y_shape)


def result_shape(x_shape, y_shape, axis):
    return np.broadcast_shapes(*aligned(x_shape, y_shape, axis))


def binary(ufunc, x, y, axis=None):
    computed = np.float32 if x.itemsize == 2 else x.dtype
    x_shape, y_shape = aligned(x.shape, y.shape, axis)
    with np.errstate(all="ignore"):
        result = ufunc(x.reshape(x_shape).astype(computed), y.reshape(y_shape).astype(computed))
        return np.asarray(result).astype(x.dtype)


def sum_to(terms, padded_shape, like):
    axes = tuple(axis for axis, size in enumerate(padded_shape) if size == 1)
    return np.asarray(terms.sum(axes, np.float64)).reshape(like.shape).astype(like.dtype)


def add_grad(grad, x, y, axis=None):
    x_shape, y_shape = aligned(x.shape, y.shape, axis)
    wide = grad.astype(np.float64)
    return sum_to(wide, x_shape, x), sum_to(wide, y_shape, y)


def mul_grad(grad, x, y, axis=None):
    x_shape, y_shape = aligned(x.shape, y.shape, axis)
    g, a, b = (t.astype(np.float64) for t in (grad, x.reshape(x_shape), y.reshape(y_shape)))
    return sum_to(g * b, x_shape, x), sum_to(g * a, y_shape, y)


def lookup_grad(grad, ids, height):
    dense = np.zeros((height, grad.shape[-1]))
    np.add.at(dense, ids, grad.astype(np.float64))
    return dense.astype(grad.dtype)


def tile_grad(grad, x_shape, times):
    size = int(np.prod(x_shape))
    sources = np.tile(np.arange(size).reshape(x_shape), times)
    return lookup_grad(grad.reshape(-1, 1), sources.reshape(-1), size).reshape(x_shape)
