"""Draws a journal as a timeline, which tells a step's waiting from its running."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from ..model.records import AttemptInfo, JournalEntry
from .output import brief, clip, colour, console, count, relative, span, status, table

_RUNNING, _WAITING = "━", "┄"
_NOTICEABLE_MS = 10


class _Stretch(NamedTuple):
    start: datetime
    end: datetime
    mark: str


def detail(entry: JournalEntry, most: int) -> str:
    """What an entry gave, why it failed, or when it wakes."""
    parts = [count(entry.attempts, "attempt")] if entry.attempts > 1 else []
    if entry.status == "COMPLETED":
        parts += [brief(entry.output, most)] if entry.output is not None else []
    elif entry.error:
        parts.append(clip(str(entry.error), most))
    if entry.wake_at and not entry.ended_at:
        verb = {"SLEEPING": "wakes", "RETRYING": "retries"}.get(entry.status, "times out")
        parts.append(f"{verb} {relative(entry.wake_at)}")
    return ", ".join(parts)


def _waited(attempt: AttemptInfo, now: datetime) -> Counter[str]:
    """Milliseconds, with those of a wait that goes on."""
    waited = Counter(attempt.waited_ms)
    if attempt.waiting_for and attempt.waiting_since:
        so_far = (attempt.ended_at or now) - attempt.waiting_since
        waited[attempt.waiting_for] += max(0, so_far // timedelta(milliseconds=1))
    return waited


def _stretches(entry: JournalEntry, now: datetime) -> list[_Stretch]:
    history = entry.attempt_history
    if not history or (history[0].number > 1 and len(history) == 1):
        return [_Stretch(entry.started_at, max(entry.ended_at or now, entry.started_at), _RUNNING)]
    stretches = []
    for attempt in history:
        began = attempt.started_at or attempt.ended_at or now
        if waited := _waited(attempt, now).total():
            stretches.append(_Stretch(began - timedelta(milliseconds=waited), began, _WAITING))
        if attempt.started_at:
            is_running = attempt is history[-1] and entry.status == "RUNNING"
            stretches.append(
                _Stretch(began, max(attempt.ended_at or (now if is_running else began), began), _RUNNING)
            )
    return stretches or [_Stretch(entry.started_at, entry.started_at, _WAITING)]


def _waits(entry: JournalEntry, now: datetime) -> str:
    waited = sum((_waited(attempt, now) for attempt in entry.attempt_history), Counter[str]())
    return ", ".join(f"{span(ms / 1000)} {what}" for what, ms in waited.most_common() if ms >= _NOTICEABLE_MS)


def _bar(stretches: list[_Stretch], first: datetime, seconds_each: float, width: int) -> str:
    cells = [" "] * width
    # Running is drawn last, so that a short attempt shows beside a long wait.
    for start, end, mark in sorted(stretches, key=lambda stretch: stretch.mark == _RUNNING):
        left = min(int((start - first).total_seconds() / seconds_each), width - 1)
        right = max(left + 1, min(round((end - first).total_seconds() / seconds_each), width))
        cells[left:right] = mark * (right - left)
    return "".join(cells).rstrip()


def timeline(entries: list[JournalEntry]) -> Table:
    now = datetime.now(UTC)
    drawn = [_stretches(entry, now) for entry in entries]
    first = min(stretch.start for stretches in drawn for stretch in stretches)
    last = max(stretch.end for stretches in drawn for stretch in stretches)
    width = 12 if console().width < 110 else 30
    seconds_each = ((last - first).total_seconds() or 1) / width
    waits = [_waits(entry, now) for entry in entries]
    has_waits = any(waits)
    rows = []
    for entry, stretches, waited in zip(entries, drawn, waits, strict=True):
        running = [(end - start).total_seconds() for start, end, mark in stretches if mark == _RUNNING]
        times = [span(sum(running)) if running else "", *([waited] if has_waits else [])]
        bar = Text(_bar(stretches, first, seconds_each, width), colour(entry.status))
        rows.append((entry.name, status(entry.status), *times, bar, detail(entry, 4 * width)))
    return table(
        ["NAME", "STATUS!", "TOOK>", *(["WAITED"] if has_waits else []), "TIMELINE!", "DETAIL"], rows
    )
