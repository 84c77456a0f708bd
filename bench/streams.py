"""Streams: how soon a chunk reaches a reader, how many one worker carries, and what readers cost."""

import asyncio
import time
from argparse import Namespace
from collections.abc import AsyncIterator
from typing import Any

from bench import servers
from bench.engines.rdurable_streams import WORD, Client
from bench.results import Results, Target, markdown, number
from bench.rig import Setup
from bench.workloads import BATCH, Figures, Sizes, expect, percentiles, signal_latency
from rdurable import Engine

READERS = 1000
ROWS = {
    "streams.signal.p50": ("Signal to a warm run, p50 (ms)", None),
    "streams.latency.p50": (
        "From `emit` to a reader, p50 (ms)",
        Target("≤", 1.5, "streams.signal.p50", "signal"),
    ),
    "streams.latency.p99": ("From `emit` to a reader, p99 (ms)", None),
    "streams.one_run.rate": ("Chunks a second, 1 run and its reader", Target("≥", 20_000)),
    "streams.many_runs.rate": ("Chunks a second, 50 runs and their readers", Target("≥", 20_000)),
    "streams.crowd.connections": (f"Connections added by {READERS:,} readers", Target("≤", 5)),
}


async def latency(client: Client, sizes: Sizes) -> Figures:
    """From just before `emit` to the reader's loop, in another process. The first batch is the warm-up."""
    run = await client.start("dripping", BATCH + sizes.samples)
    samples = [time.monotonic_ns() - chunk.value async for chunk in run.stream()]
    expect(len(samples), BATCH + sizes.samples, "the number of chunks")
    return percentiles(samples[BATCH:])


async def _count(chunks: AsyncIterator[Any]) -> int:
    return sum([chunk.value == WORD async for chunk in chunks])


async def rate(client: Client, sizes: Sizes, runs: int) -> Figures:
    """From before the starts until each run's reader has had its last chunk."""
    each = round(sizes.seconds * 40_000 / runs)

    async def one() -> None:
        run = await client.start("pouring", each)
        expect(await _count(run.stream()), each, "the number of chunks")

    began = time.monotonic()
    await asyncio.gather(*(one() for _ in range(runs)))
    return {"rate": runs * each / (time.monotonic() - began)}


async def crowd(client: Client) -> Figures:
    """Readers of 100 live runs, on an engine that has no connection before them."""
    runs = await asyncio.gather(*(client.start("intermission", 10) for _ in range(100)))
    await client.settle(runs)
    before = {each["id"] for each in await client.redis.client_list()}
    async with Engine(client.setup.address, namespace=client.setup.namespace) as audience:
        readers = [audience.handle(runs[n % len(runs)].id).stream() for n in range(READERS)]
        await asyncio.gather(*map(anext, readers))
        counting = asyncio.gather(*map(_count, readers))
        await asyncio.gather(*(client.signal(run.id) for run in runs))
        expect(await counting, [10] * READERS, "what each reader got")
        return {"connections": len({each["id"] for each in await client.redis.client_list()} - before)}


async def measure(options: Namespace, sizes: Sizes, results: Results) -> None:
    for _ in range(options.rounds):
        with servers.redis(options.data_dir, options.fsync) as url:
            async with Client.open(Setup(url)) as client:
                results.add("streams.signal", await signal_latency(client, sizes))
                results.add("streams.latency", await latency(client, sizes))
                results.add("streams.one_run", await rate(client, sizes, 1))
                results.add("streams.many_runs", await rate(client, sizes, 50))
                results.add("streams.crowd", await crowd(client))


def table(results: Results) -> str:
    rows = []
    for name, (label, target) in ROWS.items():
        value = results.median(name)
        rows.append([label, number(value), *(target.cells(value, results) if target else ["", "", ""])])
    return markdown(["Measure", "Result", "Target", "Ratio", "Verdict"], rows)
