"""Listens for what the script pushes to one worker or client."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import Any

import redis
from pydantic_core import from_json

from ..model.errors import StoreUnavailableError
from ..model.settings import Settings
from .link import FAULTS, patience, pause, unavailable
from .script import prefix
from .wire import Wire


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
    ) -> None:
        self._settings = settings
        self._channels = [prefix(settings.namespace) + channel for channel in channels]
        self._on_message = on_message
        self._on_reconnect = on_reconnect
        self._ready = asyncio.Event()
        self._problem: BaseException | None = None
        self._wire: Wire | None = None
        self._closed = False
        self._task: asyncio.Task[None] | None = None

    async def listening(self) -> None:
        """Return once subscribed, or raise after `request_timeout`."""
        if self._ready.is_set() and not self._closed:
            return
        if self._task is None and not self._closed:
            self._task = asyncio.create_task(
                self._run(), name="rdurable inbox", context=contextvars.Context()
            )
        try:
            async with asyncio.timeout(self._settings.request_timeout / 1000):
                await self._ready.wait()
        except TimeoutError:
            raise unavailable(self._settings, self._problem) from None
        if self._closed:
            raise StoreUnavailableError("the engine was closed during this wait.")

    async def _run(self) -> None:
        failures, first, limit = 0, True, patience(self._settings)
        try:
            while True:
                try:
                    wire = await Wire.open(self._settings.url, self._channels[0], limit, self._receive)
                    try:
                        await wire.command(limit, "SSUBSCRIBE", *self._channels)
                        self._wire = wire
                        self._ready.set()
                        if not first:
                            self._on_reconnect()
                        failures, first = 0, False
                        while True:
                            await asyncio.wait([wire.broken], timeout=limit)
                            await wire.command(limit, "PING")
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
                await asyncio.sleep(pause(failures))
                failures += 1
        finally:
            self._task = None

    def reconnect(self) -> None:
        if self._wire:
            self._wire.abort(redis.ConnectionError("the subscription is not on the primary"))

    def _receive(self, text: str) -> None:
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
