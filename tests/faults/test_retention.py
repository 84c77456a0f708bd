"""What has ended is removed, from Redis and from the worker, and nothing else is."""

import asyncio
import gc
import logging
import re
import sys

import pytest
from pydantic_core import from_json, to_json

import rdurable
from tests.faults.every_state import WORKFLOWS, Counter, advance, echo, finish, populate
from tests.faults.flows import both_ways, sized
from tests.servers import Server
from tests.support import eventually, reaches

QUICK = {"interval": "20ms"}


@pytest.fixture
def server():
    with Server("--appendonly", "no") as server:
        yield server


@pytest.fixture
def keys(server, namespace):
    """The keys that are not about the namespace or its workers."""
    standing = (
        "meta",
        "workflows",
        "leases",
        "worker:",
        "serving:",
        "pool:",
        "pools:",
        "vacant:",
        "triggers:",
        "sender:",
        "received",
    )

    def keys():
        names = (key.partition("}:")[2] for key in server.call("KEYS", "*"))
        return {name for name in names if not name.startswith(standing)}

    return keys


async def come_down_to(keys, expected):
    try:
        await eventually(lambda: keys() == expected, sized(20, 300))
    except AssertionError:
        assert keys() == expected


async def outlast_removed_ids(engine, keys, window):
    """The ids of removed runs are remembered for a dedupe window, which begins at their removal."""
    await come_down_to(lambda: {key for key in keys() if key.startswith("run:")}, set())
    advance(engine, window)


def fail():
    raise ValueError("on purpose")


@rdurable.workflow(updates={"unread": lambda value: None})
async def ending(ctx, how: str):
    id = ctx.run_id
    ctx.log.info("ending as %s", how)
    await ctx.set_event("how", how)
    match how:
        case "failed":
            ctx.on_rollback(str)
            await ctx.step(
                fail, retries=1, backoff="1ms", limit=rdurable.Limit("each", 1, "9/1s"), limit_key=id
            )
        case "timed-out":
            await ctx.wait_for_event(id, match={"id": id}, timeout="1ms")
        case "continued" if ctx.generation < 3:
            await ctx.continue_as_new(how)
        case "parent":
            await ctx.start_child(echo, "never read")
            await ctx.start_child(echo, "detached", detached=True)
            await ctx.child(echo)
        case "sender":
            await ctx.signal(id, "unclaimed", id=id, ttl="1h")
            await ctx.publish_event(id, {"id": id}, id=id)
            await ctx.signal((await ctx.webhook()).token, "unread")
        case "cancelled" | "forced":
            await ctx.start_child(echo, delay="1d")
            await asyncio.gather(
                ctx.wait_for_signal(id, timeout="1d"),
                ctx.wait_for_event(id, match={"id": id}),
                ctx.wait_for_approval("ok", notify=len),
                ctx.set_event("waiting", True),
            )


ENDINGS = "completed failed timed-out continued parent sender cancelled forced unstarted".split()


@both_ways
@pytest.mark.timeout(sized(60, 1800))
async def test_keys_and_worker_memory_return_to_baseline_after_every_kind_of_ending(serve, keys, caplog):
    caplog.set_level(logging.CRITICAL, "rdurable")  # pytest would keep each line
    engine = await serve(
        ending, echo, retention="1h", event_buffer_ttl="1h", dedupe_window="1h", worker=QUICK
    )

    async def one(how):
        run = await engine.start(ending, how, tags=[how], delay="1d" if how == "unstarted" else None)
        if how in ("cancelled", "forced"):
            await engine.get_event(run.id, "waiting", wait="50s")
            await engine.update(run.id, "unread", 1)
        if how in ("cancelled", "forced", "unstarted"):
            await engine.cancel(run.id, force=how == "forced")
        (outcome,) = await asyncio.gather(run.result(), return_exceptions=True)
        return type(outcome)

    async def blocks_after(count):
        for _ in range(0, count, 20 * len(ENDINGS)):
            outcomes = set(await asyncio.gather(*map(one, ENDINGS * 20)))
            assert outcomes == {type(None), rdurable.RunFailedError, rdurable.RunCancelledError}

        async def all_ended():
            return {status for status, count in (await engine.stats()).by_status.items() if count} <= set(
                ENDINGS
            )

        await eventually(all_ended)
        advance(engine, "2h")
        await outlast_removed_ids(engine, keys, "2h")
        await come_down_to(keys, set())
        # The JSON parser keeps 16,384 short strings, which would look like growth until all are taken.
        from_json(to_json([f"filler {n}" for n in range(200_000)]))
        gc.collect()
        return sys.getallocatedblocks()

    count = sized(720, 20_000)
    baseline = await blocks_after(1)
    # Other caches take some hundreds of blocks, whatever the count.
    assert await blocks_after(count) - baseline < 1000 + count // 2


async def test_only_entities_schedules_and_buffered_signals_outlast_retention(serve, keys):
    engine = await serve(*WORKFLOWS, worker=QUICK)
    await populate(engine)
    await finish(engine)
    await engine.signal("unclaimed")
    advance(engine, "8d")

    def rest():
        return {key for key in keys() if not re.search("entity:Counter|yearly|^owned:", key)}

    await outlast_removed_ids(engine, lambda: {key for key in keys() if "entity:" not in key}, "8d")
    await come_down_to(rest, {"names", "schedules", "timers", "tokens", "signals:s|unclaimed"})
    assert (await engine.entity(Counter, "a").state()).count == 6


@rdurable.workflow
async def slow_reader(ctx):
    read, _ = [await ctx.start_child(echo, name, run_id=name) for name in ("read", "unread")]
    await ctx.wait_for_signal("go")
    return await read.result()


@both_ways
async def test_a_live_parent_keeps_the_results_of_its_children(serve, keys):
    engine = await serve(slow_reader, echo, retention="1h", worker=QUICK)
    run = await engine.start(slow_reader)
    await reaches(run, "suspended", "signal go")
    await asyncio.gather(engine.handle("read").result(), engine.handle("unread").result())
    await engine.run(echo, run_id="stranger")
    advance(engine, "30d")
    await eventually(lambda: "run:stranger" not in keys())
    await engine.signal("go")
    assert await run.result() == "read"
    advance(engine, "1h")
    await outlast_removed_ids(engine, keys, "8d")
    await come_down_to(keys, set())


async def test_each_expiry_has_its_default_and_can_be_switched_off(serve, connect, keys):
    @rdurable.workflow(retention="forever")
    async def kept(ctx):
        pass

    engine, lasting = await serve(echo, kept, worker=QUICK), connect(dedupe_window="forever")

    async def repeats():
        sends = [engine.signal("s", id="week", ttl="1s"), lasting.signal("s", id="ever", ttl="1s")]
        return [(await send).status == "duplicate" for send in sends]

    await engine.run(echo, run_id="week")
    await engine.run(kept, run_id="ever")
    await engine.publish_event("unclaimed")
    assert await repeats() == [False, False]
    advance(engine, "6d 23h")
    await eventually(lambda: "signals:s|s" not in keys())
    assert "run:week" in keys()
    assert await repeats() == [True, True]
    advance(engine, "2h")
    await eventually(lambda: "run:week" not in keys())
    with pytest.raises(rdurable.RunNotFoundError, match="retention"):
        await engine.handle("week").result()
    assert await repeats() == [False, True]
    assert {"run:ever", "events:unclaimed"} <= keys()
    assert (await engine.start(echo, run_id="week")).created
