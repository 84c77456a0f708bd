import asyncio
from datetime import date

import pytest
from pydantic import BaseModel

import rdurable
from tests.compose.kit import broken, cancellation, children, echo, failure, gated, skip, stored, suspended
from tests.support import eventually, reaches, statuses


class Invoice(BaseModel):
    due: date


@rdurable.workflow
async def postpone(ctx, invoice: Invoice) -> Invoice:
    return Invoice(due=invoice.due.replace(year=invoice.due.year + 1))


@rdurable.workflow
async def failing(ctx):
    raise KeyError("no such order")


@rdurable.workflow
async def awaits_child(ctx):
    try:
        return await ctx.child(gated)
    except rdurable.ChildError as error:
        return [error.run_id, error.cancelled, error.message]


async def test_a_child_gives_its_typed_result_and_knows_its_parent(serve):
    @rdurable.workflow
    async def parent(ctx):
        invoice = Invoice(due=date(2030, 1, 2))
        typed = await ctx.child(postpone, invoice)
        plain = await ctx.child("postpone", invoice, run_id="chosen", tags=["late"])
        return [typed.due.year, plain, await ctx.child(echo, None), await ctx.child(echo, False, name="a/b")]

    engine = await serve(parent, postpone, echo)
    run = await engine.start(parent, run_id="p")
    assert await run.result() == [2031, {"due": "2031-01-02"}, None, False]
    found = [(info.id, info.parent, info.tags) for info in await engine.list_runs(parent="p")]
    assert found[::-1] == [
        ("p/child:postpone#1", "p", []),
        ("chosen", "p", ["late"]),
        ("p/child:echo#1", "p", []),
        ("p/a%2Fb", "p", []),
    ]


async def test_a_waiting_parent_names_its_child_and_holds_no_place(serve):
    engine = await serve(awaits_child, gated, worker={"concurrency": 1})
    run = await suspended(engine, awaits_child)
    (child,) = await children(engine, run, 1)
    info = await run.info()
    assert info.summary == "waiting for 1 child"
    assert [(wait.reason, wait.children) for wait in info.waits] == [("children", (child.id,))]
    assert await statuses(run) == {"child:gated#1": "WAITING_CHILD"}
    assert (await engine.stats()).workers[0].running == 0
    await engine.signal(child.id, 7)
    assert await run.result() == 7


async def test_three_levels_need_only_one_place(serve):
    @rdurable.workflow
    async def level(ctx, depth: int) -> int:
        return 1 + sum(await ctx.map(level, [depth - 1] * 2)) if depth else 1

    engine = await serve(level, worker={"concurrency": 1})
    assert await engine.run(level, 3) == 15


async def test_deep_descendants_keep_distinct_ids_of_bounded_length(serve):
    @rdurable.workflow
    async def level(ctx, depth: int):
        return [ctx.run_id, *(await ctx.child(level, depth - 1, name="n" * 200) if depth else [])]

    ids = await (await serve(level)).run(level, 12)
    assert len(set(ids)) == 13
    assert max(map(len, ids)) <= 1000


async def test_a_failed_child_raises_child_error(serve):
    @rdurable.workflow
    async def parent(ctx):
        try:
            await ctx.child(failing, run_id="first")
        except rdurable.ChildError as error:
            assert (error.run_id, error.error_type, error.cancelled) == ("first", "KeyError", False)
        await ctx.child(failing, run_id="second")

    error = await failure(await (await serve(parent, failing)).start(parent))
    assert (error.error_type, error.message) == (
        "ChildError",
        "child run second failed: KeyError: 'no such order'",
    )


@pytest.mark.parametrize("force", [False, True])
async def test_a_child_cancelled_from_outside_tells_its_parent(serve, force):
    engine = await serve(awaits_child, gated)
    run = await engine.start(awaits_child)
    (child,) = await children(engine, run, 1)
    await engine.cancel(child.id, "not needed", force)
    assert await run.result() == [child.id, True, "not needed"]


async def test_a_child_cannot_take_over_another_run_or_start_with_bad_input(serve):
    @rdurable.workflow
    async def parent(ctx):
        with pytest.raises(rdurable.RunConflictError, match="taken"):
            await ctx.child(gated, run_id="taken")
        with pytest.raises(rdurable.RDurableError, match="due"):
            await ctx.child(postpone, {})
        with pytest.raises(TypeError, match="broken is not a workflow"):
            await ctx.child(broken)

    engine = await serve(parent, gated, postpone)
    taken = await suspended(engine, gated, run_id="taken")
    await engine.run(parent, run_id="p")
    assert (await taken.info()).parent is None
    assert (await engine.list_runs(parent="p")).runs == []


async def test_a_handle_gives_the_result_early_late_and_twice(serve):
    @rdurable.workflow
    async def parent(ctx):
        quick, slow = await ctx.start_child(echo, "quick"), await ctx.start_child(gated, run_id="slow")
        early = await slow.result(timeout=0, default="not yet")
        await ctx.signal(slow.id, "slow")
        return [early, await slow.result(), await quick.result(), await quick.result()]

    assert await (await serve(parent, echo, gated)).run(parent) == ["not yet", "slow", "quick", "quick"]


@pytest.mark.parametrize("ending", ["complete", "fail", "cancel", "force", "continue"])
async def test_how_a_parent_ends_decides_what_becomes_of_its_children(serve, ending):
    @rdurable.workflow
    async def parent(ctx):
        if ctx.generation == 1:
            await ctx.start_child(gated)
            await ctx.start_child(gated, detached=True)
            await ctx.wait_for_signal("end")
            if ending == "fail":
                raise ValueError
            if ending == "continue":
                await ctx.continue_as_new()

    engine = await serve(parent, gated)
    run = await suspended(engine, parent, summary="signal end")
    attached, detached = await children(engine, run, 2)
    if ending in ("cancel", "force"):
        await engine.cancel(run.id, force=ending == "force")
    else:
        await engine.signal("end")
    await reaches(
        run, {"fail": "failed", "cancel": "cancelled", "force": "cancelled"}.get(ending, "completed")
    )
    journal = await run.journal()
    if ending != "complete":
        assert (await cancellation(attached)).reason == "its parent ended"
    for child in [detached, attached] if ending == "complete" else [detached]:
        await engine.signal(child.id, "nobody asks for this")
        assert await child.result() == "nobody asks for this"
    assert await run.journal() == journal
    assert not [key for key in stored(engine) if key.startswith(("signals:", "waiters:", "attached:"))]


async def test_cancellation_reaches_grandchildren_and_each_cleans_up(serve):
    cleaned = []

    @rdurable.workflow
    async def level(ctx, depth: int):
        try:
            await (ctx.child(level, depth - 1) if depth else ctx.wait_for_signal("never"))
        finally:
            await ctx.step("clean", cleaned.append, depth)

    engine = await serve(level)
    run = await engine.start(level, 2)
    (child,) = await children(engine, run, 1)
    (grandchild,) = await children(engine, child, 1)
    await engine.cancel(run.id)
    for each in (run, child, grandchild):
        await cancellation(each)
    assert sorted(cleaned) == [0, 1, 2]


@pytest.mark.parametrize("how", ["asyncio", "option"])
async def test_a_child_that_its_parent_gives_up_on_is_cancelled(serve, how):
    @rdurable.workflow
    async def parent(ctx):
        with pytest.raises(TimeoutError):
            await (
                asyncio.wait_for(ctx.child(gated), 60) if how == "asyncio" else ctx.child(gated, timeout="1m")
            )
        await ctx.wait_for_signal("end")

    engine = await serve(parent, gated)
    run = await engine.start(parent)
    (child,) = await children(engine, run, 1)
    skip(engine, "1m")
    await reaches(run, "suspended", "signal end")
    with pytest.raises(rdurable.RunCancelledError):
        await child.result("20s")
    await engine.signal("end")
    await run.result()
    assert len((await engine.list_runs(parent=run.id)).runs) == 1


async def test_a_parent_follows_a_child_through_its_generations(serve):
    @rdurable.workflow
    async def third(ctx):
        if ctx.generation < 3:
            await ctx.continue_as_new()
        return [ctx.generation, await ctx.wait_for_signal(ctx.run_id)]

    @rdurable.workflow
    async def parent(ctx):
        return await ctx.child(third)

    engine = await serve(parent, third)
    kept, dropped = await engine.start(parent), await engine.start(parent)
    (first,), (second,) = await children(engine, kept, 1), await children(engine, dropped, 1)
    await engine.signal(first.id, "done")
    assert await kept.result() == [3, "done"]
    await engine.cancel(dropped.id)
    await cancellation(second)
    info = await second.info()
    assert (info.generation, info.parent) == (3, dropped.id)


async def test_a_result_outlives_retention_while_the_parent_may_ask_for_it(serve):
    @rdurable.workflow
    async def parent(ctx):
        child = await ctx.start_child(echo, "kept")
        await ctx.wait_for_signal("ask")
        return await child.result()

    engine = await serve(parent, echo, retention="1h")
    run = await engine.start(parent)
    (child,) = await children(engine, run, 1, "completed")
    await engine.run(echo, run_id="stranger")
    skip(engine, "2h")
    await eventually(lambda: "run:stranger" not in stored(engine))
    with pytest.raises(rdurable.RunStateError, match="may still ask"):
        await engine.delete(child.id)
    await engine.signal("ask")
    assert await run.result() == "kept"
    skip(engine, "2h")
    await eventually(lambda: not any(run.id in key for key in stored(engine)))


async def test_a_child_inherits_priority_unless_it_has_its_own(serve, connect):
    order = []

    @rdurable.workflow
    async def note(ctx, label):
        await ctx.step(order.append, label)

    @rdurable.workflow
    async def parent(ctx):
        await ctx.start_child(note, "low", priority=-5)
        await ctx.start_child(note, "inherited")
        await ctx.start_child(note, "high", priority=9)

    engine = await serve(parent)
    await engine.start(note, "plain", run_id="{one line}plain")
    await engine.run(parent, run_id="{one line}", priority=5)
    await serve(note, worker={"concurrency": 1})
    await eventually(lambda: len(order) == 4)
    assert order == ["high", "inherited", "plain", "low"]


async def test_children_survive_a_change_of_worker_without_starting_twice(connect, serve):
    engine = connect(awaits_child, gated)
    async with engine.worker():
        run = await engine.start(awaits_child)
        (child,) = await children(engine, run, 1)
    await engine.signal(child.id, "later")
    await serve(awaits_child, gated)
    assert await run.result() == "later"
    assert len((await engine.list_runs(workflow=gated)).runs) == 1
