"""Draws a journal as a timeline, which tells a step's waiting from its running."""

from collections import Counter
from datetime import UTC, datetime

from rich.table import Table
from rich.text import Text

from ..model import attempts
from ..model.records import JournalEntry
from .output import brief, clip, colour, console, count, relative, span, status, table

_RUNNING, _WAITING = "━", "┄"
_NOTICEABLE_MS = 10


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


def _waits(entry: JournalEntry, now: datetime) -> str:
    waited = sum((attempts.waited_ms(attempt, now) for attempt in entry.attempt_history), Counter[str]())
    return ", ".join(f"{span(ms / 1000)} {what}" for what, ms in waited.most_common() if ms >= _NOTICEABLE_MS)


def _bar(stretches: list[attempts.Stretch], first: datetime, seconds_each: float, width: int) -> str:
    cells = [" "] * width
    # Running is drawn last, so that a short attempt shows beside a long wait.
    for start, end, is_waiting, _ in sorted(stretches, key=lambda stretch: not stretch.is_waiting):
        left = min(int((start - first).total_seconds() / seconds_each), width - 1)
        right = max(left + 1, min(round((end - first).total_seconds() / seconds_each), width))
        cells[left:right] = (_WAITING if is_waiting else _RUNNING) * (right - left)
    return "".join(cells).rstrip()


def timeline(entries: list[JournalEntry]) -> Table:
    now = datetime.now(UTC)
    drawn = [attempts.stretches(entry, now) for entry in entries]
    first = min(stretch.start for stretches in drawn for stretch in stretches)
    last = max(stretch.end for stretches in drawn for stretch in stretches)
    width = 12 if console().width < 110 else 30
    seconds_each = ((last - first).total_seconds() or 1) / width
    waits = [_waits(entry, now) for entry in entries]
    has_waits = any(waits)
    rows = []
    for entry, stretches, waited in zip(entries, drawn, waits, strict=True):
        running = [(each.end - each.start).total_seconds() for each in stretches if not each.is_waiting]
        times = [span(sum(running)) if running else "", *([waited] if has_waits else [])]
        bar = Text(_bar(stretches, first, seconds_each, width), colour(entry.status))
        rows.append((entry.name, status(entry.status), *times, bar, detail(entry, 4 * width)))
    return table(
        ["NAME", "STATUS!", "TOOK>", *(["WAITED"] if has_waits else []), "TIMELINE!", "DETAIL"], rows
    )
