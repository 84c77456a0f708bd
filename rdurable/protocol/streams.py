"""How chunks are stored: many to an entry of a stream, so that each costs Redis little.

An entry's id is `<offset>-<stamp>`, and lua/lib/streams.lua says why. A cursor is the id of the entry that a
reader has finished, or else that of the entry it is in, a dash, and how many of its chunks it has read.
"""

import re
import reprlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json, to_json

from .commands import Emit
from .records import Ended

_ENTRY_BYTES = 32 * 1024
_CURSOR = re.compile(r"((?:0|[1-9][0-9]{0,14})-[1-9][0-9]{15})(?:-([1-9][0-9]{0,5}))?")


class Emitted(NamedTuple):
    """A chunk on its way to Redis."""

    stream: str
    step: str | None
    text: str  # JSON

    @property
    def size(self) -> int:
        return len(self.text if self.text.isascii() else self.text.encode())


class StreamEntry(NamedTuple):
    id: str
    previous: str  # the id of the entry before it
    generation: int
    text: str | Literal[False]  # the chunks, for `unpack`
    reset: str | Literal[False]  # or else the step whose chunks are void

    @classmethod
    def decode(cls, item: list[Any]) -> "StreamEntry":
        return cls(item[0], *item[1])

    @property
    def size(self) -> int:
        return int(self.id.partition("-")[0]) - int(self.previous.partition("-")[0])


class ReaderPlace(NamedTuple):
    """Where a reader is waiting for more."""

    run_id: str
    stream: str
    last_entry: str


class Page(NamedTuple):
    run_stamp: str
    newest: str  # the id of the stream's newest entry, which may lie beyond the page
    ended: Ended | Literal[False]
    entries: list[StreamEntry]


class Cursor(NamedTuple):
    entry: str
    read: int = 0  # of its chunks, or 0 for all

    @classmethod
    def parse(cls, text: object) -> "Cursor":
        if not isinstance(text, str):
            raise TypeError(f"a cursor is text, not {type(text).__name__}. Pass a chunk's `cursor`.")
        if not (match := _CURSOR.fullmatch(text)):
            raise ValueError(f"{reprlib.repr(text)} is not a cursor. Pass a chunk's `cursor`, unchanged.")
        return cls(match[1], int(match[2] or 0))


def stamp_of(entry_id: str) -> str:
    return entry_id[-16:]


def batches(chunks: Iterable[Emitted], max_stream_bytes: int) -> Iterator[list[Emitted]]:
    """Split one stream's chunks into entries, which trimming drops whole. So a short stream's are small."""
    most = min(_ENTRY_BYTES, max_stream_bytes // 8)
    batch: list[Emitted] = []
    size, step = 0, None
    for chunk in chunks:
        cost = chunk.size + 5
        if chunk.step != step:
            step = chunk.step
            cost += len(step or "") + 8
        if batch and size + cost > most:
            yield batch
            batch, size = [], 0
        batch.append(chunk)
        size += cost
    if batch:
        yield batch


def pack(batch: list[Emitted], max_stream_bytes: int, mark: tuple[int, int, int] | None = None) -> Emit:
    """Each value stays a text of its own, since its trailing whitespace may hold notes."""
    by_step = [(step, [chunk.text for chunk in run]) for step, run in groupby(batch, attrgetter("step"))]
    steps = list(dict.fromkeys(step for step, _ in by_step if step is not None))
    data = to_json(by_step)
    return Emit(batch[0].stream, data.decode(), len(data), max_stream_bytes, steps, mark)


def unpack(text: str) -> list[tuple[str | None, str]]:
    """Give the step and the JSON of each chunk."""
    return [(step, each) for step, texts in from_json(text) for each in texts]
