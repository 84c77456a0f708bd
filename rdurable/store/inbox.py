"""Listens for what the script pushes to one worker or client."""

import asyncio
import contextvars
import logging
from collections.abc import Callable
from typing import Any

import redis
from pydantic_core import from_json

from ..model.errors import RDurableError, StoreUnavailableError
from ..model.settings import Settings
from .link import patience, pause
from .refusals import FAULTS, explain, is_hopeless, refuses_writes, unavailable
from .script import prefix_of
from .trouble import Trouble
from .wire import Wire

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
    ) -> None:
        self._settings = settings
        self._channels = [prefix_of(settings, partition) + channel for channel in channels]
        self._on_message = on_message
        self._on_reconnect = on_reconnect
        self._ready = asyncio.Event()
        self._problem: BaseException | None = None
        self._wire: Wire | None = None
        self._closed = False
        self._fatal: RDurableError | None = None
        self.bytes_read = 0
        self.trouble = Trouble("losing its inbox")
        self._task: asyncio.Task[None] | None = None

    async def listening(self) -> None:
        """Return once subscribed, or raise after `request_timeout`."""
        if self._wire and not self._closed:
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
        failures, first, limit = 0, True, patience(self._settings)
        try:
            while True:
                try:
                    wire = await Wire.open(self._settings, self._channels[0], limit, self._receive)
                    try:
                        await wire.command(limit, "SSUBSCRIBE", *self._channels)
                        self._wire, self._problem = wire, None
                        self._ready.set()
                        if not first:
                            self._on_reconnect()
                        failures, first = 0, False
                        while True:
                            await asyncio.wait([wire.broken], timeout=limit)
                            await self._ping(wire, limit)
                    finally:
                        self._wire = None
                        self._ready.clear()
                        await wire.close()
                except redis.exceptions.OutOfMemoryError:
                    # A full Redis 8 refuses subscribers. Reading, deleting and retention must still go on.
                    first = False
                    self._ready.set()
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

    @staticmethod
    async def _ping(wire: Wire, limit: float) -> None:
        try:
            await wire.command(limit, "PING")
        except redis.ResponseError as problem:
            if not refuses_writes(problem):  # a Redis that cannot save refuses PING too
                raise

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
        if self._wire:
            self._wire.abort(redis.ConnectionError("the subscription is not on the primary"))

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
