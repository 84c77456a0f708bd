"""A step's options, and the attempt that is running."""

import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, Literal, TypedDict

from ..model import codec
from ..model.bounds import MAX_ID, check_text
from ..model.durations import Duration, to_ms
from ..model.errors import OutsideStepError
from ..model.options import Limit, check_count, did_you_mean
from ..model.records import StepInfo
from ..model.settings import Settings
from .definitions import BoundCall, Workflow, name_of
from .importable import check_importable
from .limits import step_limits

log = logging.getLogger("rdurable.workflow")

CURRENT: ContextVar[Callable[[], StepInfo]] = ContextVar("rdurable step")
_warned: set[tuple[str, int]] = set()


def current_step() -> StepInfo:
    """Describe the attempt that is running. Call it in a step body."""
    if info := CURRENT.get(None):
        return info()
    raise OutsideStepError("current_step() works only in a step body, that is, under ctx.step(...).")


class StepOptions(TypedDict, total=False):
    """Options of `ctx.step`, of an undo and of a task."""

    name: str | None
    retries: int
    backoff: Duration
    max_backoff: Duration | None
    jitter: float
    retry_if: Callable[[BaseException], bool] | None
    timeout: Duration | None
    interruptible: bool
    at_most_once: bool
    executor: Literal["process"] | None
    limit: Limit | Sequence[Limit] | None
    limit_key: str | None


class Step:
    """A function and how to attempt it. Durations are milliseconds."""

    retries = 0
    backoff = 1000
    max_backoff: int | None = None
    jitter = 0.0
    retry_if: Callable[[BaseException], bool] | None = None
    timeout: int | None = None
    interruptible = False
    at_most_once = False
    executor: Literal["process"] | None = None
    limit: Limit | Sequence[Limit] | None = None
    limit_key = ""
    limits: tuple[Limit, ...] = ()  # what those two come to
    after_commit = False  # wait until Redis has the run's earlier commands and its abandoned threads end
    keeps_result = True

    def __init__(self, settings: Settings, fn: Callable[..., Any], args: tuple[Any, ...], /, **options: Any):
        if isinstance(fn, Workflow):
            raise TypeError(
                f"{fn.name} is a workflow, not a step's function. Use ctx.child({fn.name}, input)."
            )
        if not callable(fn):
            if isinstance(fn, BoundCall):
                raise TypeError(f"a bound call runs as a child. Use ctx.child({name_of(fn)}.bind(...)).")
            if close := getattr(fn, "close", None):
                close()
            raise TypeError(
                f"a step needs a function, not {fn!r}. Write ctx.step(fn, arg), not ctx.step(fn(arg))."
            )
        self.fn, self.args = fn, args
        self.context = copy_context()  # the variables that the body has set; empty if it set none
        self.type = codec.return_type(fn)
        if options:
            self.configure(options)
            self.retries = _capped(settings, fn, self.retries)
            if self.executor:
                check_importable(fn)

    @classmethod
    def check(cls, options: dict[str, Any]) -> None:
        """Raise what a step with these options would."""
        cls.__new__(cls).configure(options)

    def configure(self, options: dict[str, Any]) -> None:
        for option, value in options.items():
            if option != "type" or value is not None:
                setattr(self, option, _checked(option, value))
        self.limits = step_limits(self.limit, self.limit_key)


def _checked(option: str, value: Any) -> Any:
    match option:
        case "retries":
            return check_count(value, option, 0)
        case "backoff":
            return to_ms(value, option)
        case "max_backoff" | "timeout":
            return None if value is None else to_ms(value, option)
        case "limit_key":
            return "" if value is None else check_text(value, option, MAX_ID)
        case "jitter" if not 0 <= value <= 1:
            raise ValueError(f"jitter is a fraction of the backoff, from 0 to 1, not {value!r}.")
        case "retry_if" if value is not None and (
            not callable(value) or isinstance(value, type) or iscoroutinefunction(value)
        ):
            raise TypeError("retry_if must be a plain function, like lambda e: isinstance(e, OSError).")
        case "executor" if value not in (None, "process"):
            raise ValueError(f'executor must be "process" or None, not {value!r}.')
        case "executor" | "jitter" | "retry_if" | "limit" | "type" | "interruptible" | "at_most_once":
            return value
    raise TypeError(
        f"unknown step option {option!r}.{did_you_mean(option, StepOptions.__annotations__)} "
        "To pass a keyword argument to the function, use functools.partial."
    )


def _capped(settings: Settings, fn: Callable[..., Any], retries: int) -> int:
    most = settings.max_retries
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
