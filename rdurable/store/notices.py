"""Lets a client wait for a change without polling: Redis sends it a notice, and it looks again."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeAlias, TypeVar

from ..model.errors import StoreUnavailableError
from ..model.settings import Settings
from ..protocol.streams import ReaderPlace
from .inbox import Inbox
from .shared_wires import SharedWires

T = TypeVar("T")
Awaited: TypeAlias = str | ReaderPlace

# A notice can be lost with no sign of it, so those who wait look again now and then.
_LOOK_AGAIN = 30


class Listener(Protocol):
    """Hears every notice about one run, and each entry that Redis pushes from the run's streams."""

    def on_notice(self, notice: list[Any]) -> None: ...

    def blocked_at(self) -> ReaderPlace | None: ...


class Notices:
    def __init__(self, settings: Settings, partition: int, wires: SharedWires | None) -> None:
        self.address = secrets.token_hex(12)
        channels = [f"inbox:{self.address}", f"sealed:{self.address}"]
        self._inbox = Inbox(settings, channels, self._on_message, self._wake_all, partition, wires)
        self._waiting: dict[str, set[asyncio.Future[list[Any]]]] = {}
        self._listeners: dict[str, set[Listener]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self.closed = False
        # Redis sends a notice before its replicas have the write. Only a look waits for them.
        self.trusted = not settings.wait_for_replicas

    def awaited(self) -> list[Awaited]:
        """The keys and streams that someone is waiting on. Any thread may ask."""
        places = [each.blocked_at() for group in list(self._listeners.values()) for each in list(group)]
        return [*list(self._waiting), *filter(None, places)]

    async def listening(self) -> None:
        await self._inbox.listening()

    def add_listener(self, run_id: str, listener: Listener) -> None:
        self._listeners.setdefault(run_id, set()).add(listener)

    def remove_listener(self, run_id: str, listener: Listener) -> None:
        self._listeners[run_id].remove(listener)
        if not self._listeners[run_id]:
            del self._listeners[run_id]

    def look_again_later(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LOOK_AGAIN, self._wake_all)

    async def until(
        self,
        key: str,
        look: Callable[[], Awaitable[T | None]],
        timeout: float | None = None,
        *,
        pushed: Callable[..., T | None] | None = None,
    ) -> T:
        """Give the first true value of `look`, which is called again at each notice about `key`.

        `look` must ask Redis to send that notice to `self.address`. With `pushed`, a notice that carries
        an outcome is turned into the value, which saves a look, unless it gives None. Only the first
        look fails for an outage, and only later ones time out.
        """
        await self._inbox.listening()
        loop = asyncio.get_running_loop()
        deadline = None if timeout is None else loop.time() + timeout
        first = True
        while True:
            notice: asyncio.Future[list[Any]] = loop.create_future()
            notices = self._waiting.setdefault(key, set())
            notices.add(notice)
            try:
                if first and (found := await look()):
                    return found
                self.look_again_later()
                async with asyncio.timeout_at(deadline):
                    if not first and (found := await look()):
                        return found
                    first = False
                    message = await notice
                if pushed and len(message) > 1 and self.trusted and (found := pushed(*message)):
                    return found
            except StoreUnavailableError:
                if first or self.closed:
                    raise
                await asyncio.sleep(0.1)
            finally:
                notices.discard(notice)
                if not notices:
                    self._waiting.pop(key, None)

    def _on_message(self, message: list[Any]) -> None:
        for item in message[1]:
            for notice in self._waiting.get(item[0], ()):
                if not notice.done():
                    notice.set_result(item)
            # A stream's entry has no key, so that it wakes nobody who waits for the run.
            for listener in self._listeners.get(item[0] or item[1], ()):
                listener.on_notice(item)

    def _wake_all(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._on_message([0, [[key] for key in self._waiting | self._listeners]])

    def stop(self) -> None:
        self._inbox.stop()

    async def close(self) -> None:
        self.closed = True
        for notices in self._waiting.values():
            for notice in notices:
                if not notice.done():
                    notice.set_exception(StoreUnavailableError("the engine was closed during this wait."))
                    notice.exception()  # its owner may be failing in a look instead, and never see it
        self._wake_all()
        await self._inbox.close()
