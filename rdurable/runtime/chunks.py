"""Before a chunk is sent it is encoded and counted, and one from the body is checked for being a repeat."""

from typing import Any

from ..model import codec
from ..model.bounds import MAX_NAME, MAX_UNSENT_BYTES, check_text
from ..model.errors import LimitExceededError
from ..model.settings import Settings
from ..protocol.commands import Emit
from ..protocol.records import Record
from ..protocol.streams import Emitted, pack
from .outcomes import Outcomes

_OVERHEAD = 64  # bytes that a chunk counts for, beyond its JSON, while it waits in memory


def encode_chunk(value: Any, stream: str, step: str | None, max_payload_bytes: int) -> Emitted:
    name = check_text(stream, "a stream's name", MAX_NAME)
    return Emitted(name, step, codec.encode(value, f'a chunk of stream "{name}"', max_payload_bytes, Any))


class Unsent:
    """Counts the bytes of chunks that Redis does not have yet."""

    __slots__ = ("_most", "bytes")

    def __init__(self, max_payload_bytes: int) -> None:
        self._most = max(MAX_UNSENT_BYTES, 2 * max_payload_bytes)
        self.bytes = 0

    def add(self, chunk: Emitted) -> None:
        size = chunk.size + _OVERHEAD
        if self.bytes + size > self._most:
            advice = (
                "Emit less between two awaits of the body."
                if chunk.step is None
                else "Emit more slowly, and in an async step await now and then so that chunks can be sent."
            )
            raise LimitExceededError(
                f'stream "{chunk.stream}" cannot take this chunk: its run would have over {self._most:,} '
                f"bytes of chunks waiting for Redis to store them. {advice}"
            )
        self.bytes += size


class BodyChunks:
    """Decides which of the body's chunks are new.

    Each has a mark, which is the same in every pass: the generation, the highest outcome delivered, and
    the count of chunks since that outcome. The record keeps the last mark stored. It prevents a repeat
    where `replaying` cannot: after a retry, and after a crash between the parts of a large commit.
    """

    __slots__ = ("_count", "_generation", "_highest", "_most", "_position", "_stored", "_unsent")

    def __init__(self, record: Record, settings: Settings) -> None:
        self._generation = record["generation"]
        self._stored = tuple(record.get("emitted", ()))
        self._most = settings.max_stream_bytes
        self._unsent = Unsent(settings.max_payload_bytes)
        self._position = self._highest = self._count = 0

    def command(self, chunk: Emitted, outcomes: Outcomes) -> Emit | None:
        # The bound is on one stretch of code, whatever Redis is doing, so that a replay raises alike.
        if outcomes.position != self._position:
            self._position, self._unsent.bytes = outcomes.position, 0
        self._unsent.add(chunk)
        if outcomes.highest != self._highest:
            self._highest, self._count = outcomes.highest, 0
        self._count += 1
        mark = self._generation, self._highest, self._count
        return None if outcomes.replaying or mark <= self._stored else pack([chunk], self._most, mark)
