"""Carries the chunks that a run's steps emit, from any thread, to its committer."""

import asyncio
import threading
from collections import defaultdict
from contextlib import suppress
from contextvars import Context

from ..protocol.streams import Emitted, batches, pack
from .committer import Committer
from .emitter import Emitter, Item

_RELAY_BYTES = 2**20


class ChunkSender:
    """Sends a chunk at once, or else with all that gather while earlier ones are on their way."""

    def __init__(self, committer: Committer, max_stream_bytes: int, loop: asyncio.AbstractEventLoop) -> None:
        self._committer = committer
        self._most = max_stream_bytes
        self._loop = loop
        self._relayed = 0  # bytes, since `relay` last waited
        self._lock = threading.Lock()  # guards the fields below, and each emitter's `unsent`
        self._waiting: list[Item] = []
        self._emitters: set[Emitter] = set()  # those that have emitted since the last round began
        self._sending = False

    def put(self, item: Item, emitter: Emitter) -> None:
        with self._lock:
            if emitter.closed:
                return
            if isinstance(item, Emitted):
                emitter.unsent.add(item)
                self._emitters.add(emitter)
            self._waiting.append(item)
            if self._sending:
                return
            self._sending = True
        if asyncio._get_running_loop() is self._loop:  # noqa: SLF001  (gives None off a loop)
            self._send({})
        else:
            with suppress(RuntimeError):  # the thread has outlived the loop
                self._loop.call_soon_threadsafe(self._send, {}, context=Context())

    async def relay(self, items: list[Item]) -> None:
        """Take what a step's process has emitted. Waiting here leaves the bound to that process."""
        with self._lock:
            self._waiting += items
            was_sending, self._sending = self._sending, True
        if not was_sending:
            self._send({})
        self._relayed += sum(item.size for item in items if isinstance(item, Emitted))
        if self._relayed > _RELAY_BYTES:
            self._relayed = 0
            self.flush()
            await self._committer.committed()

    def _send(self, stored: dict[Emitter, int]) -> None:
        """Begin a round. `stored` has each emitter's bytes in the round before, which Redis now has."""
        with self._lock:
            for emitter, size in stored.items():
                emitter.unsent.bytes -= size
            sizes = {emitter: emitter.unsent.bytes for emitter in self._emitters}
            self._emitters.clear()
            self._sending = bool(sizes or self._waiting)
            if not self._sending:
                return
        self.flush()
        self._committer.committed().add_done_callback(lambda _: self._send(sizes), context=Context())

    def flush(self) -> None:
        """Give the committer all that waits, so that it goes ahead of the next command."""
        with self._lock:
            waiting, self._waiting = self._waiting, []
        by_stream: dict[str, list[Emitted]] = defaultdict(list)
        for item in waiting:
            if isinstance(item, Emitted):
                by_stream[item.stream].append(item)
            else:
                self._add(by_stream)
                self._committer.add(item)
        self._add(by_stream)

    def _add(self, by_stream: dict[str, list[Emitted]]) -> None:
        for chunks in by_stream.values():
            for batch in batches(chunks, self._most):
                self._committer.add(pack(batch, self._most))
        by_stream.clear()
