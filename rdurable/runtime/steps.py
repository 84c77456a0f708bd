"""A step's options, and what workflow code sees of its outcome."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypedDict

from ..model import codec
from ..model.durations import Duration, to_ms
from ..model.errors import OutsideStepError, PayloadError, SerializationError, StepError
from ..model.limits import MAX_ID, check_text
from ..model.options import Limit, check_count
from ..model.records import StepInfo
from .execution import CUT, Call, Execution

log = logging.getLogger("rdurable.workflow")

CURRENT: ContextVar[Callable[[], StepInfo]] = ContextVar("rdurable step")
_warned: set[tuple[str, int]] = set()


def current_step() -> StepInfo:
    """Describe the attempt that is running. Call it in a step body."""
    if info := CURRENT.get(None):
        return info()
    raise OutsideStepError("current_step() works only in a step body, that is, under ctx.step(...).")


class StepOptions(TypedDict, total=False):
    name: str | None
    retries: int
    backoff: Duration
    max_backoff: Duration | None
    jitter: float
    retry_if: Callable[[BaseException], bool] | None
    timeout: Duration | None
    interruptible: bool
    at_most_once: bool
    limit: Limit | None
    limit_key: str | None


class Step:
    """A function and how to attempt it. Durations are milliseconds."""

    __slots__ = (
        "after_commit", "args", "at_most_once", "backoff", "fn", "interruptible", "jitter", "keeps_result",
        "limit", "limit_key", "max_backoff", "retries", "retry_if", "timeout", "type",
    )  # fmt: skip

    def __init__(
        self,
        run: Execution,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        /,
        *,
        retries: int = 0,
        backoff: Duration = "1s",
        max_backoff: Duration | None = None,
        jitter: float = 0.0,
        retry_if: Callable[[BaseException], bool] | None = None,
        timeout: Duration | None = None,
        type: Any = None,
        interruptible: bool = False,
        at_most_once: bool = False,
        limit: Limit | None = None,
        limit_key: str | None = None,
        **unknown: Any,
    ) -> None:
        if not callable(fn):
            if close := getattr(fn, "close", None):
                close()
            raise TypeError(
                f"a step needs a function, not {fn!r}. Write ctx.step(fn, arg), not ctx.step(fn(arg))."
            )
        if unknown:
            raise TypeError(
                f"unknown step option {next(iter(unknown))!r}. To pass a keyword argument to the function, "
                "use functools.partial."
            )
        self.fn, self.args, self.retry_if = fn, args, retry_if
        self.type = codec.return_type(fn) if type is None else type
        self.retries = retries and _capped(run, fn, check_count(retries, "retries", 0))
        self.backoff = to_ms(backoff, "backoff")
        self.max_backoff = None if max_backoff is None else to_ms(max_backoff, "max_backoff")
        self.timeout = None if timeout is None else to_ms(timeout, "timeout")
        if not 0 <= jitter <= 1:
            raise ValueError(f"jitter is a fraction of the backoff, from 0 to 1, not {jitter!r}.")
        self.jitter, self.interruptible, self.at_most_once = jitter, interruptible, at_most_once
        if (limit is not None or limit_key is not None) and not isinstance(limit, Limit):
            raise TypeError(
                'limit must be a Limit, like Limit("api", concurrency=5), and limit_key needs one.'
            )
        self.limit = limit
        self.limit_key = "" if limit_key is None else check_text(limit_key, "limit_key", MAX_ID)
        # Wait until Redis has the run's earlier commands, and its abandoned threads have ended.
        self.after_commit = False
        self.keeps_result = True


def _capped(run: Execution, fn: Callable[..., Any], retries: int) -> int:
    most = run.settings.max_retries
    if retries > most and (key := (stem(fn), retries)) not in _warned:
        _warned.add(key)
        log.warning("step %s asks for %d retries, but the max_retries setting allows %d", *key, most)
    return min(retries, most)


def stem(fn: Any) -> str:
    """What a step is named after. Journals hold these names, so the rule must never change."""
    while isinstance(fn, partial):
        fn = fn.func
    name: str = getattr(fn, "__name__", None) or type(fn).__name__
    return name.strip("<>")


class _UnstorableResult(StepError, SerializationError):
    """Caught as either."""


_UnstorableResult.__name__ = _UnstorableResult.__qualname__ = "SerializationError"


async def perform(run: Execution, name: str, step: Step) -> Any:
    entry = await run.outcome(Call(name, "step", step=step))
    if entry["status"] == "COMPLETED":
        run.last_step = name
        try:
            return codec.decode(entry["output"], step.type) if step.keeps_result else None
        except PayloadError as misfit:
            run.pause(PayloadError(f'the recorded result of step "{name}" no longer fits its type: {misfit}'))
            return await run.never()
    cause = codec.decode(entry["error"])
    kind = _UnstorableResult if cause["type"] == "SerializationError" else StepError
    error = kind(
        name, cause["type"], cause["message"], cause.get("details"), cause["traceback"], entry["attempts"]
    )
    error.__dict__[CUT] = entry["n"]
    raise error
