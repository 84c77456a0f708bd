"""Times the namespace's next timer, since a blocking Redis command would wake up to 100 ms late."""

import asyncio
import time
from collections.abc import Callable

from ..model.errors import RDurableError
from ..store.worker import WorkerStore


class Ticker:
    """Has Redis fire what is due: at each moment that it is told of, and every `interval` as a safety net."""

    def __init__(
        self, interval: float, on_error: Callable[[RDurableError], object], epoch: float | None
    ) -> None:
        """Tickers that have the same `epoch` count their intervals from it, and so share a write."""
        self._epoch = epoch
        self._interval = interval
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._due = 0.0
        self._store: WorkerStore | None = None

    def start(self, store: WorkerStore) -> None:
        self._store = store
        self.notice(0)

    def notice(self, due: float) -> None:
        """Tick no later than this moment on the monotonic clock."""
        if self._store and not (self._timer and self._due <= due):
            self._due = due
            self._wait()

    def _wait(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        # Loops round timers to a millisecond either way, and an early tick would cost a round trip.
        if (left := self._due - time.monotonic()) > 0:
            self._timer = self._loop.call_later(left, self._wait)
        elif self._store:
            self._store.tick(self._on_ticked)

    def _on_ticked(self, error: RDurableError | None) -> None:
        if error:
            self._on_error(error)
        now = time.monotonic()
        elapsed = 0 if self._epoch is None else (now - self._epoch) % self._interval
        self.notice(now + self._interval - elapsed)

    def close(self) -> None:
        self._store = None
        if self._timer:
            self._timer.cancel()
