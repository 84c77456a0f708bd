"""An agent's waits: for a person to approve a tool call, and for an answer from outside."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from weakref import WeakKeyDictionary

from pydantic import JsonValue
from pydantic_ai import DeferredToolRequests, DeferredToolResults, ToolCallPart, ToolDenied
from pydantic_ai.durable_exec import ExternalEventError, ExternalEventWaiter

from ... import Context, SignalTimeoutError
from .steps import run_step, workflow_context

_MAX_SHOWN = 19_000  # an approval's message holds 20,000 characters
_MAX_TOOL_NAME = 150  # and its name 200

# A model may repeat a call's id, so approvals are counted for each tool, as steps are.
_asked: WeakKeyDictionary[Context, Counter[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Approvals:
    notify: Callable[[str], object] | None
    timeout: str | timedelta | None

    async def decide(self, requests: DeferredToolRequests) -> DeferredToolResults:
        """Ask about all the calls at once, so that they can be decided in any order."""
        ctx, results = workflow_context(), DeferredToolResults()
        asking = [asyncio.create_task(self._ask(ctx, call, results)) for call in requests.approvals]
        try:
            await asyncio.gather(*asking)
        finally:
            for task in asking:
                task.cancel()
        return results

    async def _ask(self, ctx: Context, call: ToolCallPart, results: DeferredToolResults) -> None:
        tool, counts = call.tool_name[:_MAX_TOOL_NAME], _asked.setdefault(ctx, Counter())
        counts[tool] += 1
        approval = await ctx.wait_for_approval(
            f"approve:{tool}#{counts[tool]}",
            _message(call),
            notify=self.notify,
            timeout=self.timeout,
            default=None,
        )
        if approval is None:
            results.approvals[call.tool_call_id] = ToolDenied("Nobody approved the tool call in time.")
            return
        denial = ToolDenied(approval.note) if approval.note else ToolDenied()
        results.approvals[call.tool_call_id] = True if approval.approved else denial
        if approval.by:
            results.answered_by[call.tool_call_id] = approval.by


def _message(call: ToolCallPart) -> str:
    text = f"{call.tool_name}({call.args_as_json_str()})"
    if len(text) <= _MAX_SHOWN:
        return text
    return f"{text[:_MAX_SHOWN]}... ({len(text) - _MAX_SHOWN:,} more characters are not shown)"


@dataclass(frozen=True)
class WebhookWaiter(ExternalEventWaiter):
    """The resume token is a webhook's, so `engine.signal(token, answer)` ends the wait."""

    agent_name: str

    async def wait(
        self, name: str, *, ask: Callable[[str], Awaitable[JsonValue]], timeout: timedelta | None
    ) -> JsonValue:
        hook = await workflow_context().webhook()
        step = f"{self.agent_name}__external_event.{name}.ask"
        answer: JsonValue = await run_step(step, lambda: ask(hook.token), {})
        if answer is not None:
            return answer
        try:
            return await hook.wait(timeout=timeout, label=name)
        except SignalTimeoutError as error:
            raise ExternalEventError(f"No answer arrived within {timeout}.") from error
