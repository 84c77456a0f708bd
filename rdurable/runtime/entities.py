"""Addressing an entity, from a client or from workflow code. entity_runs.py serves it."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar, TypeVarTuple, overload

from pydantic import BaseModel

from ..model import codec
from ..model.bounds import MAX_ID, MAX_NAME, check_text
from ..model.codec import padding
from ..model.errors import EntityError
from . import values, waits
from .calls import Call
from .definitions import Workflow
from .passes import Pass

State = TypeVar("State")
R = TypeVar("R")
Args = TypeVarTuple("Args")


def workflow_of(item: Any) -> Workflow[Any, Any]:
    """The workflow behind what was passed in `workflows=`."""
    found = vars(item).get("__rdurable_workflow__") if isinstance(item, type) else item
    if not isinstance(found, Workflow):
        raise TypeError(
            f"{getattr(item, '__name__', item)!r} is neither a workflow nor an entity. "
            "Mark it with @rdurable.workflow or @rdurable.entity."
        )
    return found


def operation_of(cls: type[Any], name: str) -> Callable[..., Any]:
    method = inspect.getattr_static(cls, name, None)
    if name.startswith("_") or hasattr(BaseModel, name) or not inspect.isfunction(method):
        raise EntityError(
            "AttributeError", f"{cls.__name__} has no operation {name!r}. Name a public method."
        )
    return method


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
        result_type = self.cls and codec.return_type(operation_of(self.cls, name))
        texts = [codec.encode(arg, f"an argument of {name}", self._limit, Any) for arg in args]
        request = codec.encode([name, texts], f"the arguments of {name}", self._limit)
        return name, request + padding.mark_of(texts), result_type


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
            self._run.retry.blame(error, call.name)
            raise
