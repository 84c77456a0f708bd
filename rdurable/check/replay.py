"""`check --replay`: replays every unended run against an engine's workflows. It only reads from Redis."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from ..client.core import Client, internals
from ..client.engine import Engine
from ..client.views import error_info
from ..model import codec
from ..model.errors import PayloadError, RunNotFoundError, StoreFormatError, StoreUnavailableError
from ..model.missing import named
from ..model.records import ENDED, RunStatus
from ..protocol.records import Record
from ..protocol.replies import StoredRun, StoredStats
from ..runtime.definitions import Workflow
from ..runtime.replay import Difference, History, compare

_GROUP_WITH_BLOBS = 4  # runs
_PAGE = 50
# Journals that are read together share a script, which must stay short.
_GROUP_ENTRIES, _GROUP_BYTES = 1000, 2**20
_READS = 3
_SEVERITIES = ("breaks", "warning", "note")


class _Note(Difference):
    """Trouble that a run has already, and that this code does not cause."""


@dataclass(frozen=True, slots=True)
class Problem:
    run_id: str
    workflow: str
    severity: Literal["breaks", "warning", "note"]
    message: str
    fix: str


@dataclass(frozen=True, slots=True)
class ReplayReport:
    """`skipped` counts the runs of another application, and those that ended during the check."""

    checked: int
    skipped: int
    problems: list[Problem]


async def check_live_runs(
    engine: Engine, on_progress: Callable[[int, int], object] | None = None
) -> ReplayReport:
    """Say what deploying this engine's workflows would do to the runs that have not ended.

    `on_progress(done, total)` is called as the check goes. Runs that would break come first.
    """
    client = internals(engine)
    stats = await client.store().counting.stats()
    if stats.missing:
        raise StoreUnavailableError(
            f"the runs cannot all be checked: Redis did not answer for {named(stats.missing)}."
        )
    parts = list(stats.by_partition.values())
    statuses = [status for status in RunStatus if status not in ENDED]
    total = sum(counts[status] for part in parts for counts in part["counts"].values() for status in statuses)
    foreign = _foreign_workflows(client, parts)
    checked, skipped, problems = 0, 0, []
    async for group in _groups(client, statuses):
        ours = [found for found in group if found["record"]["workflow"] not in foreign]
        skipped += len(group) - len(ours)
        for found, differences in zip(ours, await _check_group(client, ours), strict=True):
            checked, skipped = checked + (differences is not None), skipped + (differences is None)
            problems += [_problem(found["record"], each) for each in differences or ()]
        if on_progress:
            on_progress(checked + skipped, max(total, checked + skipped))
    problems.sort(key=lambda each: (_SEVERITIES.index(each.severity), each.workflow))
    return ReplayReport(checked, skipped, problems)


def _problem(record: Record, found: Difference) -> Problem:
    noted = isinstance(found, _Note)
    return Problem(
        record["id"], record["workflow"], "note" if noted else found.severity, found.message, found.fix
    )


def _foreign_workflows(client: Client, parts: list[StoredStats]) -> set[str]:
    """What only the workers of other applications serve. With none of this one's up, there is no telling."""
    ours = {name for name, _ in client.workflows}
    fleets = [{name for name, _ in info["serves"]} for part in parts for info, *_ in part["workers"].values()]
    replaced = {name for served in fleets if served & ours for name in served}
    return {name for served in fleets for name in served} - replaced if replaced else set()


async def _groups(client: Client, statuses: list[RunStatus]) -> AsyncIterator[list[StoredRun]]:
    """The live runs, newest first. Paging goes by creation, so a change of status hides none."""
    # A record does not count the bytes of its blobs.
    most = _GROUP_WITH_BLOBS if client.settings.blob_store else _PAGE
    async for page in client.store().listing.scan({"statuses": statuses}, most, payloads=True, exact=True):
        group: list[StoredRun] = []
        entries = size = 0
        for found in page:
            group.append(found)
            entries, size = entries + found["record"]["entries"], size + found["record"]["bytes"]
            if entries >= _GROUP_ENTRIES or size >= _GROUP_BYTES or found is page[-1]:
                yield group
                group, entries, size = [], 0, 0


async def _check_group(client: Client, group: list[StoredRun]) -> list[list[Difference] | None]:
    # One thread at a time, so that workflow code never runs beside itself, as on a worker.
    turn = asyncio.Lock()
    return await asyncio.gather(*[_check(client, found, turn) for found in group])


async def _check(client: Client, found: StoredRun, turn: asyncio.Lock) -> list[Difference] | None:
    """Gives None for a run that has ended."""
    runs, differences = client.store().runs, []
    with suppress(RunNotFoundError):
        for _ in range(_READS):
            record = found["record"]
            if "ended" in record:
                return None
            workflow = _serving(client, record)
            if workflow is None:
                return [_unserved(client, found)]
            entries = await runs.journal(record["id"], record["generation"], exact=True)
            history = History(record, found["input"] or "null", entries)
            async with turn:
                differences = await asyncio.to_thread(compare, workflow, history, client.settings)
            differences += await _entity_state(client, workflow, record)
            if record.get("paused") == "code-error" and not any(d.severity == "breaks" for d in differences):
                differences.append(_awaiting_a_fix(found))
            if not differences:
                return []
            # A journal that is newer than the record holds entries which this replay could not reach.
            found = await runs.info(record["id"], exact=True)
            if _place(found["record"]) == _place(record):
                return differences
        return [each for each in differences if each.severity == "breaks" and _is_lasting(each)]
    return None


def _awaiting_a_fix(found: StoredRun) -> Difference:
    message = f"it is paused by {error_info(found['error'])}. This code replays all that it did before that."
    return _Note("warning", message, "If this code mends the error, resume the run after the deploy.")


def _is_lasting(difference: Difference) -> bool:
    """A journal looks damaged when the run leaves its generation behind during the read."""
    return not isinstance(difference.cause, StoreFormatError)


def _place(record: Record) -> list[Any]:
    return [record.get(field) for field in ("generation", "seq", "seen", "entries", "ended")]


def _serving(client: Client, record: Record) -> Workflow[Any, Any] | None:
    """A generation that has not begun takes the highest version."""
    if record["version"]:
        return client.workflows.get((record["workflow"], record["version"]))
    known = client.resolve(record["workflow"])
    return known if isinstance(known, Workflow) else None


def _unserved(client: Client, found: StoredRun) -> Difference:
    record = found["record"]
    name, version = record["workflow"], record["version"]
    if versions := sorted(each for known, each in client.workflows if known == name):
        return Difference(
            "breaks",
            f"it is on {name} v{version}, and this code has only {', '.join(f'v{v}' for v in versions)}, "
            "so no worker would take it.",
            f"Keep v{version} in workflows= beside the new version until its runs have ended.",
        )
    if not version and record["generation"] == 1 and not found["served"]:
        message = f"it has not begun, and neither this code nor a live worker has a workflow named {name}."
        return _Note("warning", message, "Deploy that workflow, or cancel the run.")
    return Difference(
        "breaks",
        f"this code has no workflow named {name}, so no worker would take it.",
        f'Keep it until its runs have ended. If it was renamed, pass name="{name}" to @rdurable.workflow.',
    )


async def _entity_state(client: Client, workflow: Workflow[Any, Any], record: Record) -> list[Difference]:
    """An entity reads its state inside a step, so a replay alone would miss one that no longer fits."""
    if workflow.entity is None:
        return []
    state = await client.store().runs.peek_value(record["id"], "state")
    try:
        if state:
            codec.decode(state, workflow.entity)
    except PayloadError as misfit:
        message = f"its state no longer fits, so every operation would fail: {misfit}"
        return [
            Difference("breaks", message, "Let the model read the old state, with a validator if need be.")
        ]
    return []
