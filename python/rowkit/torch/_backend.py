"""Decides which calls rowkit takes, and which are left to PyTorch's own operators."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from rowkit import _core
from rowkit.torch._fused import FusedTable

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
# Any other subclass (DTensor, FakeTensor, a jagged tensor) has its own idea of each operator.
PLAIN_TYPES = (Tensor, nn.Parameter, FusedTable)

_HUGE_PAGE_BYTES = 2 << 20
# Asking for the devices would start the driver, after which a process cannot fork. A build of
# PyTorch for AMD's GPUs also calls its tensors CUDA ones.
_HAS_CUDA = (
    torch.version.cuda is not None and Path(_core.__file__).with_name("librowkit_cuda.so").exists()
)


def has_backend(tensor: Tensor) -> bool:
    """Whether rowkit has a back end for this tensor's device."""
    return tensor.is_cpu or (_HAS_CUDA and tensor.is_cuda)


def is_replayable(tensor: Tensor) -> bool:
    """Whether a graph may replay work on its device, so that what varies must be kept there."""
    return tensor.is_cuda


def is_intercepted() -> bool:
    """Whether a tracer or a transform has to see each operator, and would miss a call into C++."""
    if _are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True
    if is_dynamo_compiling():
        # PyTorch 2.11's compiler takes the call for true in any graph. 2.16 has no flag.
        return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)
    return _is_tracing() or _len_torch_dispatch_stack() > 0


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
    is_large = math.prod(shape) * cell.itemsize >= _HUGE_PAGE_BYTES
    if not (is_large and cell.is_cpu and serves(cell, cell)):
        return cell.new_empty(shape)
    array: Tensor = _core.tile(cell.zero_(), shape)
    return array
