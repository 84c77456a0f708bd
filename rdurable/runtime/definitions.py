"""A workflow's code and options, and the encoding of its input."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    NoReturn,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    overload,
)

from ..model import codec
from ..model.bounds import MAX_ID, MAX_NAME, check_text
from ..model.codec.notes import GIVEN_NONE
from ..model.cron import Cron
from ..model.durations import Duration, expiry_ms
from ..model.errors import PayloadError
from ..model.forms import NO_INPUT
from ..model.options import Batch, Budget, Debounce, budget_spec, check_count, did_you_mean, present
from ..protocol.records import StartSpec

In = TypeVar("In")
Out = TypeVar("Out")
Result = TypeVar("Result", covariant=True)


class WorkflowOptions(TypedDict, total=False):
    """Options of `@rdurable.workflow` and `@rdurable.task`."""

    name: str | None
    version: int
    queue: str
    budget: Budget | None
    retention: Duration | None
    on_error: Literal["fail", "pause"]
    on_event: Iterable[str]
    event_batch: Debounce | Batch | None
    updates: Mapping[str, Callable[[Any], object] | None] | None
    schedule: Cron | None


class Workflow(Generic[In, Out]):
    """A workflow's code and options. It is bound to no engine.

    `name`, `version` and `queue` are public. The other attributes are for the engine, and may change.
    """

    entity: type[Any] | None = None  # the model whose operations it serves

    def __init__(
        self,
        fn: Callable[..., Awaitable[Out]],
        *,
        name: str | None = None,
        version: int = 1,
        queue: str = "default",
        budget: Budget | None = None,
        retention: Duration | None = None,
        on_error: Literal["fail", "pause"] = "fail",
        on_event: Iterable[str] = (),
        event_batch: Debounce | Batch | None = None,
        updates: Mapping[str, Callable[[Any], object] | None] | None = None,
        schedule: Cron | None = None,
        **unknown: NoReturn,
    ) -> None:
        for option in unknown:
            known = WorkflowOptions.__annotations__
            raise TypeError(
                f"unknown workflow option {option!r}.{did_you_mean(option, known)} "
                f"The options are {', '.join(known)}."
            )
        if isinstance(fn, str):
            raise TypeError(f'give a workflow its name by keyword: @rdurable.workflow(name="{fn}").')
        if not inspect.iscoroutinefunction(fn):
            raise TypeError(f"a workflow must be an `async def`, and {getattr(fn, '__name__', fn)} is not.")
        self.name = check_text(fn.__name__ if name is None else name, "a workflow's name", MAX_NAME)
        self.version = check_count(version, "version", 1)
        self.queue = check_text(queue, "a queue's name", MAX_NAME)
        self.__doc__ = fn.__doc__
        self.fn = fn
        self._takes_input, self._input_is_optional = _parameters(fn)
        if on_error not in ("fail", "pause"):
            raise ValueError(f'on_error must be "fail" or "pause", not {on_error!r}.')
        self.pauses_on_error = on_error == "pause"
        self.updates = dict(updates or {})
        for update, validator in self.updates.items():
            check_text(update, "an update's name", MAX_NAME)
            if validator is not None and not callable(validator):
                raise TypeError(f"the validator of update {update!r} must be a function or None.")
        events = [on_event] if isinstance(on_event, str) else on_event
        events = sorted({check_text(event, "an event's name", MAX_ID) for event in events})
        if event_batch is not None and not (events and isinstance(event_batch, Debounce | Batch)):
            raise ValueError("event_batch must be a Debounce or a Batch, and needs on_event too.")
        if schedule is not None and not isinstance(schedule, Cron):
            raise TypeError(f'schedule must be a Cron, like Cron("0 8 * * *"), not {schedule!r}.')
        if schedule and not self._input_is_optional:
            raise TypeError(f"a schedule gives no input, so give that of workflow {self.name} a default.")
        # What a worker stores in Redis, so that those who send need no code.
        self.definition = present(
            version=version,
            queue=queue,
            on_event=events or None,
            window=event_batch and event_batch.spec,
            schedule=schedule and schedule.spec,
            budget=budget_spec(budget) or None,
            retention=None if retention is None else stored_expiry(expiry_ms(retention, "retention")),
        )

    # Resolved late, since an annotation may name a class that is defined further down.
    @cached_property
    def input_type(self) -> Any:
        return codec.parameter_type(self.fn, 1)

    @cached_property
    def output_type(self) -> Any:
        return codec.return_type(self.fn)

    def arguments(self, text: str) -> tuple[Any, ...]:
        return self.read_input(text, sys.maxsize)[0]

    def read_input(self, text: str, max_bytes: int) -> tuple[tuple[Any, ...], str]:
        """Give the function's arguments after `ctx`, and the text that gives the same ones every time."""
        if not self._takes_input or (text == "null" and self._input_is_optional):
            return (), text
        try:
            value, text = codec.decode_stable(text, self.input_type, self.input_name, max_bytes)
        except PayloadError as misfit:
            if text == GIVEN_NONE and self._input_is_optional:
                return (), text
            raise PayloadError(f"{self.input_name}: {misfit}") from None
        return (value,), text

    @cached_property
    def input_name(self) -> str:
        return f"the input of {self.name}"

    @cached_property
    def none_replaces_default(self) -> bool:
        defaults = [each.default for each in inspect.signature(self.fn).parameters.values()]
        if not self._input_is_optional or (len(defaults) > 1 and defaults[1] is None):
            return False
        return bool(self.arguments(GIVEN_NONE))

    def encode(self, value: Any, max_bytes: int) -> str:
        """Give a run's input as JSON, having checked it against the annotation."""
        if value is None and self.none_replaces_default:
            return GIVEN_NONE
        if value is None or value is NO_INPUT:
            self.arguments("null")
            return "null"
        try:
            return codec.encode(value, self.input_name, max_bytes, self.input_type, must_fit=True)
        except PayloadError as misfit:
            raise PayloadError(f"{self.input_name}: {misfit}") from None

    @overload
    def bind(self, input: In) -> "BoundCall[Out]": ...
    @overload
    def bind(self: "NeedsNoInput[Out]", input: None = ...) -> "BoundCall[Out]": ...
    def bind(self: Any, input: Any = NO_INPUT) -> "BoundCall[Out]":
        """Give the call with this input, to be started. Raises PayloadError if the input does not fit."""
        return BoundCall(self, input)

    if TYPE_CHECKING:

        def _signature(self, input: In, /) -> Out: ...

    else:  # a type checker should flag the call itself

        def __call__(self, *_: Any, **__: Any) -> NoReturn:
            raise TypeError(
                f"workflow {self.name} cannot be called. Start it with engine.start({self.name}, input), "
                f"or from another workflow with ctx.child({self.name}, input)."
            )

    def __repr__(self) -> str:
        return f"<Workflow {self.name} v{self.version}>"


class BoundCall(Generic[Out]):
    """A workflow or a task with its input, as it was when `bind` was called."""

    __slots__ = ("_input", "_text", "workflow")

    def __init__(self, workflow: Workflow[Any, Out], input: Any) -> None:
        self.workflow = workflow
        self._input = input
        self._text = workflow.encode(input, sys.maxsize)  # only the engine that starts it knows the limit

    @property
    def output_type(self) -> Any:
        return self.workflow.output_type

    def encoded(self, max_bytes: int) -> str:
        if 4 * len(self._text) <= max_bytes or len(self._text.encode()) <= max_bytes:
            return self._text
        return self.workflow.encode(self._input, max_bytes)  # which raises, unless it fits without its notes

    if TYPE_CHECKING:

        def _signature(self, input: None, /) -> Out: ...

    def __repr__(self) -> str:
        return f"<BoundCall of {self.workflow.name}>"


Startable: TypeAlias = Workflow[Any, Any] | BoundCall[Any] | str


class NeedsNoInput(Protocol[Result]):
    """To a type checker, a bound call, or a workflow that takes no input, takes None or has a default."""

    def _signature(self, input: None, /) -> Result: ...


def stored_expiry(ms: int | None) -> int | Literal[False]:
    return False if ms is None else ms


def _parameters(fn: Callable[..., Any]) -> tuple[bool, bool]:
    signature = codec.signature_of(fn)

    def accepts(count: int) -> bool:
        try:
            signature.bind(*[None] * count)
        except TypeError:
            return False
        return True

    if not accepts(1) and not accepts(2):
        raise TypeError(
            f"workflow {fn.__name__} must take (ctx) or (ctx, input). "
            "For several values, take one model or dict."
        )
    return accepts(2), accepts(1)


def code_of(workflow: Startable) -> Workflow[Any, Any] | None:
    """Give None for a workflow that is known only by name."""
    if isinstance(workflow, BoundCall):
        return workflow.workflow
    return workflow if isinstance(workflow, Workflow) else None


def name_of(workflow: Startable) -> str:
    if code := code_of(workflow):
        return code.name
    if callable(workflow):
        raise TypeError(
            f"{getattr(workflow, '__name__', workflow)} is not a workflow. Mark it with @rdurable.workflow, "
            "or with @rdurable.task if it takes no ctx."
        )
    return check_text(workflow, "a workflow's name", MAX_NAME)


def encode_input(workflow: Startable, value: Any, max_bytes: int) -> str:
    """Give a run's input as JSON, having checked it against the workflow's annotation if there is code."""
    if isinstance(workflow, BoundCall):
        if value is not NO_INPUT and value is not None:
            raise TypeError(f"a bound call of {name_of(workflow)} already has its input. Give it no other.")
        return workflow.encoded(max_bytes)
    if isinstance(value, BoundCall):  # as in a map, or in continue_as_new
        if name_of(value) != name_of(workflow):
            raise TypeError(f"a call of {name_of(value)} cannot be the input of {name_of(workflow)}.")
        return value.encoded(max_bytes)
    if isinstance(workflow, Workflow):
        return workflow.encode(value, max_bytes)
    return codec.encode(None if value is NO_INPUT else value, f"the input of {workflow}", max_bytes, Any)


def note_none(spec: StartSpec, workflow: Startable, value: Any) -> None:
    """Tell an input of None from no input, for a workflow whose code is not at hand.

    The mark goes in the record. In the input, it would make a worker of version 0.1.0 refuse a None that does
    not fit the annotation, where it should use the default.
    """
    if value is None and isinstance(workflow, str):
        spec["given_none"] = True
