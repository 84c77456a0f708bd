"""The geometry of the waterfall and of the throughput chart, in percent of the space that each is given."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import datetime
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..model.records import JournalEntry, RunStatus
from ..protocol.waits import TIMED

# A quiet stretch is folded if it lasts this many seconds, and this many times all shorter ones together.
_FOLD_SECONDS, _FOLD_RATIO = 10, 4


class Bar(NamedTuple):
    start: float
    width: float


class Timeline:
    """A time axis on which long quiet stretches are folded, so that a week's sleep leaves steps visible."""

    def __init__(self, entries: Iterable[JournalEntry], origin: datetime, now: datetime) -> None:
        self._origin, self._now = origin, now
        self._times = sorted({self._seconds(at) for entry in entries for at in self._moments(entry)} or {0})
        if len(self._times) == 1:
            self._times.append(self._times[0] + 0.001)
        gaps = [after - before for before, after in pairwise(self._times)]
        busy, fold = 0.0, float("inf")
        for gap in sorted(gaps):
            if busy and gap > max(_FOLD_SECONDS, _FOLD_RATIO * busy):
                fold = gap
                break
            busy += gap
        folded = busy / (5 + sum(gap >= fold for gap in gaps))
        places = list(accumulate((folded if gap >= fold else gap for gap in gaps), initial=0.0))
        self._places = [100 * place / places[-1] for place in places]
        self.folds = [
            Bar(start, end - start)
            for gap, (start, end) in zip(gaps, pairwise(self._places), strict=True)
            if gap >= fold
        ]
        # Each is a place, and its milliseconds since the origin.
        self.ticks = [(at, 1000 * _between(at, self._places, self._times)) for at in (0, 25, 50, 75, 100)]

    def _seconds(self, moment: datetime) -> float:
        return (moment - self._origin).total_seconds()

    def _moments(self, entry: JournalEntry) -> tuple[datetime, datetime, datetime]:
        """When it began, how far it has come, and when it is due. A timeout is not drawn: most never fire."""
        reached = max(entry.ended_at or self._now, entry.started_at)
        due = entry.wake_at if not entry.ended_at and entry.kind in TIMED else None
        return entry.started_at, reached, max(due or reached, reached)

    def bars(self, entry: JournalEntry) -> tuple[Bar, Bar]:
        """The part that has passed, and the part still to come."""
        start, reached, due = (
            round(_between(self._seconds(at), self._times, self._places), 2) for at in self._moments(entry)
        )
        return Bar(min(start, 99.5), round(max(reached - start, 0.5), 2)), Bar(
            reached, round(due - reached, 2)
        )


def _between(value: float, known: list[float], wanted: list[float]) -> float:
    i = min(max(bisect_right(known, value), 1), len(known) - 1)
    return wanted[i - 1] + (wanted[i] - wanted[i - 1]) * (value - known[i - 1]) / (known[i] - known[i - 1])


class Column(NamedTuple):
    at: datetime
    total: int
    parts: list[tuple[RunStatus, int, Bar]]


def columns(buckets: list[tuple[datetime, dict[RunStatus, int]]]) -> tuple[int, list[Column]]:
    """The round number at the top of the scale, and a stack for each bucket, measured from the top."""
    most = max((sum(counts.values()) for _, counts in buckets), default=0)
    top = next(step * 10**power for power in range(20) for step in (2, 4, 6, 10) if step * 10**power >= most)
    stacks = []
    for at, counts in buckets:
        total, parts = 0, []
        for status in sorted(counts, key=lambda status: status != RunStatus.COMPLETED):
            if count := counts[status]:
                total += count
                parts.append((status, count, Bar(100 - 100 * total / top, 100 * count / top)))
        stacks.append(Column(at, total, parts))
    return top, stacks
