"""Connects metrics and tracing to the worker's hooks, and keeps their faults away from runs."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from ..model.records import Entry
from ..worker import observers
from ..worker.attempts import Attempt
from ..worker.owned import OwnedRun

log = logging.getLogger("rdurable.telemetry")


class Part(observers.Observer):
    """What one library makes of a pass."""

    def ended(self, outcome: str, error: str | None) -> None:
        """Redis has accepted the generation's ending. `error` is as stored."""


Maker = Callable[[OwnedRun, list[Entry]], Part]
_makers: dict[str, Maker] = {}


def switch(name: str, maker: Maker | None) -> None:
    """Turn a part on or off, for the passes that begin from now on."""
    if maker:
        _makers[name] = maker
    else:
        _makers.pop(name, None)
    observers.observe = partial(_observe, list(_makers.values())) if _makers else None


def _observe(makers: list[Maker], run: OwnedRun, entries: list[Entry]) -> observers.Observer | None:
    assert run.execution
    if "hidden" in run.execution.record:
        return None
    return _Relay([part for make in makers if (part := _guarded(make, run, entries))])


def _guarded(fn: Callable[..., Any], *args: Any) -> Any:
    try:
        return fn(*args)
    except Exception:  # samplers and span processors are the application's code
        log.exception("telemetry failed, and the run goes on without it")


class _Relay(observers.Observer):
    def __init__(self, parts: list[Part]) -> None:
        self._parts = parts

    def _tell(self, hook: str, *args: Any) -> None:
        for part in self._parts:
            _guarded(getattr(part, hook), *args)

    def received(self, entry: Entry) -> None:
        self._tell("received", entry)

    def advanced(self, run: OwnedRun) -> None:
        self._tell("advanced", run)
        assert run.execution
        match run.execution.commands[-1:]:
            case [["finish", outcome, text, *_]]:
                error = None if outcome == "completed" else text
            case [["continue_as_new", *_]]:
                outcome, error = "continued", None
            case _:
                return
        # If this worker dies or has lost the run, another reaches the same ending and reports it.
        run._committed().add_done_callback(lambda _: self._tell("ended", outcome, error))

    def attempt_began(self, attempt: Attempt) -> None:
        self._tell("attempt_began", attempt)

    def attempt_ended(self, attempt: Attempt, command: list[Any] | None) -> None:
        self._tell("attempt_ended", attempt, command)


def attempt_outcome(command: list[Any] | None) -> str:
    return str(command[2]).lower() if command else "interrupted"
