"""Tells a failure that keeps coming back from one that has passed."""

import time
from collections import deque

_TIMES = 3
_WITHIN = 60  # seconds


class Trouble:
    """The recent failures of one thing. `report` may be called from any thread."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._times: deque[float] = deque(maxlen=_TIMES)
        self._cause = ""
        self._until = 0.0
        self._told_at = -float(_WITHIN)

    def note(self, cause: str) -> bool:
        """Count a failure. Gives True if it is time to say so, which is at most once a minute."""
        now = time.monotonic()
        self._times.append(now)
        self._cause = cause
        if len(self._times) < _TIMES or now - self._times[0] > _WITHIN:
            return False
        self._until = now + _WITHIN
        if now - self._told_at < _WITHIN:
            return False
        self._told_at = now
        return True

    def clear(self) -> None:
        self._times.clear()
        self._until = 0.0

    def report(self) -> str | None:
        """The end of a sentence about the worker, or None if all is well."""
        return f"keeps {self._what}: {self._cause}" if time.monotonic() < self._until else None
