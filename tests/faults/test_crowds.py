"""One value that goes to many runs, long buffers and many limits take bounded memory and bounded scripts."""

import asyncio

import pytest

import rdurable
from rdurable.client.doctor import audit
from tests.compose.kit import Gate, echo, skip, stored
from tests.servers import Server
from tests.support import eventually, home, internals, prefix_at


@pytest.fixture
def server():
    with Server("--appendonly", "no") as server:
        yield server


@rdurable.workflow
async def listener(ctx, event):
    return len(await ctx.wait_for_event(event))


@rdurable.workflow
async def publisher(ctx, size):
    try:
        await ctx.publish_event("e", "x" * size)
    except rdurable.StoreFullError:
        return "refused"


def triggered(count, **options):
    return [rdurable.workflow(echo.fn, name=f"flow{n}", on_event=["e"], **options) for n in range(count)]


async def crowd(engine, *events):
    """One listener for each of these, all waiting."""
    runs = await asyncio.gather(*(engine.start(listener, event) for event in events))

    async def all_waiting():
        return (await engine.stats()).by_status.get("suspended") == len(events)

    await eventually(all_waiting)
    return runs


def leave_room(server, megabytes):
    server.call(
        "CONFIG", "SET", "maxmemory", server.call("INFO", "memory")["used_memory"] + megabytes * 10**6
    )


def calls(server, command):
    return server.call("INFO", "commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


async def test_an_event_whose_copies_would_not_fit_is_refused_whole(serve, server):
    engine = await serve(listener, publisher)
    runs = await crowd(engine, *["e"] * 150)
    leave_room(server, 8)
    with pytest.raises(rdurable.StoreFullError, match=r"each of 150 waits.*maxmemory"):
        await engine.publish_event("e", "x" * 100_000, id="once")
    assert await engine.run(publisher, 100_000) == "refused"
    assert await engine.publish_event("e", "x" * 10_000, id="once") == 150
    assert await asyncio.gather(*(run.result() for run in runs)) == [10_000] * 150
    assert "promised" not in stored(engine)


async def test_room_that_one_event_will_need_is_not_given_to_another(connect, server):
    engine = connect(listener)
    async with engine.worker():
        await crowd(engine, *["a", "{a}b"] * 80)
    leave_room(server, 16)
    assert await engine.publish_event("a", "x" * 100_000) == 80  # no worker goes on with it
    with pytest.raises(rdurable.StoreFullError):
        await engine.publish_event("{a}b", "x" * 100_000)


async def test_triggers_count_as_copies(connect, server):
    async with connect(*triggered(20)).worker():
        engine = connect()
    leave_room(server, 8)
    with pytest.raises(rdurable.StoreFullError, match="each of 20"):
        await engine.publish_event("e", "x" * 500_000)
    assert not (await engine.list_runs()).runs


async def test_a_large_event_goes_to_its_triggers_over_many_scripts_and_in_order(connect, server):
    async with connect(*triggered(12, event_batch=rdurable.Batch(2, "1h"))).worker():
        engine = connect()
    assert await engine.publish_event("e", "x" * 1_000_000) == 12
    assert 0 < sum(key.startswith("window:") for key in stored(engine)) < 4
    assert await engine.publish_event("e", "next") == 12
    inputs = [server.call("HGET", key, "input") for key in server.call("KEYS", "*:data:*")]
    assert [(len(text), text[-10:]) for text in inputs] == [(1_000_011, 'x","next"]')] * 12


@pytest.mark.parametrize("after", [0, 700], ids=["at the tail", "in the middle"])
async def test_signals_that_expire_deep_in_a_buffer_share_their_walks(connect, serve, server, after):
    engine, key = connect(), prefix_at(internals(connect()).settings.namespace, "t") + "signals:s|t"
    ttls = [None] * 300 + ["1h", "1h", None, "9h"] * 150 + [None] * after
    await asyncio.gather(*(engine.signal("t", n, ttl=ttl) for n, ttl in enumerate(ttls)))
    kept = [item for item, ttl in zip(server.call("LRANGE", key, 0, -1), ttls, strict=True) if ttl != "1h"]
    await serve(echo)
    skip(engine, "2h")
    await eventually(lambda: server.call("LLEN", key) == len(kept))
    assert server.call("LRANGE", key, 0, -1) == kept
    assert stored(engine)["perishable"] == 150
    assert calls(server, "lrem") <= 5


async def test_a_run_with_a_crowd_of_limits_gets_and_frees_them_over_many_scripts(serve, server):
    gate, limit = Gate(), rdurable.Limit("each", concurrency=1)

    @rdurable.workflow
    async def wide(ctx):
        await asyncio.gather(*(ctx.step(gate.hold, limit=limit, limit_key=str(n)) for n in range(300)))

    engine = await serve(wide)
    first = await engine.start(wide)
    await gate.reached(300)
    second = await engine.start(wide)
    await eventually(lambda: sum(key.startswith("waiters:l") for key in stored(engine)) == 300)
    await engine.cancel(first.id, force=True)
    await gate.reached(600)
    assert calls(server, "spop") > 100  # one at a time, so that it can stop
    gate.open()
    await second.result()


async def test_large_signals_are_audited_and_given_back_a_few_at_a_time(connect, server):
    @rdurable.workflow
    async def greedy(ctx):
        await asyncio.gather(*(ctx.wait_for_signal("t") for _ in range(8)))

    engine = connect(greedy)
    async with engine.worker():
        run = await engine.start(greedy, run_id="{t}")
        await eventually(lambda: stored(engine).get("waiters:s|t") == 8)
    for n in range(8):
        await engine.signal("t", str(n) * 600_000)
    batcher, cursor, done, scripts = home(engine, "t").read, "0", 0, 0
    while not done:
        done, cursor, problems = await batcher.call("audit", [f"open:1:{run.id}"], cursor)
        scripts += 1
        assert not problems
    assert scripts >= 4
    await engine.cancel(run.id, force=True)
    assert stored(engine).get("signals:s|t", 0) <= 2
    assert await audit(engine) == []
    async with engine.worker():
        await eventually(lambda: stored(engine).get("signals:s|t", 0) == 8)
    items = server.call("LRANGE", prefix_at(internals(engine).settings.namespace, "t") + "signals:s|t", 0, -1)
    assert [item[-2] for item in items] == list("01234567")
