"""A parameter's gradient on its way to a step: found, clipped and regularised.

A sparse one is a list of terms, as `step_tables` takes them. A dense one is a tensor.
"""

from typing import Any

import paddle

from rowkit import _core
from rowkit.paddle._table import Table

Pairs = list[tuple[Any, Any]]

# Table overrides this method to keep other readers out.
_own_gradient = paddle.Tensor._grad_ivar


def gradients_of(parameters: list[Any]) -> Pairs:
    """Each parameter that is to be trained, with its gradient."""
    pairs = []
    for parameter in parameters:
        if parameter.stop_gradient:
            continue
        held = parameter.held if type(parameter) is Table else ()
        grad = _own_gradient(parameter)
        if grad is None:
            if not held:
                continue
            grad = held
        elif grad.is_selected_rows():
            grad = [*held, (grad.rows(), grad._get_tensor_from_selected_rows())]
        elif held:
            grad = _core.add(grad, densified(parameter, held))
        elif 0 in grad.shape:
            continue
        pairs.append((parameter, grad))
    return pairs


def is_sparse(grad: Any) -> bool:
    return isinstance(grad, list)


def densified(parameter: Any, grad: Any) -> Any:
    return _core.dense_grads([parameter], [grad])[0] if is_sparse(grad) else grad


def clipped(clip: Any, pairs: Pairs) -> Pairs:
    """Paddle's `clip` sees a sparse gradient's summed rows, which have the same norm."""
    sparse = [pair for pair in pairs if is_sparse(pair[1])]
    sums = _core.sparse_grads([table for table, _ in sparse], [grad for _, grad in sparse])
    merged = {id(table): total for (table, _), total in zip(sparse, sums, strict=True)}
    plain = [(p, merged[id(p)][1] if id(p) in merged else grad) for p, grad in pairs]
    return [(p, [(merged[id(p)][0], grad)] if id(p) in merged else grad) for p, grad in clip(plain)]


def as_rows(tensor: Any) -> Any:
    """`tensor` with two dimensions; a view of it, if it is contiguous."""
    shape = tensor.shape
    if len(shape) == 2:
        return tensor
    if not shape:
        # `reshape` would copy.
        return paddle._C_ops.unsqueeze(tensor.detach(), [0, 1])
    return paddle._C_ops.reshape(tensor.detach(), [-1, shape[-1]])
