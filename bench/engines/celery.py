"""Celery, with Redis as broker and result backend, hiredis, and the solo pool.

Solo workers spare the prefork pool's pipe to its children. Prefetch is unlimited, and gossip, mingling,
heartbeats, remote control, rate limits and logging are off. So is the emulation of acknowledgements, which
saves two writes a task, though a killed worker then loses its tasks. Each wave has a thread and one producer.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from celery import Celery, signals
from celery.result import ResultSet

from bench import probe
from bench.rig import Rig, Setup

THREADS = 32


def increment(n: int) -> int:
    return n + 1


def _app(setup: Setup) -> Any:
    app = Celery(broker=setup.address, backend=setup.address)
    app.conf.update(
        broker_pool_limit=THREADS,
        broker_transport_options={"ack_emulation": False},
        worker_prefetch_multiplier=0,
        worker_enable_remote_control=False,
        worker_disable_rate_limits=True,
    )
    app.task(increment, name="increment")
    return app


def work(setup: Setup, pool: str, concurrency: int) -> None:
    signals.worker_ready.connect(lambda **_: probe.report("up"), weak=False)
    silent = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True, "quiet": True}
    _app(setup).Worker(pool=pool, concurrency=concurrency, loglevel="ERROR", **silent).start()


async def serve(setup: Setup) -> None:
    work(setup, "solo", 1)


class Client(Rig):
    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        self.app = _app(self.setup)
        with ThreadPoolExecutor(THREADS) as self.threads:
            yield

    async def wave(self, numbers: Iterable[int]) -> list[int]:
        return await asyncio.get_running_loop().run_in_executor(self.threads, self._wave, numbers)

    def _wave(self, numbers: Iterable[int]) -> list[int]:
        task = self.app.tasks["increment"]
        with self.app.producer_or_acquire() as producer:
            sent = [task.apply_async((n,), producer=producer) for n in numbers]
        return list(ResultSet(sent, app=self.app).join_native(timeout=60))
