"""A client's connections on one event loop, each made when first needed."""

import asyncio
import os
import secrets
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ..model.errors import StoreUnavailableError
from ..model.settings import Settings
from .batcher import Batcher
from .inbox import Inbox
from .link import Link

# A notice can be lost with no sign of it, so those who wait look again now and then.
_LOOK_AGAIN = 30


class Store:
    """`admit` brings work in, which a full Redis refuses; `steer` writes all else; `read` only reads."""

    def __init__(self, settings: Settings, owner: object) -> None:
        timeout = settings.request_timeout / 1000
        self.id = secrets.token_hex(12)
        self.admit = Batcher(Link(settings, admits=True, writes=True), timeout)
        self.steer = Batcher(Link(settings, admits=False, writes=True), timeout)
        self.read = Batcher(Link(settings, admits=False, writes=False), timeout)
        # For reading what a program will act on, which the replicas must have first.
        self.confirmed = self.steer if settings.wait_for_replicas else self.read
        self._inbox = Inbox(settings, [f"inbox:{self.id}"], self._on_message, self._wake_all)
        self._waiting: dict[str, set[asyncio.Future[list[Any]]]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False
        # Redis sends a notice before its replicas have the write. Only a look waits for them.
        self._trusts_notices = not settings.wait_for_replicas
        self._parts = self._inbox, self.admit, self.steer, self.read
        self.finalizer = weakref.finalize(owner, self._abandon, asyncio.get_running_loop(), os.getpid())
        self.finalizer.atexit = False

    async def until(
        self,
        key: str,
        look: Callable[[], Awaitable[Any]],
        timeout: float | None = None,
        *,
        pushed: bool = False,
    ) -> Any:
        """Give the first true value of `look`, which is called again at each notice about `key`.

        `look` has Redis send that notice to `self.id`. With `pushed`, a notice that carries an outcome
        is the value. Only the first look fails for an outage, and only later ones time out.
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
                if self._timer is None:
                    self._timer = loop.call_later(_LOOK_AGAIN, self._wake_all)
                async with asyncio.timeout_at(deadline):
                    if not first and (found := await look()):
                        return found
                    first = False
                    message = await notice
                if pushed and len(message) > 1 and self._trusts_notices:
                    return message
            except StoreUnavailableError:
                if first or self._closed:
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

    def _wake_all(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._on_message([0, [[key] for key in self._waiting]])

    def _abandon(self, loop: asyncio.AbstractEventLoop, pid: int) -> None:
        """Disconnect for an owner that was freed unclosed, which can happen on any thread."""
        if pid == os.getpid():
            with suppress(RuntimeError):  # the loop has been closed
                for part in self._parts:
                    loop.call_soon_threadsafe(part.stop)

    async def close(self) -> None:
        self.finalizer.detach()
        self._closed = True
        for notices in self._waiting.values():
            for notice in notices:
                if not notice.done():
                    notice.set_exception(StoreUnavailableError("the engine was closed during this wait."))
                    notice.exception()  # its owner may be failing in a look instead, and never see it
        self._wake_all()
        for part in self._parts:
            await part.close()
