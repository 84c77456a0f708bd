"""Turns the entries of a stream into chunks."""

from collections.abc import AsyncGenerator
from contextlib import closing
from functools import partial
from typing import Any, Literal

from ..model import codec
from ..model.bounds import MAX_NAME, check_text
from ..model.errors import RunNotFoundError
from ..model.records import Chunk
from ..protocol.records import Ended
from ..protocol.streams import Cursor, StreamEntry
from ..store.refusals import UnlearnedPartitionsError
from ..worker.gate import awaiting_run
from .core import Client


class Reader:
    """Reads a stream in batches. It must be closed."""

    def __init__(self, client: Client, run_id: str, name: str, after: str | None) -> None:
        name = check_text(name, "a stream's name", MAX_NAME)
        self._after = None if after is None else Cursor.parse(after)
        self._client = client  # or its connections could be freed during the read
        self._run_id = run_id
        self._streams = client.store().streams
        self._follow = partial(self._streams.follow, run_id, name, self._after)
        self._follower = self._follow()

    @property
    def ended(self) -> Ended | Literal[False]:
        """How the run ended, once every chunk has been given."""
        return self._follower.ended

    async def read(self, timeout: float | None = None) -> list[Chunk[str]]:
        """Give the next chunks, with their values as JSON. The first call does not wait for any."""
        with awaiting_run():
            try:
                entries = await self._take(timeout)
            except RunNotFoundError:
                await self._refuse_if_archived()
                raise
        return [chunk for entry in entries for chunk in await self._chunks(entry)]

    async def _take(self, timeout: float | None) -> list[StreamEntry]:
        try:
            return await self._follower.take(timeout)
        except UnlearnedPartitionsError as error:
            self._follower.close()
            self._streams.learn(error.stored)
            self._follower = self._follow()
            return await self._follower.take(timeout)

    async def _refuse_if_archived(self) -> None:
        runs = self._client.store().runs
        if self._client.settings.archive and (await runs.outline(self._run_id)).get("archived"):
            raise RunNotFoundError(
                f'run "{self._run_id}" is only in the archive, which keeps no streams. '
                "`retention` sets how long a run's streams can be read."
            ) from None

    async def _chunks(self, entry: StreamEntry) -> list[Chunk[str]]:
        if not entry.text:
            return [Chunk(entry.id, entry.reset or None, "null", True, entry.generation)]
        found = await self._streams.chunks_in(entry)
        chunks = [
            Chunk(
                entry.id if count == len(found) else f"{entry.id}-{count}",
                step,
                text,
                False,
                entry.generation,
            )
            for count, (step, text) in enumerate(found, 1)
        ]
        return chunks[self._after.read :] if self._after and self._after.entry == entry.id else chunks

    def close(self) -> None:
        self._follower.close()


def decoded(chunk: Chunk[str], type: Any) -> Chunk[Any]:
    value = None if chunk.reset else codec.decode(chunk.value, type, "a chunk")
    return Chunk(chunk.cursor, chunk.step, value, chunk.reset, chunk.generation)


async def read_batches(
    client: Client, run_id: str, name: str, after: str | None
) -> AsyncGenerator[list[Chunk[str]], None]:
    with closing(Reader(client, run_id, name, after)) as reader:
        while not reader.ended:
            if chunks := await reader.read():
                yield chunks
