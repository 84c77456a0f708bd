"""Keeps a worker's lease from a thread, so that a step which blocks the loop for a while loses nothing."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from ..model.errors import RDurableError
from ..model.settings import Settings
from ..store.leases import LeaseStore, Plea, Renewal, SharedLeaseStore
from .lease_thread import LeaseThread

log = logging.getLogger("rdurable.worker")

_STUCK_AFTER = 300  # seconds; a loop blocked this long has hung, and its runs are better off elsewhere
_RETRY_AFTER = 0.2  # seconds


class Pulse:
    """Tells a worker's leases whether its event loop is blocked."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.asked = 0.0  # when the loop was asked for a sign of life that it has yet to give
        self._warned = False

    def answer(self) -> None:
        self.asked, self._warned = 0.0, False

    def warn(self) -> None:
        if not self._warned:
            self._warned = True
            task = asyncio.current_task(self._loop)
            log.warning(
                "%s is blocking the worker's event loop. "
                "Await its I/O, or make it a plain `def`, which gets a thread.",
                task.get_name() if task else "workflow code",
            )


class Lease:
    """The `on_` callbacks are called on the worker's loop, and `trouble` on the thread.

    That is the `shared` thread if there is one, and otherwise its own.
    """

    def __init__(
        self,
        settings: Settings,
        partition: int,
        worker: str,
        pulse: Pulse,
        shared: LeaseThread | None,
        *,
        on_timer: Callable[[float], None],
        on_deaf: Callable[[], None],
        on_lost: Callable[[], None],
        on_unblocked: Callable[[], None],
        trouble: Callable[[], str | None],
    ) -> None:
        self._settings, self._partition, self._worker = settings, partition, worker
        self._length = settings.lease / 1000
        self._period = self._length / 5
        self._pulse, self._shared = pulse, shared
        self._loop = asyncio.get_running_loop()
        self._on_timer, self._on_deaf, self._on_lost = on_timer, on_deaf, on_lost
        self._on_unblocked = on_unblocked
        self._trouble = trouble
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._task: Future[None] | None = None
        self._fresh = asyncio.Event()
        # These are on the monotonic clock.
        self._renewed_at = self._reap_after = self.valid_until = 0.0

    def start(self, granted_at: float) -> None:
        self._renewed_at, self.valid_until = time.monotonic(), granted_at + self._length
        self._fresh.set()
        if self._shared:
            store = SharedLeaseStore(self._settings, self._partition, self._worker, self._shared.wires)
            self._task = self._shared.spawn(self._keep_among_others(store))
        else:
            self._thread = threading.Thread(target=self._keep, name="rdurable lease", daemon=True)
            self._thread.start()

    async def renewed(self) -> None:
        while time.monotonic() >= self.valid_until:
            self._fresh.clear()
            await self._fresh.wait()

    def _keep(self) -> None:
        store, pause = LeaseStore(self._settings, self._partition, self._worker), 0.0
        with suppress(RuntimeError):  # the loop has closed
            while not self._stop.wait(pause):
                began, pause = time.monotonic(), self._period
                try:
                    if (plea := self._plea(began)) and not self._note(began, plea, store.renew(plea)):
                        break
                except RDurableError:
                    pause = min(pause, _RETRY_AFTER)
        store.close()

    async def _keep_among_others(self, store: SharedLeaseStore) -> None:
        with suppress(RuntimeError):  # the worker's loop has closed
            while True:
                began, period = time.monotonic(), self._period
                try:
                    if (plea := self._plea(began)) and not self._note(began, plea, await store.renew(plea)):
                        break
                except RDurableError:
                    period = min(period, _RETRY_AFTER)
                # All wake at the same moments, and so share a write. A loop's timer can be a little early.
                now = time.monotonic()
                await asyncio.sleep(((now + period / 10) // period + 1) * period - now)

    def _plea(self, now: float) -> Plea | None:
        """What to ask of Redis, or None to let the lease run out."""
        asked = self._pulse.asked
        blocked = now - asked if asked else 0
        if stalled := blocked > min(self._length / 2, 1):
            self._pulse.warn()
        if blocked > _STUCK_AFTER:
            return None
        # Others may have been cut off just as this worker was, so after a gap it reaps nobody for a while.
        if now - self._renewed_at > self._length / 2:
            self._reap_after = now + self._length
        return Plea(now >= self._reap_after, self._trouble() or False, stalled)

    def _note(self, began: float, plea: Plea, renewal: Renewal) -> bool:
        """Gives whether the lease still stands."""
        if not renewal.alive:
            self._loop.call_soon_threadsafe(self._on_lost)
            return False
        if renewal.deaf:
            self._loop.call_soon_threadsafe(self._on_deaf)
        if plea.stalled:
            self._loop.call_soon_threadsafe(self._on_unblocked)
        self._renewed_at, self.valid_until = began, began + self._length
        # Not `began`: the time that a slow node took must not pass for a blocked loop in other partitions.
        self._pulse.asked = self._pulse.asked or time.monotonic()
        timer = None if renewal.timer_in is None else began + renewal.timer_in
        self._loop.call_soon_threadsafe(self._answer, timer)
        return True

    def _answer(self, timer: float | None) -> None:
        self._pulse.answer()
        self._fresh.set()
        if timer is not None:
            self._on_timer(timer)

    async def close(self) -> None:
        self._stop.set()
        if self._task:
            self._task.cancel()
        if self._thread:
            await asyncio.to_thread(self._thread.join)
