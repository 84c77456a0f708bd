import asyncio

import pytest

import rdurable
from tests.compose.kit import cancellation, echo, failure, same, stored, suspended
from tests.support import eventually, reaches, statuses


async def generation(run, number):
    async def there():
        info = await run.info()
        return info.generation == number and info.status == "suspended" and info

    return await eventually(there)


async def test_the_next_generation_keeps_the_run_and_empties_the_journal(serve):
    keys = []

    @rdurable.workflow
    async def flow(ctx, count: int) -> int:
        await ctx.step("work", lambda: keys.append(rdurable.current_step().idempotency_key))
        if count == 3:
            return await ctx.wait_for_signal("end")
        await ctx.set_event(f"seen {count}", count)
        await ctx.continue_as_new(count + 1)

    engine = await serve(flow)
    run = await engine.start(flow, 1, run_id="r", tags=["kept"])
    result = asyncio.create_task(run.result())
    info = await generation(run, 3)
    assert (info.input, info.tags, info.passes) == (3, ["kept"], 1)
    assert await statuses(run) == {"work": "COMPLETED", "signal:end#1": "WAITING_EVENT"}
    assert [entry.name for entry in await run.journal(2)] == ["work", "set:seen 2#1"]
    assert await run.journal(1) == []
    assert await engine.get_event("r", "seen 1") == 1
    assert keys == ["r:work", "r~2:work", "r~3:work"]
    await engine.signal("end", 9)
    assert await result == 9
    assert len((await engine.list_runs()).runs) == 1


async def test_no_signal_is_lost_or_reordered_across_generations(serve):
    @rdurable.workflow
    async def accumulate(ctx, got: list):
        for _ in range(10):
            got.append(await ctx.wait_for_signal("item"))
        if len(got) == 1000:
            return got
        # A wait that is open, or already settled, when the generation ends must give its signal back.
        spare = asyncio.create_task(ctx.wait_for_signal("item"))
        await asyncio.sleep(0)
        assert not spare.done()
        await ctx.continue_as_new(got)

    async def send(sender):
        for number in range(250):
            await engine.signal("item", [sender, number])

    engine = await serve(accumulate)
    run = await engine.start(accumulate, [])
    await asyncio.gather(*map(send, range(4)))
    got = await run.result()
    for sender in range(4):
        assert [number for who, number in got if who == sender] == list(range(250))
    assert (await run.info()).generation == 100
    assert (await engine.stats()).buffered_tokens == 0


async def test_a_signal_that_settled_a_wait_but_was_never_read_goes_to_the_next_generation(serve):
    @rdurable.workflow
    async def flow(ctx):
        if ctx.generation == 2:
            return [await ctx.wait_for_signal("item"), await ctx.wait_for_signal("item")]
        unread = asyncio.create_task(ctx.wait_for_signal("item"))
        await ctx.wait_for_signal("go")
        assert not unread.done()
        await ctx.continue_as_new()

    engine = await serve(flow)
    run = await suspended(engine, flow)
    await engine.pause(run.id)
    for token, payload in [("go", None), ("item", 1), ("item", 2)]:
        await engine.signal(token, payload)
    await engine.resume(run.id)
    assert await run.result() == [1, 2]


async def test_unread_updates_and_a_webhook_that_is_handed_on_are_kept(serve):
    @rdurable.workflow
    async def flow(ctx, token=None):
        if token is None:
            token = (await ctx.webhook()).token
            await ctx.set_event("token", token)
            await ctx.wait_for_signal("go")
        else:
            await ctx.set_event(
                f"got {ctx.generation}", [await ctx.on_update("u"), await ctx.wait_for_signal(token)]
            )
        if ctx.generation < 4:
            await ctx.continue_as_new(token)

    engine = await serve(flow)
    run = await engine.start(flow)
    token = await engine.get_event(run.id, "token", wait="20s")
    for number in (2, 3, 4):
        await engine.update(run.id, "u", number)
        await engine.signal(token, -number)
    await engine.signal("go")
    await run.result()
    assert [await engine.get_event(run.id, f"got {n}") for n in (2, 3, 4)] == [[2, -2], [3, -3], [4, -4]]


async def test_it_unwinds_as_a_suspension_does(serve):
    unwound, effects = [], []

    @rdurable.workflow
    async def flow(ctx):
        if ctx.generation == 2:
            raise ValueError("the undo of the first generation is gone")
        ctx.on_rollback(effects.append, "undo")
        try:
            await ctx.continue_as_new()
        except Exception:
            effects.append("caught")
        except BaseException as exc:
            unwound.append(rdurable.is_suspend_signal(exc))
            raise
        finally:
            await ctx.step(effects.append, "clean-up")

    await failure(await (await serve(flow)).start(flow))
    assert (unwound, effects) == ([True], [])


async def test_a_bad_input_raises_in_the_generation_that_gave_it(serve):
    @rdurable.workflow
    async def flow(ctx, count: int):
        await ctx.continue_as_new("many")

    run = await (await serve(flow)).start(flow, 1)
    assert "int" in (await failure(run)).message
    assert (await run.info()).generation == 1


async def test_storage_does_not_grow_with_generations(serve):
    @rdurable.workflow
    async def flow(ctx):
        hook = await ctx.webhook()
        await ctx.signal(hook.token, "never read")
        await ctx.step(same)
        await ctx.set_event("generation", ctx.generation)
        leftover = asyncio.create_task(ctx.wait_for_event("never", {"n": ctx.generation}, timeout="1h"))
        if ctx.generation in (5, 40):
            await ctx.wait_for_signal("go")
        await ctx.step(same)
        assert not leftover.done()
        await ctx.continue_as_new()

    engine = await serve(flow)
    run = await engine.start(flow)
    await generation(run, 5)
    early = stored(engine)
    await engine.signal("go")
    await generation(run, 40)
    assert sorted(stored(engine).values()) == sorted(early.values())


async def test_each_generation_has_its_own_children_and_its_own_allowances(serve):
    @rdurable.workflow
    async def flow(ctx, got: list):
        got.append(await ctx.child(echo, ctx.generation))
        await ctx.sleep("1ms")
        return got if ctx.generation == 5 else await ctx.continue_as_new(got)

    engine = await serve(flow, echo, max_journal_entries=2, max_passes=3)
    assert await engine.run(flow, [], run_id="r") == [1, 2, 3, 4, 5]
    assert [info.id for info in await engine.list_runs(parent="r", limit=2)] == [
        "r/child:echo#1~5",
        "r/child:echo#1~4",
    ]


@pytest.mark.parametrize("body", ["nothing", "a step"])
async def test_a_run_that_continues_without_rest_can_be_paused_and_cancelled(serve, body):
    @rdurable.workflow
    async def spin(ctx):
        if body == "a step":
            await ctx.step(same)
        await ctx.continue_as_new()

    async def past(number):
        return (await run.info()).generation > number

    engine = await serve(spin)
    run = await engine.start(spin)
    await eventually(lambda: past(2))
    await engine.pause(run.id)
    paused = await reaches(run, "paused")
    await engine.resume(run.id)
    await eventually(lambda: past(paused.generation + 2))
    await engine.cancel(run.id, "enough")
    assert (await cancellation(run)).reason == "enough"
