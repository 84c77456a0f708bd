"""Reads a step's attempts out of its entry, as lua/lib/attempts.lua records them."""

from ..model.durations import to_datetime
from ..model.records import AttemptInfo
from ..protocol.records import Entry


def attempt_history(entry: Entry) -> tuple[AttemptInfo, ...]:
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


def _latest(entry: Entry) -> AttemptInfo | None:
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
