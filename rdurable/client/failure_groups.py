"""Previews a retry of the runs that failed alike, and then retries just those that were previewed."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from dataclasses import dataclass, field

from ..model.errors import RunNotFoundError, RunStateError
from ..model.records import RunInfo
from ..protocol.failures import failure_of
from ..protocol.records import Record, ending_of
from ..protocol.replies import StoredRun
from . import views
from .arguments import run_filter
from .core import internals
from .engine import Engine

_AT_ONCE = 50  # they share one script, which must stay short
_ENDING = re.compile(r"[0-9]{16}-[0-9]{1,13}")


@dataclass(frozen=True)
class Group:
    """The runs of one `FailureGroup` that failed between two times, in epoch milliseconds."""

    workflow: str
    cause_type: str
    step: str | None
    since: int
    until: int


@dataclass(frozen=True)
class PreviewedRun:
    run: RunInfo
    ending: str  # names this failure of this run, and no later one
    repeats: list[str]


@dataclass
class Preview:
    runs: list[PreviewedRun] = field(default_factory=list)
    has_more: bool = False

    def repeats(self) -> Counter[str]:
        """For each completed step that would run again, in how many runs."""
        return Counter(step for each in self.runs for step in each.repeats)


async def preview(engine: Engine, group: Group, most: int) -> Preview:
    """The group's `most` newest runs that can be retried."""

    async def look(found: StoredRun) -> PreviewedRun | None:
        try:
            repeats = await engine.preview_retry(found["record"]["id"])
        except (RunNotFoundError, RunStateError):  # it has been retried or removed meanwhile
            return None
        return PreviewedRun(views.run_info(found), ending_of(found["record"]), repeats)

    runs: list[PreviewedRun] = []
    async with aclosing(_members(engine, group)) as pieces:
        async for piece in pieces:
            runs += filter(None, await asyncio.gather(*map(look, piece)))
            if len(runs) > most:
                break
    return Preview(runs[:most], has_more=len(runs) > most)


async def retry(engine: Engine, group: Group, endings: Collection[str]) -> int:
    """Retry each previewed run that has not changed since. Gives how many that was."""
    if not endings or not all(map(_ENDING.fullmatch, endings)):
        raise ValueError("a retry takes the runs of a preview. Open the preview again.")
    control, previewed, retried = internals(engine).store().control, set(endings), 0

    async def reopen(record: Record) -> bool:
        try:
            await control.retry(record["id"], None, None, ending=ending_of(record))
        except (RunNotFoundError, RunStateError):
            return False
        return True

    oldest = min(endings)
    async with aclosing(_members(engine, group)) as pieces:
        async for piece in pieces:
            chosen = [found["record"] for found in piece if ending_of(found["record"]) in previewed]
            retried += sum(await asyncio.gather(*map(reopen, chosen)))
            if piece and ending_of(piece[-1]["record"]) <= oldest:
                break
    return retried


async def _members(engine: Engine, group: Group) -> AsyncGenerator[list[StoredRun], None]:
    """Newest first, a few at a time."""
    wanted = run_filter(
        workflow=group.workflow, ended_since=group.since, cause_type=group.cause_type, failed_step=group.step
    )

    def belongs(found: StoredRun) -> bool:
        # No filter asks for the runs whose own code raised.
        failure = failure_of(found["record"], found["error"] or None)
        return (
            failure is not None and failure.step == group.step and found["record"]["updated"] <= group.until
        )

    async for piece in internals(engine).store().listing.scan(wanted, _AT_ONCE, payloads=False):
        yield list(filter(belongs, piece))
