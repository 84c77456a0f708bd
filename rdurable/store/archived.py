"""With the `archive` setting, what is asked of a run that Redis no longer has is asked of the archive."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..model.errors import RunClosedError, RunNotFoundError, RunStateError, StoreUnavailableError
from ..payloads import envelopes
from ..protocol.records import Entry
from ..protocol.replies import Answer, Outcome, StoredLogLine, StoredRun
from .archive import Archive
from .asking import Asking
from .awaited import AwaitedRun
from .control import Control
from .homes import Homes
from .requests import Start
from .runs import Runs, in_order_of_retries, opened
from .sending import Sending
from .waits import Waits

if TYPE_CHECKING:
    from ..archive.reads import Reader

log = logging.getLogger("rdurable.store")

T = TypeVar("T")


class RunsOrArchived(Runs):
    def __init__(self, homes: Homes, archive: Archive) -> None:
        super().__init__(homes)
        self._archive = archive

    async def outline(self, run_id: str, *, exact: bool = False) -> StoredRun:
        with suppress(RunNotFoundError):
            return await super().outline(run_id, exact=exact)
        return await self._run(run_id, exact, payloads=False)

    async def info(self, run_id: str, *, exact: bool = False) -> StoredRun:
        with suppress(RunNotFoundError):
            return await super().info(run_id, exact=exact)
        return await self._run(run_id, exact, payloads=True)

    async def watch(self, run: AwaitedRun, pick: Callable[[StoredRun], T | None]) -> T:
        with suppress(RunNotFoundError):
            return await super().watch(run, pick)
        return cast(T, pick(await self._run(run.id, False, payloads=True)))  # an ending is always news

    async def outcome(self, run_id: str, timeout: float | None) -> Outcome:
        with suppress(RunNotFoundError):
            return await super().outcome(run_id, timeout)
        status, text = await self._archived(run_id, lambda reader, stamp: reader.outcome(stamp))
        return await opened(Outcome(run_id, status, text), self._payloads)

    async def short_output(self, run_id: str, most: int) -> str | int | None:
        # Redis answers this with nothing, and no error, for a run that it does not have.
        if found := await super().short_output(run_id, most):
            return found
        with suppress(RunNotFoundError):
            status, text = await self._archived(run_id, lambda reader, stamp: reader.outcome(stamp))
            if status == "completed":
                size = envelopes.plain_size(text)
                return size if size > most else await self._opener().value(text)
        return None

    async def value(self, run_id: str, key: str) -> str | None:
        with suppress(RunNotFoundError):
            return await super().value(run_id, key)
        return await self._value(run_id, key)

    async def wait_for_value(self, run_id: str, key: str, timeout: float) -> str | None:
        with suppress(RunNotFoundError):
            return await super().wait_for_value(run_id, key, timeout)
        return await self._value(run_id, key)

    async def journal(self, run_id: str, generation: int | None, *, exact: bool = False) -> list[Entry]:
        try:
            entries = await super().journal(run_id, generation, exact=exact)
        except RunNotFoundError:
            entries = await self._archived(run_id, lambda reader, stamp: reader.journal(stamp, generation))
        else:
            if entries or not generation:
                return entries
            entries = await self._dropped_journal(run_id, generation)
        await self._opener(exact).entries(entries)
        return entries

    async def superseded(self, run_id: str) -> list[Entry]:
        with suppress(RunNotFoundError):
            return await super().superseded(run_id)
        found = await self._archived(run_id, lambda reader, stamp: reader.superseded(stamp))
        await self._opener(exact=True).entries(found)
        return in_order_of_retries(found)

    async def logs(self, run_id: str) -> list[StoredLogLine]:
        with suppress(RunNotFoundError):
            return await super().logs(run_id)
        lines, opener = await self._archived(run_id, lambda reader, stamp: reader.logs(stamp)), self._opener()
        return [StoredLogLine(at, level, opener.words(message)) for at, level, message in lines]

    async def _run(self, run_id: str, exact: bool, *, payloads: bool) -> StoredRun:
        found = await self._archived(run_id, lambda reader, stamp: reader.run(stamp, payloads=payloads))
        return await self._opener(exact).run(found)

    async def _value(self, run_id: str, key: str) -> str | None:
        text = await self._archived(run_id, lambda reader, stamp: reader.value(stamp, key))
        return await self._payloads.open(text) if text else None

    async def _dropped_journal(self, run_id: str, generation: int) -> list[Entry]:
        """Redis has only the last two generations of a run."""
        record = (await self.outline(run_id))["record"]
        if generation >= record["generation"] - 1:
            return []
        return await self._archive.read(lambda reader: reader.journal(int(record["stamp"]), generation)) or []

    async def _archived(self, run_id: str, ask: "Callable[[Reader, int], T]") -> T:
        def ask_of_latest(reader: "Reader") -> list[T]:
            stamp = reader.latest(run_id)
            return [] if stamp is None else [ask(reader, stamp)]

        if found := await self._archive.read(ask_of_latest):
            return found[0]
        raise RunNotFoundError(
            f'there is no run "{run_id}", in Redis or in the archive. Check the id and the namespace.'
        )


class SendingWithArchive(Sending):
    def __init__(self, homes: Homes, archive: Archive) -> None:
        super().__init__(homes)
        self._runs = RunsOrArchived(homes, archive)

    async def run(self, start: Start) -> Outcome:
        with suppress(RunNotFoundError):  # its retention can end while the caller is cut off
            return await super().run(start)
        return await self._runs.outcome(start.key, None)

    async def update(self, run_id: str, validator: Start, timeout: float) -> Outcome | None:
        return await _if_live(self._runs, run_id, super().update(run_id, validator, timeout))


class AskingWithArchive(Asking):
    def __init__(self, homes: Homes, archive: Archive) -> None:
        super().__init__(homes)
        self._runs = RunsOrArchived(homes, archive)

    async def request(self, run_id: str, name: str, key: str, payload: str, timeout: float | None) -> Answer:
        return await _if_live(self._runs, run_id, super().request(run_id, name, key, payload, timeout))


class WaitsWithArchive(Waits):
    def __init__(self, homes: Homes, archive: Archive) -> None:
        super().__init__(homes)
        self._runs = RunsOrArchived(homes, archive)

    async def find_open(self, run_id: str, generation: int, wait: str) -> Entry:
        return await _if_live(self._runs, run_id, super().find_open(run_id, generation, wait))

    async def find_approval(self, run_id: str, wait: str) -> Entry:
        return await _if_live(self._runs, run_id, super().find_approval(run_id, wait))


class ControlWithArchive(Control):
    def __init__(self, homes: Homes, archive: Archive) -> None:
        super().__init__(homes)
        self._archive = archive
        self._runs = RunsOrArchived(homes, archive)

    async def cancel(self, run_id: str, reason: str, force: bool) -> None:
        await _if_live(self._runs, run_id, super().cancel(run_id, reason, force))

    async def pause(self, run_id: str) -> None:
        await _if_live(self._runs, run_id, super().pause(run_id))

    async def resume(self, run_id: str) -> None:
        await _if_live(self._runs, run_id, super().resume(run_id))

    async def retry(self, run_id: str, *args: Any, **options: Any) -> None:
        await self._if_retryable(run_id, super().retry(run_id, *args, **options))

    async def preview_retry(self, run_id: str, *args: Any, **options: Any) -> list[str]:
        return await self._if_retryable(run_id, super().preview_retry(run_id, *args, **options))

    async def delete(self, run_id: str, *, alone: bool = False) -> None:
        found = await self._runs.outline(run_id)
        stamp = found["record"]["stamp"]
        if found.get("archived"):
            return await self._archive.delete(run_id, stamp, alone=alone)
        try:
            await super().delete(run_id, alone=alone)
        except RunNotFoundError:  # its retention ended just now
            return await self._archive.delete(run_id, stamp, alone=alone)
        try:
            await self._archive.delete(run_id, stamp, alone=alone)
        except StoreUnavailableError as error:
            # Redis has queued the deletion, so an outage must not stop anyone from freeing its memory.
            log.warning("a worker will delete the archived copy of run %r later: %s", run_id, error)

    async def _if_retryable(self, run_id: str, retrying: Awaitable[T]) -> T:
        try:
            return await retrying
        except RunNotFoundError:
            if not (await self._runs.outline(run_id)).get("archived"):
                raise
        raise RunStateError(
            f'run "{run_id}" is only in the archive, so it cannot be retried. Start a new run instead. '
            "`failed_retention` sets how long a run can be retried."
        )


async def _if_live(runs: RunsOrArchived, run_id: str, asking: Awaitable[T]) -> T:
    """For what only a live run can take. One that is in the archive has ended, and is not unknown."""
    try:
        return await asking
    except RunNotFoundError:
        if not (found := await runs.outline(run_id)).get("archived"):
            raise
    raise RunClosedError(f'run "{run_id}" has already ended ({found["status"]}).')
