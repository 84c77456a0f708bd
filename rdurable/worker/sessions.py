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

_GRACE = 1.0  # seconds for which a partition that does not answer holds up a start or a stop


class Sessions:
    """A worker has started once one partition has let it join, and the others have too or are down."""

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
        tries, untried = self._first_tries, set(self._first_tries)
        # It waits for a partition that is only slow, but not for one whose connection has failed.
        while untried:
            has_joined = any(each.done() and not each.result() for each in tries)
            answered, untried = await asyncio.wait(
                untried, timeout=_GRACE if has_joined else None, return_when=asyncio.FIRST_COMPLETED
            )
            behind = (self._current[number] for number, each in enumerate(tries) if each in untried)
            if not answered and all(session.is_cut_off for session in behind):
                break
        problems = [problem for each in tries if each.done() and (problem := each.result())]
        if len(problems) == len(tries):
            raise problems[0]
        if missing := len(problems) + len(untried):
            cause = problems[0] if problems else "Redis has not answered."
            log.warning("%d partitions cannot be joined yet: %s", missing, cause)
        else:
            for warning in await health.warnings(self._floor.setup.settings):
                logging.getLogger("rdurable.health").warning("%s", warning)
        started.set_result(None)

    async def _keep(self, partition: int, stopping: asyncio.Task[bool]) -> None:
        first_try = self._first_tries[partition]
        for number in count(1):
            session = self._current[partition] = Session(self._floor, partition, number)
            try:
                if not await self._begin(session, stopping):
                    return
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

    async def _begin(self, session: Session, stopping: asyncio.Task[bool]) -> bool:
        """Gives False if the worker stops, and the partition still does not answer."""
        beginning = asyncio.create_task(session.begin())
        try:
            endings: list[asyncio.Future[Any]] = [beginning, stopping]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if not beginning.done():
                await asyncio.wait([beginning], timeout=_GRACE)
            if not beginning.done() and not session.joined:
                return False
            await beginning
            return True
        finally:
            await _cancel(beginning)

    async def _drain(self, session: Session) -> None:
        """Among several partitions, one that is down is waited for only if runs of its own were executing."""
        executing = any(run.partition == session.partition for run in self._floor.turns.occupants())
        if executing or len(self._partitions) == 1:
            return await session.drain(self._drain_timeout)
        draining = asyncio.create_task(session.drain(self._drain_timeout))
        try:
            while not draining.done():
                await asyncio.wait([draining], timeout=_GRACE)
                if session.is_cut_off and not draining.done():
                    return None
            return draining.result()
        finally:
            await _cancel(draining)

    async def _use(self, session: Session, stopping: asyncio.Task[bool]) -> None:
        endings: list[asyncio.Future[Any]] = [stopping, session.lost]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if not session.lost.done():
            await self._drain(session)
        elif error := session.lost.result():
            raise error
        else:
            log.warning(
                "worker %s was silent for a whole lease and its runs were taken over. Joining again.",
                session.id,
            )


async def _cancel(task: asyncio.Task[None]) -> None:
    if task.cancel():
        await asyncio.wait([task])


async def _closed(session: Session) -> None:
    """Another partition's error cancels this task, which must not leave the session half closed."""
    closing = asyncio.create_task(session.close())
    try:
        await asyncio.shield(closing)
    finally:
        await asyncio.wait([closing])
