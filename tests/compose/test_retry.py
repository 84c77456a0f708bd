import asyncio

import pytest

import rdurable
from tests.compose.kit import Gate, Service, cancellation, children, failure, gated, settled, skip, suspended
from tests.support import reaches, statuses


async def test_retry_keeps_what_came_before_the_failure_and_discards_the_clean_up(serve):
    service = Service("b")

    @rdurable.workflow
    async def flow(ctx):
        try:
            await ctx.step("a", service.call)
            return await ctx.step("b", service.call, "done", retries=1, backoff="1ms")
        finally:
            await ctx.step("clean", service.call)

    engine = await serve(flow, retention="1h")
    run = await engine.start(flow, run_id="r")
    await failure(run)
    await engine.retry("r")
    assert (await failure(run)).error_type == "StepError"
    service.down.clear()
    await engine.retry("r")
    assert await run.result() == "done"
    assert service.keys == ["r:a", "r:b", "r:b", "r:clean", "r:b", "r:b", "r~1.1:clean", "r:b", "r~1.2:clean"]
    assert (await run.info()).error is None
    assert [(entry.name, entry.attempts) for entry in await run.journal()] == [
        ("a", 1),
        ("b", 1),
        ("clean", 1),
    ]


async def test_a_failure_that_the_workflow_dealt_with_is_kept(serve):
    service = Service("optional", "needed")

    @rdurable.workflow
    async def flow(ctx):
        with pytest.raises(rdurable.StepError):
            await ctx.step("optional", service.call)
        try:
            await ctx.step("needed", service.call)
        except rdurable.StepError as error:
            raise RuntimeError("wrapped") from error

    engine = await serve(flow)
    run = await engine.start(flow, run_id="r")
    await failure(run)
    service.down.clear()
    await engine.retry("r")
    await run.result()
    assert service.keys == ["r:optional", "r:needed", "r:needed"]


@pytest.mark.parametrize("steps", [0, 2])
async def test_an_error_in_the_body_fails_again_until_it_is_fixed(serve, steps):
    service, bugs = Service(), ["bug"]

    @rdurable.workflow
    async def flow(ctx):
        for _ in range(steps):
            await ctx.step(service.call)
        if bugs:
            raise ValueError(bugs[0])

    engine = await serve(flow)
    run = await engine.start(flow)
    for _ in range(2):
        assert (await failure(run)).message == "bug"
        await engine.retry(run.id)
    await failure(run)
    bugs.clear()
    await engine.retry(run.id)
    await run.result()
    assert len(service.keys) == steps


async def test_from_step_goes_further_back_and_gives_signals_back_in_order(serve):
    service = Service("c")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("a", service.call)
        await ctx.step("b", service.call)
        got = [await ctx.wait_for_signal("s") for _ in range(3)] + [await ctx.wait_for_event("e")]
        return await ctx.step("c", service.call, got)

    engine = await serve(flow)
    for number in range(4):
        await engine.signal("s", number)
    await engine.publish_event("e", "event")
    run = await engine.start(flow, run_id="r")
    await failure(run)
    before = await run.export()
    with pytest.raises(rdurable.WaitNotFoundError, match='no step named "typo"'):
        await engine.retry("r", from_step="typo")
    assert await run.export() == before
    service.down.clear()
    await engine.retry("r", from_step="b")
    assert await run.result() == [0, 1, 2, "event"]
    assert service.keys == ["r:a", "r:b", "r:c", "r~1.1:b", "r:c"]


async def test_a_long_journal_is_cut_whole(serve):
    service = Service("last")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("first", service.call)
        await ctx.map(service.call, range(520))
        await ctx.step("last", service.call)

    engine = await serve(flow)
    run = await engine.start(flow, run_id="r")
    await failure(run)
    service.down.clear()
    await engine.retry("r", from_step="first")
    await run.result()
    assert sum(key.startswith("r~1.1:") for key in service.keys) == 521


@pytest.mark.parametrize("force", [False, True])
async def test_a_cancelled_run_goes_on_with_its_sleep_and_is_safe_from_retention(serve, force):
    service = Service()

    @rdurable.workflow(retention="1h")
    async def flow(ctx):
        await ctx.step("a", service.call)
        await ctx.sleep("3h")
        return await ctx.wait_for_signal("end")

    engine = await serve(flow)
    run = await suspended(engine, flow)
    wake_at = (await run.info()).waits[0].wake_at
    await engine.cancel(run.id, force=force)
    await cancellation(run)
    await engine.retry(run.id)
    assert (await reaches(run, "suspended")).waits[0].wake_at == wake_at
    skip(engine, "3h")
    await reaches(run, "suspended", "signal end")
    await engine.signal("end", "done")
    assert (await run.result(), len(service.keys)) == ("done", 1)


async def test_a_wait_that_timed_out_gets_its_time_again(serve):
    @rdurable.workflow
    async def flow(ctx):
        return (await ctx.wait_for_approval("ship", timeout="1h")).approved

    engine = await serve(flow)
    run = await suspended(engine, flow)
    skip(engine, "1h")
    assert (await failure(run)).error_type == "SignalTimeoutError"
    await engine.retry(run.id)
    await reaches(run, "suspended", "approval ship")
    await engine.approve(run.id, "ship")
    assert await run.result() is True


async def test_a_sibling_that_the_failure_interrupted_runs_again_under_its_key(serve):
    service, gate = Service("fails"), Gate()

    async def slow():
        return await gate.hold(rdurable.current_step().idempotency_key)

    async def fails():
        await gate.reached()
        await service.call()

    @rdurable.workflow
    async def flow(ctx):
        await asyncio.gather(ctx.step("slow", slow), ctx.step("fails", fails))

    engine = await serve(flow)
    run = await engine.start(flow, run_id="r")
    await failure(run)
    service.down.clear()
    await engine.retry("r")
    await gate.reached(2)
    gate.open()
    await run.result()
    assert gate.entered == ["r:slow", "r:slow"]


@pytest.mark.parametrize("how", ["child", "chosen id", "handle", "map"])
async def test_a_failed_child_is_started_again(serve, how):
    service = Service("work")

    @rdurable.workflow
    async def child(ctx, value):
        return await ctx.step("work", service.call, value)

    @rdurable.workflow
    async def parent(ctx):
        if how == "handle":
            return await (await ctx.start_child(child, 7)).result()
        if how == "map":
            return (await ctx.map(child, [7]))[0]
        return await ctx.child(child, 7, run_id="chosen" if how == "chosen id" else None)

    engine = await serve(parent, child)
    run = await engine.start(parent)
    await failure(run)
    service.down.clear()
    await engine.retry(run.id)
    assert (await run.result(), len(service.keys)) == (7, 2)


async def test_retrying_a_map_repeats_only_the_items_that_failed(serve):
    service = Service("charge[0]")

    @rdurable.workflow
    async def flow(ctx):
        return await ctx.map(service.call, range(3), name="charge", concurrency=1)

    engine = await serve(flow)
    run = await engine.start(flow, run_id="r")
    assert (await failure(run)).error_type == "MapError"
    service.down.clear()
    await engine.retry("r")
    assert await run.result() == [0, 1, 2]
    assert service.keys == ["r:charge[0]", "r:charge[1]", "r:charge[2]", "r:charge[0]"]


@pytest.mark.parametrize("how", ["child", "handle"])
async def test_a_child_that_went_down_with_its_parent_comes_back_with_it(serve, how):
    @rdurable.workflow
    async def parent(ctx):
        return await (ctx.child(gated) if how == "child" else (await ctx.start_child(gated)).result())

    engine = await serve(parent, gated)
    run = await suspended(engine, parent, summary="1 child")
    (child,) = await children(engine, run, 1)
    await engine.cancel(run.id)
    await cancellation(run)
    await cancellation(child)
    await engine.retry(run.id)
    info = await settled(run)
    assert info.summary == "waiting for 1 child"
    await engine.signal(info.waits[0].children[0], "done")
    assert await run.result() == "done"


async def test_a_failure_by_the_engine_undoes_nothing_and_leaves_the_children(connect, serve):
    service = Service()

    @rdurable.workflow
    async def flow(ctx):
        child = await ctx.start_child(gated)
        await ctx.step("a", service.call)
        ctx.on_rollback(service.call)
        await ctx.step("b", service.call)
        return await child.result()

    engine = connect(flow, gated, max_journal_entries=3)
    async with engine.worker():
        run = await engine.start(flow, run_id="r")
        assert "max_journal_entries" in (await failure(run)).message
        (child,) = await children(engine, run, 1)
    assert await statuses(run) == {"start:gated#1": "COMPLETED", "a": "COMPLETED"}
    await serve(flow, gated)
    await engine.retry("r")
    await engine.signal(child.id, "done")
    assert (await run.result(), service.keys) == ("done", ["r:a", "r:b"])
