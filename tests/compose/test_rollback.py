import asyncio
import time

import pytest

import rdurable
from tests.compose.kit import Gate, Service, broken, cancellation, echo, failure, same, skip, suspended
from tests.support import reaches, statuses


@pytest.mark.parametrize("ending", ["complete", "fail", "cancel"])
async def test_undos_run_latest_first_unless_the_run_completes(serve, ending):
    undone = []

    @rdurable.workflow
    async def flow(ctx):
        for item in ("hotel", "flight"):
            ctx.on_rollback(undone.append, await ctx.step(item, same, item))
        try:
            await ctx.wait_for_signal("end")
            if ending == "fail":
                raise ValueError("no car")
        finally:
            await ctx.step(undone.append, "finally")

    engine = await serve(flow)
    run = await suspended(engine, flow)
    await (engine.cancel(run.id, "no car") if ending == "cancel" else engine.signal("end"))
    info = await reaches(run, {"complete": "completed", "fail": "failed", "cancel": "cancelled"}[ending])
    if ending == "complete":
        assert undone == ["finally"]
    else:
        assert (undone, info.error.message) == (["finally", "flight", "hotel"], "no car")
        assert (await statuses(run))["undo:append#2"] == "COMPLETED"


async def test_an_undo_is_retried_durably_and_a_cancellation_does_not_stop_it(serve):
    service = Service("refund")

    @rdurable.workflow
    async def flow(ctx):
        ctx.on_rollback(service.call, name="release")
        ctx.on_rollback(service.call, name="refund", backoff="1h")
        raise ValueError("the cause")

    engine = await serve(flow)
    run = await suspended(engine, flow, summary="retrying refund", run_id="r")
    await engine.cancel("r")
    await reaches(run, "suspended", "retrying refund")
    service.down.clear()
    skip(engine, "1h")
    assert (await failure(run)).message == "the cause"
    assert service.keys == ["r:refund", "r:refund", "r:release"]


async def test_an_undo_that_fails_for_good_is_named_and_stops_no_other(serve):
    service = Service("refund")

    @rdurable.workflow
    async def flow(ctx):
        ctx.on_rollback(service.call, name="release")
        ctx.on_rollback(service.call, name="refund", backoff="1ms")
        await ctx.step(broken, "the cause")

    error = await failure(await (await serve(flow, max_retries=2)).start(flow, run_id="r"))
    assert service.keys == ["r:refund"] * 3 + ["r:release"]
    assert "the cause" in error.message
    assert 'rollback incomplete: step "refund" failed after 3 attempts' in error.message


async def test_rollback_runs_each_undo_once_and_the_workflow_goes_on(serve):
    undone = []

    @rdurable.workflow
    async def flow(ctx):
        await ctx.rollback()
        ctx.on_rollback(undone.append, "first")
        await asyncio.gather(ctx.rollback(), ctx.rollback())
        ctx.on_rollback(undone.append, "second")
        ctx.on_rollback(broken, retries=0)
        with pytest.raises(rdurable.StepError, match="undo:broken"):
            await ctx.rollback()
        ctx.on_rollback(undone.append, "never")
        await ctx.sleep("1ms")
        return "went on"

    assert await (await serve(flow)).run(flow) == "went on"
    assert undone == ["first", "second"]


async def test_a_cancellation_during_rollback_still_runs_each_undo_once(serve):
    gate = Gate()

    @rdurable.workflow
    async def flow(ctx):
        ctx.on_rollback(gate.hold, "first")
        ctx.on_rollback(gate.hold, "second")
        await ctx.rollback()

    engine = await serve(flow)
    run = await engine.start(flow)
    await gate.reached()
    await engine.cancel(run.id)
    await reaches(run, "running", "cancelling")
    gate.open()
    await cancellation(run)
    assert gate.entered == ["second", "first"]


async def test_a_step_that_finishes_during_a_cancellation_is_undone(serve):
    gate, undone = Gate(), []

    @rdurable.workflow
    async def flow(ctx):
        ctx.on_rollback(undone.append, await ctx.step(gate.hold, "charge-1"))
        await ctx.sleep("1d")

    engine = await serve(flow)
    run = await engine.start(flow)
    await gate.reached()
    await engine.cancel(run.id)
    await reaches(run, "running", "cancelling")
    gate.open()
    await cancellation(run)
    assert undone == ["charge-1"]


async def test_an_undo_waits_for_the_thread_of_the_step_that_it_undoes(serve):
    effects = []

    def book():
        effects.append("booking")
        time.sleep(0.1)
        effects.append("booked")

    async def fail():
        while not effects:
            await asyncio.sleep(0.001)
        raise ValueError

    @rdurable.workflow
    async def flow(ctx):
        ctx.on_rollback(effects.append, "undone", step="book")
        await asyncio.gather(ctx.step("book", book), ctx.step(fail))

    await failure(await (await serve(flow)).start(flow))
    assert effects == ["booking", "booked", "undone"]


@pytest.mark.parametrize("noted", ["after", "before", "explicit rollback"])
async def test_a_retry_does_again_what_was_rolled_back_under_a_new_key(serve, noted):
    service = Service("ship")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("quote", service.call)
        if noted == "before":
            ctx.on_rollback(service.call, name="refund", step="charge")
        await ctx.step("charge", service.call)
        if noted != "before":
            ctx.on_rollback(service.call, name="refund")
        try:
            await ctx.step("ship", service.call)
        except rdurable.StepError:
            if noted == "explicit rollback":
                await ctx.rollback()
            raise

    engine = await serve(flow)
    run = await engine.start(flow, run_id="r")
    await failure(run)
    await engine.retry("r")
    await failure(run)
    service.down.clear()
    await engine.retry("r")
    await run.result()
    assert service.keys == [
        *("r:quote", "r:charge", "r:ship", "r:refund"),
        *("r~1.1:charge", "r:ship", "r~1.1:refund"),
        *("r~1.2:charge", "r:ship"),
    ]


@pytest.mark.parametrize("how", ["child", "map"])
async def test_a_retry_does_again_the_children_and_maps_that_were_rolled_back(serve, how):
    service = Service("ship")

    @rdurable.workflow
    async def charge(ctx, value):
        await ctx.step("charge", service.call)

    @rdurable.workflow
    async def flow(ctx):
        await (ctx.child(charge, 1) if how == "child" else ctx.map(service.call, [1, 2], name="charge"))
        ctx.on_rollback(service.call, name="refund everything")
        await ctx.step("ship", service.call)

    engine = await serve(flow, charge, echo)
    run = await engine.start(flow, run_id="r")
    await failure(run)
    service.down.clear()
    await engine.retry("r")
    await run.result()
    assert len({key for key in service.keys if ":charge" in key}) == (2 if how == "child" else 4)
