"""Undos that run as child runs."""

import asyncio
import threading

import pytest

import rdurable
from tests.compose.kit import Gate, Service, broken, cancellation, failure, same, suspended
from tests.support import eventually


async def test_tasks_workflows_and_names_undo_in_order_with_steps(serve):
    ledger = []

    @rdurable.task(queue="billing")
    async def refund(cents: int):
        ledger.append(cents)

    @rdurable.workflow(queue="billing")
    async def release(ctx, seat: str):
        await ctx.step(ledger.append, seat)

    @rdurable.workflow
    async def order(ctx):
        ctx.on_rollback("release", "by name")
        ctx.on_rollback(release.bind("bound"))
        ctx.on_rollback(ledger.append, "step")
        ctx.on_rollback(release, "unbound")
        ctx.on_rollback(refund.bind(900), tags=["undo"])
        await ctx.step(broken)

    engine = await serve(order)
    await serve(refund, release)
    run = await engine.start(order, run_id="o")
    assert "rollback incomplete" not in (await failure(run)).message
    assert ledger == [900, "unbound", "step", "bound", "by name"]
    assert [info.id for info in (await engine.list_runs(tag="undo")).runs] == ["o/undo:refund#1"]


async def test_a_cancelled_parent_waits_for_its_undo(serve):
    gate = Gate()
    undo = rdurable.task(gate.hold)

    @rdurable.workflow
    async def order(ctx):
        ctx.on_rollback(undo.bind("refund"))
        await ctx.wait_for_signal("never")

    engine = await serve(order, undo)
    run = await suspended(engine, order)
    await engine.cancel(run.id)
    await gate.reached()
    await engine.cancel(run.id)
    assert (await run.info()).status != "cancelled"
    gate.open()
    assert "incomplete" not in (await cancellation(run)).reason
    assert gate.left == ["refund"]


async def test_a_cancellation_does_not_take_down_an_undo_that_has_begun(serve):
    ledger = []

    @rdurable.workflow
    async def slow_undo(ctx):
        await ctx.step(ledger.append, "began")
        await ctx.wait_for_signal("go")
        await ctx.step(ledger.append, "ended")

    @rdurable.workflow
    async def order(ctx):
        ctx.on_rollback(ledger.append, "first")
        ctx.on_rollback(slow_undo.bind())
        try:
            await ctx.rollback()
        finally:
            await ctx.set_event("interrupted", True)

    engine = await serve(order, slow_undo)
    run = await engine.start(order)
    await eventually(lambda: ledger)
    await engine.cancel(run.id)
    await eventually(lambda: engine.get_event(run.id, "interrupted"))
    await engine.signal("go")
    assert "incomplete" not in (await cancellation(run)).reason
    assert ledger == ["began", "ended", "first"]


async def test_an_undo_that_fails_or_is_refused_does_not_stop_the_others(serve):
    ledger, fails = [], rdurable.task(broken)

    @rdurable.workflow(budget=rdurable.Budget(children=2))
    async def order(ctx):
        ctx.on_rollback(ledger.append, "done")
        ctx.on_rollback(fails.bind("over budget"))
        ctx.on_rollback("served-by-nobody", timeout="10ms")
        ctx.on_rollback(fails.bind("no refund"))
        with pytest.raises(rdurable.ChildError):
            await ctx.rollback()
        raise ValueError("end")

    message = (await failure(await (await serve(order, fails)).start(order))).message
    assert all(part in message for part in ("rollback incomplete", "no refund", "timed out", "budget allows"))
    assert ledger == ["done"]


async def test_a_retry_repeats_what_was_undone_and_undoes_it_anew(serve):
    service = Service("ship")
    refund = rdurable.task(service.call, name="refund")

    @rdurable.workflow
    async def order(ctx):
        await ctx.step("look", service.call)
        await ctx.step("charge", service.call)
        ctx.on_rollback(refund.bind())
        await ctx.step("ship", service.call)

    engine = await serve(order, refund)
    run = await engine.start(order, run_id="o")
    await failure(run)
    await engine.retry("o")
    await failure(run)
    service.down.clear()
    await engine.retry("o")
    await run.result()
    assert [key.rpartition(":")[2] for key in service.keys] == [
        "look", "charge", "ship", "refund", "charge", "ship", "refund", "charge", "ship",
    ]  # fmt: skip
    effects = [key for key in service.keys if not key.endswith("ship")]
    assert len(set(effects)) == len(effects)


async def test_an_undo_waits_for_a_thread_that_timed_out(serve):
    ledger, release = [], threading.Event()

    def charge():
        release.wait(20)
        ledger.append("charged")

    @rdurable.task
    async def refund():
        ledger.append("refunded")

    @rdurable.workflow
    async def order(ctx):
        ctx.on_rollback(refund.bind(), step="charge")
        await ctx.step("charge", charge, timeout="10ms")

    engine = await serve(order, refund)
    run = await engine.start(order)

    async def has_timed_out():
        return any(entry.status == "FAILED" for entry in await run.journal())

    await eventually(has_timed_out)
    await asyncio.sleep(0.05)  # time for the undo to start, if it were going to
    release.set()
    await failure(run)
    assert ledger == ["charged", "refunded"]


@pytest.mark.parametrize("keep_warm", [0])
async def test_a_bad_undo_is_refused_where_it_is_noted(serve):
    undo = rdurable.task(same)

    @rdurable.workflow
    async def order(ctx):
        with pytest.raises(rdurable.PayloadError, match=r"same\.bind"):
            ctx.on_rollback(undo, "bare")
        with pytest.raises(TypeError, match="one input"):
            ctx.on_rollback("same", 1, 2)
        with pytest.raises(TypeError, match="retries"):
            ctx.on_rollback(undo.bind(), retries=3)

    await (await serve(order)).run(order)
