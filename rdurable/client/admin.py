"""What the command line and the dashboard list and tidy, beyond single runs. None of it is public."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..model import codec, errors, minted
from ..model.bounds import MAX_ID, check_text
from ..model.durations import Duration, to_datetime, to_ms
from ..model.records import Approval, RunStatus
from ..store.pages import read_started, read_workflows
from .engine import Engine


@dataclass(frozen=True)
class WorkflowInfo:
    name: str
    version: int
    queue: str
    on_event: list[str]
    workers: int


@dataclass(frozen=True)
class Buffer:
    name: str
    count: int
    oldest_at: datetime


@dataclass(frozen=True)
class PendingApproval:
    run_id: str
    workflow: str
    name: str
    message: str | None
    since: datetime
    wake_at: datetime | None
    wait_id: str


@dataclass(frozen=True)
class ApprovalLink:
    run_id: str
    workflow: str
    name: str
    message: str | None
    wait_id: str | None  # while it can be decided
    ending: str | None
    decision: Approval | None


async def now(engine: Engine) -> datetime:
    return to_datetime(await engine._store().read.call("now"))


async def workflows(engine: Engine) -> list[WorkflowInfo]:
    found = await read_workflows(engine._store().read)
    return [
        WorkflowInfo(
            name, definition["version"], definition["queue"], definition.get("on_event", []), workers
        )
        for name, (definition, workers) in sorted(found.items())
    ]


async def forget_workflow(engine: Engine, name: str) -> None:
    """Drop the triggers and the schedule of a workflow that no worker serves any more."""
    await engine._store().steer.call("forget_workflow", check_text(name, "a workflow's name", MAX_ID))


async def signal_buffers(engine: Engine, limit: int = 1000) -> list[Buffer]:
    return await _buffers(engine, "signals", limit)


async def event_buffers(engine: Engine, limit: int = 1000) -> list[Buffer]:
    return await _buffers(engine, "events", limit)


async def _buffers(engine: Engine, kind: str, limit: int) -> list[Buffer]:
    """Up to `limit` buffers, whichever are found first, sorted by the age of their oldest item."""
    found: dict[str, Buffer] = {}
    cursor = "0"
    while True:
        cursor, page = await engine._store().read.call("buffers", kind, cursor)
        found |= {
            name: Buffer(name, count, to_datetime(int(stamp) // 1000)) for name, count, stamp in page if stamp
        }
        if cursor == "0" or len(found) >= limit:
            return sorted(found.values(), key=lambda buffer: (buffer.oldest_at, buffer.name))[:limit]


async def drop_signals(engine: Engine, token: str, older_than: Duration | None = None) -> int:
    return await _drop(engine, "signals", check_text(token, "a token", MAX_ID), older_than)


async def drop_events(engine: Engine, event: str, older_than: Duration | None = None) -> int:
    return await _drop(engine, "events", check_text(event, "an event's name", MAX_ID), older_than)


async def _drop(engine: Engine, kind: str, name: str, older_than: Duration | None) -> int:
    store, total = engine._store(), 0
    before = await store.read.call("now") - to_ms(older_than or 0, "older_than")
    while dropped := await store.steer.call("drop_buffered", kind, name, before):
        total += dropped
    return total


async def approvals(engine: Engine, limit: int = 100) -> list[PendingApproval]:
    """The approvals that have waited longest."""
    found: list[Any] = []
    after = "0"
    while after and len(found) < limit:
        page, after = await engine._store().read.call("pending_approvals", after, limit - len(found))
        found += page
    pending = []
    for run_id, workflow, entry, wait_id in found:
        since, wake_at = (
            to_datetime(entry["started"]),
            to_datetime(int(entry["wake"])) if "wake" in entry else None,
        )
        pending.append(
            PendingApproval(run_id, workflow, entry["name"], _message(entry), since, wake_at, wait_id)
        )
    return pending


def _message(entry: dict[str, str]) -> str | None:
    return minted.hide(entry.get("message") or entry.get("label", "")) or None


async def approval_link(engine: Engine, secret: str, shown: str | None = None) -> ApprovalLink:
    """What a link is for. `shown` is the id of the wait that a page of this link was drawn for."""
    found = await engine._store().read.call("link", secret, shown or False)
    ending, decision = found.get("ending", {}), None
    if "output" in found:
        decision = Approval(**codec.decode(found["output"]), at=to_datetime(ending["ended"]))
    elif ending.get("how") in ("approved", "rejected"):  # a retry has discarded the entry
        decision = Approval(ending["how"] == "approved", ending.get("by"), None, to_datetime(ending["ended"]))
    return ApprovalLink(
        found["run"],
        found["workflow"],
        found["name"],
        _message(found),
        found.get("id"),
        ending.get("how"),
        decision,
    )


async def decide_link(
    engine: Engine, secret: str, approved: bool, by: str | None, note: str | None, shown: str | None = None
) -> None:
    link = await approval_link(engine, secret, shown)
    if not link.wait_id:
        raise errors.RunStateError(f'the approval "{link.name}" that this link was sent for has closed.')
    await engine._decide(link.run_id, link.wait_id, {"approved": approved, "by": by, "note": note})


async def short_output(engine: Engine, run_id: str, most: int) -> str | int | None:
    """A run's output as JSON text, or its size if that is over `most` bytes."""
    found: str | int = await engine._store().read.call("short_output", run_id, most)
    return minted.hide(found) if isinstance(found, str) else found or None


async def check_webhook(engine: Engine, token: str) -> None:
    """Raise WaitNotFoundError unless this is a live webhook's token."""
    await engine._store().read.call("check_webhook", token)


async def started(engine: Engine, width_ms: int, buckets: int) -> list[tuple[datetime, dict[RunStatus, int]]]:
    """The runs created in each of the latest buckets, by the status that they have now."""
    batcher = engine._store().read
    last = await batcher.call("now") // width_ms
    starts = [(last - back) * width_ms for back in reversed(range(buckets))]
    found = []
    for at in range(0, buckets, 6):  # each costs seven counts per workflow, so a batch holds only a few
        found += await asyncio.gather(
            *(read_started(batcher, start, width_ms) for start in starts[at : at + 6])
        )
    return [
        (to_datetime(start), {status: counts.get(status, 0) for status in RunStatus})
        for start, counts in zip(starts, found, strict=True)
    ]
