"""Listens for what the script pushes to one worker or client."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import Any

import redis
from pydantic_core import from_json

from ..model.settings import Settings
from .connect import connect_async
from .link import FAULTS, patience, pause, unavailable
from .script import prefix


class Inbox:
    """Stays subscribed through any outage. Messages sent meanwhile are gone: `on_reconnect` must make up."""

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
        self._subscribed = asyncio.Event()
        self._problem: BaseException | None = None
        self._heard = False
        self._task: asyncio.Task[None] | None = None

    async def listening(self) -> None:
        """Return once subscribed, or raise after `request_timeout`."""
        if self._subscribed.is_set():
            return
        if self._task is None:
            self._task = asyncio.create_task(
                self._run(), name="rdurable inbox", context=contextvars.Context()
            )
        try:
            async with asyncio.timeout(self._settings.request_timeout / 1000):
                await self._subscribed.wait()
        except TimeoutError:
            raise unavailable(self._settings, self._problem) from None

    async def _run(self) -> None:
        failures, first = 0, True
        try:
            while True:
                try:
                    connection = await connect_async(
                        self._settings.url, self._channels[0], patience(self._settings)
                    )
                    try:
                        await self._subscribe(connection)
                        if not first:
                            self._on_reconnect()
                        failures, first = 0, False
                        await self._listen(connection)
                    finally:
                        self._subscribed.clear()
                        await connection.disconnect(nowait=True)
                except FAULTS as problem:
                    self._problem = problem
                await asyncio.sleep(pause(failures))
                failures += 1
        finally:
            self._task = None

    async def _subscribe(self, connection: Any) -> None:
        async with asyncio.timeout(patience(self._settings)):
            await connection.send_command("SSUBSCRIBE", *self._channels)
            for _ in self._channels:
                await connection.read_response()
        self._subscribed.set()

    async def _listen(self, connection: Any) -> None:
        """Return, or raise, when the connection is no longer of use."""
        reader = asyncio.create_task(self._read(connection))
        try:
            self._heard = True
            while self._heard and not reader.done():
                self._heard = False
                await connection.send_command("PING")
                await asyncio.wait([reader], timeout=patience(self._settings))
        finally:
            reader.cancel()
            await asyncio.wait([reader])
            problem = None if reader.cancelled() else reader.exception()
        if problem:
            raise problem

    async def _read(self, connection: Any) -> None:
        while True:
            reply = await connection.read_response()
            self._heard = True
            if reply[0] == "smessage":
                self._on_message(from_json(reply[2]))
            elif reply[0] == "sunsubscribe":
                raise redis.ConnectionError("the namespace's slot has moved")

    async def close(self) -> None:
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])
