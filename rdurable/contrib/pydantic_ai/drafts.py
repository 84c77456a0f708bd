"""Takes the text of a response that the agent does not keep back out of the run's streams.

Tokens are sent from a model call's step, but only the workflow learns what becomes of the response.
"""

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from pydantic_ai import RunContext

from ... import Context, current_context
from ...runtime.streams import retract_step


@dataclass
class _Draft:
    """A response that the agent has yet to judge. One that the provider sends in parts has several steps."""

    attempt: int
    steps: list[str] = field(default_factory=list)


# By the id of the agent's run, since a workflow may run several at once.
_drafts: WeakKeyDictionary[Context, dict[str | None, _Draft]] = WeakKeyDictionary()


def _current() -> dict[str | None, _Draft]:
    workflow = current_context()
    return _drafts.setdefault(workflow, {}) if workflow else {}


def add(ctx: RunContext[Any], attempt: int, step: str) -> None:
    """Note a model call. A further attempt at a request means that the one before was turned down."""
    drafts = _current()
    if ctx.run_id in drafts and drafts[ctx.run_id].attempt < attempt:
        discard(ctx)
    drafts.setdefault(ctx.run_id, _Draft(attempt)).steps.append(step)


def keep(ctx: RunContext[Any]) -> None:
    _current().pop(ctx.run_id, None)


def discard(ctx: RunContext[Any]) -> None:
    if draft := _current().pop(ctx.run_id, None):
        for step in draft.steps:
            retract_step(step)
