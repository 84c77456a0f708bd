"""Decides when a suspended run that is still in memory is parked."""

import asyncio
from collections import OrderedDict
from typing import Protocol

from ..model.settings import Settings


class Parkable(Protocol):
    def park(self) -> None: ...


class WarmRuns:
    """Parks a run after `keep_warm`, or the longest idle when there are over `max_warm_runs`."""

    def __init__(self, settings: Settings) -> None:
        self._keep = settings.keep_warm / 1000
        self._most = settings.max_warm_runs
        self._loop = asyncio.get_running_loop()
        self._until: OrderedDict[Parkable, float] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, run: Parkable) -> None:
        self._until.setdefault(run, self._loop.time() + self._keep)
        if len(self._until) > self._most:
            self._until.popitem(last=False)[0].park()
        if not self._timer:
            self._timer = self._loop.call_later(self._keep, self._sweep)

    def discard(self, run: Parkable) -> None:
        self._until.pop(run, None)

    def _sweep(self) -> None:
        self._timer = None
        while self._until:
            run, until = next(iter(self._until.items()))
            if until > self._loop.time() + 0.001:
                self._timer = self._loop.call_at(until, self._sweep)
                return
            del self._until[run]
            run.park()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
