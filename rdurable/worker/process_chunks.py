"""Sends the chunks of a step in a process to the worker, from a thread, so that `emit` never waits for it."""

import threading
from collections.abc import Callable

from ..protocol.streams import Emitted
from .emitter import Emitter, Item, Sizes
from .process_messages import Chunks


class ProcessChunks:
    def __init__(self, send: Callable[[Chunks], None], step: str, sizes: Sizes) -> None:
        self.emitter = Emitter(self._put, step, sizes)
        self._send = send
        self._changed = threading.Condition()  # guards the fields below, and the emitter's
        self._waiting: list[Item] = []
        self._thread: threading.Thread | None = None

    def _put(self, item: Item, emitter: Emitter) -> None:
        with self._changed:
            if emitter.closed:
                return
            if isinstance(item, Emitted):
                emitter.unsent.add(item)
            self._waiting.append(item)
            self._changed.notify()
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._keep_sending, name="rdurable chunks", daemon=True
                )
                self._thread.start()

    def _keep_sending(self) -> None:
        size = 0
        while True:
            with self._changed:
                self.emitter.unsent.bytes -= size
                self._changed.wait_for(lambda: self._waiting or self.emitter.closed)
                items, size, self._waiting = self._waiting, self.emitter.unsent.bytes, []
            if not items:
                return
            self._send(Chunks(items))

    def close(self) -> None:
        """Return once the worker has been sent every chunk."""
        with self._changed:
            self.emitter.closed = True
            self._changed.notify()
        if self._thread:
            self._thread.join()
