"""A client's use of the archive. Its calls block, so each is made in a thread, on a connection of its own."""

import asyncio
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypedDict, TypeVar

from ..model.errors import RunNotFoundError
from ..model.settings import Settings
from ..protocol.records import Entry
from ..protocol.replies import StoredRun
from .homes import Home, Homes, Topic
from .listing import RunFilter
from .merging import Listed
from .runs import in_order_of_retries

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


async def _status_of(home: Home) -> ArchiveStatus | None:
    return await home.read.call("archive_status") or None


async def _switch_off(home: Home) -> int:
    total, done = 0, False
    while not done:
        dropped, done = await home.steer.call("archive_off")
        total += dropped
    return total


class Archive(Topic):
    def __init__(self, homes: Homes, settings: Settings) -> None:
        super().__init__(homes)
        self._database: Database | None = None
        if settings.archive:
            from ..archive import database

            self._database = database.Database(settings)

    async def status(self) -> ArchiveStatus | None:
        """Redis's side of it, over all partitions. None if the namespace has no archive."""
        if not (found := await self._statuses()):
            return None
        # A partition that has work and no worker is the one to tell of.
        neediest = max(
            found, key=lambda each: (bool(each["waiting"] and not each["worker"]), bool(each["worker"]))
        )
        return {
            "database": next((each["database"] for each in found if each["database"]), False),
            "worker": neediest["worker"],
            "trouble": next((each["trouble"] for each in found if each["trouble"]), False),
            "waiting": sum(each["waiting"] for each in found),
            "waited": max(each["waited"] for each in found),
        }

    async def read(self, ask: "Callable[[Reader], T]") -> T | None:
        """What `ask` gets from one snapshot. None if no worker has made the tables yet.

        It raises if this is not the namespace's database, in which runs would only seem to be missing.
        """
        self._need_database()
        status = await self._homes.ask_any(_status_of)
        return await self._read(ask, [status] if status else [])

    async def _statuses(self) -> list[ArchiveStatus]:
        return [each for each in (await self._homes.ask_each(_status_of)).values() if each]

    async def _read(self, ask: "Callable[[Reader], T]", statuses: list[ArchiveStatus]) -> T | None:
        database = self._need_database()
        expected = {each["database"] for each in statuses if each["database"]}

        def work() -> T | None:
            from ..archive.reads import Reader

            with database.reading() as opened:
                if expected - {opened.id if opened else None}:
                    raise database.not_the_namespaces()
                return ask(Reader(opened.connection, database.namespace)) if opened else None

        return await asyncio.to_thread(work)

    async def page(self, wanted: RunFilter, limit: int, cursor: str | None, *, payloads: bool) -> Listed:
        before = None if cursor is None else min(int(cursor), 2**62)
        found = await self.read(lambda reader: reader.page(wanted, limit, before, payloads=payloads))
        listed = Listed(*found) if found else Listed([], None)
        await self._opener().runs(listed.runs)
        return listed

    def run_at(self, stamp: str) -> "OneArchivedRun":
        return OneArchivedRun(self._homes, self, int(stamp))

    async def delete(self, run_id: str, stamp: str, *, alone: bool) -> None:
        """Remove this run, and unless `alone` the earlier runs of its id."""
        database = self._need_database()

        def work() -> None:
            from ..archive.writes import Writer

            with database.writing() as opened:
                Writer(opened.connection, database.namespace).delete(run_id, int(stamp), alone=alone)

        await asyncio.to_thread(work)

    async def check(self) -> None:
        """Raise unless this client can read the namespace's archive."""
        await self._read(lambda reader: None, await self._statuses())

    async def find_all(self, pattern: re.Pattern[str], marker: str) -> set[str]:
        """Every match in the archived values that hold `marker`. It raises rather than miss any."""
        statuses = [each for each in await self._homes.ask_all(_status_of) if each]
        if not self._database and not statuses:
            return set()
        return await self._read(lambda reader: reader.find_all(pattern, marker), statuses) or set()

    async def adopt(self) -> None:
        """Make this client's database the namespace's archive."""
        database = self._need_database()

        def make_tables() -> str:
            with database.writing() as opened:
                return opened.id

        id = await asyncio.to_thread(make_tables)
        await self._homes.ask_all(lambda home: home.steer.call("archive_adopt", id))

    async def switch_off(self) -> int:
        """Gives the number of items that were never copied."""
        return sum(await self._homes.ask_all(_switch_off))

    def _need_database(self) -> "Database":
        if not self._database:
            raise ValueError(
                "this needs the archive, and this process has no `archive` setting. Set RDURABLE_ARCHIVE as "
                "it is set for the workers."
            )
        return self._database


class OneArchivedRun(Topic):
    """What an export asks of `Runs`, answered for one archived run whichever run has its id now."""

    def __init__(self, homes: Homes, archive: Archive, stamp: int) -> None:
        super().__init__(homes)
        self._archive = archive
        self._stamp = stamp

    async def info(self, run_id: str, *, exact: bool = False) -> StoredRun:
        found = await self._read(run_id, lambda reader: reader.run(self._stamp, payloads=True))
        return await self._opener(exact).run(found)

    async def journal(self, run_id: str, generation: int | None, *, exact: bool = False) -> list[Entry]:
        entries = await self._read(run_id, lambda reader: reader.journal(self._stamp, generation))
        await self._opener(exact).entries(entries)
        return entries

    async def superseded(self, run_id: str) -> list[Entry]:
        entries = await self._read(run_id, lambda reader: reader.superseded(self._stamp))
        await self._opener(exact=True).entries(entries)
        return in_order_of_retries(entries)

    async def _read(self, run_id: str, ask: "Callable[[Reader], T]") -> T:
        found = await self._archive.read(lambda reader: ask(reader) if reader.has(self._stamp) else None)
        if found is None:
            raise RunNotFoundError(f'run "{run_id}" has been removed from the archive.')
        return found
