"""A worker's thread that copies Redis's queue to the archive, whenever it is that worker's turn.

A batch is read from Redis only while the database's lock is held, so no copy can overwrite a newer one or
bring back a deleted run. Redis lets a batch go only after the commit, and copying it twice changes nothing.
"""

import asyncio
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ..archive.database import Database, Opened
from ..archive.writes import Writer
from ..model.durations import to_datetime
from ..model.errors import RDurableError
from ..model.settings import Settings
from ..store.archiving import ArchiveQueue
from ..store.trouble import Trouble

log = logging.getLogger("rdurable.worker")

_GATHER = 0.2  # seconds between batches, so that each commit serves many runs
_STAND_BACK = 1.0  # seconds, after a failure or when it is another's turn
_PAGES = 20  # to a transaction, unless one run needs more. A page holds 60 items or about 1 MiB.
_EXPIRE_EVERY = 60_000  # milliseconds


class _WithdrawnError(Exception):
    """An item left the queue between two of its pieces: its run was retried or deleted."""


@asynccontextmanager
async def archiving(settings: Settings, interval: float) -> AsyncIterator[None]:
    """Archive in the background, and once more at the end for the runs that ended meanwhile."""
    stopping = threading.Event()
    arguments = (settings, interval, stopping)
    thread = threading.Thread(target=_serve, args=arguments, name="rdurable archiver", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        await asyncio.to_thread(thread.join, settings.request_timeout / 1000)


def _serve(settings: Settings, interval: float, stopping: threading.Event) -> None:
    name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
    database, trouble = Database(settings, pooled=True), Trouble("failing to archive")
    archivers = [
        Archiver(settings, interval, database, ArchiveQueue(settings, name, partition))
        for partition in range(settings.partition_count)
    ]
    while True:
        archiver = min(archivers, key=lambda each: each.due)
        if stopping.wait(archiver.due - time.monotonic()):
            break
        _log_failure(archiver.work(), trouble)
        if not any(each.has_turn for each in archivers):
            database.close()
    for archiver in archivers:
        archiver.work()
        archiver.close()
    database.close()


def _log_failure(error: Exception | None, trouble: Trouble) -> None:
    if error and trouble.note(cause := _cause(error)):
        unexpected = None if isinstance(error, RDurableError) else error
        log.error("ended runs stay in Redis, as they cannot be archived: %s", cause, exc_info=unexpected)


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, RDurableError) else repr(error)[:500]


class Archiver:
    """Copies one partition's queue."""

    def __init__(self, settings: Settings, interval: float, database: Database, queue: ArchiveQueue) -> None:
        self.due = 0.0  # when `work` is next to be called, by the monotonic clock
        self.has_turn = False
        self._settings = settings
        self._interval = interval
        self._database = database
        self._queue = queue
        self._has_tables = False
        self._expire_at = 0  # by Redis's clock

    def work(self) -> Exception | None:
        """Gives the failure, if there was one. Redis then keeps the runs, and the next try may work."""
        began = time.monotonic()
        try:
            pause = self._take_turn()
        except Exception as error:
            self._has_tables = False
            self._leave(_cause(error))
            # A partition that takes long to fail must leave most of the time to the others.
            lost = time.monotonic() - began if self._settings.partition_count > 1 else 0
            self.due = time.monotonic() + max(min(_STAND_BACK, self._interval), 4 * lost)
            return error
        self.due = time.monotonic() + pause
        return None

    def close(self) -> None:
        self._leave(None)
        self._queue.close()

    def _take_turn(self) -> float:
        """Do one batch of work, if it is this worker's turn. Gives the seconds until the next."""
        turn = self._queue.take_turn()
        self.has_turn = bool(turn)
        if not turn:
            return min(_STAND_BACK, self._interval)
        more = turn["scanning"]
        if turn["waiting"] or turn["troubled"] or not self._has_tables:
            with suppress(_WithdrawnError):
                more |= self._copy()
        more |= self._expire(turn["now"])
        is_idle = self._settings.partition_count > 1 and not turn["waiting"]  # there may be hundreds to ask
        return 0 if more else min(_STAND_BACK if is_idle else _GATHER, self._interval)

    def _copy(self) -> bool:
        """Copy one batch. Gives True if the queue holds more."""
        if not self._has_tables:
            with self._database.writing():  # so that the id which Redis is told of has been committed
                self._has_tables = True
        copied: list[tuple[str, str]] = []
        with self._database.writing() as opened:
            writer, after, resume, pages = self._writer(opened), "0", None, 0
            while resume or pages < _PAGES:
                pieces = self._queue.page(after, resume)
                if not pieces:
                    if resume:
                        raise _WithdrawnError
                    break
                writer.copy(pieces)
                copied += [(each["item"], each["queued"]) for each in pieces if "resume" not in each]
                after, resume, pages = pieces[-1]["queued"], pieces[-1].get("resume"), pages + 1
        self._queue.forget(copied)
        return pages >= _PAGES

    def _expire(self, now: int) -> bool:
        retention = self._settings.archive_retention
        if retention is None or now < self._expire_at:
            return False
        with self._database.writing() as opened:
            more = self._writer(opened).expire(to_datetime(max(now - retention, 0)))
        self._expire_at = now if more else now + min(retention // 10, _EXPIRE_EVERY)
        return more

    def _writer(self, opened: Opened) -> Writer:
        if not self._queue.belongs_in(opened.id):
            raise self._database.not_the_namespaces()
        return Writer(opened.connection, self._settings.namespace)

    def _leave(self, trouble: str | None) -> None:
        """Give the turn to any other worker."""
        self.has_turn = False
        with suppress(RDurableError):
            self._queue.leave(trouble)
