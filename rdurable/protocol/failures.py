"""Why a run failed: the class of its root cause, and the entry that raised that.

A worker puts both in the record, where they stay in clear. The first release kept only the error's type,
message and traceback, so for its runs they are read from those, by that release's wording.
"""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from pydantic_core import from_json

from .records import Record

_CAUSED = "\n\nThe above exception was the direct cause of the following exception:\n\n"
_HANDLING = "\n\nDuring handling of the above exception, another exception occurred:\n\n"
_FIRST_MEMBER = re.compile(r"^  \+-\+-+ 1 -+\n(.*?)(?:^    \+--|\Z)", re.MULTILINE | re.DOTALL)
_RAISED = re.compile(r"^(?:[\w.<>]+\.)?(\w+)(?:: (.*)|$)", re.MULTILINE)

_STEP = re.compile(r'step "(.*?)" failed(?: after \d+ attempts)?: (\w+)', re.DOTALL)
_CHILD = re.compile(r"child run (.*?) (?:failed: (\w+)(?:: (.*))?|was cancelled)", re.DOTALL)
_MAP = re.compile(r"\d+ of \d+ items failed; item \d+: (.*)", re.DOTALL)
_WAIT = re.compile(r'"(.*?)" of run .*? (timed out\.|got a bad payload)', re.DOTALL)
_NAMING_AN_ENTRY = {
    "StepError", "SerializationError", "ChildError", "MapError", "SignalTimeoutError", "PayloadError",
}  # fmt: skip
_DEEPEST = 100  # levels of children, which one message can hold many more of than Python's stack


class Failure(NamedTuple):
    cause_type: str
    step: str | None


def failure_of(record: Record, error: str | None) -> Failure | None:
    """`error` is the run's, as JSON. It need not be opened. A run that has not failed gives None."""
    if record.get("ended") != "failed":
        return None
    stored = record.get("failure")
    if stored and stored.get("retried") == record.get("retried"):
        return Failure(stored["cause_type"], stored.get("step"))
    return read_failure(record["id"], from_json(error or "{}"))


def read_failure(run_id: str, error: dict[str, Any]) -> Failure:
    """The failure that a run's error tells of."""
    if "cause_type" in error:
        return Failure(error["cause_type"], error.get("failed_step"))
    kind, message = error.get("type", "unknown"), error.get("message", "")
    traceback = error.get("traceback", "")
    if _CAUSED in traceback or _FIRST_MEMBER.search(traceback):
        kind, message = _root_of(traceback) or (kind, message)
    return _from_message(run_id, kind, message, 0)


def _root_of(traceback: str) -> tuple[str, str] | None:
    """The class and the message of the exception that `root_cause` would have given."""
    for part in traceback.rpartition(_HANDLING)[2].split(_CAUSED):
        if member := _FIRST_MEMBER.search(part):
            return _root_of(re.sub(r"(?m)^    \| ?|^  ", "", member[1]))
        raised = _RAISED.search(part)
        if raised and raised[1] != "CancelledError":
            return raised[1], raised[2] or ""
    return None


def _from_message(run_id: str, kind: str, message: str, depth: int) -> Failure:
    if kind not in _NAMING_AN_ENTRY or depth > _DEEPEST:
        return Failure(kind, None)
    if item := _MAP.match(message):
        message = item[1]
    if step := _STEP.match(message):
        return Failure(step[2], step[1])
    if child := _CHILD.match(message):
        inside = _from_message(child[1], child[2] or "RunCancelledError", child[3] or "", depth + 1)
        return Failure(inside.cause_type, _entry_of_child(run_id, child[1]))
    if wait := _WAIT.match(message):
        return Failure("SignalTimeoutError" if wait[2] == "timed out." else kind, wait[1])
    return Failure(kind, None)


def _entry_of_child(run_id: str, child_id: str) -> str | None:
    """Unless the code chose the child's id, that is `<parent>/<entry>`, perhaps with a suffix."""
    parent, _, name = child_id.rpartition("/")
    return unquote(name.partition("~")[0]) if parent == run_id else None
