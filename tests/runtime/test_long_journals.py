"""A long journal is read in pages and written in several commits, while outcomes keep arriving."""

import asyncio

import rdurable
from tests.runtime.trials import begin, echo, value
from tests.support import eventually, reaches


async def test_signals_that_arrive_while_pages_are_read_keep_their_order(serve):
    async def body(ctx):
        order = []

        async def wait(number):
            order.append(await ctx.wait_for_signal(f"{{s}}{number}"))

        await asyncio.gather(*map(wait, range(1500)))
        return order

    trial = await begin(serve, body)
    await trial.waiting("1,498 more")
    sent = [number * 7 % 1500 for number in range(1500)]
    for start in range(0, 1500, 50):
        await asyncio.gather(*(trial.engine.signal(f"{{s}}{n}", n) for n in sent[start : start + 50]))
    assert await trial.value() == sent


async def test_signals_that_hundreds_of_waits_drew_are_given_back_in_order(serve):
    @rdurable.workflow
    async def hoard(ctx):
        waits = [asyncio.create_task(ctx.wait_for_signal("job")) for _ in range(400)]
        return await waits[0]

    async def body(ctx):
        return [await ctx.wait_for_signal("job", timeout="10s") for _ in range(499)]

    engine = await serve(hoard)
    await asyncio.gather(*(engine.signal("job", number) for number in range(500)))
    run = await engine.start(hoard)
    await reaches(run, "completed")

    async def settled():
        return (await engine.stats()).timers == 0

    await eventually(settled)
    assert [await run.result(), *await value(serve, body)] == list(range(500))


async def test_a_long_journal_gets_one_warning(serve, monkeypatch, caplog):
    monkeypatch.setattr("rdurable.runtime.passes._LONG_JOURNAL", 3)

    async def body(ctx):
        for _ in range(5):
            await ctx.step(echo)

    await value(serve, body)
    assert caplog.text.count("Consider ctx.continue_as_new") == 1
