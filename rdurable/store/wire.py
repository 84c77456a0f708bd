"""Reads a connection's replies in the socket's own callback.

redis-py's streams take two more turns of the event loop and a dozen calls for each reply, which is most
of what Python would add to a signal's path.
"""

import asyncio
from collections.abc import Callable
from typing import Any

import hiredis
import redis
from redis.asyncio.connection import DefaultParser

from ..model.errors import RDurableError
from ..model.settings import Settings
from .connect import connect_async


def _transport_of(connection: Any) -> asyncio.Transport:
    try:
        transport: asyncio.Transport = connection._writer.transport  # noqa: SLF001  (redis-py has no getter)
    except AttributeError:
        raise RDurableError(
            f"rdurable cannot read from the connections of redis-py {redis.__version__}. "
            "Upgrade rdurable, or install an earlier redis-py; 8.1 is known to work."
        ) from None
    return transport


class Wire(asyncio.Protocol):
    """One command at a time. After any error, or a cancelled command, it must be closed."""

    def __init__(self, connection: Any, on_message: Callable[[bytes], None] | None) -> None:
        self._connection = connection
        self._on_message = on_message
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader(redis.InvalidResponse, DefaultParser.parse_error)
        self._reply: asyncio.Future[Any] | None = None
        self._received = 0  # bytes
        self._timer: asyncio.TimerHandle | None = None
        self._transport = _transport_of(connection)
        self._transport.set_protocol(self)
        self.broken: asyncio.Future[None] = self._loop.create_future()

    @classmethod
    async def open(
        cls, settings: Settings, key: str, timeout: float, on_message: Callable[[bytes], None] | None = None
    ) -> "Wire":
        """Have redis-py find the primary and log in. `on_message` is given what is published."""
        connection = await connect_async(settings.url, key, timeout, settings.credentials)
        try:
            return cls(connection, on_message)
        except RDurableError:
            await connection.disconnect(nowait=True)
            raise

    async def command(self, timeout: float, *args: Any) -> Any:
        """Give the reply, however long it takes, unless no byte moves either way for `timeout` seconds."""
        if self._transport.is_closing():
            raise redis.ConnectionError("Connection closed by server.")
        self._transport.write(hiredis.pack_command(args))
        reply = self._reply = self._loop.create_future()
        self._watch(timeout, None)
        try:
            return await reply
        finally:
            assert self._timer
            self._timer.cancel()

    def _watch(self, timeout: float, before: tuple[int, int] | None) -> None:
        moved = self._received, self._transport.get_write_buffer_size()
        if moved == before:
            self.abort(TimeoutError())
        else:
            self._timer = self._loop.call_later(timeout, self._watch, timeout, moved)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        self._reader.feed(data)
        while (reply := self._reader.gets()) is not False:
            if isinstance(reply, Exception):
                self._fail(reply)
            elif self._on_message and reply[0] == b"smessage":
                self._on_message(reply[2])
            elif self._on_message and reply[0] == b"sunsubscribe":
                self.abort(redis.ConnectionError("the namespace's slot has moved"))
            elif self._reply and not self._reply.done():
                self._reply.set_result(reply)

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort(redis.ConnectionError(str(exc or "Connection closed by server.")))

    def _fail(self, error: Exception) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(error)

    def abort(self, error: Exception) -> None:
        self._fail(error)
        if not self._transport.is_closing():
            self._transport.abort()  # close would wait for a stalled peer to take what is unsent
        if not self.broken.done():
            self.broken.set_result(None)

    async def close(self) -> None:
        self.abort(redis.ConnectionError("the connection was closed"))
        await self._connection.disconnect(nowait=True)
