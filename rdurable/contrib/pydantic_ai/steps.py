"""Runs each of pydantic-ai's durable operations as a step."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic_ai import RunUsage, UserError
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BoundDurableOperation,
    DurableOperation,
    DurableOperationBackend,
    DynamicToolsetCallToolParams,
    JournalOperationNamer,
    ModelRequestParams,
    ParameterTransport,
    ParameterTransports,
    ToolsetCallToolParams,
    durable_unit_scope,
)

from ... import Context, OutsideStepError, StepError, current_context, current_step
from ...runtime.streams import newest_step
from . import drafts, failures

Options = Mapping[str, Any]

METADATA_KEY = "rdurable"
# It is false in a tool, so that an agent which the tool runs adds nothing to the stream.
IN_MODEL_CALL = contextvars.ContextVar("rdurable model call", default=False)

# A step inherits the workflow's context variables, and these two of pydantic-ai's must stay behind. The first
# would run a sync tool on the worker's loop. The second would deliver a tool's events to the agent before
# they are recorded, and so in an order that a replay does not repeat.
_WORKFLOW_ONLY = {"_disable_threads", "pydantic_ai.unit_bodies_run_here"}


def workflow_context() -> Context:
    if (ctx := current_context()) is None:
        raise OutsideStepError("an agent run that began in a workflow was used outside it. Await it there.")
    return ctx


def checked(options: object, what: str) -> Options:
    """Refuse the options that the integration sets itself. The step checks the rest."""
    if not isinstance(options, Mapping):
        raise UserError(f'{what} must be a dict of step options, like {{"retries": 3}}, not {options!r}.')
    if fixed := sorted(options.keys() & {"name", "type"}):
        raise UserError(f"{what} cannot set {fixed[0]!r}, which the agent decides. Remove it.")
    return options


def run_step(name: str, body: Callable[[], Any], options: Options) -> Coroutine[Any, Any, Any]:
    """Run `body` as the next step of this name, which is taken at the call."""

    async def attempt() -> Any:
        try:
            with durable_unit_scope():
                return await body()
        except Exception as error:
            raised = failures.for_step(error, options)
            if raised is error:
                raise
            raise raised from error

    attempt.__name__ = name  # a step is named after its function, with a count
    inherited = contextvars.Context()
    for variable, value in contextvars.copy_context().items():
        if variable.name not in _WORKFLOW_ONLY:
            inherited.run(variable.set, value)
    ctx = workflow_context()
    return _as_the_agent_expects(inherited.run(lambda: ctx.step(attempt, **options)))


async def _as_the_agent_expects(step: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await step
    except StepError as failure:
        if error := failures.for_agent(failure):
            raise error from failure
        raise


@dataclass
class _Step(BoundDurableOperation[Any, Any, Any]):
    declared: DurableOperation[Any, Any, Any]
    namer: JournalOperationNamer
    options: Options

    @property
    def operation(self) -> DurableOperation[Any, Any, Any]:
        return self.declared

    async def __call__(self, params: Any, *, config: Any = None) -> Any:
        operation = self.declared
        label = operation.invocation_label(params) if operation.invocation_label else None
        name = self.namer.invocation_name(operation.operation_id, label=label).operation_name
        options = self.options if config is None else config
        if isinstance(params, ToolsetCallToolParams | DynamicToolsetCallToolParams):
            recorded = await self._call_tool(name, params, options)
        elif isinstance(params, ModelRequestParams):
            recorded = await self._call_model(name, params, options)
        else:
            recorded = await run_step(name, lambda: self._perform(params), options)
        return operation.result_codec.load(recorded)

    async def _perform(self, params: Any) -> object:
        IN_MODEL_CALL.set(isinstance(params, ModelRequestParams))
        return self.declared.result_codec.dump(await self.declared.handler(params))

    async def _call_model(self, name: str, params: ModelRequestParams, options: Options) -> object:
        step = run_step(name, lambda: self._perform(params), options)
        drafts.add(params.run_context, params.attempt, newest_step())
        try:
            return await step
        except (Exception, asyncio.CancelledError):
            drafts.discard(params.run_context)
            raise

    async def _call_tool(
        self, name: str, params: ToolsetCallToolParams | DynamicToolsetCallToolParams, options: Options
    ) -> object:
        """A tool that runs another agent adds to `ctx.usage`. That is recorded, or a replay would lose it."""
        before = copy(params.ctx.usage)

        async def body() -> dict[str, object]:
            usage = copy(before)
            recorded = {"result": await self._perform(replace(params, ctx=replace(params.ctx, usage=usage)))}
            if usage != before:
                recorded["usage"] = JSON_CODEC.dump(RunUsage, usage - before)
            return recorded

        recorded = await run_step(name, body, options)
        if "usage" in recorded:
            params.ctx.usage.incr(JSON_CODEC.load(RunUsage, recorded["usage"]))
        return recorded["result"]


class _AsIs(ParameterTransport[Any, Any]):
    def dump(self, params: Any) -> Any:
        return params

    def load(self, payload: Any, *, runtime: object) -> Any:
        return payload


class _Transports(ParameterTransports):
    """By default, pydantic-ai opens a dynamic toolset in a step and closes it in the workflow.

    Those are different event loops, and a parked run would leave it open. With any other transport, each step
    opens and closes its own.
    """

    def dynamic_get_tools(self, toolset: Any) -> ParameterTransport[Any, Any]:
        return _AsIs()

    def dynamic_call(self, toolset: Any) -> ParameterTransport[Any, Any]:
        return _AsIs()


class Steps(DurableOperationBackend[Options]):
    parameter_transports = _Transports()

    def __init__(self, namer: JournalOperationNamer, options_by_role: Mapping[str, Options]) -> None:
        self._namer = namer
        self._options_by_role = options_by_role

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> BoundDurableOperation[Any, Any, Any]:
        return _Step(operation, self._namer, self._options_by_role.get(operation.config_role, {}))

    def config_for_tool(
        self, operation: DurableOperation[Any, Any, Any], *, tool: Any, tool_name: str
    ) -> Options | Literal[False]:
        metadata = (tool and tool.tool_def.metadata) or {}
        own = metadata.get(METADATA_KEY, {})
        if own is not False:
            what = f"the {METADATA_KEY!r} metadata of tool {tool_name!r}"
            return {**self._options_by_role["tool"], **checked(own, what)}
        # pydantic-ai offers False as another way to write durable=False, and leaves this check to us.
        if not getattr(tool, "is_async", False):
            raise UserError(
                f"tool {tool_name!r} must be a step, since only an async function can run in the workflow. "
                f"Remove its {METADATA_KEY!r} metadata."
            )
        return False

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        return current_step().attempt
