"""Durations and moments as users write them, turned into whole milliseconds.

Fractions of a millisecond round up, so that nothing wakes early and a tiny timeout is not a poll.
"""

import math
import re
import reprlib
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Literal, TypeAlias

Duration: TypeAlias = timedelta | str | Literal[0]
Moment: TypeAlias = datetime | int
Timeout: TypeAlias = Duration | datetime  # how long a wait lasts, or its deadline

_DAY = 86_400_000
_UNITS = {
    name: ms
    for names, ms in [
        ("ms millisecond milliseconds", 1),
        ("s sec secs second seconds", 1_000),
        ("m min mins minute minutes", 60_000),
        ("h hr hrs hour hours", 3_600_000),
        ("d day days", _DAY),
        ("w week weeks", 7 * _DAY),
    ]
    for name in names.split()
}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?|\.[0-9]+"
_PART = re.compile(rf"({_NUMBER})\s*([^\W\d_]+)\s*")
_MAX_TEXT = 100
_MAX_DURATION = 365_250 * _DAY

_MS = timedelta(milliseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_MOMENT = (datetime(9999, 1, 1, tzinfo=UTC) - _EPOCH) // _MS
# As milliseconds this is March 1973 and as seconds the year 5138, so anything less is seconds.
_MIN_EPOCH_MS = 10**11


def parse_duration(value: Duration | int) -> int:
    """Give the milliseconds in a `timedelta`, text such as "1h30m", or an `int` of milliseconds."""
    if isinstance(value, int) and not isinstance(value, bool):
        return _in_range(value, "")
    return to_ms(value, "")


def to_ms(value: object, what: str) -> int:
    """Like `parse_duration`, but a number other than 0 needs its unit. `what` names the option."""
    if isinstance(value, str):
        return _parse(value, what)
    if isinstance(value, timedelta):
        return _in_range(-1 if value.days < 0 else _ceil_ms(value), what)
    if isinstance(value, int | float) and not isinstance(value, bool):
        if isinstance(value, int) and value == 0:
            return 0
        if isinstance(value, int) or math.isfinite(value):
            _in_range(math.floor(value), what)
            raise _needs_unit(f"{value:f}".rstrip("0").rstrip("."), what)
    raise _invalid(f"{reprlib.repr(value)} is not a timedelta or text", what, 'Write it like "30s".')


def expiry_ms(value: object, what: str) -> int | None:
    """Like `to_ms`, and "forever" gives None."""
    if isinstance(value, str) and value.strip().lower() == "forever":
        return None
    return to_ms(value, what)


@lru_cache(maxsize=1024)
def _parse(original: str, what: str) -> int:
    text = original.strip().lower()
    shown = reprlib.repr(original)
    if len(text) > _MAX_TEXT:
        raise _invalid(f"{shown} is over {_MAX_TEXT} characters", what, 'Write it like "1h30m".')
    if re.fullmatch(_NUMBER, text):
        if float(text):
            raise _needs_unit(text, what)
        return 0
    if text.startswith("-"):
        raise _invalid(f"{shown} is negative", what, "Use 0 or more.")
    if text == "forever":
        raise _invalid('"forever" only switches off an expiry setting', what, "Give a length of time.")
    if not text or _PART.sub("", text):
        raise _invalid(shown, what, 'Write a number and a unit, like "30s", "1.5h" or "1h30m".')
    total = Fraction()
    for number, unit in _PART.findall(text):
        if unit not in _UNITS:
            raise ValueError(
                f"unknown duration unit: {unit!r} in {shown}{_for(what)}. Use ms, s, m, h, d or w."
            )
        total += Fraction(number) * _UNITS[unit]
    return _in_range(math.ceil(total), what)


def _ceil_ms(delta: timedelta) -> int:
    return delta // _MS + bool(delta % _MS)


def _in_range(ms: int, what: str) -> int:
    if ms < 0:
        raise _invalid("it is negative", what, "Use 0 or more.")
    if ms > _MAX_DURATION:
        raise _invalid("it is over 1000 years", what, "Use a shorter one.")
    return ms


def _needs_unit(number: str, what: str) -> ValueError:
    return _invalid(f"{number} has no unit", what, f'Write "{number}s" or "{number}ms".')


def _invalid(problem: str, what: str, fix: str) -> ValueError:
    return ValueError(f"invalid duration: {problem}{_for(what)}. {fix}")


def _for(what: str) -> str:
    return f" (given for {what})" if what else ""


def moment_ms(value: object, what: str) -> int:
    """Give the epoch milliseconds of an aware `datetime` (0 if before 1970) or of such a number."""
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ValueError(
                f"invalid moment: {value.isoformat()} has no time zone{_for(what)}. "
                "Pass tzinfo=, or use datetime.now(UTC)."
            )
        ms = max(0, _ceil_ms(value - _EPOCH))
    elif isinstance(value, int) and not isinstance(value, bool):
        if value < 0:
            raise ValueError(f"invalid moment: it is negative{_for(what)}. Pass epoch milliseconds.")
        if 0 < value < _MIN_EPOCH_MS:
            raise ValueError(
                f"invalid moment: {value} looks like epoch seconds{_for(what)}. "
                f"Pass milliseconds ({value * 1000}) or an aware datetime."
            )
        ms = value
    else:
        raise ValueError(
            f"invalid moment: {reprlib.repr(value)}{_for(what)}. "
            "Pass an aware datetime or an int of epoch milliseconds."
        )
    if ms >= _MAX_MOMENT:
        raise ValueError(
            f"invalid moment: it is in the year 9999 or later{_for(what)}. "
            "Pass an earlier datetime, or epoch milliseconds."
        )
    return ms


def format_duration(ms: int) -> str:
    """Spell milliseconds as `parse_duration` reads them: "1h30m". Time already overdue is "0s"."""
    text, rest = "", max(0, ms)
    for unit in ("d", "h", "m", "s", "ms"):
        count, rest = divmod(rest, _UNITS[unit])
        if count:
            text += f"{count}{unit}"
    return text or "0s"


def to_datetime(ms: int) -> datetime:
    """Give the aware UTC datetime at these epoch milliseconds."""
    return _EPOCH + ms * _MS
