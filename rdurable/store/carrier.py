"""Takes messages from one partition to another. Any number of carriers may do so at once."""

import asyncio
import contextvars
import logging
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..model.errors import RDurableError, StoreUnavailableError
from ..model.settings import Settings
from ..protocol.homes import Bundle
from .batcher import Batcher
from .link import Link
from .shared_wires import SharedWires

log = logging.getLogger("rdurable.store")

# Seconds for which a call waits for its messages to arrive. Its effect is stored by then, and a partition
# that is down must not hold it up for long.
PATIENCE = 1.0
# A source is told what has arrived a little later, so that this is on no message's path and one write serves
# many routes. It must be well within the time after which lua/lib/outbox.lua takes a message for left behind.
_ACKNOWLEDGE_AFTER = 0.025  # seconds
_MOST_UNACKNOWLEDGED = 16  # messages of a route; until then each reply from the source repeats them


@dataclass(slots=True)
class _Route:
    """From one partition to another. Its numbers are those of messages."""

    last: str = ""  # the newest that this carrier has been asked to carry
    applied: str = ""  # the target has applied all up to here
    unacknowledged: int = 0  # how many of those the source has yet to be told of
    messages: list[list[Any]] = field(default_factory=list)  # from the latest reply
    waiters: list[tuple[str, asyncio.Future[RDurableError | None]]] = field(default_factory=list)
    task: asyncio.Task[None] | None = None

    def release_waiters(self, error: RDurableError | None = None) -> None:
        for number, waiter in self.waiters:
            if not waiter.done() and (error or number <= self.applied):
                waiter.set_result(error)
        self.waiters = [(number, waiter) for number, waiter in self.waiters if not waiter.done()]


class Carrier:
    """It gives up on a partition that is down. Workers' ticks find what is left behind."""

    def __init__(self, settings: Settings, wires: SharedWires | None = None) -> None:
        # With an archive, each partition that it told of that would tell all the others again.
        self._settings = settings.model_copy(update={"archive": None})
        self.wires = wires
        self._to_acknowledge: set[tuple[int, int]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._acknowledging: set[asyncio.Future[Any]] = set()
        self._batchers: dict[int, Batcher] = {}
        self._routes: dict[tuple[int, int], _Route] = {}
        self._stopped = False

    def carry(self, source: int, bundle: Bundle) -> None:
        route = self._routes.setdefault((source, bundle.target), _Route())
        route.last, route.messages = max(route.last, bundle.last), bundle.messages
        if route.task is None and not self._stopped:
            work = self._carry(source, bundle.target, route)
            route.task = asyncio.Task(work, name="rdurable carrier", context=contextvars.Context())

    def carry_for_callers(self, source: int, bundle: Bundle) -> asyncio.Future[Any]:
        """The same, giving a future that is done once the messages have arrived, or patience has run out."""
        self.carry(source, bundle)
        return self._arrival(source, bundle.target, PATIENCE)

    async def insist(self, source: int, target: int) -> None:
        """Return once all that was to be carried this way has arrived, or raise StoreUnavailableError."""
        if error := await self._arrival(source, target, None):
            raise type(error)(*error.args)

    def _arrival(
        self, source: int, target: int, patience: float | None
    ) -> asyncio.Future[RDurableError | None]:
        loop = asyncio.get_running_loop()
        arrival: asyncio.Future[RDurableError | None] = loop.create_future()
        route = self._routes.setdefault((source, target), _Route())
        route.waiters.append((route.last, arrival))
        if route.applied >= route.last:
            route.release_waiters()
        elif route.task is None:
            route.release_waiters(StoreUnavailableError(f"partition {target} could not be reached."))
        elif patience:
            timer = loop.call_later(patience, _stop_waiting, arrival)
            arrival.add_done_callback(lambda _: timer.cancel())
        return arrival

    async def _carry(self, source: int, target: int, route: _Route) -> None:
        error: RDurableError = StoreUnavailableError("the engine was closed before Redis answered.")
        messages: list[list[Any]] = []
        try:
            while True:
                messages = _after(messages, route.applied) or _after(route.messages, route.applied)
                route.messages = []
                if messages:
                    applied = await self._batcher(target).call("deliver", source, messages)
                    route.applied = max(route.applied, applied)
                    route.unacknowledged += len(messages)
                    route.release_waiters()
                    self._acknowledge_soon(source, target, route)
                elif route.applied < (last := route.last):
                    route.unacknowledged = 0
                    messages = await self._batcher(source).call("collect", target, route.applied, True)
                    if not messages:  # another carrier has been quicker
                        route.applied = last
                        route.release_waiters()
                else:  # the source still has messages whose acknowledgement may have been lost
                    route.unacknowledged += 1
                    self._acknowledge_soon(source, target, route)
                if route.applied >= route.last:
                    return
        except RDurableError as problem:
            error = problem
            log.debug("messages from partition %d to %d are left for later: %s", source, target, problem)
        finally:
            route.task = None
            route.release_waiters(error)

    def _acknowledge_soon(self, source: int, target: int, route: _Route) -> None:
        self._to_acknowledge.add((source, target))
        if route.unacknowledged >= _MOST_UNACKNOWLEDGED:
            self._acknowledge()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_ACKNOWLEDGE_AFTER, self._acknowledge)

    def _acknowledge(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        while self._to_acknowledge and not self._stopped:
            source, target = self._to_acknowledge.pop()
            route = self._routes[source, target]
            if route.unacknowledged:
                route.unacknowledged = 0
                call = self._batcher(source).call("collect", target, route.applied, False)
                self._acknowledging.add(call)
                call.add_done_callback(self._on_acknowledged)

    def _on_acknowledged(self, call: asyncio.Future[Any]) -> None:
        self._acknowledging.discard(call)
        if problem := call.exception():
            log.debug("an acknowledgement of messages is left for later: %s", problem)

    def _batcher(self, partition: int) -> Batcher:
        if partition not in self._batchers:
            # A full Redis takes messages too, since their effects were admitted where they were caused.
            link = Link(self._settings, admits=False, writes=True, partition=partition, wires=self.wires)
            timeout = self._settings.request_timeout / 1000
            self._batchers[partition] = Batcher(link, timeout, on_bundle=partial(self.carry, partition))
        return self._batchers[partition]

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [route.task for route in self._routes.values() if route.task]

    def stop(self) -> None:
        self._stopped = True
        for task in self._tasks():
            task.cancel()
        for batcher in self._batchers.values():
            batcher.stop()

    async def close(self) -> None:
        """Finish what is under way, if that is quick, so that a short-lived client leaves nothing behind."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + PATIENCE
        while loop.time() < deadline:
            self._acknowledge()
            if not (under_way := [*self._tasks(), *self._acknowledging]):
                break
            await asyncio.wait(under_way, timeout=deadline - loop.time())
        self.stop()
        await asyncio.gather(*self._tasks(), return_exceptions=True)
        for batcher in self._batchers.values():
            await batcher.close()


def _stop_waiting(arrival: asyncio.Future[RDurableError | None]) -> None:
    if not arrival.done():
        arrival.set_result(None)


def _after(messages: list[list[Any]], applied: str) -> list[list[Any]]:
    return [message for message in messages if message[0] > applied]
