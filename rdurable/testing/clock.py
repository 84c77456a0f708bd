"""Moves a namespace's clock forward, one timer at a time and only while its worker is idle."""

import asyncio
import time
from collections.abc import Callable

from ..model.settings import Settings
from ..store.clock import ClockStore
from ..store.notices import Awaited
from ..worker.worker import Worker

_STUCK_AFTER = 30  # seconds
_MOST_SKIPS = 10_000


class Clock:
    """Use it on the worker's loop. `waited` lists what the test is blocked on."""

    def __init__(self, settings: Settings, worker: Worker, waited: Callable[[], list[Awaited]]) -> None:
        self._worker = worker
        self._waited = waited
        self._store = ClockStore(settings, worker.setup.concurrency)
        self._turn = asyncio.Lock()
        self._skipper: asyncio.Task[None] | None = None
        self._offset = 0
        self.met = self.joined = 0  # workflows that the worker serves, and those that Redis has heard of

    async def _move(self, limit: int | None, skip: bool) -> str:
        async with self._turn:
            # A run of a workflow that Redis has yet to hear of takes no slot, and so passes for idle.
            joined, waited = self.joined, self._waited() if skip else []
            workers = [session.id for _, session in sorted(self._worker.sessions.items())]
            outlook = await self._store.outlook(workers, waited)
            if not outlook or self.met != joined or (skip and waited != self._waited()):
                return "busy"
            if limit and limit > self._offset:
                target, waited = min(limit, limit if outlook.timer is None else outlook.timer), []
            # A timeout is skipped to only while the test is blocked, or the test could never send in time.
            elif (
                skip and outlook.timer is not None and (outlook.is_blocked if waited else outlook.only_delays)
            ):
                target = outlook.timer
            else:
                return "idle"
            if (offset := await self._store.travel(target, workers, waited)) is None:
                return "busy"
            self._offset = offset
            return "moved"

    async def settle(self, limit: int | None = None) -> None:
        """Return once the worker is idle, having moved the offset up to `limit`."""
        skips = 0
        while (state := await self._move(limit, self._skipper is not None)) != "idle":
            skips += state == "moved" and self._offset > (limit or 0)
            if skips > _MOST_SKIPS:
                raise TimeoutError(
                    f"skip_time() has skipped {_MOST_SKIPS:,} sleeps and the runs still have not settled. "
                    "Test a workflow that never ends with advance() instead."
                )
            self._check_steps()
            await asyncio.sleep(0.001)

    async def advance(self, ms: int) -> None:
        # Real time passes too, and is not taken off: a chain of sleeps that adds up to `ms` must all fire.
        await self.settle(self._offset + ms)

    def _check_steps(self) -> None:
        for run in self._worker.owned_runs():
            for attempt in run.attempts.values():
                if attempt.began and time.monotonic() - attempt.began > _STUCK_AFTER:
                    raise TimeoutError(
                        f'step "{attempt.name}" of run {run.id} is still running after {_STUCK_AFTER}s. '
                        "Time inside a step is real: mock the step, or let it end before settling."
                    )

    def skip(self) -> None:
        self._skipper = self._skipper or asyncio.create_task(self._keep_skipping())

    async def _keep_skipping(self) -> None:
        while True:
            await asyncio.sleep(0.005 if await self._move(None, True) == "idle" else 0.001)

    async def close(self) -> None:
        if skipper := self._skipper:
            self._skipper = None
            skipper.cancel()
            await asyncio.wait([skipper])
            if not skipper.cancelled():
                skipper.result()
        await self._store.close()
