"""Keeps a worker's lease from a thread, so that a step which blocks the loop for a while loses nothing."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..model.errors import RDurableError
from ..model.settings import Settings
from ..store.worker import LeaseStore

log = logging.getLogger("rdurable.worker")

_STUCK_AFTER = 300  # seconds; a loop blocked this long has hung, and its runs are better off elsewhere


class Lease:
    """The `on_` callbacks are called on the worker's loop, and `trouble` on the thread."""

    def __init__(
        self,
        settings: Settings,
        partition: int,
        worker: str,
        on_timer: Callable[[float], None],
        on_deaf: Callable[[], None],
        on_lost: Callable[[], None],
        on_unblocked: Callable[[], None],
        trouble: Callable[[], str | None],
    ) -> None:
        self._length = settings.lease / 1000
        self._store = LeaseStore(settings, partition, worker)
        self._loop = asyncio.get_running_loop()
        self._on_timer, self._on_deaf, self._on_lost = on_timer, on_deaf, on_lost
        self._on_unblocked = on_unblocked
        self._trouble = trouble
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="rdurable lease", daemon=True)
        self._fresh = asyncio.Event()
        self._asked = 0.0  # when the loop was asked for a sign of life that it has yet to give
        self._warned = False
        self.valid_until = 0.0  # on the monotonic clock

    def start(self, granted_at: float) -> None:
        self.valid_until = granted_at + self._length
        self._fresh.set()
        self._thread.start()

    async def renewed(self) -> None:
        while time.monotonic() >= self.valid_until:
            self._fresh.clear()
            await self._fresh.wait()

    def _keep(self) -> None:
        # Others may have been cut off just as this worker was, so after a gap it reaps nobody for a while.
        last, reap_after, pause = time.monotonic(), 0.0, 0.0
        with suppress(RuntimeError):  # the loop has closed
            while not self._stop.wait(pause):
                began, pause = time.monotonic(), self._length / 5
                blocked = began - self._asked if self._asked else 0
                if stalled := blocked > min(self._length / 2, 1):
                    self._warn()
                if blocked > _STUCK_AFTER:
                    continue
                if began - last > self._length / 2:
                    reap_after = began + self._length
                try:
                    renewal = self._store.renew(began >= reap_after, self._trouble(), stalled)
                except RDurableError:
                    pause = min(pause, 0.2)
                    continue
                if not renewal.alive:
                    self._loop.call_soon_threadsafe(self._on_lost)
                    break
                if renewal.deaf:
                    self._loop.call_soon_threadsafe(self._on_deaf)
                if stalled:
                    self._loop.call_soon_threadsafe(self._on_unblocked)
                last, self.valid_until = began, began + self._length
                self._asked = self._asked or began
                self._loop.call_soon_threadsafe(
                    self._answer, None if renewal.timer_in is None else began + renewal.timer_in
                )
        self._store.close()

    def _warn(self) -> None:
        if not self._warned:
            self._warned = True
            task = asyncio.current_task(self._loop)
            log.warning(
                "%s is blocking the worker's event loop. "
                "Await its I/O, or make it a plain `def`, which gets a thread.",
                task.get_name() if task else "workflow code",
            )

    def _answer(self, timer: float | None) -> None:
        self._asked, self._warned = 0.0, False
        self._fresh.set()
        if timer is not None:
            self._on_timer(timer)

    async def close(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join)
