"""Time rowkit beside PyTorch on a GPU, and print one table against the targets.

A missed target is reported and is not an error. `--device cpu --shrink 512` rehearses the script.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import rowkit as rk
import rowkit.torch as rt
import torch
from torch import Tensor, nn
from torch.nn import functional

Work = Callable[[], Any]
WIDTH = 128
TABLES = 26
BAG = 20


class Row(NamedTuple):
    case: str
    seconds: float | None
    measure: str
    value: float
    # The least value that meets the target, if there is one.
    target: float | None


class Bench:
    def __init__(self, device: str, shrink: int, compiles: bool) -> None:
        self.device, self.shrink, self.compiles = torch.device(device), shrink, compiles
        self.rows, self.height = (1 << 20) // shrink, (1 << 21) // shrink
        self.ids = self.draw_ids(self.rows, self.height)
        source = self.values(self.rows, WIDTH)
        copy = torch.empty_like(source)
        self.copy_rate = 2 * source.nbytes / self.time(lambda: copy.copy_(source))

    def values(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device)

    def draw_ids(self, count: int, height: int) -> Tensor:
        return torch.randint(height, (count,), device=self.device)

    def time(self, work: Work) -> float:
        """The median over batches of calls, each of which ends by waiting for the device."""

        def batch(calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls):
                work()
            if self.device.type == "cuda":
                torch.cuda.synchronize()
            return (time.perf_counter() - start) / calls

        batch(3)
        calls = math.ceil(0.02 / batch(1))
        return statistics.median(batch(calls) for _ in range(5))

    def bandwidth(self, case: str, read: int, ours: Work, peer: Work) -> Iterator[Row]:
        result = ours()
        torch.testing.assert_close(result, peer(), rtol=1e-4, atol=1e-4)
        seconds = self.time(ours)
        yield Row(case, seconds, "of copy", (read + result.nbytes) / seconds / self.copy_rate, 0.85)
        peers = [peer, torch.compile(peer)] if self.compiles else [peer]
        yield Row(case, seconds, "x PyTorch's best", min(map(self.time, peers)) / seconds, 1)

    def forward(self) -> Iterator[Row]:
        x, y, bias = (
            self.values(self.rows, WIDTH),
            self.values(self.rows, WIDTH),
            self.values(WIDTH),
        )
        part, table, ids = x[: self.rows // 4], self.values(self.height, WIDTH), self.ids
        offsets = torch.arange(0, len(ids) + 1, 16, device=self.device)
        looked_up = x.nbytes + ids.nbytes
        yield from self.bandwidth("add", 2 * x.nbytes, lambda: rk.add(x, y), lambda: x + y)
        yield from self.bandwidth(
            "mul by a row", x.nbytes, lambda: rk.mul(x, bias), lambda: x * bias
        )
        yield from self.bandwidth(
            "tile", part.nbytes, lambda: rk.tile(part, (1, 4)), lambda: part.tile(1, 4)
        )
        yield from self.bandwidth(
            "lookup",
            looked_up,
            lambda: rk.lookup(table, ids),
            lambda: functional.embedding(ids, table),
        )
        yield from self.bandwidth(
            "pooled lookup",
            looked_up,
            lambda: rk.pooled_lookup(table, ids, offsets),
            lambda: functional.embedding_bag(ids, table, offsets[:-1], mode="sum"),
        )

    def gradients(self) -> Iterator[Row]:
        grad, x, bias = (
            self.values(self.rows, WIDTH),
            self.values(self.rows, WIDTH),
            self.values(WIDTH),
        )
        ids, height = self.ids, self.height // 8
        ids = ids % height
        cases: dict[str, tuple[Work, Work]] = {
            "gradient of lookup": (
                lambda: rk.lookup_grad(grad, ids, height),
                lambda: torch.ops.aten.embedding_dense_backward(grad, ids, height, -1, False),
            ),
            "gradient of mul": (
                lambda: rk.mul_grad(grad, x, bias),
                lambda: (grad * bias, (grad * x).sum(0)),
            ),
            "gradient of tile": (
                lambda: rk.tile_grad(grad, (self.rows // 4, WIDTH // 2), (4, 2)),
                lambda: grad.view(4, -1, 2, WIDTH // 2).sum((0, 2)),
            ),
        }
        ratios = []
        for case, (ours, peer) in cases.items():
            torch.testing.assert_close(ours(), peer(), rtol=1e-3, atol=1e-1)
            seconds = self.time(ours)
            ratios.append(self.time(peer) / seconds)
            yield Row(case, seconds, "x PyTorch", ratios[-1], None)
        mean = statistics.geometric_mean(ratios)
        yield Row("gradients, geometric mean", None, "x PyTorch", mean, 2)

    def step_time(self, forward: Work, optimizer: torch.optim.Optimizer) -> float:
        grad = torch.randn_like(forward())

        def step() -> None:
            optimizer.zero_grad()
            forward().backward(grad)
            optimizer.step()

        return self.time(step)

    def one_table(self) -> Iterator[Row]:
        ids = self.ids[: self.rows // 4]
        ours = rt.Embedding(self.height, WIDTH, fused=True, device=self.device)
        peer = nn.Embedding(self.height, WIDTH, sparse=True, device=self.device)
        optimizer = rt.optim.Adagrad(ours.parameters())
        seconds = self.step_time(lambda: ours(ids), optimizer)
        theirs = self.step_time(lambda: peer(ids), torch.optim.Adagrad(peer.parameters()))
        yield Row("step, one table", seconds, "x sparse=True", theirs / seconds, 5)
        same = torch.zeros_like(ids)
        hot = self.step_time(lambda: ours(same), optimizer)
        yield Row("step, all ids equal", hot, "x uniform ids", seconds / hot, 1 / 1.5)

    def many_tables(self) -> Iterator[Row]:
        height, bags = self.height // 8, max(4096 // self.shrink, 1)
        ids = self.draw_ids(TABLES * bags * BAG, height).view(-1, BAG)
        ours = rt.EmbeddingBagCollection([(height, WIDTH)] * TABLES, device=self.device, fused=True)
        seconds = self.step_time(lambda: ours(ids), rt.optim.Adagrad(ours.parameters()))
        for sparse in (True, False):
            layers = nn.ModuleList(
                nn.EmbeddingBag(height, WIDTH, mode="sum", sparse=sparse, device=self.device)
                for _ in range(TABLES)
            )

            def forward(layers: nn.ModuleList = layers) -> Tensor:
                return torch.cat(
                    [f(part) for f, part in zip(layers, ids.chunk(TABLES), strict=True)], 1
                )

            theirs = self.step_time(forward, torch.optim.Adagrad(layers.parameters()))
            yield Row(f"step, {TABLES} tables", seconds, f"x {sparse=}", theirs / seconds, 25)


def format_row(row: Row) -> str:
    taken = "" if row.seconds is None else f"{row.seconds * 1e6:.0f} µs"
    verdict = ""
    if row.target is not None:
        verdict = f"{row.target:.2f}, {'met' if row.value >= row.target else 'MISSED'}"
    return f"| {row.case} | {taken} | {row.value:.2f} {row.measure} | {verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="a power of two to divide sizes by")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()
    bench = Bench(arguments.device, arguments.shrink, not arguments.no_compile)
    name = torch.cuda.get_device_name() if bench.device.type == "cuda" else "Not a GPU"
    print(f"{name}, PyTorch {torch.__version__}; a copy moves {bench.copy_rate / 1e9:.0f} GB/s.\n")
    print("| Case | rowkit | Speed | Target |\n|---|---|---|---|")
    for suite in (bench.forward, bench.gradients, bench.one_table, bench.many_tables):
        for row in suite():
            print(format_row(row), flush=True)


if __name__ == "__main__":
    main()
