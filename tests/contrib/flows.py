"""An agent for a worker in a process of its own. Its dependency is the file where it notes what it does."""

import asyncio
import os

from pydantic_ai import Agent, RunContext
from pydantic_ai.models.test import TestModel

import rdurable
from rdurable.contrib.pydantic_ai import RDurableDurability

from ..processes import note, notes


def look_up(ctx: RunContext[str]) -> str:
    note(ctx.deps, "look_up")
    return "found"


async def ship(ctx: RunContext[str]) -> str:
    first = not any(line.startswith("ship") for line in notes(ctx.deps))
    note(ctx.deps, f"ship {rdurable.current_step().idempotency_key}")
    if first:
        await asyncio.Event().wait()  # until the worker is killed
    return f"shipped by {os.getpid()}"


agent = Agent(
    TestModel(), name="shop", deps_type=str, tools=[look_up, ship], capabilities=[RDurableDurability()]
)


@rdurable.workflow
async def order(ctx: rdurable.Context, path: str) -> str:
    return (await agent.run("order it", deps=path)).output
