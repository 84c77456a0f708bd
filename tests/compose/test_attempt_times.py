"""What the journal says of when each attempt ran, and what it waited for."""

import asyncio
import threading
from datetime import timedelta

import pytest

import rdurable
from rdurable import Limit
from tests.compose.kit import Gate, cancellation, same, skip, suspended
from tests.support import eventually, reaches

HOUR_MS = 3_600_000
ONE = Limit("one", concurrency=1)


async def history(run, name="work"):
    return next(entry.attempt_history for entry in await run.journal() if entry.name == name)


def hours(attempt):
    return {what: round(ms / HOUR_MS) for what, ms in attempt.waited_ms.items() if ms > HOUR_MS / 2}


async def test_a_step_that_did_not_wait_has_one_attempt_that_spans_it(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.sleep(0)
        await ctx.step("work", same, 1)

    run = await (await serve(flow)).start(flow)
    await run.result()
    sleep, step = await run.journal()
    assert sleep.attempt_history == ()
    assert step.attempt_history == (rdurable.AttemptInfo(1, step.started_at, step.ended_at, {}),)


async def test_each_attempt_has_its_own_times_and_its_own_wait_for_a_limit(serve):
    async def flaky():
        if rdurable.current_step().attempt < 3:
            raise ConnectionError

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(
            "work", flaky, retries=2, backoff="1h", max_backoff="1h", limit=Limit("api", rate="1/3h")
        )

    engine = await serve(flow)
    run = await suspended(engine, flow, None, "retrying")
    for number in (2, 3):
        await reaches(run, "suspended", "retrying")
        skip(engine, "1h")
        await reaches(run, "suspended", "limit api")
        waiting = (await history(run))[-1]
        assert (waiting.number, waiting.started_at, waiting.waiting_for) == (number, None, "limit")
        skip(engine, "2h")
    await run.result()
    first, second, third = await history(run)
    assert [(each.number, hours(each)) for each in (first, second, third)] == [
        (1, {}), (2, {"limit": 2}), (3, {"limit": 2}),
    ]  # fmt: skip
    assert second.started_at - first.ended_at > timedelta(minutes=179)
    assert all(each.ended_at - each.started_at < timedelta(minutes=1) for each in (first, second, third))


async def test_time_in_the_backlog_is_a_wait_for_a_worker_and_only_for_the_next_step(serve):
    gate = Gate()

    @rdurable.workflow
    async def flow(ctx, token):
        if token:
            await ctx.wait_for_signal(token)
        await ctx.step("work", gate.hold, token)
        await ctx.step("next", same, 1)

    engine = await serve(flow, worker={"concurrency": 1})
    woken = await suspended(engine, flow, "go", run_id="{go}woken")
    await engine.start(flow, None, run_id="{go}busy")
    await gate.reached()
    fresh = await engine.start(flow, None, run_id="{go}fresh")
    await engine.signal("go")
    skip(engine, "2h")
    gate.open()
    for run in (fresh, woken):
        await run.result()
        assert [hours(each) for each in await history(run)] == [{"worker": 2}]
        assert [hours(each) for each in await history(run, "next")] == [{}]


async def test_a_wait_for_a_thread_is_not_time_spent_running(serve):
    entered, done = threading.Event(), threading.Event()

    def hold():
        entered.set()
        done.wait(20)

    @rdurable.workflow
    async def flow(ctx):
        await asyncio.gather(ctx.step(hold), ctx.step("work", len, ""))

    run = await (await serve(flow, worker={"threads": 1})).start(flow)
    await eventually(entered.is_set)
    await reaches(run, "running", "step hold")  # which Redis hears of after 50 ms
    done.set()
    await run.result()
    (attempt,) = await history(run)
    assert attempt.waited_ms["thread"] >= 30


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_a_run_that_goes_back_to_redis_for_a_thread_keeps_the_time_that_it_has_waited(serve):
    done = threading.Event()

    @rdurable.workflow
    async def flow(ctx, holds):
        await ctx.step("work", *((done.wait, 20) if holds else (len, "")))

    engine = await serve(flow, worker={"threads": 1, "concurrency": 2})
    holder = await engine.start(flow, True)
    await reaches(holder, "running", "step work")
    run = await engine.start(flow, False)
    await reaches(run, "pending")
    gave_way = await run.info()
    skip(engine, "1h")
    done.set()
    await run.result()
    (attempt,) = await history(run)
    unexplained = (
        attempt.started_at - gave_way.created_at - timedelta(milliseconds=attempt.waited_ms["thread"])
    )
    assert unexplained < gave_way.updated_at - gave_way.created_at, (unexplained, gave_way)


@pytest.mark.parametrize("limit", [None, ONE])
async def test_an_attempt_that_its_worker_cut_short_has_no_end(connect, serve, limit):
    gate = Gate()

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("work", gate.hold, limit=limit)

    engine = connect(flow)
    async with engine.worker(drain_timeout=0):
        run = await engine.start(flow)
        await reaches(run, "running", "step work")
    skip(engine, "1h")
    gate.open()
    await serve(flow)
    await run.result()
    cut, again = await history(run)
    assert (cut.number, cut.ended_at, again.number, hours(again)) == (1, None, 1, {"worker": 1})
    assert again.ended_at - again.started_at < timedelta(minutes=1)


async def test_a_step_cancelled_in_a_limits_line_never_began(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("work", same, 1, limit=Limit("api", rate="1/1d"))

    engine = await serve(flow)
    await engine.run(flow)
    run = await suspended(engine, flow, None, "limit")
    await engine.cancel(run.id)
    await cancellation(run)
    (attempt,) = await history(run)
    assert (attempt.started_at, attempt.waiting_for) == (None, "limit")
    assert attempt.waiting_since <= attempt.ended_at


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_only_the_latest_attempts_are_kept(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("work", int, "x", retries=24, backoff=0)

    run = await (await serve(flow, max_retries=24)).start(flow)
    await reaches(run, "failed")
    assert [each.number for each in await history(run)] == list(range(5, 26))
