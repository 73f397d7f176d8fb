"""Decides which calls rowkit takes, and which are left to PyTorch's own operators."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from rowkit import _core
from rowkit.torch._fused import FusedTable

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
# Any other subclass (DTensor, FakeTensor, a jagged tensor) has its own idea of each operator.
PLAIN_TYPES = (Tensor, nn.Parameter, FusedTable)

_HUGE_PAGE_BYTES = 2 << 20


def has_backend(tensor: Tensor) -> bool:
    """Whether rowkit has a back end for this tensor's device."""
    return tensor.is_cpu


def is_intercepted() -> bool:
    """Whether a tracer or a transform has to see each operator, and would miss a call into C++."""
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting()
    return torch._C._is_tracing() or torch._C._len_torch_dispatch_stack() > 0


def serves(table: Tensor, ids: Tensor) -> bool:
    """Whether rowkit runs this lookup."""
    return (
        type(table) in PLAIN_TYPES
        and type(ids) in PLAIN_TYPES
        and has_backend(table)
        and table.dtype in FLOATS
        and not ids.is_nested
        and not is_intercepted()
    )


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def allocate(
    shape: Sequence[int], device: torch.device | str | None, dtype: torch.dtype | None
) -> Tensor:
    """As `torch.empty`, but a large array lies in huge pages, which speeds up random access."""
    cell = torch.empty((1,) * len(shape), device=device, dtype=dtype)
    if math.prod(shape) * cell.itemsize < _HUGE_PAGE_BYTES or not serves(cell, cell):
        return cell.new_empty(shape)
    array: Tensor = _core.tile(cell.zero_(), shape)
    return array
