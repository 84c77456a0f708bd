"""A client's use of the archive. Its calls block, so each is made in a thread, on a connection of its own."""

import asyncio
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypedDict, TypeVar

from ..model.settings import Settings
from .homes import Homes, Topic
from .listing import Listed, RunFilter

if TYPE_CHECKING:
    from ..archive.database import Database
    from ..archive.reads import Reader

T = TypeVar("T")


class ArchiveStatus(TypedDict):
    database: str | Literal[False]  # its id, once a worker has reached it
    worker: str | Literal[False]  # the one whose turn it is to copy
    trouble: str | Literal[False]  # why the latest try failed
    waiting: int  # items that have yet to be copied
    waited: int  # milliseconds, by the oldest of them


class Archive(Topic):
    def __init__(self, homes: Homes, settings: Settings) -> None:
        super().__init__(homes)
        self._database: Database | None = None
        if settings.archive:
            from ..archive import database

            self._database = database.Database(settings)

    async def status(self) -> ArchiveStatus | None:
        """Redis's side of it. None if the namespace has no archive."""
        return await self._homes.whole_namespace().read.call("archive_status") or None

    async def read(self, ask: "Callable[[Reader], T]") -> T | None:
        """What `ask` gets from one snapshot. None if no worker has made the tables yet.

        It raises if this is not the namespace's database, in which runs would only seem to be missing.
        """
        database, status = self._need_database(), await self.status()

        def work() -> T | None:
            from ..archive.reads import Reader

            with database.reading() as opened:
                if status and status["database"] and status["database"] != (opened and opened.id):
                    raise database.not_the_namespaces()
                return ask(Reader(opened.connection, database.namespace)) if opened else None

        return await asyncio.to_thread(work)

    async def page(self, wanted: RunFilter, limit: int, cursor: str | None, *, payloads: bool) -> Listed:
        before = None if cursor is None else min(int(cursor), 2**62)
        found = await self.read(lambda reader: reader.page(wanted, limit, before, payloads=payloads))
        listed = Listed(*found) if found else Listed([], None)
        await self._opener().runs(listed.runs)
        return listed

    async def delete(self, run_id: str, stamp: str) -> None:
        """Remove this run, and the earlier runs of its id."""
        database = self._need_database()

        def work() -> None:
            from ..archive.writes import Writer

            with database.writing() as opened:
                Writer(opened.connection, database.namespace).delete(run_id, int(stamp))

        await asyncio.to_thread(work)

    async def check(self) -> None:
        """Raise unless this client can read the namespace's archive."""
        await self.read(lambda reader: None)

    async def find_all(self, pattern: re.Pattern[str], marker: str) -> set[str]:
        """Every match in the archived values that hold `marker`. It raises rather than miss any."""
        if not self._database and not await self.status():
            return set()
        return await self.read(lambda reader: reader.find_all(pattern, marker)) or set()

    async def adopt(self) -> None:
        """Make this client's database the namespace's archive."""
        database = self._need_database()

        def make_tables() -> str:
            with database.writing() as opened:
                return opened.id

        await self._homes.whole_namespace().steer.call("archive_adopt", await asyncio.to_thread(make_tables))

    async def switch_off(self) -> int:
        """Gives the number of items that were never copied."""
        batcher, total, done = self._homes.whole_namespace().steer, 0, False
        while not done:
            dropped, done = await batcher.call("archive_off")
            total += dropped
        return total

    def _need_database(self) -> "Database":
        if not self._database:
            raise ValueError(
                "this needs the archive, and this process has no `archive` setting. Set RDURABLE_ARCHIVE as "
                "it is set for the workers."
            )
        return self._database
