"""arq, with hiredis and uvloop, and no logging.

Its defaults would allow 10 jobs at once and poll twice a second. Here all the jobs in flight may run at once,
and the worker polls every 5 ms. The client reads a wave's results in order, so it seldom polls in vain.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from arq import Worker, create_pool
from arq.connections import RedisSettings

from bench import probe
from bench.rig import Rig, Setup


async def increment(_: Any, n: int) -> int:
    return n + 1


async def serve(setup: Setup) -> None:
    async def report_up(_: Any) -> None:
        probe.report("up")

    await Worker(
        [increment],
        redis_settings=RedisSettings.from_dsn(setup.address),
        max_jobs=1000,
        poll_delay=0.005,
        log_results=False,
        handle_signals=False,
        on_startup=report_up,
    ).async_run()


class Client(Rig):
    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        async with await create_pool(RedisSettings.from_dsn(self.setup.address)) as self.pool:
            yield

    async def wave(self, numbers: Iterable[int]) -> list[int]:
        jobs = [await self.pool.enqueue_job("increment", n) for n in numbers]
        return [await job.result(poll_delay=0.02) for job in jobs]
