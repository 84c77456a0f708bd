"""pydantic-ai's own conformance suite for durable engines, with every cell supported."""

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import rdurable
from rdurable.contrib.pydantic_ai import RDurableDurability

CRASH = "crash"


def crash():
    raise RuntimeError("the run is to be recovered")


class SuiteEngine:
    """Every run fails just after its agent ends, so that `retry` can replay it, whole or in part."""

    name = "rdurable"

    def __init__(self, serve):
        self.serve = serve

    def durability(self):
        return RDurableDurability()

    async def run(self, agent, prompt):
        @rdurable.workflow
        async def converse(ctx: rdurable.Context) -> None:
            try:
                self.output = (await agent.run(prompt)).output
            except Exception as error:
                self.output = error
            await ctx.step(CRASH, crash)

        self.prefix = f"{agent.name}__"
        self.engine = await self.serve(converse)
        self.handle = await self.engine.start(converse)
        return await self.record()

    async def recover(self, run, *, after=None):
        del self.output
        from_step = None if after is None else self.prefix + run.units[after]
        await self.engine.retry(run.id, from_step)
        return await self.record()

    async def record(self):
        with pytest.raises(rdurable.RunFailedError, match="to be recovered"):
            await self.handle.result()
        steps = [
            entry for entry in await self.handle.journal() if entry.kind == "step" and entry.name != CRASH
        ]

        def named(status):
            return [step.name.removeprefix(self.prefix) for step in steps if step.status == status]

        return EngineRun(self.handle.id, self.output, units=named("COMPLETED"), failed=named("FAILED"))


# The suite asks for anyio's plugin, which would run it on a different loop from our fixtures.
DurableEngineSuite.pytestmark = []


class TestRDurable(DurableEngineSuite):
    @pytest.fixture
    def engine(self, serve):
        return SuiteEngine(serve)
