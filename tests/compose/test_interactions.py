"""Where retry, cancellation, children and generations meet."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

import rdurable
from tests.compose.kit import (
    Gate,
    Service,
    cancellation,
    children,
    failure,
    gated,
    same,
    skip,
    stored,
    suspended,
)
from tests.support import eventually, reaches


async def test_giving_up_a_child_that_never_started_leaves_the_other_run_alone(serve):
    @rdurable.workflow
    async def job(ctx, padding):
        await ctx.wait_for_signal(ctx.run_id)

    @rdurable.workflow
    async def parent(ctx):
        async with asyncio.TaskGroup() as group:
            for i in range(8):  # large inputs, so that each call has a commit of its own
                group.create_task(ctx.child(job, "x" * 40_000, run_id=f"job-{i}"))

    engine = await serve(parent, job)
    others = [await suspended(engine, job, "", run_id=f"job-{i}") for i in range(8)]
    await failure(await engine.start(parent))
    for other in others:
        await engine.signal(other.id)
    outcomes = await asyncio.gather(*(other.result("20s") for other in others), return_exceptions=True)
    assert outcomes == [None] * 8


async def test_a_retry_that_restarts_a_child_keeps_the_signal_before_the_failure(serve):
    service = Service("ship")

    @rdurable.workflow
    async def parent(ctx):
        await ctx.start_child(gated)
        order = await ctx.wait_for_signal("orders")
        return await ctx.step("ship", service.call, order)

    @rdurable.workflow
    async def rival(ctx):
        return await ctx.wait_for_signal("orders")

    engine = await serve(parent, gated, rival)
    run = await suspended(engine, parent)
    await engine.signal("orders", "first")
    await failure(run)
    other = await suspended(engine, rival)
    service.down.clear()
    await engine.retry(run.id)
    assert await run.result("20s") == "first"
    assert (await other.info()).status == "suspended"


async def test_patched_replays_alike_when_a_cancellation_arrives_at_it(connect, resources):
    gate, service = Gate(), Service()

    @rdurable.workflow
    async def flow(ctx):
        try:
            await ctx.step(gate.hold)
            if await ctx.patched("new-way"):
                await ctx.step("new", service.call)
            else:
                ctx.on_rollback(service.call, name="undo old")
                await ctx.step("old", service.call)
        finally:
            await ctx.wait_for_signal("cleaned")

    engine = connect(flow)
    worker = await resources.enter_async_context(engine.worker(drain_timeout=0))
    run = await engine.start(flow, run_id="r")
    await gate.reached()
    await engine.cancel(run.id)
    owned = worker.session.runs
    await eventually(lambda: owned["r"].current_pass.cancel_is_unnumbered)
    gate.open()
    await reaches(run, "suspended", "cleaned")
    await engine.signal("cleaned")
    await cancellation(run)
    assert service.keys == []


async def test_a_retry_gets_past_an_asyncio_timeout(serve):
    @rdurable.workflow
    async def flow(ctx):
        return await asyncio.wait_for(ctx.wait_for_signal("go"), 3600)

    engine = await serve(flow)
    run = await suspended(engine, flow)
    skip(engine, "2h")
    assert (await failure(run)).error_type == "TimeoutError"
    await engine.signal("go", 1)
    await engine.retry(run.id)
    assert await run.result("20s") == 1


async def test_a_step_under_an_asyncio_timeout_can_be_retried_later(serve):
    service = Service("call")

    async def slowly():
        await asyncio.sleep(0.1)
        return await service.call(1)

    @rdurable.workflow
    async def flow(ctx):
        async with asyncio.timeout(60):
            return await ctx.step("call", slowly)

    engine = await serve(flow)
    run = await engine.start(flow)
    assert (await failure(run)).error_type == "StepError"
    skip(engine, "1h")
    service.down.clear()
    await engine.retry(run.id)
    assert await run.result("20s") == 1


async def test_quick_generations_leave_no_waiters_behind(serve):
    @rdurable.workflow
    async def flow(ctx):
        if ctx.generation == 1:
            waits = [asyncio.create_task(ctx.wait_for_signal(f"t{i}")) for i in range(1000)]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        if ctx.generation < 3:
            await ctx.continue_as_new()

    engine = await serve(flow)
    run = await suspended(engine, flow)
    await engine.signal("t0")
    await run.result("20s")
    await eventually(lambda: "timers" not in stored(engine))
    assert len([key for key in stored(engine) if key.startswith("waiters:")]) == 0


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_a_retry_gives_back_many_signals_in_short_scripts(serve, redis_url):
    count = 1500

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("first", same)
        for _ in range(count):
            await ctx.wait_for_signal("feed")
        raise ValueError

    engine = await serve(flow)
    await asyncio.gather(*(engine.signal("feed", i) for i in range(count)))
    run = await engine.start(flow, run_id="{feed}")
    await failure(run)
    with redis.Redis.from_url(redis_url) as client:
        before = client.info("stats")["total_commands_processed"]
        client.slowlog_reset()
        await engine.retry(run.id, from_step="first")
        commands = client.info("stats")["total_commands_processed"] - before
        longest = max([entry["duration"] for entry in client.slowlog_get(128)], default=0)
    await failure(run)
    assert commands < 50 * count, f"the longest script took {longest // 1000} ms"


async def test_a_retried_child_still_goes_down_with_its_parent(serve):
    service = Service("work")

    @rdurable.workflow
    async def kid(ctx):
        await ctx.step("work", service.call)
        await ctx.wait_for_signal("never")

    @rdurable.workflow
    async def parent(ctx):
        await ctx.start_child(kid)
        await ctx.wait_for_signal("never")

    engine = await serve(parent, kid)
    run = await suspended(engine, parent)
    (child,) = await children(engine, run, 1, "failed")
    service.down.clear()
    await engine.retry(child.id)
    await reaches(child, "suspended")
    await engine.cancel(run.id)
    await cancellation(run)
    with pytest.raises(rdurable.RunCancelledError):
        await child.result("20s")


async def test_a_retry_from_a_step_after_an_engine_failure_leaves_one_child(serve):
    stuck = True

    @rdurable.workflow
    async def parent(ctx):
        await ctx.start_child(gated)
        await ctx.step("late", same)
        await (asyncio.Event().wait() if stuck else ctx.wait_for_signal("end"))

    engine = await serve(parent, gated)
    run = await engine.start(parent)
    assert (await failure(run)).error_type == "OutsideStepError"
    stuck = False
    await engine.retry(run.id, from_step="late")
    await reaches(run, "suspended")

    async def one_lives():
        return (
            len((await engine.list_runs(parent=run.id, status=["pending", "running", "suspended"])).runs) == 1
        )

    await eventually(one_lives)


async def test_a_cancellation_that_crosses_a_code_error_is_not_left_paused(serve, connect):
    other, sent = connect(), []

    @rdurable.workflow(on_error="pause")
    async def flow(ctx):
        await ctx.step(same)
        if not sent:  # the cancellation reaches Redis while this code is executing
            with ThreadPoolExecutor(1) as pool:
                sent.append(pool.submit(other.sync.cancel, ctx.run_id).result())
                pool.submit(other.sync.close).result()
        raise ValueError

    engine = await serve(flow)
    run = await engine.start(flow)
    with pytest.raises(rdurable.RunCancelledError):
        await run.result("20s")


async def test_an_undo_that_a_cancellation_interrupted_still_runs_out_of_retries(serve):
    attempts = []

    async def undo():
        attempts.append(rdurable.current_step().attempt)
        raise rdurable.RetryAfter("1h" if len(attempts) == 1 else "20ms")

    @rdurable.workflow
    async def flow(ctx):
        ctx.on_rollback(undo, retries=2)
        await ctx.rollback()

    engine = await serve(flow)
    run = await suspended(engine, flow)
    await engine.cancel(run.id)
    await eventually(lambda: 3 in attempts or len(attempts) > 10)
    assert len(attempts) <= 4, attempts
    await cancellation(run)


async def test_a_retried_map_that_fails_again_fails_the_run(serve):
    @rdurable.workflow
    async def item(ctx, number):
        if number % 2:
            raise ValueError(number)

    @rdurable.workflow
    async def flow(ctx):
        await ctx.map(item, range(5), concurrency=1)

    engine = await serve(flow, item)
    run = await engine.start(flow)
    await failure(run)
    await engine.retry(run.id)

    async def stopped():
        status = (await run.info()).status
        return status in ("failed", "paused") and status

    assert await eventually(stopped) == "failed"
