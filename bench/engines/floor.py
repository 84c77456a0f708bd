"""The floor: LPUSH in one process wakes BLPOP in another, through redis.asyncio.

It runs on the same server as rdurable, so it pays for the same fsync. There are no runs: a
"run" is a key, and it is waiting whenever the worker is blocked.
"""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from redis.asyncio import Redis

from bench import probe
from bench.processes import until
from bench.rig import Rig, Setup


async def serve(setup: Setup) -> None:
    async with Redis.from_url(setup.address, socket_timeout=None) as redis:
        probe.report("up")
        while True:
            _, key = await redis.blpop([setup.namespace])
            probe.report(f"woke {key.decode()}", {"at": time.monotonic_ns(), "passes": 1})


class Client(Rig):
    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        async with Redis.from_url(self.setup.address, socket_timeout=None) as self.redis:
            yield

    async def start(self, workflow: str, argument: object) -> None:
        self.reports.deliver(f"waiting {argument}", argument)

    async def result(self, handle: None) -> None:
        await self.settle([])

    async def settle(self, handles: list[Any]) -> None:
        async def blocked() -> bool:
            return bool((await self.redis.info("clients"))["blocked_clients"])

        await until(blocked)

    async def signal(self, token: str) -> None:
        await self.redis.lpush(self.setup.namespace, token)
