"""What the command line and the dashboard list and tidy, beyond single runs. None of it is public."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ..model import codec, errors, minted
from ..model.bounds import MAX_ID, check_text
from ..model.durations import Duration, to_datetime, to_ms
from ..model.records import Approval, RunInfo, RunStatus
from ..protocol.replies import StoredLink, WaitFate
from ..store.admin import BufferKind
from . import answers, views
from .arguments import check_id
from .core import internals
from .engine import Engine

_PREVIEWED = 2000  # bytes of a buffered payload


@dataclass(frozen=True)
class WorkflowInfo:
    name: str
    version: int
    queue: str
    on_event: list[str]
    workers: int
    workers_by_version: dict[int, int]


@dataclass(frozen=True)
class Buffer:
    name: str
    count: int
    oldest_at: datetime


@dataclass(frozen=True)
class BufferPreview(Buffer):
    """With its oldest item, whose `payload` is JSON text, or None if it is too large to show."""

    expires_at: datetime | None
    payload: str | None
    payload_bytes: int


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
    return to_datetime(await internals(engine).store().admin.now())


async def outline(engine: Engine, run_id: str) -> RunInfo:
    """The run as it stands, with None for its input and output."""
    return views.run_info(await internals(engine).store().runs.outline(check_id(run_id)))


async def workflows(engine: Engine) -> list[WorkflowInfo]:
    found = await internals(engine).store().admin.workflows()
    return [
        WorkflowInfo(
            name,
            definition["version"],
            definition["queue"],
            definition.get("on_event", []),
            workers,
            dict(sorted((int(version), count) for version, count in by_version.items())),
        )
        for name, (definition, workers, by_version) in sorted(found.items())
    ]


async def forget_workflow(engine: Engine, name: str) -> None:
    """Drop the triggers and the schedule of a workflow that no worker serves any more."""
    await internals(engine).store().admin.forget_workflow(check_text(name, "a workflow's name", MAX_ID))


async def signal_buffers(engine: Engine) -> list[Buffer]:
    return await buffers(engine, "signals")


async def event_buffers(engine: Engine) -> list[Buffer]:
    return await buffers(engine, "events")


async def buffers(engine: Engine, kind: BufferKind) -> list[Buffer]:
    """Every buffer, by the age of its oldest item. Costs Redis two reads for each."""
    found = await internals(engine).store().admin.buffers(kind)
    listed = [Buffer(each.name, each.length, to_datetime(each.oldest_ms)) for each in found]
    return sorted(listed, key=lambda buffer: (buffer.oldest_at, buffer.name))


async def previews(engine: Engine, kind: BufferKind, listed: Sequence[Buffer]) -> list[BufferPreview]:
    """Look at the oldest item of each. A buffer that has emptied meanwhile is left out."""
    store = internals(engine).store()
    heads = await asyncio.gather(*(store.admin.buffer_head(kind, each.name, _PREVIEWED) for each in listed))
    return [
        BufferPreview(
            each.name,
            each.count,
            each.oldest_at,
            expires_at=to_datetime(int(head["expires"])) if "expires" in head else None,
            payload=minted.hide(head["payload"]).strip() if "payload" in head else None,
            payload_bytes=head["bytes"],
        )
        for each, head in zip(listed, heads, strict=True)
        if head
    ]


async def drop_signals(engine: Engine, token: str, older_than: Duration | None = None) -> int:
    return await drop_buffered(engine, "signals", token, await ago(engine, older_than))


async def drop_events(engine: Engine, event: str, older_than: Duration | None = None) -> int:
    return await drop_buffered(engine, "events", event, await ago(engine, older_than))


async def ago(engine: Engine, age: Duration | None, what: str = "older_than") -> int:
    """That long before now, in epoch milliseconds. `what` names the option in an error."""
    return max(0, await internals(engine).store().admin.now() - to_ms(age or 0, what))


async def drop_buffered(engine: Engine, kind: BufferKind, name: str, before_ms: int) -> int:
    name = check_text(name, "a token" if kind == "signals" else "an event's name", MAX_ID)
    return await internals(engine).store().admin.drop_buffered(kind, name, before_ms)


async def approvals(engine: Engine, limit: int = 100) -> list[PendingApproval]:
    """The approvals that have waited longest."""
    pending = []
    for run_id, workflow, entry, wait_id in await internals(engine).store().waits.open_approvals(limit):
        message = _shown(entry.get("message") or entry.get("label"))
        since = to_datetime(entry["started"])
        wake_at = to_datetime(int(entry["wake"])) if "wake" in entry else None
        pending.append(PendingApproval(run_id, workflow, entry["name"], message, since, wake_at, wait_id))
    return pending


def _shown(message: str | None) -> str | None:
    return minted.hide(message) if message else None


async def approval_link(engine: Engine, secret: str, shown: str | None = None) -> ApprovalLink:
    """What a link is for. `shown` is the id of the wait that a page of this link was drawn for."""
    found = await internals(engine).store().waits.link(secret, shown)
    return ApprovalLink(
        found["run"],
        found["workflow"],
        found["name"],
        _shown(found.get("message")),
        found.get("id"),
        found.get("ending", {}).get("how"),
        _decision(found),
    )


def _decision(found: StoredLink | WaitFate) -> Approval | None:
    ending = found.get("ending", {})
    if "output" in found:
        return Approval(**codec.decode(found["output"]), at=to_datetime(ending["ended"]))
    if ending.get("how") in ("approved", "rejected"):  # a retry has discarded the entry
        return Approval(ending["how"] == "approved", ending.get("by"), None, to_datetime(ending["ended"]))
    return None


async def wait_fate(engine: Engine, run_id: str, wait_id: str) -> tuple[str | None, Approval | None]:
    """How a wait stands, such as "open" or "timed out", if that is on record. Also an approval's decision."""
    found = await internals(engine).store().waits.fate(check_id(run_id), wait_id)
    return "open" if found["open"] else found.get("ending", {}).get("how"), _decision(found)


async def decide_link(
    engine: Engine, secret: str, approved: bool, by: str | None, note: str | None, shown: str | None = None
) -> None:
    link = await approval_link(engine, secret, shown)
    if not link.wait_id:
        raise errors.RunStateError(f'the approval "{link.name}" that this link was sent for has closed.')
    decision = {"approved": approved, "by": by, "note": note}
    await answers.decide(internals(engine), link.run_id, link.wait_id, decision)


async def short_output(engine: Engine, run_id: str, most: int) -> str | int | None:
    """A run's output as JSON text, or its size if that is over `most` bytes."""
    found = await internals(engine).store().runs.short_output(run_id, most)
    return minted.hide(found) if isinstance(found, str) else found


async def check_webhook(engine: Engine, token: str) -> None:
    """Raise WaitNotFoundError unless this is a live webhook's token."""
    await internals(engine).store().waits.check_webhook(token)


async def started(engine: Engine, width_ms: int, buckets: int) -> list[tuple[datetime, dict[RunStatus, int]]]:
    """The runs created in each of the latest buckets, by the status that they have now."""
    store = internals(engine).store()
    last = await store.admin.now() // width_ms
    starts = [(last - back) * width_ms for back in reversed(range(buckets))]
    found = []
    for at in range(0, buckets, 6):  # each costs seven counts per workflow, so a batch holds only a few
        found += await asyncio.gather(
            *(store.counting.started(start, width_ms) for start in starts[at : at + 6])
        )
    return [
        (to_datetime(start), {status: counts.get(status, 0) for status in RunStatus})
        for start, counts in zip(starts, found, strict=True)
    ]
