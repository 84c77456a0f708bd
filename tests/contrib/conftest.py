import pytest

import rdurable


@pytest.fixture
def start(serve):
    """Starts a run of an agent, and gives it with its engine. A parked run replays the agent at the end."""

    async def start(agent, report=lambda result: result.output, settings=None, **options):
        @rdurable.workflow
        async def chat(ctx: rdurable.Context):
            result = await agent.run("hello", **options)
            await ctx.sleep("1ms")
            return report(result)

        engine = await serve(chat, **(settings or {}))
        return engine, await engine.start(chat)

    return start
