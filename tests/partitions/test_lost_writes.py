"""One partition goes back in time, as after a failover, while the others keep their writes."""

import asyncio
from contextlib import contextmanager
from itertools import count

import pytest
from pydantic import BaseModel

import rdurable
from rdurable.client.doctor import audit, examine
from rdurable.protocol.homes import home_of
from rdurable.store.script import prefix_of
from tests.servers import Server
from tests.support import eventually, internals, reaches

HERE, THERE = 1, 0  # where the runs live, and where what they wait for does. An untagged limit is in 0.
GATE = rdurable.Limit("gate", concurrency=1)
SAVE = """
for _, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do redis.call('COPY', key, 'saved:' .. key) end
"""
RESTORE = """
for _, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do redis.call('DEL', key) end
for _, key in ipairs(redis.call('KEYS', 'saved:' .. ARGV[1] .. '*')) do
  redis.call('RENAME', key, key:sub(7))
end
"""
doors = {}


def living_in(partition, stem):
    return next(name for n in count() if home_of(name := f"{stem}-{n}", 2) == partition)


RUN, TOKEN, CHILD = living_in(HERE, "run"), living_in(THERE, "token"), living_in(THERE, "child")
SHELF = next(str(n) for n in count() if home_of(f"entity:Shelf:{n}", 2) == THERE)


@rdurable.entity
class Shelf(BaseModel):
    async def fetch(self) -> str:
        await doors["fetch"].wait()
        return "fetched"


@rdurable.workflow
async def reader(ctx, times=1):
    return [await ctx.wait_for_signal(TOKEN, timeout="1h") for _ in range(times)]


@rdurable.workflow
async def crowd(ctx, size):
    return await asyncio.gather(*(ctx.wait_for_signal(TOKEN) for _ in range(size)))


@rdurable.workflow
async def listener(ctx):
    return await ctx.wait_for_event(TOKEN)


@rdurable.workflow
async def parent(ctx):
    return await ctx.child(reader, 1, run_id=CHILD)


@rdurable.workflow
async def caller(ctx):
    return await ctx.entity(Shelf, SHELF).call(Shelf.fetch)


@rdurable.workflow
async def writer(ctx):
    await ctx.signal(TOKEN, "sent")


async def pass_door(name):
    await doors[name].wait()


@rdurable.workflow
async def limited(ctx, door):
    await ctx.step(pass_door, door, limit=GATE)


WORKFLOWS = [Shelf, reader, crowd, listener, parent, caller, writer, limited]


@pytest.fixture(scope="module")
def server():
    with Server("--enable-debug-command", "local", "--appendonly", "no") as server:
        yield server


@pytest.fixture(scope="module")
def redis_url(server):
    return server.url


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture(autouse=True)
def prompt_ticks(monkeypatch):
    monkeypatch.setattr("rdurable.store.worker._THOROUGH_EVERY", 0.05)


@pytest.fixture
async def engine(serve, server):
    doors.update({name: asyncio.Event() for name in ("fetch", "first", "second")})
    engine = await serve(*WORKFLOWS, partitions=2, worker={"interval": "50ms"})
    await eventually(
        lambda: all(server.call("HGET", key(engine, each, "meta"), "history") for each in (0, 1))
    )
    await carried(server, engine)
    return engine


def key(engine, partition, name=""):
    return prefix_of(internals(engine).settings, partition) + name


async def carried(server, engine):
    await eventually(lambda: not server.call("EXISTS", *(key(engine, each, "outboxes") for each in (0, 1))))


@contextmanager
def losing(server, engine, partition, noticed=True):
    """What the block writes to the partition is lost at its end."""
    server.call("EVAL", SAVE, 0, key(engine, partition))
    yield
    with server.client() as client, client.pipeline() as failover:
        failover.eval(RESTORE, 0, key(engine, partition))
        failover.client_kill_filter(_type="normal").client_kill_filter(_type="pubsub").execute()
    if noticed:
        server.call("DEBUG", "CHANGE-REPL-ID")


async def mended(engine):
    async def is_whole():
        return not await audit(engine)

    await eventually(is_whole, 10)


async def result(run):
    return await asyncio.wait_for(run.result(), 10)


async def waiting(engine, server, workflow, *input, run_id=RUN):
    run = await engine.start(workflow, *input, run_id=run_id)
    await reaches(run, "suspended")
    await carried(server, engine)
    return run


@pytest.mark.parametrize("keep_warm", ["60s", 0])
async def test_a_wait_that_its_home_lost_is_asked_again_with_its_deadline(engine, server):
    with losing(server, engine, THERE):
        run = await waiting(engine, server, reader, 1)
        (before,) = await run.journal()
    await eventually(lambda: server.call("EXISTS", key(engine, THERE, f"waiters:s|{TOKEN}")))
    (after,) = await run.journal()
    assert after.wake_at == before.wake_at
    await engine.signal(TOKEN, "late")
    assert await result(run) == ["late"]


async def test_more_lost_waits_than_one_script_can_check(engine, server):
    with losing(server, engine, THERE):
        run = await waiting(engine, server, crowd, 300)
    await asyncio.gather(*(engine.signal(TOKEN, number) for number in range(300)))
    assert sorted(await result(run)) == list(range(300))


async def test_a_lost_wait_for_an_event(engine, server):
    with losing(server, engine, THERE):
        run = await waiting(engine, server, listener)
    await engine.publish_event(TOKEN, {"n": 1})
    assert await result(run) == {"n": 1}


async def test_a_lost_child_is_started_again(engine, server):
    with losing(server, engine, THERE):
        run = await waiting(engine, server, parent)
    await engine.signal(TOKEN, "hello")
    assert await result(run) == ["hello"]


async def test_a_lost_call_to_an_entity_is_made_again(engine, server):
    with losing(server, engine, THERE):
        run = await waiting(engine, server, caller)
        assert server.call("KEYS", key(engine, THERE, "run:entity:*"))
    doors["fetch"].set()
    assert await result(run) == "fetched"


async def test_a_send_whose_answer_was_lost_is_made_again(engine, server):
    received = key(engine, HERE, "received")
    server.call("SET", received, "of the wrong type, so that no answer arrives")
    with losing(server, engine, THERE):
        run = await engine.start(writer, run_id=RUN)
        await eventually(lambda: server.call("EXISTS", key(engine, THERE, f"signals:s|{TOKEN}")))
        await eventually(lambda: not server.call("EXISTS", key(engine, HERE, "outboxes")))
    server.call("DEL", received)
    await result(run)
    assert server.call("LLEN", key(engine, THERE, f"signals:s|{TOKEN}")) == 1


async def test_a_run_that_lost_an_outcome_is_told_again(engine, server):
    run = await waiting(engine, server, reader, 1)
    await engine.pause(run.id)
    with losing(server, engine, HERE):
        await engine.signal(TOKEN, "once")
        await carried(server, engine)
    await engine.resume(run.id)
    assert await result(run) == ["once"]


async def test_a_wait_that_its_home_reopens_swallows_no_signal(engine, server):
    run = await waiting(engine, server, reader, 2)
    with losing(server, engine, THERE, noticed=False):
        await engine.signal(TOKEN, "first")
        await eventually(lambda: server.call("HLEN", key(engine, HERE, f"journal:1:{RUN}")) == 2)
        await carried(server, engine)
    await engine.signal(TOKEN, "second")
    server.call("DEBUG", "CHANGE-REPL-ID")
    assert await result(run) == ["first", "second"]


async def test_a_lost_run_leaves_no_waiter(engine, server):
    with losing(server, engine, HERE):
        await waiting(engine, server, reader, 1)
    await eventually(lambda: not server.call("EXISTS", key(engine, THERE, f"run:{RUN}")))
    assert (await engine.signal(TOKEN, "kept")).status == "buffered"


async def test_a_lost_run_frees_its_place_under_a_limit(engine, server):
    with losing(server, engine, HERE):
        await engine.start(limited, "first", run_id=RUN)
        await eventually(lambda: server.call("HGET", key(engine, THERE, "limit:4|gate"), "used") == "1")
        await carried(server, engine)
    doors["second"].set()
    await result(await engine.start(limited, "second", run_id=living_in(HERE, "next")))


async def test_a_step_whose_place_in_the_line_was_lost_queues_again(engine, server):
    first = await engine.start(limited, "first", run_id=RUN)
    await eventually(lambda: server.call("HGET", key(engine, THERE, "limit:4|gate"), "used") == "1")
    with losing(server, engine, THERE):
        second = await waiting(engine, server, limited, "second", run_id=living_in(HERE, "next"))
        doors["first"].set()
        await result(first)
        await carried(server, engine)
    doors["second"].set()
    await result(second)
    await mended(engine)


async def test_a_schedule_goes_on_when_its_last_run_is_lost(serve, server):
    @rdurable.workflow(name=living_in(HERE, "often"), schedule=rdurable.Cron("* * * * *"))
    async def often(ctx):
        if home_of(ctx.run_id, 2) == THERE:
            began.append(ctx.run_id)
            await ctx.sleep("1h")

    async def minutes_pass_until(runs):
        while len(set(began)) < runs:
            server.call("HINCRBY", key(engine, HERE, "meta"), "offset", 60_000)
            await asyncio.sleep(0.1)

    began = []
    engine = await serve(reader, partitions=2, worker={"interval": "50ms"})
    with losing(server, engine, THERE):
        await serve(often, partitions=2, worker={"interval": "50ms"})
        await asyncio.wait_for(minutes_pass_until(1), 10)
        await carried(server, engine)
    await asyncio.wait_for(minutes_pass_until(2), 10)


async def test_reconciling_changes_nothing_if_nothing_was_lost(engine, server):
    run = await engine.start(reader, 60, run_id=RUN)
    for number in range(60):
        server.call("DEBUG", "CHANGE-REPL-ID")
        await engine.signal(TOKEN, number)
        assert number % 6 or not await audit(engine)
    assert await result(run) == list(range(60))
    assert (await run.info()).passes == 1


@pytest.mark.parametrize(
    "partition, words", [(THERE, "does not have open"), (HERE, "kept for a run that does not want it")]
)
async def test_the_audit_sees_a_wait_that_one_end_has_lost(engine, server, partition, words):
    with losing(server, engine, partition, noticed=False):
        await waiting(engine, server, reader, 1)
    assert [each for each in await audit(engine) if words in each.message and RUN in each.message]
    server.call("DEBUG", "CHANGE-REPL-ID")
    await mended(engine)


async def test_doctor_warns_of_messages_that_stand_still(connect, server):
    engine = connect(reader, partitions=2)
    await engine.start(reader, 1, run_id=RUN)

    async def severities():
        return [each.severity for each in await examine(engine) if each.topic == "messages"]

    assert await severities() == []
    server.call("RPUSH", key(engine, HERE, "outbox:0"), '["1700000000000000","reconcile"]')
    server.call("ZADD", key(engine, HERE, "outboxes"), 1_700_000_000_000, "0")
    assert await severities() == ["warning"]
