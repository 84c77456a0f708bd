"""Listens for what the script pushes to one worker or client."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import redis
from pydantic_core import from_json

from ..model.errors import RDurableError, StoreUnavailableError
from ..model.settings import Settings
from .link import patience, pause
from .refusals import FAULTS, explain, is_hopeless, unavailable
from .script import prefix_of
from .shared_wires import SharedWires
from .subscriber import SlotMovedError, Subscriber, Subscription
from .trouble import Trouble

log = logging.getLogger("rdurable.store")


class Inbox:
    """Stays subscribed through any outage. Messages sent meanwhile are gone: `on_reconnect` must make up.

    `on_message` is called from a plain callback of the loop.
    """

    def __init__(
        self,
        settings: Settings,
        channels: list[str],
        on_message: Callable[[Any], None],
        on_reconnect: Callable[[], None],
        partition: int,
        wires: SharedWires | None,
    ) -> None:
        self._partition, self._wires = partition, wires
        self._settings = settings
        self._channels = [prefix_of(settings, partition) + channel for channel in channels]
        self._on_message = on_message
        self._on_reconnect = on_reconnect
        self._ready = asyncio.Event()
        self._problem: BaseException | None = None
        self._subscription: Subscription | None = None
        self._closed = False
        self._fatal: RDurableError | None = None
        self.bytes_read = 0
        self.trouble = Trouble("losing its inbox")
        self._task: asyncio.Task[None] | None = None

    @property
    def is_failing(self) -> bool:
        return self._problem is not None

    async def listening(self) -> None:
        """Return once subscribed, or raise after `request_timeout`."""
        if self._subscription and not self._closed:
            return
        if self._task is None and not self._closed:
            self._fatal = None
            self._ready.clear()
            self._task = asyncio.create_task(
                self._run(), name="rdurable inbox", context=contextvars.Context()
            )
        while not self._ready.is_set():
            try:
                async with asyncio.timeout(self._settings.request_timeout / 1000):
                    await self._ready.wait()
            except TimeoutError:
                if self._problem:  # or the loop has been too busy even to try
                    raise unavailable(self._settings, self._problem) from None
        if self._fatal:
            raise type(self._fatal)(*self._fatal.args)
        if self._closed:
            raise StoreUnavailableError("the engine was closed during this wait.")

    async def _run(self) -> None:
        failures, first = 0, True
        try:
            while True:
                try:
                    async with self._subscribed() as subscription:
                        self._subscription, self._problem = subscription, None
                        self._ready.set()
                        if not first:
                            self._on_reconnect()
                        failures, first = 0, False
                        raise await asyncio.shield(subscription.lost)
                except redis.exceptions.OutOfMemoryError as problem:
                    # From 7.4.9 a full Redis refuses subscribers. Reading, deleting and retention must go on.
                    first = False
                    self._ready.set()
                    self._note_loss(problem, was_listening=False)
                except FAULTS as problem:
                    self._problem = problem
                    if first and is_hopeless(problem, self._settings):
                        raise unavailable(self._settings, problem) from None
                    if not first:
                        self._note_loss(problem, was_listening=failures == 0)
                await asyncio.sleep(pause(failures))
                failures += 1
        except RDurableError as error:
            self._fatal = error
            self._ready.set()
        finally:
            self._task = None

    @asynccontextmanager
    async def _subscribed(self) -> AsyncIterator[Subscription]:
        settings, wires, wire = self._settings, self._wires, None
        subscription = Subscription(self._channels, self._receive)
        try:
            if wires:
                wire = await wires.get(self._partition, "inbox", Subscriber)
            else:
                wire = await Subscriber.open(settings, self._channels[0], patience(settings))
            await wire.subscribe(subscription)
            yield subscription
        except FAULTS as problem:
            if wires:
                wires.note_failure(self._partition, wire, problem)
            raise
        finally:
            self._subscription = None
            self._ready.clear()
            if wire and wires:
                wire.unsubscribe(subscription)
            elif wire:
                await wire.close()

    def _note_loss(self, problem: BaseException, was_listening: bool) -> None:
        if was_listening and isinstance(problem, redis.ConnectionError):
            cause = (
                f"{str(problem).rstrip('.')}. Look in Redis's log for client-output-buffer-limit, "
                "and check for a proxy that closes connections."
            )
        elif was_listening or isinstance(problem, redis.ResponseError):
            cause = explain(problem)
        else:
            return  # Redis is away, which the batchers report
        if self.trouble.note(cause):
            log.warning("the listener on %s %s", self._channels[0], self.trouble.report())

    def reconnect(self) -> None:
        if self._subscription:
            # In a Cluster the slot map tells whether the other inboxes on this connection must move too.
            kind = SlotMovedError if self._wires and self._wires.is_cluster else redis.ConnectionError
            self._subscription.lose(kind("the subscription is not on the primary"))

    def _receive(self, text: bytes) -> None:
        self.bytes_read += len(text)
        self._on_message(from_json(text))

    def stop(self) -> None:
        self._closed = True
        if self._task:
            self._task.cancel()

    async def close(self) -> None:
        self.stop()
        if self._task:
            await asyncio.wait([self._task])
        self._ready.set()
