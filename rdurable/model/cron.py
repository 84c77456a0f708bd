"""`Cron`, and the ticks of a schedule as Redis stores it."""

import heapq
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from difflib import get_close_matches
from itertools import tee
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from .bounds import MAX_ID, MAX_NAME, check_text
from .durations import Duration, to_datetime, to_ms

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LEAST_CATCH_UP = 1000  # every timer fires a little late, and that is no outage


@dataclass(frozen=True)
class Cron:
    """When a workflow starts by itself: one run per tick, however many workers there are."""

    expression: str
    tz: str = "UTC"
    overlap: Literal["skip", "allow"] = "skip"
    catch_up: Duration = "1h"
    spec: dict[str, Any] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.overlap not in ("skip", "allow"):
            raise ValueError(f'overlap must be "skip" or "allow", not {self.overlap!r}.')
        spec = {
            "expression": " ".join(check_text(self.expression, "a cron expression", MAX_ID).split()),
            "tz": check_text(self.tz, "tz", MAX_NAME).strip(),
            "overlap": self.overlap,
            "catch_up": max(to_ms(self.catch_up, "catch_up"), _LEAST_CATCH_UP),
        }
        try:
            problem = None if next(ticks(spec, 0), None) else "no date matches it"
        except CronSimError as error:
            problem = str(error).lower()
        if problem:
            raise ValueError(
                f"invalid cron expression {reprlib.repr(self.expression)}: {problem}. "
                'Write minute, hour, day of month, month and day of week, like "30 8 * * MON-FRI".'
            )
        object.__setattr__(self, "spec", spec)


def ticks(rule: dict[str, Any], after: int) -> Iterator[int]:
    """The ticks that are later than `after`, in order. All are epoch milliseconds."""
    expression = _NICKNAMES.get(rule["expression"].lower(), rule["expression"])
    start = to_datetime(after).astimezone(zone(rule["tz"]))
    fields = expression.split()
    # As in Debian's cron, a job at set times fires once for each, even if the clock skips or repeats it.
    at_set_times = len(fields) == 5 and not any(part.startswith("*") for part in fields[:2])
    for moment in CronSim(expression, start) if at_set_times else _by_the_clock(expression, start):
        # Both can give a moment that is past, as when `after` is in the hour that autumn repeats.
        if (tick := int(moment.timestamp()) * 1000) > after:
            after = tick
            yield tick


def _by_the_clock(expression: str, start: datetime) -> Iterator[datetime]:
    """Each moment at which the clock of `start`'s zone matches, from `start` or a little before it.

    Given the zone, cronsim would move by whole hours, and miss ticks where a change is not of or on the hour.
    """

    def existing(readings: Iterator[datetime], fold: int) -> Iterator[datetime]:
        last = start
        for reading in readings:
            moment = reading.replace(tzinfo=start.tzinfo, fold=fold).astimezone(UTC)
            if moment.astimezone(start.tzinfo).replace(tzinfo=None) == reading:
                yield (last := moment)
            elif moment.year > last.year + 50:  # it matches only times that spring skips
                return

    # In the first pass of a repeated hour, readings that are past will come again.
    set_back = timedelta(seconds=start.replace(fold=1).timestamp() - start.timestamp())
    first_pass, second_pass = tee(CronSim(expression, start.replace(tzinfo=None) - set_back))
    return heapq.merge(existing(first_pass, 0), existing(second_pass, 1))


def zone(name: str) -> tzinfo:
    if name.upper() == "UTC":  # needs no time zone database
        return UTC
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        known = {each.lower(): each for each in available_timezones()}
    if not known:
        raise ValueError(f"time zone {name!r} needs a time zone database: pip install tzdata.")
    near = get_close_matches(name.lower(), known, 1)
    hint = f'Did you mean "{known[near[0]]}"?' if near else 'Use an IANA name, like "America/New_York".'
    raise ValueError(f"unknown time zone {name!r}. {hint}")
