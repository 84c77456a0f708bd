"""Turns what Redis stores into the records that callers read, with secrets hidden."""

from datetime import UTC, datetime
from hashlib import sha1
from typing import Any

from ..model import codec
from ..model.codec.outlines import sketch
from ..model.durations import to_datetime
from ..model.errors import RunCancelledError, RunFailedError
from ..model.minted import hide
from ..model.records import (
    EntryStatus,
    ErrorInfo,
    JournalEntry,
    RunInfo,
    RunStatus,
    Wait,
    WaitReason,
)
from ..protocol.records import Entry, Record
from ..protocol.replies import Outcome, StoredRun
from ..protocol.waits import QUEUED_STEP, wait_kind
from .attempts import attempt_history

_PAUSES = {"manual-pause": "by hand", "budget-pause": "wall-time budget", "code-error": "code error"}


def _value(text: Any) -> Any:
    return codec.decode(hide(text)) if text else None


def _moment(ms: float | None) -> datetime | None:
    return None if ms is None else to_datetime(int(ms))


def error_info(text: Any) -> ErrorInfo | None:
    if not (error := _value(text)):
        return None
    error = error.get("error", error)  # a child's comes wrapped
    return ErrorInfo(error["type"], error["message"], error.get("traceback", ""), error.get("details"))


def result_of(outcome: Outcome, type: Any) -> Any:
    run_id, status, text = outcome
    if status == "completed":
        return codec.decode(text, type)
    error = error_info(text)
    assert error
    if status == "cancelled":
        raise RunCancelledError(run_id, error.message)
    raise RunFailedError(run_id, error.error_type, error.message, error.traceback)


def journal_entries(entries: list[Entry]) -> list[JournalEntry]:
    """In the order in which they began, as near as the clock and the outcomes tell."""
    kept = [entry for entry in entries if entry["status"] != "CUT"]
    kept.sort(key=lambda entry: (entry["started"], entry.get("n", float("inf")), entry["name"]))
    return [
        JournalEntry(
            name=entry["name"],
            kind=entry["kind"],
            status=EntryStatus(entry["status"]),
            attempts=entry.get("attempts", 0),
            output=_value(entry.get("output")),
            error=error_info(entry.get("error")),
            wake_at=_moment(entry.get("wake")),
            started_at=to_datetime(entry["started"]),
            ended_at=_moment(entry.get("ended")),
            attempt_history=attempt_history(entry),
        )
        for entry in kept
    ]


def open_waits(found: StoredRun) -> list[Entry]:
    """The entries that a run is waiting on, oldest first. A step that is running or about to is not one."""
    entries = [entry for entry in found["open"] if entry["status"] != "RUNNING" and "due" not in entry]
    return sorted(entries, key=lambda entry: (entry["started"], entry["name"]))


def answer_with(entry: Entry) -> str | None:
    field = wait_kind(entry).answer_with
    return entry[field] if field else None


def wait_id(record: Record, entry: Entry) -> str:
    """The id of an entry of the run's current generation, as lua/lib/wait_ids.lua makes it."""
    generation, name = record["generation"], entry["name"]
    text = f"{record['stamp']}|{generation}|{int(entry['started'])}|{entry.get('attempts', 0)}|{name}"
    return f"{name}@{generation}-{sha1(text.encode(), usedforsecurity=False).hexdigest()[:12]}"


def _wait(record: Record, entry: Entry) -> Wait:
    kind = wait_kind(entry)
    label = entry["about"] if kind is QUEUED_STEP else entry.get("label") or entry.get("message", "")
    return Wait(
        name=entry["name"],
        kind=entry["kind"],
        reason=kind.reason,
        label=hide(label) or None,
        wake_at=_moment(entry.get("wake")),
        children=(entry["about"],) if entry["kind"] == "child" else (),
        answer_with=answer_with(entry),
        id=wait_id(record, entry),
        message=hide(entry.get("message", "")) or None,
        match=_value(entry.get("match")),
        expects=sketch(entry["expects"]) if "expects" in entry else None,
        refused=hide(entry.get("refused", "")) or None,
    )


def run_info(found: StoredRun) -> RunInfo:
    record, status = found["record"], RunStatus(found["status"])
    entries, error = open_waits(found), error_info(found["error"])
    waits = [_wait(record, entry) for entry in entries]
    if "start_at" in record:
        waits.insert(0, Wait("start", "start", WaitReason.TIMER, wake_at=_moment(record["start_at"])))
    if "paused" in record:
        waits.insert(
            0, Wait("pause", "pause", WaitReason(record["paused"]), label=str(error) if error else None)
        )
    return RunInfo(
        id=record["id"],
        workflow=record["workflow"],
        version=record["version"] or None,
        generation=record["generation"],
        status=status,
        waits=waits,
        summary=_summary(found, status, entries, error),
        input=_value(found["input"]),
        output=_value(found["output"]),
        error=error,
        parent=record.get("parent"),
        tags=record.get("tags", []),
        metadata=record.get("metadata", {}),
        passes=record["passes"],
        worker=record.get("owner"),
        created_at=to_datetime(record["created"]),
        updated_at=to_datetime(record["updated"]),
        archived=found.get("archived", False),
        cancelling=hide(record["cancel"]["reason"]) if "cancel" in record and "ended" not in record else None,
    )


def _summary(found: StoredRun, status: RunStatus, entries: list[Entry], error: ErrorInfo | None) -> str:
    record = found["record"]
    if status is RunStatus.PENDING:
        return f"pending: {_why_pending(record, found['served'])}"
    if status is RunStatus.PAUSED:
        return f"paused: {_PAUSES[record['paused']]}" + (f": {_brief(error)}" if error else "")
    if status is RunStatus.RUNNING:
        steps = sorted(entry["name"] for entry in found["open"] if entry["status"] == "RUNNING")
        doing = f"step {steps[0]}" if len(steps) == 1 else f"{len(steps)} steps" if steps else ""
        summary = f"{'cancelling' if 'cancel' in record else 'running'} {doing}".rstrip()
        return f"{summary}, but its worker has gone silent" if found.get("silent") else summary
    if status is RunStatus.SUSPENDED:
        return _waiting(entries, found["open_count"] - len(found["open"]))
    if status is RunStatus.FAILED:
        grouped = error and error.error_type.endswith("ExceptionGroup")  # its message names the root cause
        return f"failed: {_brief(error.message if error and grouped else error)}"
    return f"cancelled: {_brief(error.message)}" if error and error.message else status.value


def _brief(what: object) -> str:
    line = str(what).partition("\n")[0]
    return line if len(line) <= 200 else line[:199] + "…"


def _why_pending(record: Record, served: bool) -> str:
    if "start_at" in record:
        return f"starts at {_when(record['start_at'])}"
    if served:
        return "waiting for a free worker"
    return f"no live worker runs {record['workflow']}" + (
        f" v{record['version']}" if record["version"] else ""
    )


def _when(ms: float) -> str:
    moment = to_datetime(int(ms))
    return moment.strftime("%H:%M UTC" if moment.date() == datetime.now(UTC).date() else "%Y-%m-%d %H:%M UTC")


def _waiting(entries: list[Entry], unlisted: int) -> str:
    phrases = []
    children = sum(entry["kind"] == "child" for entry in entries)
    if children and children == len(entries):
        children, unlisted = children + unlisted, 0
    if children:
        phrases.append(f"waiting for {children:,} {'child' if children == 1 else 'children'}")
    phrases += [_phrase(entry) for entry in entries if entry["kind"] not in ("child", "sleep")]
    if sleeps := [entry for entry in entries if entry["kind"] == "sleep"]:
        phrases.append(_phrase(min(sleeps, key=lambda entry: entry["wake"])))
    phrases = list(dict.fromkeys(phrases))
    more = unlisted + len(phrases[2:])
    return "; ".join(phrases[:2]) + (f"; and {more:,} more" if more else "") or "waiting"


def _phrase(entry: Entry) -> str:
    phrase = wait_kind(entry).phrase
    wake = _when(entry["wake"]) if "{wake}" in phrase else None
    return phrase.format(name=entry["name"], about=entry.get("about"), wake=wake)
