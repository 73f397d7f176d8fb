"""Lookup from a table server, against pipelined MGET from Redis into the same array."""

import gc
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import redis
import rowkit as rk

from bench import servers
from bench.case import Case, Latency, Settings
from bench.contest import DisagreementError
from bench.data import F32, MB, Rows, random

GOAL = 2
# The batches, with the goal of each, and how many calls its percentiles are taken over.
BATCHES = [
    (Rows(64, F32, 256 * MB, 10_000, "uniform"), GOAL, 500),
    (Rows(64, F32, 256 * MB, 10_000, "zipf"), GOAL, 500),
    (Rows(64, F32, 1 * MB, 20, "uniform"), None, 1000),
    (Rows(64, F32, 256 * MB, 200_000, "uniform"), None, 20),
]
KEYS_PER_MGET = (100, 300, 1000, 3000, 10_000)

Lookup = Callable[[np.ndarray], np.ndarray]


def mget(client: redis.Redis, size: int, ids: np.ndarray) -> np.ndarray:
    wanted = servers.redis_keys(ids)
    pipeline = client.pipeline(transaction=False)
    for first in range(0, len(wanted), size):
        pipeline.mget(wanted[first : first + size])
    values = b"".join(itertools.chain.from_iterable(pipeline.execute()))
    return np.frombuffer(values, F32).reshape(len(ids), -1)


def without_repeats(lookup: Lookup, ids: np.ndarray) -> np.ndarray:
    unique, positions = np.unique(ids, return_inverse=True)
    return lookup(unique).take(positions, 0)


def seconds_of(lookups: dict[str, Lookup], rows: Rows, calls: int) -> dict[str, list[float]]:
    """Every call's time, from interleaved turns and with fresh ids."""
    rng = np.random.default_rng(0)
    seconds: dict[str, list[float]] = {name: [] for name in lookups}
    gc.disable()
    try:
        for _, (name, lookup) in itertools.product(range(calls), lookups.items()):
            ids = rows.draw(rng).numpy
            start = time.perf_counter()
            lookup(ids)
            seconds[name].append(time.perf_counter() - start)
    finally:
        gc.enable()
    return seconds


def measure(name: str, rows: Rows, goal: float | None, calls: int, _: Settings) -> list[Latency]:
    table = random((rows.height, rows.width), rows.dtype).numpy
    ids = rows.draw(np.random.default_rng(1)).numpy
    with servers.table_server(table) as endpoint, servers.redis_server(table) as client:
        ours = partial(rk.lookup, rk.RemoteTable([endpoint], servers.NAME))
        peers: dict[str, Lookup] = {}
        for size in sorted({min(size, rows.count) for size in KEYS_PER_MGET}):
            peers[f"MGET {size}"] = plain = partial(mget, client, size)
            peers[f"unique, MGET {size}"] = partial(without_repeats, plain)
        for contestant, lookup in {"rowkit": ours, **peers}.items():
            if not np.array_equal(lookup(ids), table[ids]):
                raise DisagreementError(f"{contestant} disagrees with the table")
        heats = seconds_of(peers, rows, calls // 40 + 1)
        best = min(heats, key=lambda peer: np.median(heats[peer]))
        final = seconds_of({"rowkit": ours, best: peers[best]}, rows, calls)

        with servers.counting_relay(endpoint) as relay:
            relayed = rk.RemoteTable([relay.endpoint], servers.NAME)
            connected = relay.bytes
            rk.lookup(relayed, ids)
            wire = relay.bytes - connected

    our_times, peer_times = (tuple(np.percentile(s, [50, 99]).tolist()) for s in final.values())
    needed = len(np.unique(ids)) * (ids.itemsize + rows.row_bytes)
    return [Latency(name, goal, our_times, peer_times, best, wire, needed)]


def cases() -> Iterator[Case]:
    for rows, goal, calls in BATCHES:
        name = f"remote lookup {rows}"
        yield Case(name, partial(measure, name, rows, goal, calls))
