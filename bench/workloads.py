"""The workloads, written once for every engine. Each gets a fresh worker and warms it up.

A workload gives named figures. Times are in milliseconds, and a kB is 1,000 bytes.
"""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from bench.processes import BenchError
from bench.rig import Rig, new_key

Figures = dict[str, float]

IN_FLIGHT = 64
IDLE = 0.003  # Seconds between samples, so that each finds every process asleep.
BATCH = 50


@dataclass(frozen=True)
class Sizes:
    samples: int = 400
    seconds: float = 4
    signals: int = 1000
    warm_runs: int = 1000
    parked_runs: int = 10_000


QUICK = Sizes(samples=50, seconds=1, signals=200, warm_runs=200, parked_runs=1000)


def expect(actual: object, wanted: object, what: str) -> None:
    if actual != wanted:
        raise BenchError(f"{what} was {actual!r}, not {wanted!r}")


def percentiles(nanoseconds: Sequence[float]) -> Figures:
    cuts = statistics.quantiles(nanoseconds, n=100, method="inclusive")
    return {"p50": cuts[49] / 1e6, "p99": cuts[98] / 1e6}


async def repeat(job: Callable[[], Awaitable[object]], count: int, lanes: int = IN_FLIGHT) -> None:
    """Do a job `count` times, `lanes` at once."""
    turns = iter(range(count))

    async def lane() -> None:
        for _ in turns:
            await job()

    await asyncio.gather(*(lane() for _ in range(lanes)))


async def keep_busy(rig: Rig, done: Callable[[], bool], lanes: int = IN_FLIGHT) -> list[float]:
    """Keep three-step runs in flight until `done`, and give the time at which each ended."""
    ended: list[float] = []

    async def lane() -> None:
        while not done():
            expect(await rig.run("steps", 3), 3, "the result")
            ended.append(time.monotonic())

    await asyncio.gather(*(lane() for _ in range(lanes)))
    return ended


async def start_waiting(rig: Rig, workflow: str) -> tuple[str, Any, str]:
    """Start a run and let it reach its wait. Gives its key, handle and token."""
    key = new_key()
    handle = await rig.start(workflow, key)
    return key, handle, await rig.reports.take(f"waiting {key}")


async def fill(rig: Rig, count: int, workflow: str = "hold", lanes: int = IN_FLIGHT) -> None:
    """Leave `count` more runs waiting."""
    await repeat(lambda: start_waiting(rig, workflow), count - BATCH, lanes)
    last = await asyncio.gather(*(start_waiting(rig, workflow) for _ in range(BATCH)))
    await rig.settle([handle for _, handle, _ in last])


async def throughput(rig: Rig, sizes: Sizes) -> Figures:
    """Three-step runs whose result reached the client, per second, after a second's warm-up."""
    begin = time.monotonic() + 1
    end = begin + sizes.seconds
    ended = await keep_busy(rig, lambda: time.monotonic() > end)
    return {"rate": sum(begin <= moment <= end for moment in ended) / sizes.seconds}


async def signal_latency(
    rig: Rig,
    sizes: Sizes,
    workflow: str = "wait",
    send: Callable[[str], Awaitable[int]] | None = None,
) -> Figures:
    """From just before the call that signals to the first line after the wait.

    Each sample is a run of its own, which the engine has confirmed to be waiting, and which
    ends before the next sample. A warm run that replayed, or a parked one that did not, is an
    error. The first batch is the warm-up.
    """
    samples: list[int] = []
    while len(samples) < BATCH + sizes.samples:
        runs = await asyncio.gather(*(start_waiting(rig, workflow) for _ in range(BATCH)))
        await rig.settle([handle for _, handle, _ in runs])
        for key, handle, token in runs:
            await asyncio.sleep(IDLE)
            sent = await (send or rig.timed_signal)(token)
            woke = await rig.reports.take(f"woke {key}")
            expect(woke["passes"] > 1, rig.setup.parked, "whether the run replayed")
            samples.append(woke["at"] - sent)
            await rig.result(handle)
    return percentiles(samples[BATCH:])


async def one_step(rig: Rig, sizes: Sizes) -> Figures:
    """From starting a one-step run to holding its result, one run at a time."""
    samples = []
    for _ in range(20 + sizes.samples):
        await asyncio.sleep(IDLE)
        began = time.monotonic_ns()
        expect(await rig.run("steps", 1), 1, "the result")
        samples.append(time.monotonic_ns() - began)
    return percentiles(samples[20:])


async def chain(rig: Rig, sizes: Sizes) -> Figures:
    """Signals to one run, each sent once the last was acknowledged and seen by the workflow.

    `drift` is the median time of the last 100 over that of the first 100. A shorter run goes
    first, or a cold start would flatter it.
    """
    for count in (50, sizes.signals):
        handle = await rig.start("chain", count)
        seen = []
        for i in range(count + 1):
            token = await rig.reports.take(f"ready {i}")
            seen.append(time.monotonic())
            if i < count:
                await rig.signal(token)
        await rig.result(handle)
    took = [after - before for before, after in pairwise(seen)]
    drift = statistics.median(took[-100:]) / statistics.median(took[:100])
    return {"rate": len(took) / sum(took), "drift": drift}


async def sleep_lateness(rig: Rig, sizes: Sizes) -> Figures:
    """The time from the line before a 1 s sleep to the line after it, less that second.

    Runs start 9 ms apart, in waves of 100, so that a wave has started before it begins to wake.
    """

    async def sample(delay: float) -> float:
        await asyncio.sleep(delay)
        key = new_key()
        await rig.start("nap", key)
        woke = await rig.reports.take(f"woke {key}")
        return float(woke["at"] - woke["began"] - 1e9)

    await repeat(lambda: rig.run("steps", 1), 20, 1)
    samples: list[float] = []
    while len(samples) < sizes.samples:
        samples += await asyncio.gather(*(sample(i * 0.009) for i in range(100)))
    return percentiles(samples)


async def memory(rig: Rig, sizes: Sizes) -> Figures:
    """Growth of the worker's resident set, and for parked runs of Redis's data, per waiting run.

    The baseline is taken with a fifth as many runs already waiting, so pools and buffers have
    their size, and the counted runs find no freed memory to move into.
    """

    async def kilobytes() -> Figures:
        store = {"store": await rig.stored_bytes() / 1000} if rig.setup.parked else {}
        return {"worker": rig.worker.memory_info().rss / 1000} | store

    count = sizes.parked_runs if rig.setup.parked else sizes.warm_runs
    await fill(rig, max(count // 5, 2 * IN_FLIGHT))
    before = await kilobytes()
    await fill(rig, count)
    return {name: (after - before[name]) / count for name, after in (await kilobytes()).items()}


@dataclass(frozen=True)
class Workload:
    measure: Callable[[Rig, Sizes], Awaitable[Figures]]
    engines: tuple[str, ...] = ("rdurable", "restate", "dbos")
    parked: bool = False
    eager: bool = False


# The memory workloads leave runs behind, so they come last.
WORKLOADS = {
    "warm": Workload(signal_latency, ("floor", "rdurable", "restate", "dbos")),
    "parked": Workload(signal_latency, ("rdurable", "restate"), parked=True),
    "one-step": Workload(one_step, eager=True),
    "chain": Workload(chain),
    "sleep": Workload(sleep_lateness),
    "throughput": Workload(throughput),
    "memory": Workload(memory),
    "parked-memory": Workload(memory, ("rdurable",), parked=True),
}
