"""Finds the part of a failure that a person needs: the user's own frames, and the line that raised."""

import re
from collections.abc import Iterable

from ..model.records import ErrorInfo, JournalEntry

_FRAME = r'^  File "{path}".*\n(?:    .*\n)*'
_ENGINE_FRAMES = re.compile(
    _FRAME.format(path=r".*/rdurable/(?:model|runtime|worker)/[\w/]+\.py"), re.MULTILINE
)
_POOL_FRAMES = re.compile(_FRAME.format(path=r".*/concurrent/futures/thread\.py"), re.MULTILINE)
_ANY_FRAME = re.compile(_FRAME.format(path=".*"), re.MULTILINE)


def is_caused_by(error: ErrorInfo, step: str) -> bool:
    return error.message.startswith(f'step "{step}" failed')


def cause(error: ErrorInfo, journal: Iterable[JournalEntry]) -> ErrorInfo:
    """A run's error, or that of the step behind it, whose traceback is the one that tells why."""
    return next((entry.error for entry in journal if entry.error and is_caused_by(error, entry.name)), error)


def without_engine(traceback: str) -> str:
    return _POOL_FRAMES.sub("", _ENGINE_FRAMES.sub("", traceback)).rstrip("\n")


def last_frame(traceback: str) -> str:
    """The file, line and source that raised, or "" if only the engine's own code did."""
    frames = _ANY_FRAME.findall(without_engine(traceback))
    return "\n".join(line[2:] for line in frames[-1].splitlines()) if frames else ""
