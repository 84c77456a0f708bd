"""Every error that rdurable raises, and the record kept of anyone's."""

import json
from collections.abc import Callable
from traceback import format_exception
from typing import Any, NamedTuple

from .durations import Duration, format_duration, to_ms

_MAX_MESSAGE = 8_000
_MAX_TRACEBACK = 32_000
_MAX_DETAILS = 64_000
# Within what the codec accepts, so that a record can always be stored.
_MAX_DETAILS_NESTING = 50
_MAX_DETAILS_DIGITS = 4_000


class RDurableError(Exception):
    """The root of all of rdurable's errors."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls the constructor with `args`, which holds only the message.
        return _rebuild, (type(self), self.args), self.__dict__


def _rebuild(cls: type[RDurableError], args: tuple[Any, ...]) -> RDurableError:
    error = cls.__new__(cls)
    error.args = args
    return error


class StoreUnavailableError(RDurableError):
    """Redis could not be reached within `request_timeout`."""


class StoreFullError(RDurableError):
    """Redis is out of memory and refused the write."""


class StoreFormatError(RDurableError):
    """The namespace holds data in a format that this release cannot read."""


class LimitExceededError(RDurableError, ValueError):
    """An input is past a stated limit."""


class SerializationError(RDurableError):
    """A value would not survive being stored as JSON."""


class PayloadError(RDurableError):
    """A stored value does not fit the type it is read as."""


class PayloadUnavailableError(RDurableError):
    """A stored value cannot be read for want of a key or a blob. A listing shows `summary` in its place."""

    def __init__(self, message: str, summary: str = "unavailable") -> None:
        super().__init__(message)
        self.summary = summary


class DuplicateStepError(RDurableError):
    """A journal name was used twice in one generation."""


class NestedStepError(RDurableError):
    """A step body called the workflow's context."""


class OutsideStepError(RDurableError):
    """A workflow body awaited I/O that belongs in a step."""


class ReplayMismatchError(RDurableError):
    """The workflow's code no longer agrees with the run's journal."""


class BudgetExceededError(RDurableError):
    """Starting this child would overspend the run's budget."""


class SignalTimeoutError(RDurableError, TimeoutError):
    """A wait reached its deadline."""


class RunNotFoundError(RDurableError):
    """No run has this id: it never existed, was deleted, or outlived its retention."""


class RunConflictError(RDurableError):
    """The run id is taken by a run of another workflow, or by any run under `if_exists="error"`."""


class RunClosedError(RDurableError):
    """The run has already ended."""


class RunStateError(RDurableError):
    """The operation does not fit the run's state."""


class CursorExpiredError(RDurableError):
    """A stream cannot be read from this cursor: what follows it was trimmed away, or it is another's."""


class WaitNotFoundError(RDurableError):
    """The run has no such open wait."""


class NonRetryableError(RDurableError):
    """Raise in a step to fail it without further attempts. `details` reach `StepError.details`."""

    def __init__(self, message: str, details: Any = None) -> None:
        super().__init__(message)
        self.message = message
        self.details = details


class RetryAfter(RDurableError):
    """Raise in a step to choose the delay before its next attempt."""

    def __init__(self, duration: Duration, message: str = "") -> None:
        self.delay_ms = to_ms(duration, "RetryAfter")
        super().__init__(message or f"retry after {format_duration(self.delay_ms)}")
        self.duration = duration
        self.message = message


class StepError(RDurableError):
    """A step failed for good. It looks the same on the first pass and on every replay."""

    def __init__(
        self,
        step: str,
        error_type: str,
        message: str,
        details: Any = None,
        traceback: str = "",
        attempts: int = 1,
    ) -> None:
        tries = f" after {attempts} attempts" if attempts > 1 else ""
        super().__init__(f'step "{step}" failed{tries}: {_cause(error_type, message)}')
        self.step = step
        self.error_type = error_type
        self.message = message
        self.details = details
        self.traceback = traceback
        self.attempts = attempts


class ChildError(RDurableError):
    """A child run failed or was cancelled. `cause_type` is the class of the root cause within it."""

    def __init__(
        self,
        run_id: str,
        error_type: str,
        message: str,
        cancelled: bool = False,
        *,
        cause_type: str | None = None,
    ) -> None:
        ending = _cause("was cancelled", message) if cancelled else f"failed: {_cause(error_type, message)}"
        super().__init__(f"child run {run_id} {ending}")
        self.run_id = run_id
        self.error_type = error_type
        self.message = message
        self.cancelled = cancelled
        self.cause_type = cause_type or error_type


class MapError(RDurableError):
    """Some items of a map failed. `failures` and `results` are both indexed by input position."""

    def __init__(self, failures: dict[int, Exception], results: list[Any]) -> None:
        shown = "".join(f"; item {i}: {_text(str, failures[i], 500)}" for i in sorted(failures)[:3])
        more = f"; and {len(failures) - 3} more" if len(failures) > 3 else ""
        super().__init__(f"{len(failures)} of {len(results)} items failed{shown}{more}")
        self.failures = failures
        self.results = results


class RunFailedError(RDurableError):
    """The awaited run failed."""

    def __init__(self, run_id: str, error_type: str, message: str, traceback: str = "") -> None:
        super().__init__(f"run {run_id} failed: {_cause(error_type, message)}")
        self.run_id = run_id
        self.error_type = error_type
        self.message = message
        self.traceback = traceback


class RunCancelledError(RDurableError):
    """The awaited run was cancelled."""

    def __init__(self, run_id: str, reason: str = "") -> None:
        super().__init__(_cause(f"run {run_id} was cancelled", reason))
        self.run_id = run_id
        self.reason = reason


class UpdateRejectedError(RDurableError):
    """The workflow's validator refused the update. The run is untouched."""

    def __init__(self, reason: str) -> None:
        super().__init__(_cause("update rejected", reason))
        self.reason = reason


class RequestFailedError(RDurableError):
    """The run answered a request with `fail`, or its value did not fit. The run goes on."""

    def __init__(self, reason: str) -> None:
        super().__init__(_cause("request failed", reason))
        self.reason = reason


class EntityError(RDurableError):
    """An entity's operation raised. The entity's state is unchanged."""

    def __init__(self, error_type: str, message: str) -> None:
        super().__init__(f"entity operation failed: {_cause(error_type, message)}")
        self.error_type = error_type
        self.message = message


def _cause(head: str, message: str) -> str:
    return f"{head}: {message}" if message else head


class RootCause(NamedTuple):
    type: str  # the class's name, as it was raised in the step or the child
    error: BaseException  # what the workflow got for it


def root_cause(exc: BaseException) -> RootCause:
    """Follow each group's first member, a map's first failure and each `raise ... from` to its end."""
    visited = set()
    while id(exc) not in visited:
        visited.add(id(exc))
        if isinstance(exc, BaseExceptionGroup):
            exc = exc.exceptions[0]
        elif type(exc) is MapError and exc.failures:
            exc = exc.failures[min(exc.failures)]
        elif isinstance(exc.__cause__, Exception):  # not the cancellation behind a TimeoutError
            exc = exc.__cause__
    field = "cause_type" if isinstance(exc, ChildError) else "error_type"
    name = getattr(exc, field, None) if isinstance(exc, RDurableError) else None
    return RootCause(_text(str, name or type(exc).__name__, _MAX_MESSAGE), exc)


def _message(exc: BaseException) -> str:
    """A group's own message says nothing of what went wrong, so give its first member's."""
    if not isinstance(exc, BaseExceptionGroup):
        return str(exc)
    first, *others = _members(exc)
    text = (
        str(first) if isinstance(first, StepError | ChildError) else _cause(type(first).__name__, str(first))
    )
    return f"{text} (and {len(others):,} more)" if others else text


def _members(exc: BaseException) -> list[BaseException]:
    if isinstance(exc, BaseExceptionGroup):
        return [each for member in exc.exceptions for each in _members(member)]
    return [exc]


def describe(exc: BaseException) -> dict[str, Any]:
    """Give a bounded record of `exc` that is safe as JSON and as UTF-8, whatever `exc` holds."""
    record = {
        "type": _text(str, type(exc).__name__, _MAX_MESSAGE),
        "message": _text(_message, exc, _MAX_MESSAGE),
        "traceback": _text(lambda e: "".join(format_exception(e)), exc, _MAX_TRACEBACK, keep_end=True),
    }
    # A subclass may skip our constructor.
    if isinstance(exc, NonRetryableError) and getattr(exc, "details", None) is not None:
        record["details"] = _details(exc.details)
    return record


def _text(render: Callable[[Any], str], value: Any, limit: int, keep_end: bool = False) -> str:
    try:
        text = render(value)
    except Exception:
        text = f"<unprintable {type(value).__name__}>"
    data = text.replace("\0", "\\x00").encode(errors="backslashreplace")
    if len(data) > limit:
        data = b"..." + data[3 - limit :] if keep_end else data[: limit - 3] + b"..."
    return data.decode(errors="ignore")  # the cut may split a character


def _details(details: Any) -> Any:
    try:
        data = json.dumps(details, allow_nan=False, ensure_ascii=False, default=repr).encode()
        if len(data) <= _MAX_DETAILS:
            plain = json.loads(data, parse_int=lambda n: int(n) if len(n) <= _MAX_DETAILS_DIGITS else n)
            if _depth(plain) <= _MAX_DETAILS_NESTING:
                return plain
    except Exception:
        pass
    return _text(repr, details, _MAX_MESSAGE)


def _depth(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0
