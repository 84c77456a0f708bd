"""Cancelling, pausing and deleting, and operations that do not fit the run."""

import asyncio

import pytest

import rdurable
from tests.compose.kit import Gate, cancellation, echo, failure, gated, same, skip, stored, suspended
from tests.faults.every_state import advance
from tests.support import eventually, reaches, statuses


async def released(run):
    async def unowned():
        return (await run.info()).worker is None

    await eventually(unowned)


async def test_clean_up_after_a_cancellation_is_durable(serve):
    effects = []

    @rdurable.workflow
    async def flow(ctx):
        try:
            await ctx.wait_for_signal("never", name="wait")
        except asyncio.CancelledError as exc:
            await ctx.step("release", effects.append, [str(exc), rdurable.is_suspend_signal(exc)])
            await ctx.wait_for_signal("released", name="confirm")
            raise

    engine = await serve(flow)
    run = await suspended(engine, flow)
    await engine.cancel(run.id, "out of stock")
    await reaches(run, "suspended", "released")
    await engine.cancel(run.id, "again")
    assert (await engine.signal("never")).status == "buffered"
    await engine.signal("released")
    assert (await cancellation(run)).reason == "out of stock"
    assert (await run.info()).summary == "cancelled: out of stock"
    assert effects == [["out of stock", False]]
    assert await statuses(run) == {"wait": "CANCELLED", "release": "COMPLETED", "confirm": "COMPLETED"}


@pytest.mark.parametrize("interruptible", [False, True])
async def test_an_attempt_in_flight_is_delivered_unless_interruptible(serve, interruptible):
    gate, effects = Gate(), []

    @rdurable.workflow
    async def flow(ctx):
        charge = None
        try:
            charge = await ctx.step("charge", gate.hold, "charged", interruptible=interruptible)
            await ctx.step("ship", effects.append, "shipped")
        finally:
            await ctx.step("clean", effects.append, charge)

    engine = await serve(flow)
    run = await engine.start(flow)
    await gate.reached()
    await engine.cancel(run.id)
    if not interruptible:
        await reaches(run, "running", "cancelling step charge")
        gate.open()
    await cancellation(run)
    assert (effects, gate.left) == (([None], []) if interruptible else (["charged"], ["charged"]))


async def test_a_cancellation_ends_a_backoff(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("flaky", lambda: 1 / 0, retries=3, backoff="1h")

    engine = await serve(flow)
    run = await suspended(engine, flow, summary="retrying flaky")
    await engine.cancel(run.id)
    await cancellation(run)
    assert await statuses(run) == {"flaky": "CANCELLED"}
    assert (await engine.stats()).timers == 0


async def test_a_workflow_may_answer_a_cancellation_with_a_result_or_an_error(serve):
    @rdurable.workflow
    async def flow(ctx, fails: bool):
        try:
            await ctx.sleep("1d")
        except asyncio.CancelledError:
            if fails:
                raise ValueError("clean-up went wrong") from None
            return await ctx.step(same, "partial")

    engine = await serve(flow)
    returns, raises = await suspended(engine, flow, False), await suspended(engine, flow, True)
    await engine.cancel(returns.id)
    await engine.cancel(raises.id)
    assert await returns.result() == "partial"
    assert (await failure(raises)).message == "clean-up went wrong"


async def test_force_ends_a_run_at_once_and_runs_none_of_its_code(serve):
    gate, effects = Gate(), []

    @rdurable.workflow
    async def flow(ctx):
        ctx.on_rollback(effects.append, "undo")
        try:
            await asyncio.gather(ctx.step("held", gate.hold), ctx.sleep("1h", name="nap"))
        finally:
            await ctx.step("clean", effects.append, "clean")

    engine = await serve(flow, echo, worker={"concurrency": 1})
    run = await engine.start(flow)
    await reaches(run, "running", "held")
    await engine.cancel(run.id, "stuck", force=True)
    assert (await run.info()).summary == "cancelled: stuck"
    assert await engine.run(echo, "its place is free") == "its place is free"
    assert (effects, gate.left) == ([], [])
    assert await statuses(run) == {"held": "CANCELLED", "nap": "CANCELLED"}


async def test_a_run_that_never_began_is_cancelled_without_a_worker(connect):
    engine = connect()
    for run in (await engine.start("unknown"), await engine.start("unknown", delay="1h")):
        await engine.cancel(run.id)
        assert (await run.info()).summary == "cancelled"
    stats = await engine.stats()
    assert (stats.queue_depth, stats.timers) == (0, 0)


async def test_a_cancellation_waits_for_a_worker_and_lifts_a_pause(connect, serve):
    engine = connect(gated)
    async with engine.worker():
        run = await suspended(engine, gated)
    await engine.pause(run.id)
    await engine.cancel(run.id)
    assert (await run.info()).status == "pending"
    await serve(gated)
    await cancellation(run)


async def test_a_paused_run_keeps_what_arrives_and_starts_nothing(serve):
    @rdurable.workflow
    async def flow(ctx):
        got = await asyncio.gather(
            ctx.wait_for_signal("s", name="signal", timeout="90m"),
            ctx.on_update("u", name="update"),
            ctx.sleep("1h", name="nap"),
        )
        return await ctx.step("after", same, got)

    async def all_arrived():
        return await statuses(run) == dict.fromkeys(["signal", "update", "nap"], "COMPLETED")

    engine = await serve(flow)
    run = await suspended(engine, flow)
    await engine.pause(run.id)
    info = await run.info()
    assert (info.summary, info.waits[0].reason) == ("paused: by hand", "manual-pause")
    await engine.signal("s", 1)
    await engine.update(run.id, "u", 2)
    skip(engine, "2h")
    await eventually(all_arrived)
    await released(run)
    assert await all_arrived()
    await engine.resume(run.id)
    assert await run.result() == [1, 2, None]


@pytest.mark.parametrize("resumed", ["during the step", "after it"])
async def test_a_pause_lets_the_attempt_in_flight_finish_once(serve, resumed):
    gate = Gate()

    @rdurable.workflow
    async def flow(ctx):
        return await ctx.step("first", gate.hold, 1) + await ctx.step("second", gate.hold, 2)

    engine = await serve(flow)
    run = await engine.start(flow)
    await gate.reached()
    await engine.pause(run.id)
    if resumed == "after it":
        gate.open()
        await released(run)
        assert await statuses(run) == {"first": "COMPLETED"}
    await engine.resume(run.id)
    gate.open()
    assert (await run.result(), gate.entered) == (3, [1, 2])


async def test_a_run_paused_before_it_began_waits_for_the_resume_and_for_its_delay(connect, serve):
    engine = connect(echo)
    queued, delayed = await engine.start(echo, 1), await engine.start(echo, 2, delay="1h")
    await engine.pause(queued.id)
    await engine.pause(delayed.id)
    await (await serve(echo)).run(echo)
    assert (await queued.info()).passes == 0
    await engine.resume(queued.id)
    await engine.resume(delayed.id)
    assert await queued.result() == 1
    assert "starts at" in (await delayed.info()).summary
    skip(engine, "1h")
    assert await delayed.result() == 2


async def test_rapid_pauses_neither_lose_nor_repeat_a_step(serve):
    ran = []

    async def note(number):
        ran.append(number)

    @rdurable.workflow
    async def flow(ctx):
        for number in range(40):
            await asyncio.gather(ctx.step(note, number), ctx.step(note, -number - 1), ctx.sleep("1ms"))
        await ctx.wait_for_signal("end")

    engine = await serve(flow)
    run = await engine.start(flow)
    for _ in range(40):
        await engine.pause(run.id)
        await engine.resume(run.id)
        await run.info()
    await engine.signal("end")
    await run.result()
    assert sorted(ran) == list(range(-40, 40))


async def test_delete_removes_every_trace_and_frees_the_id(serve):
    @rdurable.workflow
    async def flow(ctx, value):
        ctx.log.warning("generation %d", ctx.generation)
        hook = await ctx.webhook()
        await ctx.signal(hook.token, "unread")
        await ctx.set_event("key", 1)
        await ctx.wait_for_signal("go")
        return value if ctx.generation == 2 else await ctx.continue_as_new(value)

    engine = await serve(flow, worker={"interval": "20ms"})
    run = await engine.start(flow, "first", run_id="the-id", tags=["the-tag"])
    await engine.update(run.id, "unread")
    for _ in range(4):
        await engine.signal("go")
    await run.result()
    await engine.delete(run.id)
    assert not [key for key in stored(engine) if "the-" in key or key in ("hooks", "names")]
    advance(engine, "8d")  # until then, a digest of the id is remembered
    await eventually(lambda: not [key for key in stored(engine) if key.startswith(("removed:", "expiries"))])
    assert await engine.run(flow, "second", run_id="the-id") == "second"


def operations(engine, id):
    return {
        "cancel": lambda: engine.cancel(id),
        "force": lambda: engine.cancel(id, force=True),
        "pause": lambda: engine.pause(id),
        "resume": lambda: engine.resume(id),
        "update": lambda: engine.update(id, "u", 1),
        "approve": lambda: engine.approve(id, "a"),
        "reject": lambda: engine.reject(id, "a"),
        "answer": lambda: engine.answer(id),
        "retry": lambda: engine.retry(id),
        "delete": lambda: engine.delete(id),
    }


async def test_every_operation_on_a_missing_run_says_so_and_stores_nothing(connect):
    engine = connect()
    run = engine.handle("ghost")
    reads = [run.info, run.journal, run.logs, run.export, run.result, lambda: anext(run.watch())]
    reads += [lambda: engine.get_event("ghost", "key"), lambda: engine.get_event("ghost", "key", wait="1h")]
    for operation in [*operations(engine, "ghost").values(), *reads]:
        with pytest.raises(rdurable.RunNotFoundError, match='"ghost"'):
            await operation()
    assert set(stored(engine)) <= {"meta"}


@pytest.mark.parametrize("status", ["completed", "cancelled"])
async def test_every_operation_on_an_ended_run_says_so_and_changes_nothing(serve, status):
    engine = await serve(gated)
    run = await suspended(engine, gated)
    await (engine.signal(run.id) if status == "completed" else engine.cancel(run.id))
    await reaches(run, status)
    before = await run.export(), set(stored(engine))
    for name, operation in operations(engine, run.id).items():
        if name not in ("retry", "delete"):
            with pytest.raises(rdurable.RunClosedError, match=rf"already ended \({status}\)"):
                await operation()
    if status == "completed":
        with pytest.raises(rdurable.RunStateError, match="only a failed or cancelled run"):
            await engine.retry(run.id)
    assert (await run.export(), set(stored(engine))) == before


async def test_operations_that_do_not_fit_a_live_run_change_nothing(serve):
    engine = await serve(gated)
    run = await suspended(engine, gated)
    before, calls = await run.export(), operations(engine, run.id)
    for name, words in [("resume", "not paused"), ("retry", "is suspended"), ("delete", "Cancel it first")]:
        with pytest.raises(rdurable.RunStateError, match=words):
            await calls[name]()
    assert await run.export() == before
    await engine.pause(run.id)
    with pytest.raises(rdurable.RunStateError, match="already paused"):
        await engine.pause(run.id)
