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
        self._store = ClockStore(settings)
        self._turn = asyncio.Lock()
        self._skipper: asyncio.Task[None] | None = None
        self._offset = 0
        self.met = self.joined = 0  # workflows that the worker serves, and those that Redis has heard of

    async def _move(self, limit: int | None, skip: bool) -> str:
        async with self._turn:
            # A run of a workflow that Redis has yet to hear of takes no slot, and so passes for idle.
            joined = self.joined
            if await self._travel(None, None) == "busy" or self.met != joined:
                return "busy"
            if not skip and (limit or 0) <= self._offset:
                return "idle"
            return await self._travel(limit, self._waited() if skip else None)

    async def _travel(self, limit: int | None, waited: list[Awaited] | None) -> str:
        worker = self._worker
        assert worker.session
        move = await self._store.travel(worker.session.id, worker.setup.concurrency, limit, waited)
        self._offset = move.offset
        return move.state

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
        assert self._worker.session
        for run in self._worker.session.runs.values():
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
