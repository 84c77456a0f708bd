"""Shares out what a worker has only so many of: step slots, threads and processes."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple, Protocol

from ..protocol.records import Need

ON_AWAITING_RUN: ContextVar[Callable[[int], None]] = ContextVar("rdurable awaiting run")
_NOT_IN_A_STEP = nullcontext()


def awaiting_run() -> AbstractContextManager[None]:
    """Marks the current step, if there is one, as holding its places while it waits for another run."""
    count = ON_AWAITING_RUN.get(None)
    return _counted(count) if count else _NOT_IN_A_STEP


@contextmanager
def _counted(count: Callable[[int], None]) -> Iterator[None]:
    count(1)
    try:
        yield
    finally:
        count(-1)


class Entrant(Protocol):
    """A run, as gates know it."""

    id: str
    priority: int
    queued_for: Need | None  # what it waited for in Redis, and has yet to get

    @property
    def is_between_steps(self) -> bool: ...

    @property
    def replay_seconds(self) -> float: ...

    def give_way(self, need: Need) -> bool: ...


class Holder(Protocol):
    """An attempt, as gates know it."""

    name: str
    awaits_runs: int  # how many results of other runs its body is waiting for

    @property
    def run(self) -> Entrant: ...


class Rank(NamedTuple):
    priority: int
    has_queued: bool  # its run has had its wait in Redis already


class Waiter(NamedTuple):
    admitted: asyncio.Future[None]
    since: float  # on the monotonic clock


class Gate:
    """A semaphore whose places go by priority, and then to each run in turn, however many steps a run has."""

    def __init__(self, count: int, need: Need, what: str) -> None:
        self.count = count
        self.need = need
        self.what = what  # its places, for messages
        self.holders: set[Holder] = set()
        self.waiting = 0  # attempts
        self.released = 0  # places, ever
        self.on_wait: Callable[[], None] | None = None
        self.nearby: set[Entrant] | None = None  # while a set, it collects runs that may soon ask again
        self._lines: dict[Rank, OrderedDict[Entrant, OrderedDict[Holder, Waiter]]] = {}

    def try_acquire(self, holder: Holder) -> bool:
        if has_room := len(self.holders) < self.count:
            self._admit(holder)
        return has_room

    async def acquire(self, holder: Holder) -> None:
        if self.try_acquire(holder):
            return
        run = holder.run
        rank = Rank(run.priority, run.queued_for == self.need)
        waiter = Waiter(asyncio.get_running_loop().create_future(), time.monotonic())
        self._lines.setdefault(rank, OrderedDict()).setdefault(run, OrderedDict())[holder] = waiter
        self.waiting += 1
        if self.on_wait:
            self.on_wait()
        try:
            await waiter.admitted
        except BaseException:
            if holder in self.holders:
                self.release(holder)
            elif rank in self._lines and holder in self._lines[rank].get(run, ()):
                self._withdraw(rank, holder)
            raise

    def release(self, holder: Holder) -> None:
        self.holders.remove(holder)
        self.released += 1
        if self.nearby is not None:
            self.nearby.add(holder.run)
        while self._lines and len(self.holders) < self.count:
            rank = max(self._lines)
            run, waiters = next(iter(self._lines[rank].items()))
            self._lines[rank].move_to_end(run)
            following, waiter = next(iter(waiters.items()))
            self._withdraw(rank, following)
            if not waiter.admitted.cancelled():
                self._admit(following)
                waiter.admitted.set_result(None)

    def _admit(self, holder: Holder) -> None:
        self.holders.add(holder)
        if holder.run.queued_for == self.need:
            holder.run.queued_for = None

    def _withdraw(self, rank: Rank, holder: Holder) -> None:
        line = self._lines[rank]
        del line[holder.run][holder]
        self.waiting -= 1
        if not line[holder.run]:
            del line[holder.run]
        if not line:
            del self._lines[rank]

    def waiting_runs(self) -> Iterator[tuple[Entrant, float]]:
        """In the order of their turns, each with the moment since which it has waited."""
        for rank in sorted(self._lines, reverse=True):
            for run, waiters in self._lines[rank].items():
                yield run, next(iter(waiters.values())).since
