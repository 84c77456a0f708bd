"""Lists runs in pieces that each keep Redis for a moment, however large the values or many the workflows."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypedDict

from ..model.errors import RunNotFoundError
from ..payloads.envelopes import plain_size
from ..protocol.failures import failure_of
from ..protocol.replies import StoredRun
from .batcher import Batcher
from .homes import Home, Topic
from .merging import Listed, Merge
from .runs import with_input

_WORKFLOWS_AT_ONCE = 50  # each has seven indexes, which one script merges
_OPENED_AT_ONCE = 4 * 2**20  # bytes


class RunFilter(TypedDict, total=False):
    statuses: Sequence[str]
    workflow: str
    version: int
    tags: list[str]  # a run must have them all
    parent: str
    since: str  # epoch milliseconds
    # These three come with `statuses` narrowed to those that they apply to.
    ended_since: int  # epoch milliseconds
    cause_type: str
    failed_step: str


class Listing(Topic):
    """Runs of the whole namespace, newest first. Without `payloads`, inputs and outputs stay in Redis."""

    async def page(self, wanted: RunFilter, limit: int, cursor: str | None, *, payloads: bool) -> Listed:
        """Up to `limit` runs older than `cursor`."""
        merge = Merge(self._homes, partial(_piece, wanted, payloads), cursor)
        runs: list[StoredRun] = []
        while True:
            piece, cursor = await merge.take(limit - len(runs))
            runs += piece
            if cursor is None or len(runs) == limit:
                await self._opener().runs(runs)
                return Listed(runs, cursor)

    async def scan(
        self, wanted: RunFilter, count: int, *, payloads: bool, exact: bool = False
    ) -> AsyncIterator[list[StoredRun]]:
        """Every matching run, up to `count` at a time. With `exact`, a value that cannot be read raises."""
        merge = Merge(self._homes, partial(_piece, wanted, payloads), None)
        while True:
            piece, cursor = await merge.take(count)
            while piece:
                some = _take_some(piece)
                await self._opener(exact).runs(some)
                yield some
            if cursor is None:
                return


async def _piece(wanted: RunFilter, payloads: bool, home: Home, count: int, before: str | None) -> Listed:
    """One partition's next matches, which may be none though more follow."""
    newest = f"({before}" if before else "+inf"
    oldest = f"{wanted['since']}000" if "since" in wanted else "-inf"
    floor = None
    if wanted.get("tags") or "parent" in wanted:
        workflows = None
    elif "workflow" in wanted:
        workflows = [wanted["workflow"]]
    else:
        workflows, floor = await _latest_workflows(home.read, wanted, [newest, oldest])
        if not workflows:
            return Listed([], None)
    piece, cursor = await home.read.call(
        "list_runs", wanted, workflows or False, [newest, floor or oldest], count, payloads
    )
    whole = []
    for found in piece:
        if not _fails_as_wanted(found, wanted):
            continue
        with suppress(RunNotFoundError):  # it was removed between the two reads
            whole.append(await with_input(home, found))
    return Listed(whole, cursor or floor)


def _fails_as_wanted(found: StoredRun, wanted: RunFilter) -> bool:
    """Redis cannot tell for a run that the first release ended."""
    if "cause_type" not in wanted and "failed_step" not in wanted:
        return True
    failure = failure_of(found["record"], found["error"] or None)
    return (
        failure is not None
        and wanted.get("cause_type") in (None, failure.cause_type)
        and wanted.get("failed_step") in (None, failure.step)
    )


def _take_some(runs: list[StoredRun]) -> list[StoredRun]:
    """Redis bounds a piece by its bytes, but cannot count those of the blobs that it refers to."""
    taken: list[StoredRun] = []
    size = 0
    while runs and size < _OPENED_AT_ONCE:
        taken.append(runs.pop(0))
        size += plain_size(taken[-1]["input"] or "") + plain_size(taken[-1]["output"] or "")
    return taken


async def newest_stamps(
    batcher: Batcher, wanted: RunFilter, span: Sequence[str] = ("+inf", "-inf")
) -> dict[str, int]:
    """The workflows that have runs of the wanted statuses in the span, each with its newest run's stamp."""
    stamps: dict[str, int] = {}
    cursor = "0"
    while True:
        cursor, page = await batcher.call("newest_runs", wanted, span, cursor)
        stamps.update((workflow, int(stamp)) for workflow, stamp in page.items())
        if cursor == "0":
            return stamps


async def _latest_workflows(
    batcher: Batcher, wanted: RunFilter, span: list[str]
) -> tuple[list[str], str | None]:
    """The workflows with the newest runs. If there are others, also the stamp that all their runs precede."""
    stamps = await newest_stamps(batcher, wanted, span)
    ranked = sorted(stamps, key=stamps.__getitem__, reverse=True)
    chosen, others = ranked[:_WORKFLOWS_AT_ONCE], ranked[_WORKFLOWS_AT_ONCE:]
    return chosen, str(stamps[others[0]] + 1) if others else None
