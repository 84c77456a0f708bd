"""A generation that ends with more untaken signals than one script can give back keeps their order."""

import asyncio

import pytest

import rdurable
from tests.compose.kit import suspended
from tests.support import reaches

crowds = pytest.mark.parametrize(("count", "size"), [(400, 1), (8, 400_000)], ids=["many", "large"])


@pytest.fixture
def keep_warm():
    return "60s"


@rdurable.workflow
async def reader(ctx, count: int) -> list[int]:
    """Its waits are all open at once, and the longest waiter gets each signal."""
    items = await asyncio.gather(*[ctx.wait_for_signal("item") for _ in range(count)])
    return [number for number, _ in items]


def hoarder(then):
    """Asks for signals in the very pass that ends its generation, so it reads none of them."""

    @rdurable.workflow(name="hoarder")
    async def flow(ctx, count: int):
        if ctx.generation > 1:
            return [(await ctx.wait_for_signal("item"))[0] for _ in range(count + 1)]
        waits = [asyncio.create_task(ctx.wait_for_signal("item")) for _ in range(count)]
        await ctx.wait_for_signal("leave")
        assert not any(wait.done() for wait in waits)
        if then == "continue":
            await ctx.continue_as_new(count)

    return flow


async def hoard(engine, flow, count, size):
    """Gives a paused run that will hear "leave" before any of the signals that its waits hold."""
    run = await suspended(engine, flow, count)
    await engine.pause(run.id)
    await reaches(run, "paused")
    await engine.signal("leave")
    await asyncio.gather(*[engine.signal("item", [number, "x" * size]) for number in range(count)])
    return run


@crowds
async def test_the_next_generation_reads_them_in_order_and_ahead_of_later_ones(serve, count, size):
    flow = hoarder("continue")
    engine = await serve(flow, worker={"interval": "20ms"})
    run = await hoard(engine, flow, count, size)
    await engine.signal("item", [count, ""])
    await engine.resume(run.id)
    assert await run.result() == list(range(count + 1))


@crowds
async def test_another_run_that_is_waiting_gets_them_in_order(serve, count, size):
    flow = hoarder("return")
    engine = await serve(flow, reader, worker={"interval": "20ms"})
    run = await hoard(engine, flow, count, size)
    other = await suspended(engine, reader, count)
    await engine.resume(run.id)
    assert await other.result() == list(range(count))
