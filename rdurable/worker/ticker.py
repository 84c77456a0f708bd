"""Times the namespace's next timer, since a blocking Redis command would wake up to 100 ms late."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from ..model.errors import RDurableError
from ..store.lane import Lane


class Ticker:
    """Has Redis fire what is due: at each moment that it is told of, and every `interval` as a safety net."""

    deadline: float | None = None

    def __init__(self, interval: float, on_error: Callable[[RDurableError], None]) -> None:
        self._interval = interval
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._due = 0.0
        self._queued = False
        self._lane: Lane | None = None

    def start(self, lane: Lane) -> None:
        self._lane = lane
        self.notice(0)

    def notice(self, due: float) -> None:
        """Tick no later than this moment on the monotonic clock."""
        if self._lane and not (self._timer and self._due <= due):
            self._due = due
            self._wait()

    def _wait(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        # Loops round timers to a millisecond either way, and an early tick would cost a round trip.
        if (left := self._due - time.monotonic()) > 0:
            self._timer = self._loop.call_later(left, self._wait)
        elif self._lane and not self._queued:
            self._queued = True
            self._lane.put(self)

    def build(self) -> bytes:
        self._queued = False
        return b'["tick"]'

    def done(self, value: Any, error: RDurableError | None) -> None:
        if error:
            self._on_error(error)
        self.notice(time.monotonic() + self._interval)

    def close(self) -> None:
        self._lane = None
        if self._timer:
            self._timer.cancel()
