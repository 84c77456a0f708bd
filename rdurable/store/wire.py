"""Reads a connection's replies in the socket's own callback.

redis-py's streams take two more turns of the event loop and a dozen calls for each reply, which is most
of what Python would add to a signal's path.
"""

import asyncio
from collections import deque
from typing import Any, Self

import hiredis
import redis
from redis.asyncio.connection import DefaultParser

from ..model.errors import RDurableError
from ..model.settings import Settings
from .connect import Address, connect_async


def _transport_of(connection: Any) -> asyncio.Transport:
    try:
        transport: asyncio.Transport = connection._writer.transport  # noqa: SLF001  (redis-py has no getter)
    except AttributeError:
        raise RDurableError(
            f"rdurable cannot read from the connections of redis-py {redis.__version__}. "
            "Upgrade rdurable, or install an earlier redis-py; 8.1 is known to work."
        ) from None
    return transport


class _Pending:
    """A command that Redis has yet to answer. It keeps its place in the line even if its caller gives up."""

    __slots__ = ("args", "end", "followers", "reply", "timer")
    timer: asyncio.TimerHandle

    def __init__(self, args: tuple[Any, ...], end: int, reply: asyncio.Future[Any]) -> None:
        self.args = args
        self.end = end  # the position of its last byte, among all that the wire has been given
        self.reply = reply
        self.followers: tuple[_Pending, ...] = ()  # they share its reply

    def is_awaited(self) -> bool:
        return not all(each.reply.done() for each in (self, *self.followers))

    def answer(self, reply: Any) -> None:
        for follower in self.followers:
            follower.answer(reply)
        if self.reply.done():
            return
        if isinstance(reply, Exception):
            self.reply.set_exception(reply)
        else:
            self.reply.set_result(reply)


class Wire(asyncio.Protocol):
    """Commands are answered in the order in which they were given."""

    def __init__(self, connection: Any, patience: float) -> None:
        self._patience = patience  # seconds of silence, for the commands that it gives of itself
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader(redis.InvalidResponse, DefaultParser.parse_error)
        self._pending: deque[_Pending] = deque()
        self._gathered: list[bytes] = []
        self._given = self._written = self._received = 0  # bytes
        self._transport = _transport_of(connection)
        self._transport.set_protocol(self)
        # Redis syncs its disk once for all that it finds in one read, so partitions write together.
        self.gathers = False
        self.retired = False  # it is to be given no new work
        self.broken: asyncio.Future[None] = self._loop.create_future()

    @classmethod
    async def open(cls, settings: Settings, key: str, timeout: float, address: Address | None = None) -> Self:
        """Have redis-py log in at `address`, or else at the primary that holds `key`."""
        connection = await connect_async(settings.url, key, timeout, settings.credentials, address)
        try:
            return cls(connection, timeout)
        except RDurableError:
            await connection.disconnect(nowait=True)
            raise

    async def command(self, timeout: float, *args: Any) -> Any:
        """Give the reply, however long it takes, unless no byte moves either way for `timeout` seconds."""
        if self._transport.is_closing():
            raise redis.ConnectionError("Connection closed by server.")
        return await self._await(self._send(args), timeout)

    async def _await(self, pending: _Pending, timeout: float) -> Any:
        self._watch(pending, timeout, None)
        try:
            return await pending.reply
        finally:
            pending.timer.cancel()
            if self.retired:
                self.retire()

    async def join(self, alike: int, timeout: float, *args: Any) -> Any:
        """The same, but share the reply of an unanswered command whose first `alike` arguments are these.

        Redis runs that command after every one whose reply has come already.
        """
        leader = next((each for each in self._pending if each.args[:alike] == args[:alike]), None)
        if leader is None:
            return await self.command(timeout, *args)
        follower = _Pending(args, leader.end, self._loop.create_future())
        leader.followers += (follower,)
        return await self._await(follower, timeout)

    def _send(self, args: tuple[Any, ...]) -> _Pending:
        data = hiredis.pack_command(args)
        self._given += len(data)
        if self.gathers:
            if not self._gathered:
                self._loop.call_soon(self._write_gathered)
            self._gathered.append(data)
        else:
            self._transport.write(data)
            self._written = self._given
        pending = _Pending(args, self._given, self._loop.create_future())
        self._pending.append(pending)
        return pending

    def _write_gathered(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"".join(self._gathered))
        self._gathered.clear()
        self._written = self._given

    def _watch(self, pending: _Pending, timeout: float, before: tuple[int, int] | None) -> None:
        # The bytes of later commands are no sign of progress: the kernel takes them even for a frozen peer.
        later = max(self._written - pending.end, 0)
        moved = self._received, max(self._transport.get_write_buffer_size() - later, 0)
        if moved != before:
            pending.timer = self._loop.call_later(timeout, self._watch, pending, timeout, moved)
        elif not pending.reply.done():
            pending.reply.set_exception(TimeoutError())

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        self._reader.feed(data)
        while (reply := self._reader.gets()) is not False:
            self._on_reply(reply)

    def _on_reply(self, reply: Any) -> None:
        if self._pending:
            self._pending.popleft().answer(reply)

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort(redis.ConnectionError(str(exc or "Connection closed by server.")))

    def retire(self) -> None:
        """End the connection once nobody waits for a reply."""
        self.retired = True
        if not any(pending.is_awaited() for pending in self._pending):
            self.abort(redis.ConnectionError("the connection was closed"))

    def abort(self, error: Exception) -> None:
        self.retired = True
        while self._pending:
            self._pending.popleft().answer(error)
        if not self._transport.is_closing():
            self._transport.abort()  # close would wait for a stalled peer to take what is unsent
        if not self.broken.done():
            self.broken.set_result(None)

    async def close(self) -> None:
        self.abort(redis.ConnectionError("the connection was closed"))
        await self._connection.disconnect(nowait=True)
