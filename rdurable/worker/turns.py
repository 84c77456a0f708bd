"""Decides whose turn it is to run code, among the runs that a worker owns."""

import asyncio
import contextvars
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Sized
from typing import Protocol

from .gate import Entrant

_TURN = 32  # runs; the commits of each turn keep Redis busy during the next


class Runnable(Entrant, Protocol):
    @property
    def partition(self) -> int: ...

    @property
    def attempts(self) -> Sized: ...

    def take_turn(self) -> None: ...

    def close(self) -> None: ...


class Turns:
    """Workflow code runs only from here, in a plain callback of the worker's loop."""

    def __init__(self, slots: int, on_quiet: Callable[[], None]) -> None:
        self._slots: float = slots
        self._on_quiet = on_quiet  # no run is waiting for its turn
        self._loop = asyncio.get_running_loop()
        self._woken: deque[Runnable] = deque()
        self._stalled: OrderedDict[Runnable, float] = OrderedDict()  # woken while every slot was taken
        self.on_stall: Callable[[], None] | None = None
        self._dropped: list[Runnable] = []
        self.holding_slots: set[Runnable] = set()  # a run adds itself, and leaves by `free_slot`
        self._next: asyncio.Handle | None = None
        self._context = contextvars.copy_context()  # not that of a step which asks for a turn

    def wake(self, run: Runnable) -> None:
        self._woken.append(run)

    def drop(self, run: Runnable) -> None:
        """Have the run closed in its turn."""
        self._dropped.append(run)

    def free_slot(self, run: Runnable) -> None:
        if run in self.holding_slots:
            self.holding_slots.remove(run)
            if self._stalled:
                self.take_soon()

    def stalled(self) -> list[tuple[Runnable, float]]:
        """The runs that wait for a slot, each with the moment since which it has."""
        return list(self._stalled.items())

    def occupants(self) -> set[Runnable]:
        """The runs that hold a slot, or are about to ask for one."""
        return self.holding_slots.union(self._stalled, self._woken)

    def stall_no_more(self) -> None:
        """For a drain, in which a turn begins no work."""
        self._slots = float("inf")

    def take_now_or_soon(self) -> None:
        if len(self._woken) > 1:
            self.take_soon()  # the batcher goes first, so that Redis has a batch to work on meanwhile
        elif not self._next:
            self._take()

    def take_soon(self) -> None:
        if not self._next:
            self._next = self._loop.call_soon(self._take, context=self._context)

    def _take(self) -> None:
        self._next = None
        while self._dropped:
            run = self._dropped.pop()
            run.close()
            self.holding_slots.discard(run)
            self._stalled.pop(run, None)
        while self._stalled and len(self.holding_slots) < self._slots:
            self._stalled.popitem(last=False)[0].take_turn()
        for _ in range(min(len(self._woken), _TURN)):
            run = self._woken.popleft()
            if len(self.holding_slots) < self._slots or run in self.holding_slots:
                run.take_turn()
            else:
                self._stalled.setdefault(run, time.monotonic())
                if self.on_stall:
                    self.on_stall()
        if self._woken:
            self.take_soon()
        else:
            self._on_quiet()
