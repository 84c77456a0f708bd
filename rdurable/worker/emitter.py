"""What `emit` does in a step, whether that runs in the worker or in a process of its own."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from ..model.bounds import MAX_STREAMS_PER_STEP
from ..model.errors import LimitExceededError
from ..model.settings import Settings
from ..protocol.commands import ResetStep
from ..protocol.streams import Emitted
from ..runtime.chunks import Unsent, encode_chunk

Item: TypeAlias = Emitted | ResetStep


class Sizes(NamedTuple):
    max_payload_bytes: int
    max_stream_bytes: int

    @classmethod
    def of(cls, settings: Settings) -> "Sizes":
        return cls(settings.max_payload_bytes, settings.max_stream_bytes)


class Emitter:
    """One attempt's way to its run's streams.

    A thread or a task can outlive the attempt. So `put`, under its own lock, drops what comes once the
    emitter is `closed`.
    """

    __slots__ = ("_put", "_sizes", "_step", "_streams", "closed", "unsent")

    def __init__(self, put: Callable[[Item, "Emitter"], None], step: str, sizes: Sizes) -> None:
        self._put = put
        self._step = step
        self._sizes = sizes
        self._streams: set[str] = set()
        self.closed = False
        self.unsent = Unsent(sizes.max_payload_bytes)

    def emit(self, value: Any, stream: str) -> None:
        chunk = encode_chunk(value, stream, self._step, self._sizes.max_payload_bytes)
        if chunk.stream not in self._streams:
            if len(self._streams) >= MAX_STREAMS_PER_STEP:
                raise LimitExceededError(
                    f'step "{self._step}" emits to over {MAX_STREAMS_PER_STEP} streams. '
                    "Use fewer, and put what tells them apart in the chunks."
                )
            self._streams.add(chunk.stream)
        self._put(chunk, self)

    def retract(self) -> None:
        self._streams.clear()
        self._put(ResetStep(self._step, self._sizes.max_stream_bytes), self)
