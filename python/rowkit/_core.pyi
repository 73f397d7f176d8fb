from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, SupportsIndex, TypeAlias, overload

import numpy as np

# A NumPy array, a PyTorch or Paddle tensor, or any other DLPack producer.
_Array: TypeAlias = Any
# An int32 or int64 array, or a (nested) list of integers.
_Ids: TypeAlias = Any
# An integer, a sequence of them, or a one-dimensional integer array.
_Dims: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | _Array
_Path: TypeAlias = str | PathLike[str]

__version__: str

class DeviceError(RuntimeError): ...
class RemoteError(ConnectionError): ...

class DeviceArray:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> str: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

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

class RemoteTable:
    def __init__(
        self,
        endpoints: str | Sequence[str],
        name: str,
        timeout: float = 30.0,
        *,
        tls_ca: _Path | None = None,
        tls_cert: _Path | None = None,
        tls_key: _Path | None = None,
    ) -> None: ...
    @property
    def endpoints(self) -> list[str]: ...
    @property
    def name(self) -> str: ...
    @property
    def height(self) -> int: ...
    @property
    def width(self) -> int: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...

def set_epmap_options(
    timeout: float = 30.0,
    *,
    tls_ca: _Path | None = None,
    tls_cert: _Path | None = None,
    tls_key: _Path | None = None,
) -> None: ...
def lookup(
    table: _Array | SparseRows | RemoteTable,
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
def pooled_lookup(
    table: _Array | SparseRows | RemoteTable,
    ids: _Ids,
    offsets: _Ids,
    *,
    mode: str = "sum",
    weights: _Array | None = None,
    padding_idx: SupportsIndex | None = None,
    out: _Array | None = None,
) -> _Array: ...
def pooled_lookup_grad(
    grad: _Array,
    table: _Array | SparseRows | RemoteTable,
    ids: _Ids,
    offsets: _Ids,
    *,
    mode: str = "sum",
    weights: _Array | None = None,
    padding_idx: SupportsIndex | None = None,
    sparse: bool = False,
) -> _Array | SparseRows: ...
def pooled_weights_grad(
    grad: _Array,
    table: _Array | SparseRows | RemoteTable,
    ids: _Ids,
    offsets: _Ids,
    *,
    padding_idx: SupportsIndex | None = None,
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
def to_device(array: _Array | SparseRows | Ragged, device: str) -> Any: ...
def from_dlpack(array: _Array, device: str | None = None) -> DeviceArray: ...
def load_backend(path: str | PathLike[str]) -> str: ...
def devices() -> list[str]: ...
def synchronize() -> None: ...
def set_deferred_errors(deferred: bool) -> None: ...
def deferred_errors() -> bool: ...
def set_num_threads(count: SupportsIndex) -> None: ...
def get_num_threads() -> int: ...
def set_cache_limit(nbytes: SupportsIndex) -> None: ...
def cache_limit() -> int: ...
def cached_bytes() -> int: ...
def empty_cache() -> None: ...
def simd_targets() -> list[str]: ...
def simd_target() -> str: ...
def set_simd_target(name: str) -> None: ...

# For the framework front ends only. Each call serves any number of tables.

# (index into `tables`, mode, padding_idx or None)
_Feature: TypeAlias = tuple[int, str, int | None]
# How `bags` cuts the ids, feature after feature, into as many bags for each feature:
# "offsets" has one entry more than there are bags, "starts" lacks that last entry, "lengths" has
# each bag's size, and with "rows" `bags` is None and each row of two-dimensional ids is a bag.
_BagFormat: TypeAlias = Literal["offsets", "starts", "lengths", "rows"]

class TableGrad:
    """A table's gradient, checked but not yet summed.

    It has its own copy of the ids, offsets and weights. It keeps the output gradient alive and
    reads it later, so that array must be neither changed nor resized.
    """

# Several TableGrads of one table add up. (rows, values) is a sparse gradient: `rows` has any shape
# and may repeat, and `values` is [rows.size, D].
_Terms: TypeAlias = Sequence[TableGrad | tuple[_Array, _Array]]

def lookup_terms(grad: _Array, ids: _Ids, num_rows: int, padding_idx: int | None) -> TableGrad: ...
def pool_features(
    tables: Sequence[_Array],
    features: Sequence[_Feature],
    ids: _Ids,
    bags: _Ids | None,
    bag_format: _BagFormat,
    weights: _Array | None,
) -> _Array:
    """[bags of one feature, the features' widths added up]. `weights` has the shape of `ids`."""

def pool_features_terms(
    grad: _Array,
    tables: Sequence[_Array],
    features: Sequence[_Feature],
    ids: _Ids,
    bags: _Ids | None,
    bag_format: _BagFormat,
    weights: _Array | None,
) -> list[TableGrad]:
    """One for each table; it has no terms if no feature uses the table."""

def pool_features_weights_grad(
    grad: _Array,
    tables: Sequence[_Array],
    features: Sequence[_Feature],
    ids: _Ids,
    bags: _Ids | None,
    bag_format: _BagFormat,
) -> _Array: ...
def sparse_grads(tables: Sequence[_Array], grads: Sequence[_Terms]) -> list[tuple[_Array, _Array]]:
    """For each table, ascending unique int64 rows of shape [1, u], and their [u, D] sums."""

def dense_grads(tables: Sequence[_Array], grads: Sequence[_Terms]) -> list[_Array]: ...
def step_tables(
    rule: Literal["SGD", "Adagrad", "RowwiseAdagrad", "Adam"],
    options: Mapping[str, Any],
    tables: Sequence[_Array],
    states: Sequence[Sequence[_Array]],
    steps: Sequence[int | tuple[int | _Array, _Array | None, float, int]],
    grads: Sequence[_Terms | _Array],
) -> None:
    """One step on each [N, D] table, in place. All of them are checked before any is changed.

    `options` has the keyword arguments of the `rowkit.optim` class. `states` has each table's
    contiguous state arrays, in the order of their names, and `steps` the number of this step, from
    1. A gradient that is an array is dense: every row counts as touched. The tables may differ in
    dtype. Their version counters are raised.
    """

# `src/ops/exchange.h` describes the rest.
_Counts: TypeAlias = tuple[list[int], list[int]]
_Request: TypeAlias = tuple[_Array, _Counts, _Array, _Array | None, _Array | None]

def route_ids(table: _Array, edges: Sequence[int], ids: _Array) -> _Request: ...
def route_features(
    tables: Sequence[_Array],
    edges: Sequence[Sequence[int]],
    features: Sequence[_Feature],
    ids: _Ids,
    bags: _Ids | None,
    bag_format: _BagFormat,
    weights: _Array | None,
    only_rows: bool,
) -> _Request: ...
def make_room(tables: Sequence[_Array], counts: _Counts) -> _Array: ...
def join_rows(tables: Sequence[_Array], counts: _Counts, room: _Array) -> _Array: ...
def pack_grads(tables: Sequence[_Array], counts: _Counts, grads: Sequence[TableGrad]) -> _Array: ...
def answer(tables: Sequence[_Array], counts: _Counts, words: _Array) -> _Array: ...
def unpack_grads(
    tables: Sequence[_Array],
    counts: _Counts,
    words: _Array,
    values: _Array,
    padding: Sequence[int | None],
) -> list[TableGrad]: ...
