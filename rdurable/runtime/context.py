"""`ctx`: what workflow code can ask of the engine."""

import logging
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar, TypeVarTuple, Unpack, overload

from ..model import codec
from ..model.bounds import MAX_ID, MAX_NAME, check_text
from ..model.durations import Duration, Moment, Timeout, moment_ms, parse_duration, to_datetime, to_ms
from ..model.errors import LimitExceededError
from ..model.forms import NO_DEFAULT, NO_INPUT, NO_TYPE
from ..model.minted import hide
from ..model.options import StartOptions, check_count, present
from ..model.records import Approval, Delivery
from ..protocol.commands import BeginCall
from . import children, requests, rollback, waits
from .calls import Call
from .child_options import ChildOptions, MapChildOptions, MapStepOptions, StartChildOptions
from .children import ChildHandle
from .definitions import BoundCall, NeedsNoInput, Workflow, encode_input, name_of
from .entities import EntityRef
from .logs import RunLog
from .passes import Pass
from .requests import Request
from .starts import check_tags
from .steps import Step, StepOptions, stem
from .tasks import TakesFirst, Task
from .waits import WaitOptions, Webhook

if TYPE_CHECKING:
    from ..model.forms import D, Form, T

In = TypeVar("In")
R = TypeVar("R")
Args = TypeVarTuple("Args")
Later: TypeAlias = Coroutine[Any, Any, R]


class Context:
    """A workflow's first argument, `ctx`, through which it runs steps, waits and starts other runs.

    Each step or wait is an entry in the run's journal. The entry gets its name when the method is called, and
    not when the coroutine that it returns is awaited.
    """

    def __init__(self, run: Pass) -> None:
        self._run = run
        self.run_id: str = run.record["id"]
        self.generation: int = run.record["generation"]
        self.workflow: str = run.workflow.name

    @property
    def is_replaying(self) -> bool:
        """True while the code is repeating calls that the journal has already recorded."""
        return self._run.replaying

    @property
    def metadata(self) -> dict[str, str]:
        """A copy of the metadata that the run was started with, or inherited from its parent."""
        return dict(self._run.record.get("metadata", {}))

    @property
    def scheduled_at(self) -> datetime | None:
        """The tick that started this run, if a schedule did."""
        tick = self._run.record.get("scheduled")
        return None if tick is None else to_datetime(tick)

    @cached_property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger that is silent during replay, and whose lines are kept with the run."""
        return RunLog(self._run)

    # fmt: off
    @overload
    def step(self, fn: Callable[[*Args], object], /, *args: *Args, type: "Form[T]", **options: Unpack[StepOptions]) -> "Later[T]": ...  # noqa: E501
    @overload
    def step(self, fn: Callable[[*Args], Awaitable[R]], /, *args: *Args, **options: Unpack[StepOptions]) -> Later[R]: ...  # noqa: E501
    @overload
    def step(self, fn: Callable[[*Args], R], /, *args: *Args, **options: Unpack[StepOptions]) -> Later[R]: ...
    @overload
    def step(self, step: str, fn: Callable[[*Args], object], /, *args: *Args, type: "Form[T]", **options: Unpack[StepOptions]) -> "Later[T]": ...  # noqa: E501
    @overload
    def step(self, step: str, fn: Callable[[*Args], Awaitable[R]], /, *args: *Args, **options: Unpack[StepOptions]) -> Later[R]: ...  # noqa: E501
    @overload
    def step(self, step: str, fn: Callable[[*Args], R], /, *args: *Args, **options: Unpack[StepOptions]) -> Later[R]: ...  # noqa: E501
    # fmt: on
    def step(self, /, *args: Any, **options: Any) -> Any:  # type: ignore[misc]
        """Run a function and record its result: `step(fn, *args)` or `step(name, fn, *args)`."""
        name = options.pop("name", None)
        if args and isinstance(args[0], str):
            name, args = args[0], args[1:]
        fn: Any = args[0] if args else options.pop("fn", None)
        if isinstance(fn, Task):
            fn, options = fn.function, fn.step_options | options
        step = Step(self._run.settings, fn, args[1:], **options)
        return waits.perform(self._run, self._run.take_name(stem(step.fn), name), step)

    def sleep(
        self, duration: Duration | int, *, label: str | None = None, name: str | None = None
    ) -> Later[None]:
        """Sleep durably. A bare `int` is milliseconds."""
        return waits.ask(
            self._run, "sleep", "sleep", {"delay": parse_duration(duration)}, {}, label=label, name=name
        )

    def sleep_until(
        self, moment: Moment, *, label: str | None = None, name: str | None = None
    ) -> Later[None]:
        """Sleep durably until an aware datetime or epoch milliseconds."""
        entry = {"wake": moment_ms(moment, "sleep_until")}
        return waits.ask(self._run, "sleep", "sleep", {}, entry, label=label, name=name)

    def wait_for_signal(
        self,
        token: str,
        *,
        timeout: Timeout | None = None,
        default: "D" = NO_DEFAULT,
        type: "Form[T]" = NO_TYPE,
        label: str | None = None,
        name: str | None = None,
    ) -> "Later[T | D]":
        """Take the oldest buffered signal for the token, or wait for one."""
        options = WaitOptions(timeout=timeout, default=default, type=type, label=label, name=name)
        return waits.for_signal(self._run, token, options)

    def wait_for_event(
        self,
        event: str,
        match: Mapping[str, Any] | None = None,
        *,
        timeout: Timeout | None = None,
        default: "D" = NO_DEFAULT,
        type: "Form[T]" = NO_TYPE,
        label: str | None = None,
        name: str | None = None,
    ) -> "Later[T | D]":
        """Take the oldest buffered event whose payload has the fields of `match`, or wait for one."""
        options = WaitOptions(timeout=timeout, default=default, type=type, label=label, name=name)
        return waits.for_event(self._run, event, match, options)

    def on_update(
        self,
        update: str,
        *,
        timeout: Timeout | None = None,
        default: "D" = NO_DEFAULT,
        type: "Form[T]" = NO_TYPE,
        label: str | None = None,
        name: str | None = None,
    ) -> "Later[T | D]":
        """Wait for an accepted update to this run. Without `type`, the validator's annotation is used."""
        update = check_text(update, "an update's name", MAX_NAME)
        if type is None and (validator := self._run.workflow.updates.get(update)):
            type = codec.parameter_type(validator, 0)
        options = WaitOptions(timeout=timeout, default=default, type=type, label=label, name=name)
        return waits.ask(self._run, "update", f"update:{update}", {}, {"about": update}, **options)

    def on_request(
        self,
        request: str,
        *,
        timeout: Timeout | None = None,
        default: "D" = NO_DEFAULT,
        type: "Form[T]" = NO_TYPE,
        label: str | None = None,
        name: str | None = None,
    ) -> "Later[Request[T] | D]":
        """Take the oldest request to this run, or wait for one. One that does not fit `type` is refused."""
        options = WaitOptions(timeout=timeout, default=default, type=type, label=label, name=name)
        return requests.take(self._run, request, options)

    def request(
        self,
        run_id: str,
        request: str,
        value: Any = None,
        *,
        id: str | None = None,
        timeout: Timeout | None = None,
        default: "D" = NO_DEFAULT,
        type: "Form[T]" = NO_TYPE,
        label: str | None = None,
        name: str | None = None,
    ) -> "Later[T | D]":
        """Send a live run a request, exactly once, and give its reply. Raises as `engine.request` does."""
        options = WaitOptions(timeout=timeout, default=default, type=type, label=label, name=name)
        return requests.ask(self._run, run_id, request, value, id, options)

    def wait_for_approval(
        self,
        name: str,
        message: str | None = None,
        *,
        notify: Callable[[str], object] | None = None,
        timeout: Timeout | None = "7d",
        default: "D" = NO_DEFAULT,
        type: Any = None,
        label: str | None = None,
    ) -> "Later[Approval | D]":
        """Wait for a person's decision. `notify` is a step that is given the link to the approval page."""
        args: dict[str, Any] = {}
        entry = waits.wait_fields(args, timeout, label)
        if message:
            entry["message"] = check_text(message, "an approval's message", 20 * MAX_ID)
        call = waits.request(self._run.take_name("approval", name), "approval", args, **entry)
        return waits.approval(self._run, call, notify, type, default)

    def webhook(self, *, name: str | None = None) -> Later[Webhook]:
        """Mint an unguessable token and URL, whose posts `await hook.wait()` takes."""
        return waits.webhook(self._run, self._run.take_name("webhook", name))

    def signal(
        self,
        token: str,
        payload: Any = None,
        *,
        id: str | None = None,
        ttl: Duration | None = None,
        name: str | None = None,
    ) -> Later[Delivery]:
        """Send a signal, exactly once."""
        token = check_text(token, "a token", MAX_ID)
        args = present(
            token=token,
            payload=self._encode(payload, "a signal's payload"),
            id=None if id is None else check_text(id, "id", MAX_ID),
            ttl=None if ttl in (None, "forever") else to_ms(ttl, "ttl"),
        )
        return _delivery(
            self._run, waits.request(self._run.take_name(f"send:{hide(token)}", name), "send", args)
        )

    def publish_event(
        self,
        event: str,
        payload: Any = None,
        *,
        id: str | None = None,
        buffer: bool = True,
        name: str | None = None,
    ) -> Later[None]:
        """Publish an event, exactly once."""
        event, text = (
            check_text(event, "an event's name", MAX_ID),
            self._encode(payload, "an event's payload"),
        )
        id = None if id is None else check_text(id, "id", MAX_ID)
        args = present(payload=text, fields=codec.fields(text), id=id, buffer=bool(buffer))
        return waits.ask(self._run, "publish", f"publish:{event}", args, {"about": event}, name=name)

    def set_event(self, key: str, value: Any, *, name: str | None = None) -> Later[None]:
        """Publish the latest value under a key, for `engine.get_event`."""
        key = check_text(key, "a key", MAX_NAME)
        args = {"value": self._encode(value, f"the value of {key}")}
        return waits.ask(self._run, "value", f"set:{key}", args, {"about": key}, name=name)

    def add_tags(self, *tags: str, name: str | None = None) -> Later[None]:
        """Add tags to this run, to list it by. One that it has already is ignored."""
        checked = check_tags(tags)
        stem = f"tags:{hide(checked[0])}" if checked else "tags"
        return waits.ask(self._run, "tags", stem, {"tags": checked}, {}, name=name)

    # fmt: off
    @overload
    def child(self, workflow: Workflow[In, R], input: In, *, default: "D" = ..., **options: Unpack[ChildOptions]) -> "Later[R | D]": ...  # noqa: E501
    @overload
    def child(self, workflow: NeedsNoInput[R], input: None = ..., *, default: "D" = ..., **options: Unpack[ChildOptions]) -> "Later[R | D]": ...  # noqa: E501
    @overload
    def child(self, workflow: Workflow[In, Any], input: In, *, type: "Form[T]", default: "D" = ..., **options: Unpack[ChildOptions]) -> "Later[T | D]": ...  # noqa: E501
    @overload
    def child(self, workflow: NeedsNoInput[Any], input: None = ..., *, type: "Form[T]", default: "D" = ..., **options: Unpack[ChildOptions]) -> "Later[T | D]": ...  # noqa: E501
    @overload
    def child(self, workflow: str, input: Any = None, *, type: "Form[T]" = ..., default: "D" = ..., **options: Unpack[ChildOptions]) -> "Later[T | D]": ...  # noqa: E501
    # fmt: on
    def child(self, workflow: Any, input: Any = NO_INPUT, *, name: str | None = None, **options: Any) -> Any:
        """Start a child run and give its result. Cancelling this call cancels the child."""
        name = self._run.take_name(f"child:{name_of(workflow)}", name)
        return children.child(self._run, name, workflow, input, {}, **options)

    # fmt: off
    @overload
    def start_child(self, workflow: Workflow[In, R], input: In, **options: Unpack[StartChildOptions]) -> Later[ChildHandle[R]]: ...  # noqa: E501
    @overload
    def start_child(self, workflow: NeedsNoInput[R], input: None = ..., **options: Unpack[StartChildOptions]) -> Later[ChildHandle[R]]: ...  # noqa: E501
    @overload
    def start_child(self, workflow: str, input: Any = None, **options: Unpack[StartChildOptions]) -> Later[ChildHandle[Any]]: ...  # noqa: E501
    # fmt: on
    def start_child(
        self,
        workflow: Any,
        input: Any = NO_INPUT,
        *,
        run_id: str | None = None,
        detached: bool = False,
        name: str | None = None,
        **options: Unpack[StartOptions],
    ) -> Later[ChildHandle[Any]]:
        """Start a child and give its handle. Unless detached, it is cancelled when this run fails or is."""
        name = self._run.take_name(f"start:{name_of(workflow)}", name)
        return children.start(self._run, name, workflow, input, run_id, detached, options)

    # fmt: off
    @overload
    def map(self, target: TakesFirst[In, R], inputs: Iterable[In], **options: Unpack[MapChildOptions]) -> Later[list[R]]: ...  # noqa: E501
    @overload
    def map(self, target: Workflow[Any, R], inputs: Iterable[BoundCall[R]], **options: Unpack[MapChildOptions]) -> Later[list[R]]: ...  # noqa: E501
    @overload
    def map(self, target: Callable[[In], Awaitable[R]], inputs: Iterable[In], **options: Unpack[MapStepOptions]) -> Later[list[R]]: ...  # noqa: E501
    @overload
    def map(self, target: Callable[[In], R], inputs: Iterable[In], **options: Unpack[MapStepOptions]) -> Later[list[R]]: ...  # noqa: E501
    @overload
    def map(self, target: "Workflow[In, T] | str", inputs: Iterable[In], **options: Unpack[MapChildOptions]) -> "Later[list[T]]": ...  # noqa: E501
    # fmt: on
    def map(
        self,
        target: Any,
        inputs: Iterable[Any],
        *,
        concurrency: int | None = None,
        fail_fast: bool = False,
        name: str | None = None,
        **options: Any,
    ) -> Any:
        """Run a child per input, or a step if `target` is a function, and give the results in order."""
        run = self._run
        if isinstance(inputs, set | frozenset):
            raise TypeError(
                "a set has no fixed order, so a replay could mix up the results. Pass sorted(...)."
            )
        if concurrency is not None:
            check_count(concurrency, "concurrency", 1)
        spawns = isinstance(target, Workflow) or not callable(target)
        most = run.settings.max_journal_entries
        if len(items := list(islice(inputs, most + 1))) > most:
            raise LimitExceededError(
                f"map has over {most:,} inputs (max_journal_entries). Split them among child runs."
            )
        name = run.take_name(f"map:{name_of(target) if spawns else stem(target)}", name)
        # With no window to refill, a parked run need not wake until the last child ends.
        group = {} if concurrency else present(group=name, fail_fast=fail_fast or None)

        def one(item_name: str, item: Any) -> Later[Any]:
            if not spawns:
                return waits.perform(run, item_name, Step(run.settings, target, (item,), **options))
            if isinstance(target, Task):
                item = target.bind_item(item)
            return children.child(run, item_name, target, item, group, **options)

        return children.fan_out(run, name, one, items, concurrency, fail_fast)

    def entity(self, cls: "type[T] | str", key: str) -> "EntityRef[T]":
        """Refer to an entity. Its operations are journaled."""
        return EntityRef(self._run, cls, key)

    async def continue_as_new(self, input: Any = NO_INPUT) -> NoReturn:
        """End this generation and begin the next with an empty journal. It never returns."""
        run = self._run
        run.check_caller()
        run.continuing = encode_input(run.workflow, input, run.settings.max_payload_bytes)
        try:
            while True:
                await run.never()
        finally:
            run.continuing = None

    # fmt: off
    @overload
    def on_rollback(self, fn: str, input: Any = None, /, *, step: str | None = None, **options: Unpack[ChildOptions]) -> None: ...  # noqa: E501
    @overload
    def on_rollback(self, fn: NeedsNoInput[Any], /, *, step: str | None = None, **options: Unpack[ChildOptions]) -> None: ...  # noqa: E501
    @overload
    def on_rollback(self, fn: Workflow[In, Any], input: In, /, *, step: str | None = None, **options: Unpack[ChildOptions]) -> None: ...  # noqa: E501
    @overload
    def on_rollback(self, fn: Callable[[*Args], object], /, *args: *Args, step: str | None = None, **options: Unpack[StepOptions]) -> None: ...  # noqa: E501
    # fmt: on
    def on_rollback(self, fn: Any, /, *args: Any, step: str | None = None, **options: Any) -> None:  # type: ignore[misc]
        """Note how to undo a step, should the run fail or be cancelled. It is not awaited.

        A function is run as a step, and a workflow or a bound call as a child. `step` names the step that
        this undoes, if that is not the one just before it.
        """
        if isinstance(fn, BoundCall | Workflow | str):
            rollback.note_child(self._run, fn, args, step, options)
        else:
            rollback.note_step(self._run, fn, args, step, options)

    async def rollback(self) -> None:
        """Run the undos noted so far, latest first. If any fails, raise its error after the rest."""
        self._run.check_caller()
        if failures := await rollback.run_undos(self._run):
            raise failures[0]

    def patched(self, id: str, *, name: str | None = None) -> Later[bool]:
        """Give False in a run that had passed this point under older code, and otherwise True."""
        id = check_text(id, "a patch's id", MAX_NAME)
        return self._patched(id, self._run.take_name(f"patch:{id}", name))

    async def _patched(self, id: str, name: str) -> bool:
        run = self._run
        if id in self._patches:
            return self._patches[id]
        recorded = run.has_settled(name)
        patched = self._patches[id] = recorded or not run.is_on_old_ground
        if patched:
            call = waits.request(name, "patch", {})
            if not recorded and not run.loop.closed:
                # Now, since a cancellation would withdraw the call and leave the decision unrecorded.
                run.send(BeginCall({"name": name, "kind": "patch"}, {}))
            await waits.value(run, call)
        return patched

    @cached_property
    def _patches(self) -> dict[str, bool]:
        return {}

    def now(self) -> datetime:
        """When the latest step or wait that the code has seen ended. It is the same on replay."""
        self._run.check_caller()
        return to_datetime(self._run.now)

    def random(self) -> float:
        """A number from 0 up to 1, the same on replay. It is no secret."""
        self._run.check_caller()
        return self._run.retry.draws.fraction()

    def uuid4(self) -> uuid.UUID:
        """A random UUID, the same on replay. It is no secret."""
        self._run.check_caller()
        return uuid.UUID(int=self._run.retry.draws.bits(), version=4)

    def _encode(self, value: Any, what: str) -> str:
        return codec.encode(value, what, self._run.settings.max_payload_bytes, Any)


async def _delivery(run: Pass, call: Call) -> Delivery:
    return Delivery(*await waits.value(run, call))
