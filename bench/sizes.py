"""rdurable with large values: the longest script, and Redis's peak memory over its data.

Each case has an empty Redis with default limits, and checks every result. A path is taken once with
each size of value, by enough runs to store about 48 MiB.
"""

import asyncio
import json
import re
import time
import traceback
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import OutOfMemoryError

import rdurable
from bench import servers
from bench.engines import rdurable_sizes as flows
from bench.engines.rdurable_sizes import EVENT, Worker, value
from bench.processes import until
from bench.results import Results
from bench.rig import Setup
from bench.sizes_table import PATHS, VALUES
from bench.workloads import Figures, expect
from rdurable.store.script import prefix
from tests.proxy import Proxy

VOLUME = 48 * 2**20
MOST_RUNS = 300
MB = 1_000_000
TIMEOUT = 60  # Seconds for one case.


@dataclass
class Case:
    setup: Setup
    engine: rdurable.Engine
    redis: Redis
    quick: bool
    data: int = 0  # The most that Redis was seen to store.

    def scaled(self, count: int) -> int:
        return max(2, count // 10) if self.quick else count

    def count(self, size: int) -> int:
        return self.scaled(min(MOST_RUNS, VOLUME // size))

    def worker(self, **changes: Any) -> AbstractAsyncContextManager[Worker]:
        return Worker.open(replace(self.setup, **changes))

    async def start(self, workflow: Any, inputs: Iterable[object]) -> list[rdurable.RunHandle[Any]]:
        return await asyncio.gather(*(self.engine.start(workflow, each) for each in inputs))

    async def reach(self, status: str, count: int) -> None:
        async def there() -> bool:
            stats = await self.engine.stats()
            return stats.by_status[rdurable.RunStatus(status)] == count

        await until(there, 0.02)

    async def park(self, count: int) -> None:
        async def let_go() -> bool:
            return not any(each.warm or each.running for each in (await self.engine.stats()).workers)

        await self.reach("suspended", count)
        await until(let_go, 0.02)

    async def note_data(self) -> None:
        """Count the keys alone: buffers, and the replies that are kept for a resend, are overhead."""
        usage = self.redis.pipeline(transaction=False)
        async for key in self.redis.scan_iter(count=1000):
            if b":sender:" not in key:
                usage.memory_usage(key, samples=0)
        self.data = max(self.data, sum(size or 0 for size in await usage.execute()))


async def finish(runs: list[rdurable.RunHandle[Any]], wanted: object) -> None:
    results = await asyncio.gather(*(run.result() for run in runs))
    expect(sum(result == wanted for result in results), len(runs), "the number of right results")


# The paths, for each size of value


async def starts(case: Case, size: int) -> None:
    """The runs are all there when the worker joins."""
    runs = await case.start(flows.measure, [value(size)] * case.count(size))
    async with case.worker():
        await finish(runs, size)


async def steps(case: Case, size: int) -> None:
    async with case.worker():
        await finish(await case.start(flows.produce, [[size] * 3] * (case.count(size) // 3 or 1)), 3 * size)


async def signals(case: Case, size: int) -> None:
    """Half of them find a waiter, and half are buffered first."""
    tokens = [str(n) for n in range(case.count(size))]
    async with case.worker():
        runs = await case.start(flows.receive, tokens[::2])
        await case.reach("suspended", len(runs))
        await asyncio.gather(*(case.engine.signal(token, value(size)) for token in tokens))
        await finish(runs + await case.start(flows.receive, tokens[1::2]), size)


async def events(case: Case, size: int) -> None:
    async with case.worker():
        runs = await case.start(flows.listen, [None] * case.count(size))
        await case.reach("suspended", len(runs))
        await case.engine.publish_event(EVENT, value(size))
        await finish(runs, size)


async def wake_ups(case: Case, size: int) -> None:
    """One small event wakes parked runs that each hold a value."""
    async with case.worker(parked=True):
        runs = await case.start(flows.hold, [size] * case.count(size))
        await case.park(len(runs))
        await case.engine.publish_event(EVENT)
        await finish(runs, size)


async def _echoed(case: Case, size: int) -> list[rdurable.RunHandle[Any]]:
    """Ended runs with this size of input and of result. Scripts are timed from here on."""
    async with case.worker():
        runs = await case.start(flows.echo, [value(size)] * (case.count(size) // 2))
        await case.reach("completed", len(runs))
    await case.redis.slowlog_reset()
    return runs


async def listing(case: Case, size: int) -> None:
    count = len(await _echoed(case, size))
    page = await case.engine.list_runs(limit=count)
    expect(sum(run.input == run.output == value(size) for run in page), count, "the number listed whole")


async def results(case: Case, size: int) -> None:
    await finish(await _echoed(case, size), value(size))


async def retry(case: Case, size: int) -> None:
    """Each run is cut back to its first step, and fails again."""
    async with case.worker():
        runs = await case.start(flows.fail, [[size] * 6] * (case.count(size) // 6 or 1))
        await case.reach("failed", len(runs))
        first = (await runs[0].journal())[0].name
        await asyncio.gather(*(case.engine.retry(run.id, from_step=first) for run in runs))
        await case.reach("failed", len(runs))


async def deletion(case: Case, size: int) -> None:
    runs = await _echoed(case, size)
    await case.note_data()
    await asyncio.gather(*(case.engine.delete(run.id) for run in runs))
    await case.reach("completed", 0)


# Crowds and slow links, each timed once


async def backlog(case: Case) -> Figures:
    runs = await case.start(flows.measure, [value(MB)] * case.scaled(40))
    async with case.worker():
        began = time.monotonic()
        await finish(runs, MB)
        return {"seconds": time.monotonic() - began}


async def slow_link(case: Case) -> Figures:
    """Only the worker is behind the link, which slows down once the runs are parked."""
    count, rate = case.scaled(60), 100 * MB // 8
    with Proxy(case.setup.address) as proxy:
        async with case.worker(address=proxy.url, parked=True):
            runs = await case.start(flows.hold, [MB] * count)
            await case.park(count)
            proxy.throttle(rate)
            began = time.monotonic()
            await case.engine.publish_event(EVENT)
            await finish(runs, MB)
            return {"seconds": time.monotonic() - began, "transfer": count * MB / rate}


async def full(case: Case) -> Figures:
    stream, count = prefix(case.setup.namespace) + "ingest", 0
    await case.redis.config_set("maxmemory", case.scaled(32) * 2**20)
    with suppress(OutOfMemoryError):
        while True:
            await case.redis.xadd(stream, {"start": "measure", "input": json.dumps(value(100_000))})
            count += 1
    async with case.worker():
        began = time.monotonic()
        await case.reach("completed", count)
        return {"seconds": time.monotonic() - began}


async def _expire_signals(case: Case, ahead: int) -> Figures:
    """Redis's time in scripts while a worker removes signals that have expired behind others."""

    async def script_seconds() -> float:
        return float((await case.redis.info("commandstats"))["cmdstat_evalsha"]["usec"] / 1e6)

    async def removed() -> bool:
        return not await case.redis.exists(prefix(case.setup.namespace) + "expiries")

    for sent in range(0, ahead, 5000):
        await asyncio.gather(*(case.engine.signal("busy", n) for n in range(min(5000, ahead - sent))))
    await asyncio.gather(*(case.engine.signal("busy", n, ttl="1ms") for n in range(case.scaled(2000))))
    expect(await removed(), False, "the absence of expiries")
    before = await script_seconds()
    async with case.worker():
        await until(removed, 0.02)
    return {"seconds": await script_seconds() - before}


async def expiry_alone(case: Case) -> Figures:
    return await _expire_signals(case, 0)


async def expiry_behind(case: Case) -> Figures:
    return await _expire_signals(case, case.scaled(100_000))


async def burst(case: Case) -> Figures:
    async with rdurable.Engine(
        case.setup.address, namespace=case.setup.namespace, request_timeout="2s"
    ) as engine:
        began = time.monotonic()
        calls = (engine.start("measure", "") for _ in range(case.scaled(60_000)))
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        errors = sum(isinstance(outcome, Exception) for outcome in outcomes)
        return {"seconds": time.monotonic() - began, "errors": errors}


@asynccontextmanager
async def _case(options: Namespace) -> AsyncIterator[Case]:
    arguments = "--auto-aof-rewrite-percentage 0 --slowlog-log-slower-than 500 --slowlog-max-len 100000"
    with servers.redis(options.data_dir, options.fsync, *arguments.split()) as url:
        setup = Setup(url)
        async with (
            asyncio.timeout(TIMEOUT),
            rdurable.Engine(url, workflows=flows.WORKFLOWS, namespace=setup.namespace) as engine,
            Redis.from_url(url) as redis,
        ):
            yield Case(setup, engine, redis, options.quick)


async def _resident_peak(redis: Redis) -> int:
    """Unlike Redis's own figures, this counts Lua's heap."""
    status = await asyncio.to_thread(Path(f"/proc/{(await redis.info())['process_id']}/status").read_text)
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


async def _observe(case: Case, job: Callable[[Case], Awaitable[Figures | None]]) -> Figures:
    await case.engine.stats()  # Loads a script, which is no part of any peak.
    empty = (await case.redis.info("memory"))["used_memory"]
    idle = await _resident_peak(case.redis)
    figures = await job(case) or {}
    resident = await _resident_peak(case.redis) - idle
    peak = (await case.redis.info("memory"))["used_memory_peak"] - empty
    slow = await case.redis.slowlog_get(-1)
    longest = max((entry["duration"] for entry in slow if entry["command"].startswith(b"EVALSHA")), default=0)
    figures["script"] = longest / 1000
    if "seconds" not in figures:
        await case.note_data()
        figures |= {"data": case.data / MB, "memory": peak / case.data, "resident": resident / case.data}
    return figures


async def measure(options: Namespace, figures: Results) -> None:
    jobs: dict[str, Callable[[Case], Awaitable[Figures | None]]] = {}
    for name in options.cases:
        job = globals()[name.replace("-", "_")]
        if name in PATHS:
            jobs |= {f"{name}.{label}": partial(job, size=size) for label, size in VALUES.items()}
        else:
            jobs[name] = job
    for _ in range(options.rounds):
        for name, job in jobs.items():
            try:
                async with _case(options) as case:
                    figures.add(name, await _observe(case, job))
            except Exception:  # The other cases are still worth having.
                traceback.print_exc()
                figures.fail(name)
