"""The capability that makes an agent durable wherever a workflow runs it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_ai import (
    AgentRunResult,
    CallToolsNode,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRequestNode,
    RunContext,
    UnexpectedModelBehavior,
)

# It has no public name. Without it, sync instructions and validators would ask the workflow for a thread.
from pydantic_ai._utils import disable_threads
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.capabilities import (
    AgentNode,
    CapabilityOrdering,
    HandleDeferredToolCalls,
    NodeResult,
    WrapRunHandler,
)
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    ExternalEventWaiter,
    JournalOperationNamer,
    conversation_id_from_run_id,
    replay_scope,
)
from pydantic_ai.messages import RetryFeedbackPart
from pydantic_ai.models import Model
from pydantic_ai.tools import AgentDepsT

from ... import NonRetryableError, current_context
from ...model.bounds import MAX_NAME, check_text
from . import drafts
from .steps import IN_MODEL_CALL, METADATA_KEY, Options, Steps, checked, workflow_context
from .tokens import EmittingModel, emitting_handler
from .waits import Approvals, WebhookWaiter


class RDurableDurability(BaseDurabilityCapability[AgentDepsT]):
    """In a workflow, the agent's model calls and tool calls are steps. Anywhere else it runs as usual."""

    engine_spec = DurabilityEngineSpec(
        engine_name="rdurable",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=JSON_CODEC,
        serialization_failure=lambda error: NonRetryableError(
            f"the result cannot be stored as JSON: {error}"
        ),
        # Workflow code can hold no connection, so each step opens the toolset that it needs.
        toolset_lifecycles={
            "function": "enter-outside-durable",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        tool_config_key=METADATA_KEY,
        thread_wakeable_loop=False,
    )

    def __init__(
        self,
        *,
        name: str | None = None,
        model_step: Options | None = None,
        tool_step: Options | None = None,
        stream: str | None = "default",
        approvals: bool = True,
        approval_notify: Callable[[str], object] | None = None,
        approval_timeout: str | timedelta | None = "7d",
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
    ) -> None:
        super().__init__(name=name, models=models, event_stream_handler=event_stream_handler)
        self._options_by_role = {
            # A model call changes nothing, so a cancelled run need not wait, or pay, for the rest of it.
            "model": {"interruptible": True, **checked(model_step or {}, "model_step")},
            "tool": checked(tool_step or {}, "tool_step"),
        }
        self._stream = None if stream is None else check_text(stream, "a stream's name", MAX_NAME)
        self._approvals = Approvals(approval_notify, approval_timeout) if approvals else None

    @property
    def in_durable_context(self) -> bool:
        return current_context() is not None

    def get_durable_operation_backend(self) -> Steps:
        namer = JournalOperationNamer(self.name, default_model_id=self.default_model_id or "default")
        return Steps(namer, self._options_by_role)

    def get_ordering(self) -> CapabilityOrdering:
        """The application's own handler answers first, so a person is asked only about what it leaves."""
        ordering = super().get_ordering()
        return replace(ordering, wrapped_by=(*ordering.wrapped_by, HandleDeferredToolCalls))

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        if (workflow := current_context()) is None:
            return await handler()
        with disable_threads(), replay_scope(is_replaying=lambda: workflow.is_replaying):
            try:
                return await super().wrap_run(ctx, handler=handler)
            except UnexpectedModelBehavior:
                drafts.discard(ctx)  # `run_stream` judges its last response outside any node
                raise

    async def after_node_run(
        self, ctx: RunContext[AgentDepsT], *, node: "AgentNode[AgentDepsT]", result: "NodeResult[AgentDepsT]"
    ) -> "NodeResult[AgentDepsT]":
        next_parts = result.request.parts if isinstance(result, ModelRequestNode) else ()
        if any(isinstance(part, RetryFeedbackPart) for part in next_parts):
            drafts.discard(ctx)
        elif not isinstance(result, CallToolsNode):  # which is where a response is judged
            drafts.keep(ctx)
        return await super().after_node_run(ctx, node=node, result=result)

    async def on_node_run_error(
        self, ctx: RunContext[AgentDepsT], *, node: "AgentNode[AgentDepsT]", error: Exception
    ) -> "NodeResult[AgentDepsT]":
        if isinstance(node, CallToolsNode) and node.model_response.tool_calls:
            drafts.keep(ctx)  # it is a tool that failed, not the response
        else:
            drafts.discard(ctx)
        return await super().on_node_run_error(ctx, node=node, error=error)

    def get_wrapper_model(self, model: Model) -> Model | None:
        return EmittingModel(model, self._stream) if self._stream and IN_MODEL_CALL.get() else None

    def _model_stream_event_handler(self) -> EventStreamHandler[AgentDepsT] | None:
        own = super()._model_stream_event_handler()
        return emitting_handler(self._stream, own) if self._stream else own

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[AgentDepsT], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        if self._approvals and requests.approvals and self.in_durable_context:
            return await self._approvals.decide(requests)
        return None

    def external_event_waiter(self) -> ExternalEventWaiter:
        return WebhookWaiter(self.name)

    async def durable_sleep(self, seconds: float) -> None:
        await workflow_context().sleep(timedelta(seconds=max(seconds, 0)))

    def get_default_run_id(self) -> str | None:
        return str(workflow_context().uuid4()) if self.in_durable_context else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        return _now if self.in_durable_context else None

    async def _patched(self, patch_id: str) -> bool:
        """Keeps runs in flight on their path when a newer pydantic-ai takes other steps."""
        return await workflow_context().patched(patch_id)


def _now() -> datetime:
    """A tool reads the run's clock too, and in a step that is the system's."""
    ctx = current_context()
    return ctx.now() if ctx else datetime.now(UTC)
