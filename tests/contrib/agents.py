"""Agents and models for the tests of pydantic-ai."""

import pytest
from pydantic_ai import (
    Agent,
    ModelResponse,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from rdurable.contrib.pydantic_ai import RDurableDurability

from ..support import eventually

TOOL = "bot__function_toolset__<agent>.call_tool:"
once = pytest.mark.parametrize("keep_warm", [0], ids=["parked"])


def bot(model=None, *, capabilities=(), durability=None, **options):
    capabilities = [durability or RDurableDurability(), *capabilities]
    return Agent(model or TestModel(), name="bot", capabilities=capabilities, **options)


def calling(*rounds):
    """A model that makes each round of (tool, arguments) in turn, and then answers with what they gave."""

    def respond(messages, info):
        if (turn := len(messages) // 2) < len(rounds):
            calls = enumerate(rounds[turn])
            return ModelResponse([ToolCallPart(name, args, f"call-{i}") for i, (name, args) in calls])
        parts = [part for message in messages[2::2] for part in message.parts]
        return ModelResponse([TextPart(" | ".join(str(part.content) for part in parts))])

    return FunctionModel(respond)


def failing(*errors):
    """A model that raises each error in turn, and then answers."""
    left = list(errors)

    def respond(messages, info):
        if left:
            raise left.pop(0)
        return ModelResponse([TextPart("answered")])

    return FunctionModel(respond)


async def waiting_for(run, *names):
    async def there():
        waits = (await run.info()).waits
        return sorted(wait.name for wait in waits) == sorted(names) and waits

    return await eventually(there)
