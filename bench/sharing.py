"""How work is shared: behind one key's flood, among many keys, and over more workers.

A missed target is a result, not a failure.
"""

import argparse
import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import redis

import rdurable
from bench import servers
from bench.processes import BenchError, process, until, unwind_on_signals

STEP = 0.2  # seconds
SLOTS = 20  # of each worker, when scaling
SETTLE = 2.0  # seconds that a new worker has to take its share
_ended: list[float] = []  # in a worker: when each of its steps did


async def _wait() -> float:
    began = time.monotonic()
    await asyncio.sleep(STEP)
    _ended.append(time.monotonic())
    return began


def _block() -> None:
    time.sleep(STEP)
    _ended.append(time.monotonic())


@rdurable.workflow
async def waiting(ctx: rdurable.Context) -> float:
    return await ctx.step(_wait)


@rdurable.workflow
async def blocking(ctx: rdurable.Context) -> None:
    await ctx.step(_block)


@rdurable.workflow
async def looping(ctx: rdurable.Context) -> None:
    while True:
        await ctx.step(_wait)
        await ctx.sleep("10ms")


@rdurable.workflow
async def instant(ctx: rdurable.Context) -> None:
    await ctx.step(asyncio.sleep, 0)


async def _serve(url: str, options: dict[str, Any], report: Path) -> None:
    engine = rdurable.Engine(url, [waiting, blocking, looping, instant])
    await engine.worker(drain_timeout=0, **options).run()
    report.write_text(json.dumps(_ended))


class Fleet(ExitStack):
    """An empty Redis, a client, and worker processes."""

    def __init__(self, url: str, folder: Path) -> None:
        super().__init__()
        self.url, self.engine = url, rdurable.Engine(url)
        self._folder = folder
        self._reports: list[Path] = []

    async def add_workers(self, count: int, **options: int) -> None:
        for _ in range(count):
            self._reports.append(self._folder / f"worker-{len(self._reports)}")
            arguments = json.dumps([self.url, options, str(self._reports[-1])])
            self.enter_context(process([sys.executable, "-m", "bench.sharing", "--serve", arguments]))

        async def have_joined() -> bool:
            return len((await self.engine.stats()).workers) == len(self._reports)

        async with asyncio.timeout(60):
            await until(have_joined, 0.05)

    async def start(
        self, workflow: str, count: int, key: Callable[[int], str | None] = lambda _: None
    ) -> None:
        for first in range(0, count, 1000):
            numbers = range(first, min(first + 1000, count))
            await asyncio.gather(*(self.engine.start(workflow, fair_key=key(number)) for number in numbers))

    def stop_workers(self) -> list[float]:
        """Gives the moment at which each step ended, in order."""
        self.close()
        return sorted(moment for report in self._reports for moment in json.loads(report.read_text()))


@asynccontextmanager
async def _fleet(parent: Path) -> AsyncIterator[Fleet]:
    with (
        servers.redis(parent, "always") as url,
        tempfile.TemporaryDirectory(prefix="rdurable-bench-", dir=parent) as folder,
        Fleet(url, Path(folder)) as fleet,
    ):
        async with fleet.engine:
            yield fleet


def _verdict(ratio: float, target: float, met: bool) -> str:
    return f"The ratio is {ratio:.2f}, and the target of {target:g} is {'met' if met else 'missed'}."


async def flood(options: argparse.Namespace) -> None:
    """With one slot, which is the hardest case: no other can free up meanwhile."""
    runs, choices, delays = round(100_000 * options.scale), random.Random(1), []
    async with _fleet(options.data_dir) as fleet:
        await fleet.start("waiting", runs, lambda _: "flood")
        await fleet.add_workers(1, concurrency=1)
        for _ in range(20):
            await asyncio.sleep(choices.uniform(0, STEP))
            asked = time.monotonic()
            delays.append(await fleet.engine.run(waiting, fair_key="other") - asked)
        if not (await fleet.engine.stats()).queue_depth:
            raise BenchError("the flood ran out before the last sample. Raise --scale.")
        ended = fleet.stop_workers()
    slot = (ended[-1] - ended[0]) / (len(ended) - 1)
    print(
        f"flood: behind {runs:,} runs, another key's step began after {statistics.median(delays):.3f} s "
        f"(median of 20) and at most {max(delays):.3f} s. The slot freed up every {slot:.3f} s.",
        _verdict(max(delays) / slot, 2, max(delays) <= 2 * slot),
    )


async def _cost_of_a_run(parent: Path, runs: int, key_count: int) -> float:
    """Redis's CPU time in microseconds, to queue a one-step run and later to see it through."""
    async with _fleet(parent) as fleet:
        client = fleet.enter_context(redis.Redis.from_url(fleet.url))

        def used() -> float:
            info = client.info("cpu")
            return float(info["used_cpu_user"] + info["used_cpu_sys"])

        async def are_done() -> bool:
            stats = await fleet.engine.stats()
            return not stats.queue_depth and not stats.workers[0].running

        before = used()
        await fleet.start("instant", runs, lambda number: f"key-{number % key_count}" if key_count else None)
        await fleet.add_workers(1, concurrency=100)
        await until(are_done, 0.1)
        return (used() - before) / runs * 1e6


async def keys(options: argparse.Namespace) -> None:
    most = max(2, round(10_000 * options.scale))
    none, one, many = [await _cost_of_a_run(options.data_dir, 2 * most, count) for count in (0, 1, most)]
    print(
        f"keys: a queued run cost Redis {none:.0f} µs with no key, {one:.0f} µs with one "
        f"and {many:.0f} µs with {most:,}.",
        _verdict(many / one, 1.25, many <= 1.25 * one),
    )


async def scaling(options: argparse.Namespace) -> None:
    """Three workers join one that has had all the runs to itself."""
    seconds = max(2.0, 4 * options.scale)
    enough = round(4 * SLOTS / STEP * (2 * seconds + 10))
    for shape, workflow, runs, room in [
        ("async steps", "waiting", enough, {"concurrency": SLOTS}),
        ("threaded steps", "blocking", enough, {"threads": SLOTS}),
        ("warm runs", "looping", 10 * SLOTS, {"concurrency": SLOTS}),
    ]:
        async with _fleet(options.data_dir) as fleet:
            await fleet.start(workflow, runs)
            windows = []
            for joining in (1, 3):
                await fleet.add_workers(joining, **room)
                await asyncio.sleep(SETTLE)
                windows.append(time.monotonic())
                await asyncio.sleep(seconds)
            ended = fleet.stop_workers()
        one, four = (sum(0 <= moment - began < seconds for moment in ended) / seconds for began in windows)
        print(
            f"scaling, {shape}: {one:.0f} steps/s on one worker and {four / 4:.0f} on each of four, "
            f"where a worker's slots allow {SLOTS / STEP:.0f}.",
            _verdict(four / 4 / one, 0.85, four / 4 >= 0.85 * one),
        )


def main() -> None:
    parts = {part.__name__: part for part in (flood, keys, scaling)}
    parser = argparse.ArgumentParser(prog="python -m bench.sharing", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes; default 1")
    parser.add_argument("--data-dir", type=Path, default=Path("/var/tmp"), help="default /var/tmp")
    parser.add_argument("--serve", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        url, worker_options, report = options.serve
        return asyncio.run(_serve(url, worker_options, Path(report)))
    if options.scale <= 0:
        parser.error("--scale must be over 0")
    unwind_on_signals()
    for name in options.only:
        asyncio.run(parts[name](options))


if __name__ == "__main__":
    main()
