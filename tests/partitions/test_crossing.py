"""Waits, children and limits whose messages are slow to cross between partitions."""

import asyncio
import json

import pytest

import rdurable
from rdurable.protocol.homes import home_of
from tests.compose.kit import Gate, Service, children, echo, failure, gated, same, skip, suspended
from tests.partitions.mail import N, at
from tests.support import eventually, reaches

pytestmark = pytest.mark.usefixtures("mail")

QUICK = {"interval": "20ms"}
RUN, TOKEN = at(1, "run"), at(2, "token")


@pytest.fixture
def keep_warm():
    return "60s"


@rdurable.workflow
async def patient(ctx, kind):
    wait = ctx.wait_for_signal if kind == "signal" else ctx.wait_for_event
    return await wait(TOKEN, timeout="1h", default="timed out")


@pytest.mark.parametrize("kind", ["signal", "event"])
@pytest.mark.parametrize("in_time", [True, False], ids=["in time", "too late"])
async def test_a_wait_that_arrives_late_takes_only_what_was_sent_in_time(serve, mail, kind, in_time):
    engine = await serve(patient, worker=QUICK)
    send = engine.signal if kind == "signal" else engine.publish_event
    with mail.held(2):
        run = await engine.start(patient, kind, run_id=RUN)
        await eventually(run.journal)  # so its deadline is set
        if in_time:
            await send(TOKEN, "in time")
        skip(engine, "2h")
        await send(TOKEN, "too late")
    assert await run.result("20s") == ("in time" if in_time else "timed out")
    assert await engine.run(patient, kind) == "too late"


async def test_a_signal_on_its_way_to_a_cancelled_run_goes_back_ahead_of_later_ones(serve, mail):
    engine = await serve(patient, worker=QUICK)
    run = await suspended(engine, patient, "signal", run_id=RUN)
    with mail.held(1, 2):
        await engine.signal(TOKEN, "first")
        await engine.signal(TOKEN, "second")
        await engine.cancel(run.id)
        await reaches(run, "cancelled")
    await mail.arrived()
    assert [await engine.run(patient, "signal") for _ in range(2)] == ["first", "second"]


@pytest.mark.parametrize("slow", [False, True], ids=["prompt", "slow"])
async def test_a_retry_keeps_the_remote_children_that_ended_and_restarts_the_others(serve, mail, slow):
    service, began, gate = Service("ship"), [], Gate()

    @rdurable.workflow
    async def part(ctx, label):
        await ctx.step(began.append, label)
        return await ctx.wait_for_signal(ctx.run_id) if label == "unfinished" else label

    @rdurable.workflow
    async def whole(ctx):
        awaited = await ctx.child(part, "awaited", run_id=at(2, "awaited"))
        ended = await ctx.start_child(part, "ended", run_id=at(3, "ended"))
        unfinished = [await ctx.start_child(part, "unfinished") for _ in range(4)]
        await ctx.step(gate.hold)
        await ctx.step("ship", service.call)
        return [awaited, await ended.result(), *[await child.result() for child in unfinished]]

    engine = await serve(whole, part, worker=QUICK)
    run = await engine.start(whole, run_id=RUN)
    orphans = await children(engine, run, 4)
    assert {home_of(child.id, N) for child in orphans} - {1}
    await children(engine, run, 2, "completed")
    await mail.arrived()
    with mail.held(*[0, 2, 3] * slow):  # the children then hear of the failure only after the retry
        gate.open()
        await failure(run)
        if not slow:
            await children(engine, run, 4, "cancelled")
        service.down.clear()
        await engine.retry(run.id)
    await eventually(lambda: began.count("unfinished") == 8)
    await children(engine, run, 4, "cancelled")
    for child in await children(engine, run, 4):
        await engine.signal(child.id, "finished")
    assert await run.result("20s") == ["awaited", "ended", *["finished"] * 4]
    assert (began.count("awaited"), began.count("ended"), len(began)) == (1, 1, 10)


async def test_a_backlog_of_messages_refuses_new_work_there_and_nothing_else(serve, mail):
    @rdurable.workflow
    async def sender(ctx):
        await ctx.signal(TOKEN, "x" * 5000)

    engine = await serve(sender, gated, echo, patient, worker=QUICK)
    in_flight = await suspended(engine, gated, run_id=at(1, "in flight"))
    almost_all = 128 * 2**20 - 4000
    mail.call("HINCRBY", 1, "meta", "unsent", almost_all)
    with mail.held(2):
        run = await engine.start(sender, run_id=RUN)
        # The partitions' own small messages may be there first.
        await eventually(lambda: "x" * 5000 in "".join(mail.call("LRANGE", 1, "outbox:2", 0, -1)))
        for new_work in (engine.start(echo, run_id=at(1, "new")), engine.signal(at(1, "t"))):
            with pytest.raises(rdurable.StoreFullError, match="partition 1 has too many messages"):
                await new_work
        assert await engine.run(echo, "elsewhere", run_id=at(3, "new")) == "elsewhere"
        await engine.answer(in_flight.id, "goes on")
        assert await in_flight.result("20s") == "goes on"
    await run.result("20s")
    await mail.arrived()
    assert await engine.run(echo, 1, run_id=at(1, "new")) == 1
    assert await engine.run(patient, "signal", run_id=at(2, "reader")) == "x" * 5000
    assert mail.call("HINCRBY", 1, "meta", "unsent", -almost_all) == 0


async def test_limits_of_two_homes_pause_the_run_and_take_no_slot(serve):
    tagged = rdurable.Limit(f"{{{TOKEN}}}api", concurrency=1)

    @rdurable.workflow
    async def flow(ctx, other):
        limits = [tagged, rdurable.Limit(other, concurrency=1)]
        return await ctx.step(same, other, limit=limits)

    engine = await serve(flow)
    info = await reaches(await engine.start(flow, "untagged", run_id=RUN), "paused")
    assert all(text in info.error.message for text in (tagged.name, "untagged", "same {tag}"))
    assert await engine.run(flow, f"{{{TOKEN}}}gpu") == f"{{{TOKEN}}}gpu"


async def test_a_limit_is_one_number_for_the_runs_of_every_partition(serve):
    gate = Gate()
    limit = rdurable.Limit(f"{{{TOKEN}}}api", concurrency=2)

    @rdurable.workflow
    async def flow(ctx, number):
        return await ctx.step(gate.hold, number, limit=limit)

    engine = await serve(flow)
    runs = [await engine.start(flow, n, run_id=at(n, f"r{n}-")) for n in range(2 * N)]
    await gate.reached(2)
    for number, run in enumerate(runs):
        if number not in gate.entered:
            await reaches(run, "suspended", "api")
    assert len(gate.entered) == 2
    await engine.cancel(runs.pop(gate.entered[0]).id, force=True)
    await gate.reached(3)
    gate.open()
    assert len(set(await asyncio.gather(*(run.result("20s") for run in runs)))) == 2 * N - 1


async def test_one_write_by_a_client_with_an_archive_switches_it_on_everywhere(connect, mail, tmp_path):
    await connect(archive=f"sqlite:///{tmp_path}/archive.db").signal(TOKEN)
    assert all(mail.call("HEXISTS", partition, "meta", "archive") for partition in range(N))
    await mail.arrived()
    assert [mail.call("HLEN", partition, "received") for partition in range(N)] == [1, 1, 0, 1]


@pytest.mark.parametrize("in_time", [True, False], ids=["before the tick", "after the tick"])
async def test_a_tick_is_skipped_by_when_the_last_run_ended_and_not_by_when_news_came(serve, mail, in_time):
    @rdurable.workflow(name=at(0, "daily"), schedule=rdurable.Cron("0 0 * * *", catch_up="1d"))
    async def daily(ctx):
        await ctx.wait_for_signal(ctx.run_id)

    def schedule():
        return json.loads(mail.call("HGET", 0, "schedules", daily.name))

    async def tick():
        """Give the id of the run that the next tick is to start, once that tick has been dealt with."""
        moment, run_id = (await eventually(lambda: schedule()["ticks"]))[0]
        skip(engine, "1d")
        await eventually(lambda: schedule()["after"] == moment)
        return run_id

    async def end(run_id):
        await engine.signal(run_id)
        await engine.handle(run_id).result("20s")

    engine = await serve(daily, worker=QUICK)
    while home_of(last := await tick(), N) == 0:
        await end(last)
    await mail.arrived()
    with mail.held(0):
        if in_time:
            await end(last)
        following = await tick()
        if not in_time:
            await end(last)
    await mail.arrived()
    assert schedule()["last"] == (following if in_time else last)
