"""An event that reaches a wait which then loses a race is not lost."""

import asyncio

import pytest

import rdurable
from tests.compose.kit import skip, stored, suspended
from tests.released import released_worker
from tests.runtime.trials import race
from tests.support import eventually, reaches


async def look(ctx, match=None):
    return await ctx.wait_for_event("paid", match, timeout=0, default="nothing")


@rdurable.workflow
async def poll(ctx):
    return await look(ctx)


@rdurable.workflow
async def listen(ctx):
    return await ctx.wait_for_event("paid")


@rdurable.workflow
async def loser(ctx, then="look"):
    if then == "continued":
        return await look(ctx)
    waits = [ctx.wait_for_event("paid") for _ in range(2 if then == "two waits" else 1)]
    await race(ctx.wait_for_signal(ctx.run_id), *waits)
    if then == "end":
        return None
    if then == "continue":
        await ctx.continue_as_new("continued")
    if then == "stay":
        await ctx.wait_for_signal("go on")
    return [await look(ctx, {"order": 2}), await look(ctx, {"order": 1}), await look(ctx)]


PAID = {"order": 1}
ONCE = ["nothing", PAID, "nothing"]


async def lose(engine, *thens, **options):
    """Start runs whose event comes just after the signal that it races."""
    runs = [await suspended(engine, loser, then) for then in thens]
    for run in runs:
        await engine.pause(run.id)
        await reaches(run, "paused")
        await engine.signal(run.id)
    assert await engine.publish_event("paid", PAID, **options) >= len(runs)
    for run in runs:
        await engine.resume(run.id)
    return runs


def leftovers(engine):
    return [key for key in stored(engine) if key.startswith(("recipients:", "missed:"))]


async def test_the_next_wait_gets_what_asyncio_timeout_cut_off(serve):
    @rdurable.workflow
    async def patient(ctx):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(3600):
                await ctx.wait_for_event("paid")
        return await look(ctx)

    engine = await serve(patient)
    run = await suspended(engine, patient)
    await engine.pause(run.id)
    await reaches(run, "paused")
    skip(engine, "1h")
    await eventually(lambda: "timers" not in stored(engine))
    assert await engine.publish_event("paid", PAID) == 1
    await engine.resume(run.id)
    assert await run.result() == PAID


async def test_each_run_gets_it_once_at_its_next_matching_wait(serve):
    engine = await serve(loser, poll)
    runs = await lose(engine, "look", "two waits", "continue", "end", buffer=False)
    assert [await run.result() for run in runs] == [ONCE, ONCE, PAID, None]
    assert (await engine.run(poll), leftovers(engine)) == ("nothing", [])


async def test_it_is_buffered_once_when_its_last_recipient_has_ended(serve):
    engine = await serve(loser, poll)
    ends, stays = await lose(engine, "end", "stay")
    await ends.result()
    await reaches(stays, "suspended", "go on")
    assert await engine.run(poll) == "nothing"
    await engine.cancel(stays.id, force=True)
    assert [await engine.run(poll), await engine.run(poll), leftovers(engine)] == [PAID, "nothing", []]


@pytest.mark.parametrize("why", ["another took it", "buffer=False", "a trigger took it"])
async def test_it_is_not_buffered_if(serve, why):
    @rdurable.workflow(on_event=["paid"] if "trigger" in why else [])
    async def triggered(ctx, payload):
        pass

    engine = await serve(loser, poll, listen, triggered)
    others = [await suspended(engine, listen)] if "another" in why else []
    for run in others + await lose(engine, "end", buffer="buffer" not in why):
        await run.result()
    assert (await engine.run(poll), leftovers(engine)) == ("nothing", [])


async def test_a_run_that_took_it_through_another_wait_does_not_get_it_again(serve):
    @rdurable.workflow
    async def both(ctx):
        await race(ctx.wait_for_event("paid"), ctx.wait_for_event("paid"))
        return await look(ctx)

    engine = await serve(both)
    run = await suspended(engine, both)
    assert await engine.publish_event("paid", PAID) == 2
    assert (await run.result(), leftovers(engine)) == ("nothing", [])


@pytest.mark.parametrize("keep_warm", [0])
async def test_it_expires_like_a_buffered_one(serve):
    engine = await serve(loser, event_buffer_ttl="1h")
    (run,) = await lose(engine, "stay")
    await reaches(run, "suspended", "go on")
    skip(engine, "2h")
    await engine.signal("go on")
    assert (await run.result(), leftovers(engine)) == (["nothing"] * 3, [])


@pytest.mark.parametrize("keep_warm", [0])
async def test_the_last_release_repeats_none_and_what_it_leaves_is_swept(connect, serve):
    engine = connect(loser, listen, poll)
    async with released_worker(engine, __name__):
        taker = await suspended(engine, listen)
        runs = await lose(engine, "end", "end")
        assert [await run.result() for run in (taker, *runs)] == [PAID, None, None]
        assert await engine.run(poll) == "nothing"
    await serve(poll)
    skip(engine, "2d")
    await eventually(lambda: not leftovers(engine))
    assert await engine.run(poll) == "nothing"
