import asyncio
import gc
import warnings
import weakref
from contextlib import asynccontextmanager

import pytest

import rdurable
from tests.runtime.trials import begin, echo, race, value
from tests.support import eventually, reaches, statuses


@pytest.mark.parametrize("style", ["finally", "async with"])
async def test_a_release_step_runs_once_after_the_wait(serve, style):
    events = []

    @asynccontextmanager
    async def lock(ctx):
        await ctx.step("acquire", events.append, "acquire")
        try:
            yield
        finally:
            await ctx.step("release", events.append, "release")

    async def hold(ctx):
        await ctx.sleep("10ms")
        await ctx.wait_for_signal("go")

    async def body(ctx):
        if style == "async with":
            async with lock(ctx):
                return await hold(ctx)
        await ctx.step("acquire", events.append, "acquire")
        try:
            await hold(ctx)
        finally:
            await ctx.step("release", events.append, "release")

    trial = await begin(serve, body)
    await trial.waiting("signal go")
    assert events == ["acquire"]
    assert "release" not in await statuses(trial.run)
    await trial.engine.signal("go")
    await trial.value()
    assert events == ["acquire", "release"]


@pytest.mark.parametrize("keep_warm", [0])
@pytest.mark.parametrize("ending", ["return", "raise", "send"])
async def test_what_unwinding_code_does_is_ignored(serve, ending):
    unwound = []

    @rdurable.workflow
    async def flow(ctx):
        try:
            return await ctx.wait_for_signal("go")
        except Exception:
            unwound.append("caught as an Exception")
        except BaseException as exc:
            unwound.append(rdurable.is_suspend_signal(exc))
            ctx.log.error("unwinding")
            if ending == "raise":
                raise ValueError("while unwinding") from None
            if ending == "send":
                await ctx.signal("stray")
            return "unwound"

    engine = await serve(flow)
    run = await engine.start(flow)
    await eventually(lambda: unwound)
    assert (await run.info()).status == "suspended"
    await engine.signal("go", "woken")
    assert await run.result() == "woken"
    assert unwound == [True]
    assert (list(await statuses(run)), await run.logs()) == (["signal:go#1"], [])


async def test_a_real_cancellation_is_no_suspend_signal(serve):
    real = []

    @rdurable.workflow
    async def flow(ctx):
        async def wait(token):
            try:
                await ctx.wait_for_signal(token)
            except BaseException as exc:
                if not rdurable.is_suspend_signal(exc):
                    await ctx.step(real.append, token)
                raise

        await race(wait("loser"), ctx.sleep("1ms"))
        await wait("run")

    engine = await serve(flow)
    run = await engine.start(flow)
    await reaches(run, "suspended", "signal run")
    await engine.cancel(run.id)
    with pytest.raises(rdurable.RunCancelledError):
        await run.result()
    assert real == ["loser", "run"]
    assert not rdurable.is_suspend_signal(asyncio.CancelledError())
    assert not rdurable.is_suspend_signal(ValueError())


@pytest.mark.parametrize("keep_warm", [0])
async def test_runs_that_swallow_the_unwinding_stay_suspended_and_leak_nothing(connect):
    class Local:
        pass

    alive = weakref.WeakSet()

    @rdurable.workflow
    async def stubborn(ctx, style):
        alive.add(local := Local())
        while local:
            try:
                return await ctx.wait_for_signal(ctx.run_id)
            except BaseException:
                if style == 0:
                    await ctx.step(echo)
                elif style == 1:
                    return "gave up"

    engine = connect(stubborn)
    async with engine.worker():
        runs = await asyncio.gather(*(engine.start(stubborn, number % 3) for number in range(1000)))

        async def all_parked():
            return (await engine.stats()).by_status["suspended"] == 1000

        await eventually(all_parked)
        await eventually(lambda: gc.collect() >= 0 and not alive)
        for journal in await asyncio.gather(*(run.journal() for run in runs)):
            assert [entry.status for entry in journal] == ["WAITING_EVENT"]
        for run in runs[:3]:
            await engine.signal(run.id, "woken")
            assert await run.result() == "woken"


async def test_a_worker_stops_promptly_with_catch_all_loops_in_memory(connect):
    @rdurable.workflow
    async def stubborn(ctx):
        async def forever(token):
            while True:
                try:
                    await ctx.wait_for_signal(token)
                except BaseException:
                    await asyncio.sleep(0)

        async with asyncio.TaskGroup() as group:
            group.create_task(forever("a"))
            await forever("b")

    engine = connect(stubborn)
    async with asyncio.timeout(20), engine.worker():
        run = await engine.start(stubborn)
        await reaches(run, "suspended")
    gc.collect()
    info = await run.info()
    assert (info.status, info.worker, len(info.waits)) == ("suspended", None, 2)


async def test_a_call_made_before_a_wait_and_awaited_after_it_warns_of_nothing(serve, recwarn):
    async def body(ctx):
        later = ctx.step(echo, "later")
        await ctx.wait_for_signal("go")
        return await later

    trial = await begin(serve, body)
    await trial.waiting()
    await trial.engine.signal("go")
    assert await trial.value() == "later"
    gc.collect()
    assert [str(each.message) for each in recwarn] == []


async def test_parking_does_not_make_python_repeat_a_warning(serve, recwarn):
    async def dated():
        warnings.warn("an old library", stacklevel=1)

    async def body(ctx):
        for _ in range(3):
            await ctx.step(dated)
            await ctx.sleep("5ms")

    warnings.simplefilter("default")
    await value(serve, body)
    assert [str(each.message) for each in recwarn] == ["an old library"]


async def test_now_random_and_uuid4_are_the_same_on_replay(serve):
    async def body(ctx):
        drawn = [ctx.now(), ctx.random(), ctx.uuid4()]
        assert ctx.now() == drawn[0]
        await ctx.sleep("5ms", name="nap")
        return [*drawn, ctx.now(), ctx.random(), ctx.uuid4()]

    trial = await begin(serve, body)
    began, number, id, woke, other_number, other_id = await trial.value()
    assert (await trial.run.info()).created_at <= began < woke == (await trial.run.journal())[0].ended_at
    assert 0 <= number < 1 and number != other_number
    assert id.version == 4 and id != other_id


async def test_a_run_id_used_again_draws_new_values(serve):
    @rdurable.workflow
    async def flow(ctx):
        return ctx.uuid4()

    engine = await serve(flow)
    first = await engine.run(flow, run_id="same")
    await engine.delete("same")
    assert await engine.run(flow, run_id="same") != first


async def test_is_replaying_is_true_only_over_old_ground(serve, keep_warm):
    trail = []

    async def body(ctx):
        trail.append(("top", ctx.is_replaying))
        await ctx.step(echo)
        trail.append(("after", ctx.is_replaying))

    await value(serve, body)
    replay = [] if keep_warm else [("top", True), ("after", True)]
    assert trail == [("top", False), ("after", False), *replay]
