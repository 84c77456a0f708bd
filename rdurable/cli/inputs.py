"""JSON, durations and moments, as people type and save them."""

import json
import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from ..model.bounds import MAX_DIGITS, MAX_NESTING
from ..model.durations import moment_ms, to_ms
from .output import note

_SLACK = 16  # UTF-16 and indentation make a file larger than the compact JSON that the limit is about
_MOMENT = '"2030-01-31 08:00 UTC", "2030-01-31 08:00 Europe/Paris" or "2030-01-31T08:00+01:00"'


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C end a read from the terminal. Under asyncio it would only cancel the next `await`."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def read_json(argument: str | None, max_bytes: int) -> Any:
    """Read an argument that is JSON, @file or - for standard input."""
    if argument is None:
        return None
    most, hint = _SLACK * max_bytes, ""
    if argument == "-":
        if typed := sys.stdin.isatty():
            note("Type the JSON, then Ctrl-D on a line of its own.")
        with interruptible() if typed else nullcontext():
            source, data = "standard input", sys.stdin.buffer.read(most + 1)
    elif argument.startswith("@"):
        source = argument[1:]
        try:
            with Path(os.path.expanduser(source)).open("rb") as file:
                data = file.read(most + 1)
        except OSError as error:
            raise ValueError(f"cannot read {source!r}: {error.strerror}.") from None
    else:
        source, data = "the argument", os.fsencode(argument)
        hint = """ Quote JSON for the shell, as in '{"id": 42}' or '"some text"', or pass @file."""
        if os.path.isfile(argument):
            hint = f" To read that file, write @{argument}."
    if len(data) > most:
        raise ValueError(f"{source} is far over the {max_bytes:,} bytes of the max_payload_bytes setting.")
    try:
        return json.loads(data, object_pairs_hook=_object, parse_constant=_constant, parse_int=_integer)
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise ValueError(f"{source} is empty. For no value, leave it out or pass null.") from None
        near = error.doc[error.pos :][:20].partition("\n")[0].strip()
        problem = f"line {error.lineno}, column {error.colno}: {error.msg.removesuffix(' at')}"
        problem += f" near {near!r}" if near else ""
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"line {line} is not UTF-8 or UTF-16. Save it as UTF-8"
    except RecursionError:
        problem = f"it is nested over {MAX_NESTING} levels deep"
    except ValueError as error:
        problem = str(error)
    raise ValueError(f"{source} is not valid JSON: {problem}.{hint}")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made: dict[str, Any] = {}
    for key, value in pairs:
        if key in made:
            raise ValueError(f"an object has the key {key[:100]!r} twice. Keep one")
        made[key] = value
    return made


def _constant(name: str) -> None:
    raise ValueError(f"it has no {name}. Write null")


def _integer(digits: str) -> int:
    if len(digits.lstrip("-")) > MAX_DIGITS:
        raise ValueError(f"a number has over {MAX_DIGITS:,} digits. Send it as text")
    return int(digits)


def read_duration(value: str | None, flag: str) -> str | None:
    """Check a duration here, so that the error names the flag."""
    if value is not None:
        to_ms(value, flag)
    return value


def read_moment(value: str | None, flag: str, ahead: bool = False) -> int | None:
    """Give epoch milliseconds. A duration counts back from now, or forward with `ahead`."""
    if value is None:
        return None
    value = " ".join(value.split())
    if re.fullmatch(r"[0-9]{9,18}", value):
        return moment_ms(int(value), flag)
    if value.lower() == "now":
        value = "0s"
    if found := re.fullmatch(r"(?i)(in )?([0-9.]+ ?[a-z][a-z0-9. ]*?)( ago)?", value):
        forward = bool(found[1]) or (ahead and not found[3])
        return int(time.time() * 1000) + to_ms(found[2], flag) * (1 if forward else -1)
    if re.match(r"[0-9]{1,2}([/.-])[0-9]{1,2}\1[0-9]{2}", value):
        raise ValueError(f"{flag} {value!r} could have the day or the month first. Write it like {_MOMENT}.")
    stamp, zone = (
        found.groups() if (found := re.fullmatch(r"(.+) ([A-Za-z][\w/+-]*)", value)) else (value, "")
    )
    try:
        moment = datetime.fromisoformat(re.sub(r" (?=[+-])", "", stamp.upper()))
    except ValueError:
        raise ValueError(f'{flag} {value!r} is not a date and time. Write "2h", {_MOMENT}.') from None
    if bool(zone) == bool(moment.tzinfo):
        problem = "two time zones" if zone else "no time zone, and yours may not be the workers'"
        raise ValueError(f"{flag} {value!r} has {problem}. Write it like {_MOMENT}.")
    return moment_ms(_in_zone(moment, zone, f"{flag} {value!r}") if zone else moment, flag)


def _in_zone(moment: datetime, zone: str, what: str) -> datetime:
    if zone.upper() in ("UTC", "GMT", "Z"):
        return datetime.fromisoformat(f"{moment}Z")
    # Abbreviations are left out: IST and CST each mean several zones.
    names = {name.lower(): name for name in available_timezones() if "/" in name}
    if zone.lower() not in names:
        raise ValueError(f"{what} has an unknown or ambiguous time zone. Write it like {_MOMENT}.")
    moment = moment.replace(tzinfo=ZoneInfo(names[zone.lower()]))
    if moment.utcoffset() != moment.replace(fold=1).utcoffset():
        raise ValueError(f"{what} is skipped or repeated by a clock change. Write {moment.isoformat()!r}.")
    return moment
