"""The cases: those that have a target, and awkward shapes that should not lose to PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from bench.gpu import work
from bench.gpu.race import Device, Race

F32, BF16 = torch.float32, torch.bfloat16


class Case(NamedTuple):
    name: str
    make: Callable[[], Race]
    # The least speed-up, and the least share of a copy's bandwidth, that meet the target.
    speedup: float | None = None
    share: float | None = None


def _even_offsets(gpu: Device, count: int, length: int) -> Tensor:
    return torch.arange(0, count + 1, length, device=gpu.device)


def _long_tailed_offsets(gpu: Device, count: int) -> Tensor:
    ends = (torch.rand(count // 20, device=gpu.device).double().clamp(1e-6) ** -0.8).cumsum(0)
    return torch.cat([ends.new_zeros(1), ends / ends[-1] * count]).round().long()


def forward(gpu: Device) -> Iterator[Case]:
    """These also meet `torch.compile`."""
    m, values = gpu.million, gpu.values
    case = partial(Case, speedup=1, share=0.85)
    yield case("add", lambda: work.add(values(m, 128), values(m, 128)))
    yield case("mul by a row", lambda: work.mul(values(m, 128), values(128)))
    yield case("tile", lambda: work.tile(values(m // 4, 128), (1, 4)))
    for width in (64, 128):

        def rows(width: int = width) -> tuple[Tensor, Tensor]:
            return values(16 * m, width), gpu.ids(m, 16 * m)

        yield case(f"lookup, width {width}", lambda rows=rows: work.lookup(*rows()))
        yield case(
            f"pooled lookup, width {width}",
            lambda rows=rows: work.pooled(*rows(), _even_offsets(gpu, m, 16)),
        )


def gradients(gpu: Device) -> Iterator[Case]:
    m, values = gpu.million, gpu.values
    yield Case("lookup_grad", lambda: work.lookup_grad(values(m // 4, 128), gpu.ids(m, m // 4)))
    yield Case("mul_grad by a row", lambda: work.mul_grad(values(m, 128), values(128)))
    yield Case("tile_grad", lambda: work.tile_grad(values(m // 4, 64), (4, 2)))


def _table_step(gpu: Device, rule: str, width: int, count: int, spread: str, fused: bool) -> Case:
    height = 2 * gpu.million
    return Case(
        f"{rule}{', fused' * fused}, width {width}, {count} {spread} ids",
        lambda: work.table_step(rule, height, width, gpu.ids(count, height, spread), fused),
    )


def steps(gpu: Device) -> Iterator[Case]:
    count = gpu.million // 4
    for rule in ("SGD", "Adagrad", "SparseAdam"):
        for fused in (False, True):
            yield _table_step(gpu, rule, 128, count, "uniform", fused)._replace(speedup=5)
    yield _table_step(gpu, "Adagrad", 128, count, "equal", True)
    for bags in (512, 4096):
        for sparse in (True, False):
            name = f"26 tables, fused, batch {bags}, peer {'sparse' if sparse else 'dense'}"
            yield Case(name, partial(work.collection_step, gpu, bags, "uniform", True, sparse), 25)


def _awkward_broadcasts(gpu: Device) -> Iterator[Case]:
    m, values = gpu.million, gpu.values
    for x, y, dtype in [
        ((8, 16), (16,), F32),
        ((4096, 768), (768,), BF16),
        ((m, 128), (128,), BF16),
        ((m, 128), (m, 1), BF16),
        ((m, 77), (77,), F32),
        ((m, 77), (m, 1), BF16),
        ((16 * m, 3), (3,), F32),
        ((m // 16, 26, 50), (m // 16, 1, 50), F32),
        ((m // 128, 1), (1, 8192), F32),
    ]:
        for op in (work.mul, work.mul_grad):
            yield Case(
                f"{op.__name__} {x} by {y}, {dtype}",
                lambda op=op, x=x, y=y, t=dtype: op(values(*x, dtype=t), values(*y, dtype=t)),
            )
    for name, make in {
        "contiguous": lambda: values(m // 2, 128),
        "3 wide": lambda: values(16 * m, 3),
        "77 wide, bfloat16": lambda: values(m, 77, dtype=BF16),
        "transposed": lambda: values(4096, m // 64).T,
        "every other column": lambda: values(m // 4, 256)[:, ::2],
        "unaligned": lambda: values(m * 32 + 1)[1:].view(-1, 128),
    }.items():
        yield Case(f"add, {name}", lambda make=make: work.add(make(), make().contiguous()))
        for axis in (0, 1, None):
            yield Case(f"sum over {axis}, {name}", lambda make=make, a=axis: work.total(make(), a))
    for shape, times, dtype in [((m // 16, 1, 50), (1, 20, 1), BF16), ((m, 3), (2, 5), F32)]:
        for op in (work.tile, work.tile_grad):
            yield Case(
                f"{op.__name__} {shape} by {times}, {dtype}",
                lambda op=op, s=shape, by=times, t=dtype: op(values(*s, dtype=t), by),
            )


def _awkward_lookups(gpu: Device) -> Iterator[Case]:
    m, values = gpu.million, gpu.values
    for height, width, count, dtype, spread in [
        (1000, 16, 256, F32, "uniform"),
        (8 * m, 1, 4 * m, F32, "uniform"),
        (4 * m, 16, m, F32, "uniform"),
        (100, 32, m, F32, "uniform"),
        (2 * m, 50, m, F32, "Zipf"),
        (2 * m, 128, m, BF16, "Zipf"),
        (m // 20, 768, m // 64, F32, "Zipf"),
        (m // 8, 4096, m // 64, BF16, "Zipf"),
    ]:
        for op in (work.lookup, work.lookup_grad):
            yield Case(
                f"{op.__name__} {height}x{width}, {count} {spread} ids, {dtype}",
                lambda op=op, h=height, w=width, n=count, t=dtype, s=spread: op(
                    values(h, w, dtype=t), gpu.ids(n, h, s)
                ),
            )

    def pooled(width: int, count: int, length: int | None, dtype: torch.dtype, mode: str) -> Race:
        offsets = _even_offsets(gpu, count, length) if length else _long_tailed_offsets(gpu, count)
        return work.pooled(values(2 * m, width, dtype=dtype), gpu.ids(count, 2 * m), offsets, mode)

    for width, count, length, dtype, mode in [
        (64, 4096, 16, F32, "sum"),
        (16, m, 16, F32, "sum"),
        (50, m, 16, F32, "mean"),
        (128, m, 16, BF16, "sum"),
        (128, m, 16, F32, "max"),
        (128, m, 1, F32, "sum"),
        (128, m, None, F32, "sum"),
        (128, m // 16, m // 16, F32, "sum"),
    ]:
        name = f"pooled {mode}, width {width}, {count} ids in bags of {length or 'any size'}"
        yield Case(f"{name}, {dtype}", partial(pooled, width, count, length, dtype, mode))


def awkward(gpu: Device) -> Iterator[Case]:
    yield from _awkward_broadcasts(gpu)
    yield from _awkward_lookups(gpu)
    large = gpu.million // 4
    for fused in (False, True):
        for rule, width, count in [
            ("Adagrad", 16, large),
            ("Adagrad", 50, large),
            ("Adagrad", 64, 4096),
            ("SGD", 64, 4096),
        ]:
            yield _table_step(gpu, rule, width, count, "Zipf", fused)
        for bags in (512, 4096):
            name = f"26 tables{', fused' * fused}, batch {bags}, Zipf ids"
            yield Case(name, partial(work.collection_step, gpu, bags, "Zipf", fused, True))


SUITES = {suite.__name__: suite for suite in (forward, gradients, steps, awkward)}
