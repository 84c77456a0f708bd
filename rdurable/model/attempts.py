"""Places a step's attempts in time, for `show` and the dashboard to draw."""

from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

from .records import AttemptInfo, JournalEntry


class Stretch(NamedTuple):
    """A time of waiting or of running. `attempt` is None where the entry does not tell its attempts apart."""

    start: datetime
    end: datetime
    is_waiting: bool
    attempt: AttemptInfo | None = None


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
