"""What `logs` prints: a run's journal entries and log lines, merged by time."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from rich.text import Text

from ..model.records import ENDED, JournalEntry, LogLine, RunInfo
from .output import colour, safe, text
from .run_view import reason
from .timeline import detail

if TYPE_CHECKING:
    from ..client.handles import RunHandle

Line = dict[str, Any]

_GAP = 0.1  # seconds; each look reads the whole journal, so a busy run's changes are gathered


async def lines(run: "RunHandle[Any]", follow: bool) -> AsyncIterator[Line]:
    """Each entry in the state that it is found in, each log line, and last the run's own state."""
    entries_seen: set[tuple[object, ...]] = set()
    logs_seen: Counter[LogLine] = Counter()
    generation = None
    async for info in run.watch() if follow else _now(run):
        if generation:
            await asyncio.sleep(_GAP)
        # A generation that ended since the last look can still be read.
        first = max(generation or info.generation, info.generation - 1)
        entries = {
            (each, entry.name, entry.status, entry.attempts): entry
            for each in range(first, info.generation + 1)
            for entry in await run.journal(each)
        }
        logs = await run.logs()
        found = [
            {"at": entry.ended_at or entry.started_at, "type": "entry", "entry": entry}
            for key, entry in entries.items()
            if key not in entries_seen
        ]
        unmatched, logs_seen = logs_seen, Counter(logs)
        for log in logs:
            unmatched[log] -= 1
            if unmatched[log] < 0:
                found.append({"at": log.at, "type": "log", "level": log.level, "message": log.message})
        for line in sorted(found, key=_order):
            yield line
        entries_seen, generation = set(entries), info.generation
        if not follow or info.status in ENDED or info.status == "paused":
            yield {"at": info.updated_at, "type": "run", "status": info.status, "message": reason(info)}


async def _now(run: "RunHandle[Any]") -> AsyncIterator[RunInfo]:
    yield await run.info()


def _order(line: Line) -> tuple[Any, int]:
    """Within a millisecond, code runs after the entries that have ended and before those that it opens."""
    return line["at"], 1 if line["type"] == "log" else 0 if line["entry"].ended_at else 2


def as_text(line: Line) -> Text:
    if line["type"] == "entry":
        entry: JournalEntry = line["entry"]
        label, rest = str(entry.status), [text(entry.name, "bold"), text(detail(entry, 200))]
    elif line["type"] == "log":
        # Indented, so that a message cannot pass for a line of its own.
        label, rest = line["level"], [Text(safe(line["message"], lines=True).replace("\n", "\n    "))]
    else:
        label, rest = line["status"].upper(), [text("the run", "italic"), text(line["message"])]
    stamp = text(f"{line['at']:%Y-%m-%d %H:%M:%S.%f}"[:-3] + "Z", "dim")
    return Text("  ").join([stamp, text(f"{label:<16}", colour(label)), *filter(None, rest)])
