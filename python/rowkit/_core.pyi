from collections.abc import Mapping, Sequence
from typing import Any, Literal, SupportsIndex, TypeAlias, overload

# A NumPy array, a PyTorch or Paddle tensor, or any other DLPack producer.
_Array: TypeAlias = Any
# An int32 or int64 array, or a (nested) list of integers.
_Ids: TypeAlias = Any
# An integer, a sequence of them, or a one-dimensional integer array.
_Dims: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | _Array

__version__: str

class DeviceError(RuntimeError): ...

class SparseRows:
    def __init__(self, rows: _Ids, values: _Array, height: SupportsIndex) -> None: ...
    @property
    def rows(self) -> _Array: ...
    @property
    def values(self) -> _Array: ...
    @property
    def height(self) -> int: ...
    def merged(self) -> SparseRows: ...
    def to_dense(self) -> _Array: ...

class Ragged:
    def __init__(self, values: _Array, lod: Sequence[_Ids]) -> None: ...
    @property
    def values(self) -> _Array: ...
    @property
    def lod(self) -> list[list[int]]: ...

def lookup(
    table: _Array | SparseRows,
    ids: _Ids,
    *,
    padding_idx: SupportsIndex | None = None,
    out: _Array | None = None,
) -> _Array: ...
@overload
def lookup_grad(
    grad: _Array,
    ids: _Ids,
    num_rows: SupportsIndex,
    *,
    padding_idx: SupportsIndex | None = None,
    sparse: Literal[True],
) -> SparseRows: ...
@overload
def lookup_grad(
    grad: _Array,
    ids: _Ids,
    num_rows: SupportsIndex,
    *,
    padding_idx: SupportsIndex | None = None,
    sparse: bool = False,
) -> _Array: ...
def add(
    x: _Array | float,
    y: _Array | float,
    *,
    axis: SupportsIndex | None = None,
    out: _Array | None = None,
) -> _Array: ...
def mul(
    x: _Array | SparseRows | float,
    y: _Array | SparseRows | float,
    *,
    axis: SupportsIndex | None = None,
    out: _Array | None = None,
) -> _Array: ...
def add_grad(
    grad: _Array,
    x_shape: _Dims,
    y_shape: _Dims,
    *,
    axis: SupportsIndex | None = None,
    need: Sequence[bool] = (True, True),
) -> tuple[_Array, _Array]: ...
def mul_grad(
    grad: _Array,
    x: _Array | float,
    y: _Array | float,
    *,
    axis: SupportsIndex | None = None,
    need: Sequence[bool] = (True, True),
) -> tuple[_Array, _Array]: ...
def tile(x: _Array, times: _Dims, *, out: _Array | None = None) -> _Array: ...
def tile_grad(grad: _Array, x_shape: _Dims, times: _Dims) -> _Array: ...
def sum(x: _Array, axes: _Dims | None = None, *, keepdims: bool = False) -> _Array: ...

class Optimizer:
    lr: float
    @property
    def table(self) -> _Array: ...
    def step(self, grad: SparseRows) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...

class SGD(Optimizer):
    def __init__(
        self, table: _Array, lr: float = 1e-3, *, decoupled_weight_decay: float = 0, seed: int = 0
    ) -> None: ...

class Adagrad(Optimizer):
    def __init__(
        self,
        table: _Array,
        lr: float = 1e-2,
        *,
        eps: float = 1e-10,
        decoupled_weight_decay: float = 0,
        seed: int = 0,
    ) -> None: ...

class RowwiseAdagrad(Optimizer):
    def __init__(
        self,
        table: _Array,
        lr: float = 1e-2,
        *,
        eps: float = 1e-8,
        decoupled_weight_decay: float = 0,
        seed: int = 0,
    ) -> None: ...

class Adam(Optimizer):
    def __init__(
        self,
        table: _Array,
        lr: float = 1e-3,
        *,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        decoupled_weight_decay: float = 0,
        seed: int = 0,
    ) -> None: ...

def run_op(
    op: str,
    inputs: Mapping[str, Any],
    attributes: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
) -> dict[str, Any]: ...
def kernels() -> list[tuple[str, str, str]]: ...
def devices() -> list[str]: ...
def set_num_threads(count: SupportsIndex) -> None: ...
def get_num_threads() -> int: ...
def set_cache_limit(nbytes: SupportsIndex) -> None: ...
def cache_limit() -> int: ...
def cached_bytes() -> int: ...
def empty_cache() -> None: ...
def simd_targets() -> list[str]: ...
def simd_target() -> str: ...
def set_simd_target(name: str) -> None: ...
