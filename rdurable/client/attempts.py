"""Reads a step's attempts out of its entry, as lua/lib/attempts.lua records them, and places them in time."""

from collections import Counter
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from ..model.durations import to_datetime
from ..model.records import AttemptInfo, JournalEntry

if TYPE_CHECKING:  # the command line imports this file as it starts
    from ..protocol.records import Entry


class Stretch(NamedTuple):
    """A time of waiting or of running. `attempt` is None where the entry does not tell its attempts apart."""

    start: datetime
    end: datetime
    is_waiting: bool
    attempt: AttemptInfo | None = None


def attempt_history(entry: "Entry") -> tuple[AttemptInfo, ...]:
    if entry["kind"] != "step":
        return ()
    earlier = [
        AttemptInfo(
            each["number"],
            to_datetime(each["began"]),
            to_datetime(each["ended"]) if "ended" in each else None,
            each.get("waited", {}),
        )
        for each in entry.get("earlier", ())
    ]
    latest = _latest(entry)
    return (*earlier, latest) if latest else tuple(earlier)


def _latest(entry: "Entry") -> AttemptInfo | None:
    number, waited = entry.get("attempts", 0), entry.get("waited", {})
    ended = to_datetime(entry["ended"]) if "ended" in entry else None
    # The first release records only when the step began or queued, and not when a later attempt did.
    is_plain = number == 1 and not entry.keys() & {"about", "earlier"} and entry["status"] != "RETRYING"
    if "began" in entry or is_plain:
        return AttemptInfo(number, to_datetime(entry.get("began", entry["started"])), ended, waited)
    if "queued" in entry and "due" not in entry and entry["status"] in ("SLEEPING", "CANCELLED"):
        return AttemptInfo(number + 1, None, ended, waited, "limit", to_datetime(entry["queued"]))
    if "ready" in entry and "due" in entry:
        return AttemptInfo(number + 1, None, ended, waited, "worker", to_datetime(entry["ready"]))
    return None


def waited_ms(attempt: AttemptInfo, now: datetime) -> Counter[str]:
    """By what it waited for, with the wait that goes on."""
    waited = Counter(attempt.waited_ms)
    if attempt.waiting_for and attempt.waiting_since:
        so_far = (attempt.ended_at or now) - attempt.waiting_since
        waited[attempt.waiting_for] += max(0, so_far // timedelta(milliseconds=1))
    return waited


def stretches(entry: JournalEntry, now: datetime) -> list[Stretch]:
    """In order of time. A backoff is the gap between two."""
    history = entry.attempt_history
    if not history or (history[0].number > 1 and len(history) == 1):
        return [Stretch(entry.started_at, max(entry.ended_at or now, entry.started_at), is_waiting=False)]
    found = []
    for attempt in history:
        began = attempt.started_at or attempt.ended_at or now
        if waited := waited_ms(attempt, now).total():
            found.append(Stretch(began - timedelta(milliseconds=waited), began, True, attempt))
        if attempt.started_at:
            is_running = attempt is history[-1] and entry.status == "RUNNING"
            ended = attempt.ended_at or (now if is_running else began)
            found.append(Stretch(began, max(ended, began), False, attempt))
    return found or [Stretch(entry.started_at, entry.started_at, is_waiting=True)]
