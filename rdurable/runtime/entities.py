"""Entities: a model whose methods are operations, applied in order by one run per key."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, Generic, TypeVar, TypeVarTuple, overload

from pydantic import BaseModel
from pydantic_core import to_json

from ..model import codec
from ..model.bounds import MAX_ID, MAX_NAME, check_text
from ..model.errors import EntityError, StepError
from ..model.options import present
from . import values, waits
from .definitions import Workflow
from .passes import Call, Pass

if TYPE_CHECKING:
    from .context import Context

Model = TypeVar("Model", bound=BaseModel)
State = TypeVar("State")
R = TypeVar("R")
Args = TypeVarTuple("Args")

_PER_GENERATION = 50  # operations; each keeps a copy of the state, and two generations are stored


def entity(cls: type[Model]) -> type[Model]:
    """Mark a pydantic model whose public methods are operations on its state."""
    if not (isinstance(cls, type) and issubclass(cls, BaseModel)):
        raise TypeError("@rdurable.entity marks a subclass of pydantic's BaseModel.")
    if required := [name for name, field in cls.model_fields.items() if field.is_required()]:
        raise TypeError(
            f"entity {cls.__name__} starts from its defaults, so give one to {', '.join(required)}."
        )

    async def serve(ctx: "Context", state: str | None) -> None:
        await _serve(ctx, cls, state)

    workflow: Workflow[Any, Any] = Workflow(serve, name=f"entity:{cls.__name__}")
    workflow.entity = cls
    cls.__rdurable_workflow__ = workflow  # type: ignore[attr-defined]
    return cls


def workflow_of(item: Any) -> Workflow[Any, Any]:
    """The workflow behind what was passed in `workflows=`."""
    found = vars(item).get("__rdurable_workflow__") if isinstance(item, type) else item
    if not isinstance(found, Workflow):
        raise TypeError(
            f"{getattr(item, '__name__', item)!r} is neither a workflow nor an entity. "
            "Mark it with @rdurable.workflow or @rdurable.entity."
        )
    return found


def _operation(cls: type[Any], name: str) -> Callable[..., Any]:
    method = inspect.getattr_static(cls, name, None)
    if name.startswith("_") or hasattr(BaseModel, name) or not inspect.isfunction(method):
        raise EntityError(
            "AttributeError", f"{cls.__name__} has no operation {name!r}. Name a public method."
        )
    return method


async def _serve(ctx: "Context", cls: type[BaseModel], state: str | None) -> None:
    run, reply = ctx._run, None
    limit = run.settings.max_payload_bytes
    for _ in range(_PER_GENERATION):
        # The last reply and the next wait share a commit.
        incoming = waits.ask(run, "operation", "operation", {}, {"about": "operation"})
        (method, args), to = (await asyncio.gather(reply, incoming))[1] if reply else await incoming
        try:
            state, result = await ctx.step(_apply, cls, state, method, args, limit, type=tuple[str, str])
            answer = present(state=state, reply=f"[{result}]", to=to)
        except StepError as error:
            answer = present(reply=to_json([error.error_type, error.message]).decode(), to=to)
            if not to:
                ctx.log.error("operation %s failed: %s: %s", method, error.error_type, error.message)
        reply = waits.ask(run, "reply", "reply", answer, {})
    assert reply
    await reply
    await ctx.continue_as_new(state)


def _apply(cls: type[BaseModel], state: str | None, name: str, args: list[str], limit: int) -> Any:
    method = _operation(cls, name)
    model = cls() if state is None else codec.decode(state, cls)
    result = method(
        model, *(codec.decode(arg, codec.parameter_type(method, i + 1)) for i, arg in enumerate(args))
    )

    def outcome(result: Any) -> tuple[str, str]:
        # A state that cannot be read back would fail every later operation.
        new_state = codec.encode(model, f"the state of {cls.__name__}", limit, cls, must_fit=True)
        result_type = codec.return_type(method) or Any
        return new_state, codec.encode(result, f"the result of {name}", limit, result_type)

    async def later(result: Awaitable[Any]) -> tuple[str, str]:
        return outcome(await result)

    return later(result) if inspect.isawaitable(result) else outcome(result)


class Address:
    """One entity, and the encoding of what is sent to it and read from it. A name stands in for the class."""

    def __init__(self, cls: type[Any] | str, key: str, limit: int) -> None:
        self.cls = None if isinstance(cls, str) else cls
        name = check_text(cls, "an entity's name", MAX_NAME) if isinstance(cls, str) else None
        self.workflow = f"entity:{name}" if name else workflow_of(cls).name
        self.id = f"{self.workflow}:{check_text(key, 'the key of an entity', MAX_ID)}"
        self._limit = limit

    def request(self, method: Callable[..., Any] | str, args: tuple[Any, ...]) -> tuple[str, str, Any]:
        """Give the operation's name, its request, and the type of its result."""
        name = check_text(getattr(method, "__name__", method), "an operation's name", MAX_NAME)
        result_type = self.cls and codec.return_type(_operation(self.cls, name))
        texts = [codec.encode(arg, f"an argument of {name}", self._limit, Any) for arg in args]
        return name, codec.encode([name, texts], f"the arguments of {name}", self._limit), result_type


class EntityRef(Generic[State]):
    """An entity as workflow code sees it."""

    def __init__(self, run: Pass, cls: type[State] | str, key: str) -> None:
        self._run = run
        self._address = Address(cls, key, run.settings.max_payload_bytes)
        if not isinstance(cls, str):
            run.output.workflows.append(workflow_of(cls))

    # fmt: off
    @overload
    def call(self, method: Callable[[State, *Args], Awaitable[R]], /, *args: *Args, name: str | None = ...) -> Coroutine[Any, Any, R]: ...  # noqa: E501
    @overload
    def call(self, method: Callable[[State, *Args], R], /, *args: *Args, name: str | None = ...) -> Coroutine[Any, Any, R]: ...  # noqa: E501
    @overload
    def call(self, method: str, /, *args: Any, name: str | None = ...) -> Coroutine[Any, Any, Any]: ...
    # fmt: on
    def call(  # type: ignore[misc]
        self, method: Callable[..., Any] | str, /, *args: Any, name: str | None = None
    ) -> Coroutine[Any, Any, Any]:
        """Apply an operation and give its result, or raise EntityError."""
        operation, request, type = self._address.request(method, args)
        call = self._request(operation, name, request=request, reply=True)
        return self._reply(call, type)

    # fmt: off
    @overload
    def send(self, method: Callable[[State, *Args], object], /, *args: *Args, name: str | None = ...) -> Coroutine[Any, Any, None]: ...  # noqa: E501
    @overload
    def send(self, method: str, /, *args: Any, name: str | None = ...) -> Coroutine[Any, Any, None]: ...
    # fmt: on
    def send(  # type: ignore[misc]
        self, method: Callable[..., Any] | str, /, *args: Any, name: str | None = None
    ) -> Coroutine[Any, Any, None]:
        """Queue an operation without waiting for it."""
        operation, request, _ = self._address.request(method, args)
        return waits.value(self._run, self._request(operation, name, request=request))

    def state(self, *, name: str | None = None) -> Coroutine[Any, Any, State]:
        """Read the state after the operations applied so far."""
        return waits.value(self._run, self._request("state", name), self._address.cls)

    def _request(self, operation: str, name: str | None, **args: Any) -> Call:
        address = self._address
        name = self._run.take_name(f"{address.id}.{operation}", name)
        return waits.request(
            name, "entity", {"id": address.id, "workflow": address.workflow, **args}, about=address.id
        )

    async def _reply(self, call: Call, type: Any) -> Any:
        reply = await waits.value(self._run, call, codec.TEXT)
        try:
            return values.of_reply(reply, type)
        except EntityError as error:
            self._run.blame(error, call.name)
            raise
