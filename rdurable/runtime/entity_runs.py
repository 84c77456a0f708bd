"""Entities: a model whose methods are operations, applied in order by one run per key."""

import asyncio
import inspect
from collections.abc import Awaitable
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from ..model import codec
from ..model.errors import StepError
from ..model.options import present
from . import waits
from .context import Context
from .definitions import Workflow
from .entities import operation_of
from .passes import current_pass

Model = TypeVar("Model", bound=BaseModel)

_PER_GENERATION = 50  # operations; each keeps a copy of the state, and two generations are stored


def entity(cls: type[Model]) -> type[Model]:
    """Mark a pydantic model whose public methods are operations on its state."""
    if not (isinstance(cls, type) and issubclass(cls, BaseModel)):
        raise TypeError("@rdurable.entity marks a subclass of pydantic's BaseModel.")
    if required := [name for name, field in cls.model_fields.items() if field.is_required()]:
        raise TypeError(
            f"entity {cls.__name__} starts from its defaults, so give one to {', '.join(required)}."
        )

    async def serve(ctx: Context, state: str | None) -> None:
        await _serve(ctx, cls, state)

    workflow: Workflow[Any, Any] = Workflow(serve, name=f"entity:{cls.__name__}")
    workflow.entity = cls
    cls.__rdurable_workflow__ = workflow  # type: ignore[attr-defined]
    return cls


async def _serve(ctx: Context, cls: type[BaseModel], state: str | None) -> None:
    run, reply = current_pass(), None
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
    method = operation_of(cls, name)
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
