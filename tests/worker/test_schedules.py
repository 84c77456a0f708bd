import asyncio
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
import redis.asyncio

import rdurable
from rdurable import Cron
from rdurable.client.admin import forget_workflow
from rdurable.client.schedules import pause_schedule, resume_schedule, schedules, trigger_schedule
from rdurable.model.cron import ticks
from rdurable.worker import session
from tests.support import (
    PARTITIONS,
    eventually,
    home,
    ingested,
    internals,
    prefix_at,
    prefixes,
    reaches,
    set_clock,
)

NEW_YORK = "America/New_York"


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def ms(text):
    return int(utc(text).timestamp() * 1000)


def at(*times, day="2040-06-01"):
    return [utc(f"{day} {time}") for time in times]


def job(cron, hold=False, version=1):
    @rdurable.workflow(name="job", schedule=cron, version=version)
    async def flow(ctx):
        if hold:
            await ctx.wait_for_signal("go")
        return ctx.scheduled_at

    return flow


class Clock:
    """Moves the namespace's clock, which then goes on running."""

    def __init__(self, client, engine, namespace):
        self.client, self.engine, self.namespace = client, engine, namespace

    async def set(self, text):
        seconds, micros = await self.client.time()
        await set_clock(self.client, self.namespace, ms(text) - seconds * 1000 - micros // 1000)
        for start in prefixes(self.namespace):
            await self.client.spublish(start + "clock", 0)

    async def timer(self):
        return await self.client.zscore(prefix_at(self.namespace, "job") + "timers", "k|job")

    async def next_tick_is(self, text):
        """Also shows that every earlier tick has been dealt with."""

        async def planned():
            return await self.timer() == ms(text)

        await eventually(planned)
        await ingested(internals(self.engine).settings.url, self.namespace)  # a run may start elsewhere

    async def runs(self):
        return (await self.engine.list_runs(limit=200)).runs[::-1]

    async def fired(self):
        """The ticks that started a run, once all of those runs have ended."""
        results = [await self.engine.handle(run.id).result("20s") for run in await self.runs()]
        ticks = [datetime.fromisoformat(result) for result in results]
        return ticks if PARTITIONS == 1 else sorted(ticks)  # runs that start at once elsewhere have no order


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
async def clock(resources, redis_url, namespace, connect):
    client = await resources.enter_async_context(redis.asyncio.Redis.from_url(redis_url))
    clock = Clock(client, connect(), namespace)
    await clock.set("2040-06-01 11:10")
    return clock


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", "2040-03-10 00:00", ["03-10 07:30", "03-11 07:00", "03-12 06:30", "03-13 06:30"]),
        ("30 1 * * *", "2040-11-03 00:00", ["11-03 05:30", "11-04 05:30", "11-05 06:30", "11-06 06:30"]),
        (
            "*/15 * * * *",
            "2040-11-04 05:20",
            [f"11-04 {time}" for time in "05:30 05:45 06:00 06:15 06:30 06:45 07:00 07:15".split()],
        ),
    ],
    ids=["daily in the skipped hour", "daily in the repeated hour", "interval in the repeated hour"],
)
async def test_three_workers_start_one_run_per_tick_across_a_clock_change(
    clock, serve, expression, start, expected
):
    expected = [f"2040-{each}" for each in expected]
    await clock.set(start)
    for _ in range(3):
        await serve(job(Cron(expression, tz=NEW_YORK)))
    for tick in expected:
        await clock.next_tick_is(tick)
        await clock.fired()
        await clock.set(tick)

    async def all_started():
        return len(await clock.runs()) >= len(expected)

    await eventually(all_started)
    assert await clock.fired() == [utc(each) for each in expected]


def test_a_plan_made_in_the_repeated_hour_does_not_repeat_a_daily_tick():
    rule = Cron("30 1 * * *", tz=NEW_YORK).spec
    assert next(ticks(rule, ms("2040-11-04 06:10"))) == ms("2040-11-05 06:30")


async def test_a_schedule_fires_by_itself_on_the_real_clock(serve):
    engine = await serve(job(Cron("* * * * * *")), worker={"interval": "1m"})

    async def first_run():
        return (await engine.list_runs(status="completed")).runs

    run = (await eventually(first_run))[-1]
    tick = datetime.fromisoformat(run.output)
    assert tick.microsecond == 0
    assert tick <= run.created_at
    assert run.id == f"job@{run.output}"


@pytest.mark.parametrize("overlap", ["skip", "allow"])
async def test_after_an_outage_only_ticks_within_catch_up_fire(clock, connect, serve, overlap):
    flow = job(Cron("*/5 * * * *", overlap=overlap))
    async with connect(flow).worker():
        await clock.next_tick_is("2040-06-01 11:15")
    await clock.set("2041-06-01 14:02")
    await asyncio.gather(*[serve(flow) for _ in range(3)])
    await clock.next_tick_is("2041-06-01 14:05")
    assert await clock.fired() == [utc("2041-06-01 13:05") + timedelta(minutes=5 * i) for i in range(12)]


async def test_without_catch_up_a_punctual_tick_fires_and_a_missed_one_does_not(clock, serve):
    await serve(job(Cron("0 * * * *", catch_up=0)))
    await clock.next_tick_is("2040-06-01 12:00")
    await clock.set("2040-06-01 12:00:30")
    await clock.next_tick_is("2040-06-01 13:00")
    await clock.set("2040-06-01 13:00")
    await clock.next_tick_is("2040-06-01 14:00")
    assert await clock.fired() == at("13:00")


@pytest.mark.parametrize(
    ("overlap", "expected"), [("skip", at("12:00", "14:00")), ("allow", at("12:00", "13:00", "14:00"))]
)
async def test_a_tick_that_comes_during_a_run(clock, serve, overlap, expected):
    engine = await serve(job(Cron("0 * * * *", overlap=overlap), hold=True))
    for tick, following in [("12:00", "13:00"), ("13:00", "14:00")]:
        await clock.set(f"2040-06-01 {tick}")
        await clock.next_tick_is(f"2040-06-01 {following}")
    for _ in expected:
        await engine.signal("go")
    await clock.fired()
    await clock.set("2040-06-01 14:00")
    await clock.next_tick_is("2040-06-01 15:00")
    assert await clock.fired() == expected


async def test_missed_ticks_run_in_turn_and_build_no_backlog(clock, serve):
    engine = await serve(job(Cron("0 * * * *", catch_up="1d"), hold=True))
    await clock.set("2040-06-01 13:30")
    (first,) = await eventually(clock.runs)
    await reaches(engine.handle(first.id), "suspended")
    await clock.set("2040-06-01 14:30")
    await home(engine, "job").steer.call("tick")
    assert len(await clock.runs()) == 1
    await engine.signal("go")
    await clock.next_tick_is("2040-06-01 15:00")
    await engine.signal("go")
    assert await clock.fired() == at("12:00", "13:00")


async def test_ticks_are_held_back_while_no_worker_has_the_workflow(clock, connect, serve):
    flow = job(Cron("0 * * * *", overlap="allow"))
    async with connect(flow).worker():
        await clock.next_tick_is("2040-06-01 12:00")
    await clock.set("2040-06-01 12:30")
    await home(clock.engine, "job").steer.call("tick")
    assert await clock.runs() == []
    await serve(flow)
    await clock.next_tick_is("2040-06-01 13:00")
    assert await clock.fired() == at("12:00")


async def test_a_plan_that_never_comes_is_asked_for_again(clock, serve, monkeypatch):
    lost = asyncio.Event()

    async def lose(*_):
        lost.set()

    with monkeypatch.context() as patch:
        patch.setattr(session, "plan", lose)
        await serve(job(Cron("0 * * * *")))
        await lost.wait()
    await clock.set("2040-06-01 12:01")
    await clock.next_tick_is("2040-06-01 13:00")
    assert await clock.fired() == at("12:00")


async def test_a_late_plan_repeats_no_tick_and_restores_no_old_rule(clock, serve):
    cron = Cron("0 * * * *")
    engine = await serve(job(cron))
    await clock.set("2040-06-01 12:00")
    await clock.next_tick_is("2040-06-01 13:00")
    assert await clock.fired() == at("12:00")
    call = home(engine, "job").steer.call
    await call("plan", "job", cron.spec, [[ms("2040-06-01 12:00"), "again"]])
    await call("plan", "job", Cron("30 * * * *").spec, [[ms("2040-06-01 12:30"), "other"]])
    await call("tick")
    await clock.next_tick_is("2040-06-01 13:00")
    assert await clock.fired() == at("12:00")


async def test_a_deploy_changes_or_removes_the_schedule_while_old_workers_still_run(clock, serve):
    old = await serve(job(Cron("0 * * * *")))
    await clock.next_tick_is("2040-06-01 12:00")
    await serve(job(Cron("20 * * * *")))
    await serve(job(Cron("0 * * * *")))  # an old worker restarts
    await clock.next_tick_is("2040-06-01 11:20")
    await clock.set("2040-06-01 12:05")
    await clock.next_tick_is("2040-06-01 12:20")
    assert await clock.fired() == at("11:20")
    await serve(job(None, version=2))
    assert await clock.timer() is None
    assert await schedules(old) == []


async def test_a_pause_outlasts_a_deploy_and_its_ticks_are_not_made_up(clock, serve):
    engine = await serve(job(Cron("0 * * * *")))
    await pause_schedule(engine, "job")
    await serve(job(Cron("0,30 * * * *")))
    await clock.set("2040-06-01 12:10")
    (info,) = await schedules(engine)
    assert (info.expression, info.paused, info.next_ticks) == ("0,30 * * * *", True, [])
    await resume_schedule(engine, "job")
    await clock.next_tick_is("2040-06-01 12:30")
    assert await clock.runs() == []
    await clock.set("2040-06-01 12:30")
    await clock.next_tick_is("2040-06-01 13:00")
    assert await clock.fired() == at("12:30")


async def test_listing_and_triggering(clock, serve):
    engine = await serve(job(Cron("0 9 * * MON-FRI", tz="Europe/Paris"), hold=True))
    run_id = await trigger_schedule(engine, "job")
    (info,) = await schedules(engine)
    assert (info.workflow, info.tz, info.overlap, info.last_run) == ("job", "Europe/Paris", "skip", run_id)
    assert [tick.isoformat() for tick in info.next_ticks] == [
        f"2040-06-0{day}T09:00:00+02:00" for day in (4, 5, 6)
    ]
    with pytest.raises(rdurable.RunStateError, match="allows no overlap"):
        await trigger_schedule(engine, "job")
    await engine.signal("go")
    (tick,) = await clock.fired()
    assert utc("2040-06-01 11:10") <= tick < utc("2040-06-01 11:12")
    for steer in (pause_schedule, resume_schedule, trigger_schedule):
        with pytest.raises(rdurable.RunStateError, match='"other" has no schedule'):
            await steer(engine, "other")


async def test_a_run_started_by_hand_has_no_tick(clock, serve):
    engine = await serve(job(Cron("@yearly")))
    assert await engine.run("job") is None


@pytest.mark.parametrize("expression", ["@daily", "@Midnight", " 0\t0 * * *\r\n", "0 0 0 * jan-dec *"])
def test_spellings_of_one_schedule(expression):
    found = islice(ticks(Cron(expression, tz="utc").spec, ms("2040-06-01 00:00")), 2)
    assert list(found) == [ms("2040-06-02 00:00"), ms("2040-06-03 00:00")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["61 * * * *"], "bad minute"),
        (["every day"], "wrong number of fields"),
        (["0 0 30 2 *"], "bad day-of-month"),
        (["0 0 */20 * 1L"], "no date matches"),
        ([""], "must not be empty"),
        (["@daily", "America/New York"], 'Did you mean "America/New_York"'),
        (["@daily", "America"], "unknown time zone"),
        (["@daily", "../zone"], "unknown time zone"),
        (["@daily", "UTC", "queue"], 'overlap must be "skip" or "allow"'),
        (["@daily", "UTC", "skip", 60], "60 has no unit"),
    ],
)
def test_a_bad_schedule_is_refused_at_definition(arguments, message):
    with pytest.raises(ValueError, match=message):
        Cron(*arguments)


def test_an_expression_must_be_wrapped_in_cron():
    with pytest.raises(TypeError, match="must be a Cron"):
        job("0 8 * * *")


def test_a_scheduled_workflow_cannot_require_an_input():
    async def needs(ctx, day: str):
        pass

    async def may_take(ctx, day: str = "today"):
        pass

    assert rdurable.workflow(schedule=Cron("@daily"))(may_take).name == "may_take"
    with pytest.raises(TypeError, match="a schedule gives no input"):
        rdurable.workflow(schedule=Cron("@daily"))(needs)


async def test_forgetting_a_workflow_removes_its_schedule(clock, connect):
    async with connect(job(Cron("0 * * * *"))).worker():
        await clock.next_tick_is("2040-06-01 12:00")
    await forget_workflow(clock.engine, "job")
    assert (await schedules(clock.engine), await clock.timer()) == ([], None)
