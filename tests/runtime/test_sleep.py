import asyncio
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest
from redis.asyncio import Redis

import rdurable
from tests.runtime.trials import begin, echo, value
from tests.support import eventually, reaches, statuses

# With the safety tick a minute away, only the worker's own timing can wake a run.
UNAIDED = {"interval": "1m"}


async def test_a_sleep_takes_any_form_of_duration_and_never_ends_early(serve):
    async def body(ctx):
        lengths = []
        for duration in ("20ms", 20, timedelta(milliseconds=20)):
            before = ctx.now()
            await ctx.sleep(duration)
            lengths.append(ctx.now() - before)
        return lengths

    assert min(await value(serve, body, worker=UNAIDED)) >= timedelta(milliseconds=20)


async def test_sleep_until_takes_a_datetime_or_epoch_milliseconds(serve):
    async def body(ctx):
        first = (ctx.now() + timedelta(milliseconds=30)).astimezone(timezone(timedelta(hours=-7)))
        await ctx.sleep_until(first)
        assert ctx.now() >= first
        second = round(ctx.now().timestamp() * 1000) + 30
        await ctx.sleep_until(second)
        return round(ctx.now().timestamp() * 1000) - second

    assert await value(serve, body, worker=UNAIDED) >= 0


async def test_a_past_moment_wakes_at_once(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.sleep_until(datetime(2001, 1, 1, tzinfo=UTC))
        await ctx.sleep_until(datetime(1960, 1, 1, tzinfo=UTC))
        await ctx.sleep(0)

    run = await (await serve(flow, worker=UNAIDED)).start(flow)
    await run.result()
    assert (await run.info()).passes == 1


async def test_the_farthest_moment_can_be_slept_to_and_shown(serve):
    last = datetime(9998, 12, 31, 23, 59, 59, tzinfo=UTC)

    async def body(ctx):
        await ctx.sleep_until(last)

    trial = await begin(serve, body)
    info = await trial.waiting("sleeping until 9998-12-31")
    assert abs(last - info.waits[0].wake_at) < timedelta(seconds=1)
    delayed = await trial.engine.start("body", start_at=last)
    assert "starts at 9998-12-31" in (await delayed.info()).summary


async def test_bad_times_are_refused_and_write_nothing(serve):
    bad = [
        (lambda ctx: ctx.sleep("soon"), "^invalid duration:"),
        (lambda ctx: ctx.sleep("3 fortnights"), "^unknown duration unit:"),
        (lambda ctx: ctx.sleep(1.5), "1.5s"),
        (lambda ctx: ctx.sleep(-1), "negative"),
        (lambda ctx: ctx.sleep_until(datetime(2030, 1, 1)), "naive|time ?zone"),
        (lambda ctx: ctx.sleep_until(datetime.max.replace(tzinfo=UTC)), "9999"),
        (lambda ctx: ctx.sleep_until(1_900_000_000), "seconds"),
        (lambda ctx: ctx.wait_for_signal("go", timeout=30), "30s"),
    ]

    async def body(ctx):
        for call, message in bad:
            with pytest.raises(ValueError, match=message):
                await call(ctx)

    trial = await begin(serve, body)
    await trial.value()
    assert list(await statuses(trial.run)) == ["end"]


async def test_the_wake_time_is_fixed_when_first_reached(connect):
    hours = [1]

    @rdurable.workflow
    async def flow(ctx):
        await asyncio.gather(ctx.sleep(f"{hours[0]}h", label="cooling off"), ctx.wait_for_signal("go"))

    engine = connect(flow)
    async with engine.worker():
        run = await engine.start(flow)
        first = await reaches(run, "suspended")
    hours[0] = 5
    await engine.signal("go")
    async with engine.worker():
        (wait,) = (await reaches(run, "suspended", "sleeping until")).waits
    assert wait in first.waits
    assert (wait.kind, wait.reason, wait.label, wait.answer_with) == ("sleep", "timer", "cooling off", None)
    assert timedelta(hours=1) <= wait.wake_at - first.created_at < timedelta(minutes=61)
    assert (await statuses(run))["sleep#1"] == "SLEEPING"


async def test_parallel_sleeps_each_wake_in_their_turn(serve):
    async def body(ctx):
        woke = []

        async def nap(ms):
            await ctx.sleep(ms)
            woke.append(ms)

        longest = asyncio.create_task(nap(3_600_000))
        await asyncio.gather(nap(60), nap(20), nap(40))
        longest.cancel()
        return woke

    assert await value(serve, body, worker=UNAIDED) == [20, 40, 60]


async def test_a_sleep_ends_while_a_sibling_step_still_runs(serve):
    finish = asyncio.Event()

    async def release():
        finish.set()

    async def body(ctx):
        slow = asyncio.create_task(ctx.step(finish.wait))
        await ctx.sleep("10ms")
        await ctx.step(release)
        return await slow

    assert await value(serve, body, worker=UNAIDED) is True


async def test_a_long_sleep_is_parked_at_once(serve):
    async def body(ctx):
        await ctx.sleep("2h")

    assert (await (await begin(serve, body)).waiting("sleeping until")).worker is None


async def test_another_worker_times_the_sleep_of_one_that_left(serve, connect):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.sleep("200ms")
        return "woke"

    engine = connect(flow)
    async with engine.worker(**UNAIDED):
        run = await engine.start(flow)
        await eventually(run.journal)
        await serve(flow, worker=UNAIDED)
    assert await run.result("20s") == "woke"


async def test_a_delayed_start_has_no_sleep_in_its_journal(serve):
    @rdurable.workflow
    async def flow(ctx) -> datetime:
        await ctx.step(echo)
        return ctx.now()

    engine = await serve(flow, worker=UNAIDED)
    moment = datetime.now(UTC).replace(microsecond=0) - timedelta(days=1)
    assert await engine.run(flow, start_at=moment) > moment
    run = await engine.start(flow, delay="50ms")
    assert await run.result("20s") - (await run.info()).created_at >= timedelta(milliseconds=50)
    assert list(await statuses(run)) == ["echo#1"]

    moment = datetime.now(UTC).replace(microsecond=0) + timedelta(days=2)
    info = await (await engine.start(flow, start_at=moment)).info()
    assert (info.status, info.passes, [wait.wake_at for wait in info.waits]) == ("pending", 0, [moment])
    assert info.summary == f"pending: starts at {moment:%Y-%m-%d %H:%M} UTC"


async def test_a_sleep_that_outlasts_lease_and_retention_wakes_once(serve, redis_url, namespace):
    woke = []

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(echo)
        await asyncio.gather(ctx.sleep("900ms"), ctx.wait_for_signal("never", timeout="900ms", default=None))
        await ctx.step(lambda: woke.append(time.time()))

    for _ in range(3):
        engine = await serve(flow, lease="400ms", retention="300ms")
    run = await engine.start(flow, tags=["kept"])
    await engine.signal("buffered", id="once")
    result = asyncio.create_task(run.result())
    await eventually(run.journal)
    async with Redis.from_url(redis_url, decode_responses=True) as client:
        keys = await client.keys(f"*{namespace}*")
        expiring = [key for key in keys if await client.pttl(key) >= 0]
    assert any(":run:" in key for key in keys)
    assert [key for key in expiring if ":sender:" not in key] == []
    await result
    assert len(woke) == 1
