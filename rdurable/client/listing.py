"""Lists runs in pieces that each keep Redis for a moment, however large the values or many the workflows."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from ..model.errors import RunNotFoundError
from ..model.records import RunInfo, RunPage
from ..store.batcher import Batcher
from ..store.client import Store
from . import views

_WORKFLOWS_AT_ONCE = 50  # each has seven indexes, which one script merges


async def list_runs(
    store: Store, wanted: dict[str, Any], limit: int, cursor: str | None, *, payloads: bool
) -> RunPage:
    """Up to `limit` runs older than `cursor`. Without `payloads`, their input and output are None.

    `wanted` holds any of `statuses`, `workflow`, `version`, `tags` (a run must have them all), `parent`
    and `since` (epoch milliseconds).
    """
    runs: list[RunInfo] = []
    while True:
        piece, cursor = await _piece(store.read, wanted, limit - len(runs), cursor, payloads)
        runs += [views.run_info(found) for found in piece]
        if cursor is None or len(runs) == limit:
            return RunPage(runs, cursor)


async def scan_runs(
    batcher: Batcher, wanted: dict[str, Any], count: int, *, payloads: bool
) -> AsyncIterator[list[dict[str, Any]]]:
    """Every matching run as Redis describes it, newest first, up to `count` at a time."""
    cursor = None
    while True:
        piece, cursor = await _piece(batcher, wanted, count, cursor, payloads)
        yield piece
        if cursor is None:
            return


async def with_input(batcher: Batcher, found: dict[str, Any]) -> dict[str, Any]:
    """Fetch an input that was too large to come with the output. Raises RunNotFoundError."""
    if not found.get("input_apart"):
        return found
    return {**found, "input": await batcher.call("input", found["record"]["id"], found["record"]["stamp"])}


async def _piece(
    batcher: Batcher, wanted: dict[str, Any], count: int, before: str | None, payloads: bool
) -> tuple[list[dict[str, Any]], str | None]:
    """The next matches, which may be none, and the stamp to go on from if there may be more."""
    newest = f"({before}" if before else "+inf"
    oldest = f"{wanted['since']}000" if "since" in wanted else "-inf"
    floor = None
    if wanted.get("tags") or "parent" in wanted:
        workflows = None
    elif "workflow" in wanted:
        workflows = [wanted["workflow"]]
    else:
        workflows, floor = await _latest_workflows(batcher, wanted, [newest, oldest])
        if not workflows:
            return [], None
    piece, cursor = await batcher.call(
        "list_runs", wanted, workflows or False, [newest, floor or oldest], count, payloads
    )
    whole = []
    for found in piece:
        with suppress(RunNotFoundError):  # it was removed between the two reads
            whole.append(await with_input(batcher, found))
    return whole, cursor or floor


async def _latest_workflows(
    batcher: Batcher, wanted: dict[str, Any], span: list[str]
) -> tuple[list[str], str | None]:
    """The workflows with the newest runs. If there are others, also the stamp that all their runs precede."""
    stamps: dict[str, int] = {}
    cursor = "0"
    while True:
        cursor, page = await batcher.call("newest_runs", wanted, span, cursor)
        stamps.update((workflow, int(stamp)) for workflow, stamp in page.items())
        if cursor == "0":
            break
    ranked = sorted(stamps, key=stamps.__getitem__, reverse=True)
    chosen, others = ranked[:_WORKFLOWS_AT_ONCE], ranked[_WORKFLOWS_AT_ONCE:]
    return chosen, str(stamps[others[0]] + 1) if others else None
