"""Keeps a worker in session with every partition, through outages and lost leases, until it stops."""

import asyncio
import logging
from itertools import count
from typing import Any

from ..model.errors import StoreUnavailableError
from ..store import health
from .floor import Floor
from .session import Session

log = logging.getLogger("rdurable.worker")


class Sessions:
    """A worker has started once it has tried every partition, and one has let it join."""

    def __init__(self, floor: Floor, current: dict[int, Session], drain_timeout: float) -> None:
        self._floor = floor
        self._current = current
        self._drain_timeout = drain_timeout
        self._partitions = range(floor.setup.settings.partition_count)
        loop = asyncio.get_running_loop()
        # For each partition, why the first try to join it failed, or None.
        self._first_tries: list[asyncio.Future[StoreUnavailableError | None]] = [
            loop.create_future() for _ in self._partitions
        ]

    async def hold(self, started: asyncio.Future[None], stop: asyncio.Event) -> None:
        async def started_and_stopped() -> bool:
            await asyncio.wait([started])
            return await stop.wait()

        stopping = asyncio.create_task(started_and_stopped())
        keepers = [asyncio.create_task(self._keep(partition, stopping)) for partition in self._partitions]
        tasks = [*keepers, asyncio.create_task(self._start(started))]
        try:
            await asyncio.gather(*tasks)
        finally:
            stopping.cancel()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _start(self, started: asyncio.Future[None]) -> None:
        problems = [problem for tried in self._first_tries if (problem := await tried)]
        if len(problems) == len(self._partitions):
            raise problems[0]
        if problems:
            log.warning("%d partitions cannot be joined yet: %s", len(problems), problems[0])
        else:
            for warning in await health.warnings(self._floor.setup.settings):
                logging.getLogger("rdurable.health").warning("%s", warning)
        started.set_result(None)

    async def _keep(self, partition: int, stopping: asyncio.Task[bool]) -> None:
        first_try = self._first_tries[partition]
        for number in count(1):
            session = self._current[partition] = Session(self._floor, partition, number)
            try:
                await session.begin()
                if not first_try.done():
                    first_try.set_result(None)
                await self._use(session, stopping)
            except StoreUnavailableError as problem:
                if not first_try.done():
                    first_try.set_result(problem)
            finally:
                await _closed(session)
            if stopping.done():
                return

    async def _use(self, session: Session, stopping: asyncio.Task[bool]) -> None:
        endings: list[asyncio.Future[Any]] = [stopping, session.lost]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if not session.lost.done():
            await session.drain(self._drain_timeout)
        elif error := session.lost.result():
            raise error
        else:
            log.warning(
                "worker %s was silent for a whole lease and its runs were taken over. Joining again.",
                session.id,
            )


async def _closed(session: Session) -> None:
    """Another partition's error cancels this task, which must not leave the session half closed."""
    closing = asyncio.create_task(session.close())
    try:
        await asyncio.shield(closing)
    finally:
        await asyncio.wait([closing])
