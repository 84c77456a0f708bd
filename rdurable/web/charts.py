"""The geometry of the waterfall and of Overview's charts, in percent of the space that each is given."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import accumulate, groupby, pairwise
from typing import Generic, NamedTuple, TypeVar

from ..client.trends import Bucket
from ..model.attempts import Stretch, stretches, waited_ms
from ..model.records import AttemptInfo, JournalEntry, RunStatus
from ..protocol.waits import TIMED

# A quiet stretch is folded if it lasts this many seconds, and this many times all shorter ones together.
_FOLD_SECONDS, _FOLD_RATIO = 10, 4
_NOTICEABLE_MS = 10
# Tops of a scale of milliseconds, whose halves are round too.
_LENGTHS = [
    count * unit
    for unit, counts in [
        (1, (10, 20, 50, 100, 200, 500)),
        (1000, (1, 2, 4, 10, 20, 40)),
        (60_000, (1, 2, 4, 10, 20, 40)),
        (3_600_000, (1, 2, 4, 8, 12, 24)),
    ]
    for count in counts
]
_DAY_MS = 86_400_000

C = TypeVar("C")


class Bar(NamedTuple):
    start: float
    width: float


class AttemptBars(NamedTuple):
    """One attempt. It has no `running` until it begins, and no `waiting` if it began at once."""

    number: int
    waited_ms: dict[str, int]
    waiting: Bar | None
    running: Bar | None
    ran: timedelta | None
    outcome: str  # the status of its entry, or else QUEUED, FAILED or CUT_SHORT


class Timeline:
    """A time axis on which long quiet stretches are folded, so that a week's sleep leaves steps visible."""

    def __init__(self, entries: Iterable[JournalEntry], origin: datetime, now: datetime) -> None:
        self._origin, self._now = origin, now
        moments = {at for entry in entries for at in (*self._moments(entry), *self._edges(entry))}
        self._times = sorted(set(map(self._seconds, moments)) or {0})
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

    def _edges(self, entry: JournalEntry) -> list[datetime]:
        return [at for stretch in stretches(entry, self._now) for at in (stretch.start, stretch.end)]

    def _place(self, moment: datetime) -> float:
        return round(_between(self._seconds(moment), self._times, self._places), 2)

    def _visible(self, start: datetime, end: datetime) -> Bar:
        return Bar(min(self._place(start), 99.5), round(max(self._place(end) - self._place(start), 0.5), 2))

    def bars(self, entry: JournalEntry) -> tuple[Bar, Bar]:
        """The part that has passed, and the part still to come."""
        start, reached, due = self._moments(entry)
        ahead = Bar(self._place(reached), round(self._place(due) - self._place(reached), 2))
        return self._visible(start, reached), ahead

    def attempts(self, entry: JournalEntry) -> list[AttemptBars]:
        """There are none for an entry that one plain bar describes."""
        found = [
            self._attempt(entry, attempt, list(parts))
            for attempt, parts in groupby(stretches(entry, self._now), lambda stretch: stretch.attempt)
            if attempt
        ]
        is_plain = len(found) == 1 and not found[0].waiting and entry.status != "RETRYING"
        return [] if is_plain else found

    def _attempt(self, entry: JournalEntry, attempt: AttemptInfo, parts: list[Stretch]) -> AttemptBars:
        waited = {
            what: ms for what, ms in waited_ms(attempt, self._now).most_common() if ms >= _NOTICEABLE_MS
        }
        first, last = parts[0], parts[-1]
        has_begun = not last.is_waiting
        is_current = attempt is entry.attempt_history[-1] and attempt.ended_at == entry.ended_at
        outcome: str = entry.status
        if not has_begun and not entry.ended_at:
            outcome = "QUEUED"
        elif has_begun and (not is_current or entry.status in ("RETRYING", "SLEEPING")):
            outcome = "FAILED" if attempt.ended_at else "CUT_SHORT"
        return AttemptBars(
            attempt.number,
            waited,
            waiting=self._visible(first.start, first.end) if waited or not has_begun else None,
            running=self._visible(last.start, last.end) if has_begun else None,
            ran=last.end - last.start if has_begun and outcome != "CUT_SHORT" else None,
            outcome=outcome,
        )


def _between(value: float, known: list[float], wanted: list[float]) -> float:
    i = min(max(bisect_right(known, value), 1), len(known) - 1)
    return wanted[i - 1] + (wanted[i] - wanted[i - 1]) * (value - known[i - 1]) / (known[i] - known[i - 1])


class Chart(NamedTuple, Generic[C]):
    """`top` is the round number at the top of the scale, from which the bars are measured."""

    top: int
    columns: list[C]


class Stack(NamedTuple):
    at: datetime
    total: int
    parts: list[tuple[RunStatus, int, Bar]]


class Durations(NamedTuple):
    at: datetime
    median_ms: int | None
    p95_ms: int | None
    bars: list[Bar]  # the taller first


def _round_up(most: float) -> int:
    tops: list[int] = [step * 10**power for power in range(20) for step in (2, 4, 6, 10)]
    return next(top for top in tops if top >= most)


def stacks(buckets: list[tuple[datetime, dict[RunStatus, int]]]) -> Chart[Stack]:
    top = _round_up(max((sum(counts.values()) for _, counts in buckets), default=0))
    columns = []
    for at, counts in buckets:
        total, parts = 0, []
        for status in sorted(counts, key=lambda status: status != RunStatus.COMPLETED):
            if count := counts[status]:
                total += count
                parts.append((status, count, Bar(100 - 100 * total / top, 100 * count / top)))
        columns.append(Stack(at, total, parts))
    return Chart(top, columns)


def durations(buckets: list[Bucket]) -> Chart[Durations]:
    most = max((bucket.p95_ms or 0 for bucket in buckets), default=0)
    top = next((length for length in _LENGTHS if length >= most), _round_up(most / _DAY_MS) * _DAY_MS)
    columns = []
    for each in buckets:
        heights = [max(100 * ms / top, 1) for ms in (each.p95_ms, each.median_ms) if ms is not None]
        bars = [Bar(100 - height, height) for height in heights]
        columns.append(Durations(each.at, each.median_ms, each.p95_ms, bars))
    return Chart(top, columns)
