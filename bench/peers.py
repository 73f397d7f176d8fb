"""Sets up PyTorch as a peer: its threads, and torch.compile."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from bench.case import Settings
from bench.contest import OUT, Contestant
from bench.data import KB, MB, Array

# A compiled function spends tens of microseconds on its guards, so below this size it cannot win.
COMPILE_FROM = 64 * KB
# Below this size the allocator recycles results, and a second compilation for out= gains nothing.
COMPILE_OUT_FROM = 32 * MB


def configure_torch(threads: int) -> None:
    torch.set_num_threads(threads)
    # Explicitly off, as is the default: PyTorch otherwise warns in each sparse optimizer.
    torch.sparse.check_sparse_tensor_invariants.disable()
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="torch")


def compiled(
    settings: Settings,
    size: int,
    function: Callable[..., Any],
    *tensors: torch.Tensor,
    out: Array | None = None,
) -> list[Contestant]:
    """`function(*tensors)` under torch.compile, with the ids as a last argument if there are any.

    Call it once for a case: it forgets all earlier compilations, so that the recompile limit is
    never reached. With `fullgraph`, falling back to eager mode is an error.
    """
    if not settings.compile or size < COMPILE_FROM:
        return []
    torch.compiler.reset()

    def specialise(target: Callable[..., Any], *leading: torch.Tensor) -> Callable[[Any], Any]:
        # One compile thread, or a pool of workers starts up while other cases are being timed.
        fast = torch.compile(target, fullgraph=True, dynamic=False, options={"compile_threads": 1})
        return lambda ids: fast(*leading) if ids is None else fast(*leading, ids.torch)

    def into(destination: torch.Tensor, *arguments: torch.Tensor) -> torch.Tensor:
        return destination.copy_(function(*arguments))

    peers = [Contestant("compile", specialise(function, *tensors))]
    if out is not None and size >= COMPILE_OUT_FROM:
        peers.append(Contestant("compile", specialise(into, out.torch, *tensors), OUT))
    return peers
