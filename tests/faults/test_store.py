"""A store that is full or damaged."""

import asyncio

import pytest

import rdurable
from rdurable.client.doctor import audit, examine
from tests.faults.every_state import Counter, echo
from tests.faults.flows import both_ways
from tests.support import eventually, prefix_at, reaches


@both_ways
async def test_a_full_redis_refuses_new_work_and_finishes_the_old(serve, connect, server, effects):
    engine = await serve(*effects.workflows, echo, Counter)
    await engine.run(echo, "x" * 2_000_000, run_id="large")
    busy, waiting = await engine.start("gated", "full"), await engine.start("relay", run_id="r")
    asleep, unwanted = await engine.start("nap", "300ms"), await engine.start("relay")
    await reaches(waiting, "suspended")
    server.call("CONFIG", "SET", "maxmemory", 1)
    server.call("SCRIPT", "FLUSH")

    for refused in (
        lambda: engine.start(echo, run_id="refused"),
        lambda: engine.run(echo, run_id="refused"),
        lambda: engine.signal("r", "refused", id="again"),
        lambda: engine.signal_with_start(echo, run_id="refused", token="r"),
        lambda: engine.publish_event("refused"),
        lambda: engine.update("r", "refused", 1),
        lambda: engine.entity(Counter, "refused").send("add", 1),
    ):
        with pytest.raises(rdurable.StoreFullError, match="maxmemory"):
            await refused()
    with engine.sync as blocking, pytest.raises(rdurable.StoreFullError):
        blocking.signal("r", "refused")
    assert not server.call("KEYS", "*refused*")

    effects.gates["full"].set()
    assert (await busy.result(), await asleep.result()) == ("through", "rested")
    await serve(*effects.workflows)
    await connect().cancel(unwanted.id)
    await reaches(unwanted, "cancelled")
    assert "memory" in {finding.topic for finding in await examine(engine) if finding.severity == "warning"}

    server.call("CONFIG", "SET", "maxmemory", server.call("INFO", "memory")["used_memory"] - 1_000_000)
    await engine.delete("large")

    async def accepted():
        (outcome,) = await asyncio.gather(engine.signal("r", "room", id="again"), return_exceptions=True)
        return not isinstance(outcome, rdurable.StoreFullError)

    await eventually(accepted)
    assert await waiting.result() == "room"
    assert set(effects.counts.values()) == {1}


async def test_every_signal_that_a_filling_redis_accepted_is_kept(connect, server, namespace):
    engine = connect()
    await engine.signal("other")
    server.call("CONFIG", "SET", "maxmemory", server.call("INFO", "memory")["used_memory"] + 1_000_000)
    sends = [engine.signal("s", "x" * 10_000) for _ in range(300)]
    outcomes = await asyncio.gather(*sends, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {rdurable.Delivery, rdurable.StoreFullError}
    accepted = outcomes.count(rdurable.Delivery("buffered", None))
    assert server.call("LLEN", prefix_at(namespace, "s") + "signals:s|s") == accepted


async def test_a_resent_request_that_filled_redis_is_not_reported_as_refused(connect, server, proxy):
    async with connect(url=proxy.url) as engine:
        await engine.signal("{s}other")
        dropped = proxy.drop_reply(b'"signal"')
        sending = asyncio.create_task(engine.signal("s", 1))
        while not dropped.wait(0.01):  # blocking, so that the resend cannot overtake the next command
            await asyncio.sleep(0)
        server.call("CONFIG", "SET", "maxmemory", 1)
        assert (await sending).status == "buffered"


@both_ways
@pytest.mark.parametrize("lost", ["journal", "entry", "wait"])
async def test_a_lost_journal_is_reported_and_no_step_runs_again(serve, server, namespace, effects, lost):
    engine = await serve(*effects.workflows)
    run = await engine.start("relay", run_id="r")
    await reaches(run, "suspended")
    key = prefix_at(namespace, "r") + "journal:1:r"
    fields = {"journal": server.call("HKEYS", key), "entry": ["before"], "wait": ["signal:r#1"]}
    assert server.call("HDEL", key, *fields[lost])
    assert "journals" in {finding.topic for finding in await audit(engine)}

    if lost == "entry":  # a warm run does not miss it until it is replayed
        await engine.pause("r")
        await eventually(lambda: not server.call("KEYS", "*:owned:*"))
        await engine.resume("r")
    else:
        assert (await engine.signal("r", 1)).status == "buffered"
    for _ in range(2):
        info = await reaches(run, "paused")
        assert (info.waits[0].reason, info.error.error_type) == ("code-error", "StoreFormatError")
        assert "has lost" in info.error.message
        await eventually(lambda: not server.call("KEYS", "*:owned:*"))
        await engine.resume("r")
    await engine.cancel("r", force=True)
    await engine.delete("r")
    assert effects.counts == {"r:before": 1}


async def test_a_journal_lost_during_a_step_is_reported(serve, server, namespace, effects):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("first", effects.effect)
        await ctx.step("held", effects.effect, "gate")
        await ctx.sleep("1d")

    engine = await serve(flow)
    run = await engine.start(flow, run_id="r")
    await eventually(lambda: len(effects.counts) == 2)
    server.call("DEL", prefix_at(namespace, "r") + "journal:1:r")
    effects.gates["gate"].set()
    await eventually(lambda: not server.call("KEYS", "*:owned:*"))
    if (await run.info()).status == "suspended":
        await engine.answer("r")
    assert "has lost" in (await reaches(run, "paused")).error.message
    assert effects.each_ran_once(2)
    await engine.cancel("r", force=True)
