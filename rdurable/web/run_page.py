"""A run's page. Its id travels in the query, where no browser or proxy tidies its `/` and `..` away."""

import asyncio
import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from ..client import admin, stream_tail, tracebacks, views
from ..client.core import internals
from ..client.engine import Engine
from ..client.listing import children
from ..model import errors
from ..model.bounds import MAX_NAME
from ..model.durations import to_datetime
from ..model.records import ENDED, ErrorInfo, RunInfo, Wait
from ..protocol.records import Entry, ending_of
from ..protocol.replies import StoredRun
from ..protocol.waits import TIMED
from . import charts
from .render import TheEngine, link, page

router = APIRouter(include_in_schema=False)

_ENTRIES_PER_PAGE = 200
_CHILDREN_PER_RUN, _TREE_READS = 20, 60
_SHOWN = {"": "", "open": "RUNNING|RETRYING|SLEEPING|WAITING", "failed": "FAILED|RETRYING|TIMED_OUT"}


class Branch(NamedTuple):
    """The children of one run that are shown."""

    runs: list[RunInfo]
    has_more: bool


@router.get("/run")
async def run(
    engine: TheEngine,
    request: Request,
    id: str,
    generation: Annotated[int | None, Query(ge=1, le=10**9)] = None,
    show: Literal["", "open", "failed"] = "",
    q: str = "",
    stream: Annotated[str, Query(max_length=MAX_NAME)] = "",
    number: Annotated[int, Query(alias="page", ge=1)] = 1,
) -> Response:
    runs = internals(engine).store().runs
    try:
        found = await runs.info(engine.handle(id).id)
    except errors.RunNotFoundError:
        if id.strip() in (id, ""):
            raise
        return RedirectResponse(link(request, "run", id=id.strip()), 303)  # pasted with a space
    info, record = views.run_info(found), found["record"]
    stored, logs, tree, tail, now = await asyncio.gather(
        runs.journal(id, generation or info.generation),
        engine.handle(id).logs(),
        _tree(engine, info),
        _tail(engine, found, stream),
        admin.now(engine),
    )
    text, statuses = q.strip().casefold(), re.compile(_SHOWN[show])
    stored = [entry for entry in stored if entry["status"] != "CUT"]
    matching = [e for e in stored if text in e["name"].casefold() and statuses.match(e["status"])]
    # Sorted and cut while raw: only the entries shown are worth decoding.
    matching.sort(key=lambda entry: (entry["started"], entry.get("n", float("inf")), entry["name"]))
    pages = max(1, -(-len(matching) // _ENTRIES_PER_PAGE))
    number = min(number, pages)
    shown = matching[(number - 1) * _ENTRIES_PER_PAGE : number * _ENTRIES_PER_PAGE]
    entries, ended = views.journal_entries(shown), info.status in ENDED
    until, current = info.updated_at if ended else now, generation in (None, info.generation)
    waits = [wait for wait in info.waits if _answerable(wait, now)]
    timeline = charts.Timeline(entries, info.created_at, until)
    return page(
        request,
        "run",
        now=now,
        run=info,
        stamp=record["stamp"],
        ending=ending_of(record),
        ended=ended,
        until=until,
        current=current,
        cause=_cause(info.error, stored if current else []),
        waits=sorted(waits, key=lambda wait: text not in wait.name.casefold()),
        entries=entries,
        children={entry["name"]: entry["about"] for entry in shown if entry["kind"] in ("child", "start")},
        timeline=timeline,
        attempts_of={entry.name: timeline.attempts(entry) for entry in entries},
        paging={"number": number, "pages": pages, "matching": len(matching), "total": len(stored)},
        query={"id": id, "generation": generation, "show": show, "q": q, "stream": stream},
        stream=tail,
        tree=tree,
        started_children=record.get("children", 0),
        logs=logs,
        dropped_logs=record.get("trimmed", 0),
        retried_at=to_datetime(record["retried"]) if "retried" in record else None,
    )


async def _tail(engine: Engine, found: StoredRun, name: str) -> stream_tail.Tail | None:
    if "streams" in found["record"] and not found.get("archived"):
        with suppress(errors.RunNotFoundError):  # it has just moved to the archive, which keeps no stream
            return await stream_tail.tail(internals(engine), found["record"]["id"], name or None)
    return None


def _answerable(wait: Wait, now: datetime) -> bool:
    if wait.kind in TIMED:
        return wait.reason == "timer"
    return bool(wait.answer_with) and not (wait.wake_at and wait.wake_at <= now)


def _cause(error: ErrorInfo | None, stored: list[Entry]) -> ErrorInfo | None:
    if error is None:
        return None
    steps = [entry for entry in stored if tracebacks.is_caused_by(error, entry["name"])]
    return tracebacks.cause(error, views.journal_entries(steps))


async def _tree(engine: Engine, root: RunInfo) -> dict[str, Branch]:
    """The children of each run, level by level, for a bounded number of runs."""
    tree: dict[str, Branch] = {}
    level = [root]
    while level := level[: _TREE_READS - len(tree)]:
        found = await asyncio.gather(*(_branch(engine, run) for run in level))
        tree.update((run.id, branch) for run, branch in zip(level, found, strict=True))
        level = [child for branch in found for child in branch.runs if child.id not in tree]
    return tree


async def _branch(engine: Engine, parent: RunInfo) -> Branch:
    """The newest children, after any older ones that need attention."""
    newest = await children(internals(engine), parent, _CHILDREN_PER_RUN)
    if not newest.cursor:
        return Branch(newest.runs[::-1], has_more=False)
    troubled = await children(internals(engine), parent, _CHILDREN_PER_RUN, ["failed", "paused"])
    by_id = {child.id: child for child in [*reversed(troubled.runs), *reversed(newest.runs)]}
    return Branch(list(by_id.values()), has_more=True)
