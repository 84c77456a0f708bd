"""The last release and this code share a namespace."""

import rdurable
from tests.released import released_client, released_worker


async def double(text):
    return text * 2


@rdurable.workflow
async def relay(ctx, text):
    return await ctx.step(double, text) + await ctx.wait_for_signal(ctx.run_id)


async def test_a_released_worker_serves_this_client(connect):
    engine = connect()
    async with released_worker(engine, __name__):
        for size in (1, 1_000_000):
            run = await engine.start("relay", "a" * size)
            await engine.signal(run.id, "b" * size)
            assert await run.result("20s") == "aa" * size + "b" * size


async def test_this_worker_serves_a_released_client(serve):
    code = """
        for size in (1, 1_000_000):
            await engine.signal(f"r{size}", "b" * size)
            print(await engine.run("relay", "a" * size, run_id=f"r{size}") == "aa" * size + "b" * size)
    """
    assert await released_client(await serve(relay), code) == "True\nTrue"
