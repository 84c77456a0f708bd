"""Replies that are lost, connections that stall, and a Redis that goes away."""

import asyncio

import pytest

import rdurable
from rdurable.store.script import prefix
from tests.faults.every_state import Counter
from tests.faults.flows import both_ways, sized
from tests.servers import QUICK_REPLICATION, Server, until
from tests.support import FIRST_FORMAT, eventually, home, reaches, statuses


@pytest.fixture
def resources(proxy, resources):
    """The proxy outlives the engines that use it."""
    return resources


@both_ways
@pytest.mark.parametrize("lost", ["start", "signal", "join", "before", "after", "finish", "result"])
async def test_a_lost_reply_has_one_effect(serve, connect, server, proxy, effects, lost):
    dropped = proxy.drop_reply(f'"{lost}"'.encode())
    engine = connect(url=proxy.url)
    run = await engine.start("relay", run_id="r")
    assert run.created
    await serve(*effects.workflows, url=proxy.url)  # its joining is what claims the run
    await reaches(run, "suspended")
    assert await engine.signal("r", "once") == rdurable.Delivery("delivered", "r")
    assert await run.result() == "once"
    await eventually(dropped.is_set)
    assert effects.each_ran_once(2)
    assert not server.call("KEYS", "*:signals:*")


async def test_a_lost_reply_buffers_one_signal(serve, proxy, effects):
    engine = await serve(*effects.workflows, url=proxy.url)
    dropped = proxy.drop_reply(b'"signal"')
    await asyncio.gather(*(engine.signal("s", value) for value in (1, 2, 3, None)))
    assert dropped.is_set()
    await engine.signal("s", "left")
    assert await engine.run("sum", run_id="s") == [1, 2, 3]
    await engine.delete("s")
    assert await engine.run("relay", run_id="s") == "left"


async def test_a_lost_reply_publishes_once_and_operates_once(serve, proxy):
    @rdurable.workflow(on_event=["paid"])
    async def triggered(ctx, payload):
        return payload

    engine = await serve(triggered, Counter, url=proxy.url)
    dropped = [proxy.drop_reply(op) for op in (b'["publish"', b'["operate"', b'["reply"')]
    assert await engine.publish_event("paid", 1) == 1
    assert len((await engine.list_runs(workflow=triggered)).runs) == 1
    assert [await engine.entity(Counter, "a").call("add", 1) for _ in range(2)] == [1, 2]
    assert all(each.is_set() for each in dropped)


@both_ways
@pytest.mark.parametrize("lost", [b'"snapshot"', b'"name":"before"', b"hello", b'"drop"'])
async def test_a_lost_push_is_made_up_for(serve, connect, proxy, effects, lost, monkeypatch):
    if b"before" in lost:  # a result that the code goes ahead with is never pushed
        monkeypatch.setattr("rdurable.worker.owned.may_go_ahead", lambda *_: False)
    await serve(*effects.workflows, url=proxy.url, lease="2s")
    dropped, engine = proxy.drop_push(lost), connect()
    run = await engine.start("relay", run_id="r")
    await reaches(run, "suspended")
    await engine.signal("r", "hello")
    assert await run.result() == "hello"
    await eventually(dropped.is_set)
    assert effects.each_ran_once(2)


async def test_a_result_that_arrives_while_the_client_is_cut_off_is_found(serve, connect, proxy, effects):
    engine = await serve(*effects.workflows)
    run = await engine.start("relay", run_id="r")
    waiting = asyncio.create_task(connect(url=proxy.url).handle("r").result())
    await eventually(lambda: is_watched(engine, "r"))
    with proxy.down():
        await engine.signal("r", 1)
        await reaches(run, "completed")
    assert await asyncio.wait_for(waiting, 15) == 1


async def is_watched(engine, run_id):
    return "watchers" in (await home(engine, run_id).read.call("info", run_id))["record"]


@both_ways
async def test_timers_and_a_waiting_client_outlast_three_restarts(serve, server, effects):
    engine = await serve(*effects.workflows)
    naps = [await engine.start("nap", f"{100 * n}ms") for n in range(1, 9)]
    run = await engine.start("sum", run_id="s")
    waiting = asyncio.create_task(run.result())
    await eventually(lambda: is_watched(engine, "s"))
    for value in range(3):
        await engine.signal("s", value)
        await asyncio.to_thread(server.restart)
    await engine.signal("s", None)
    assert await waiting == [0, 1, 2]
    assert [await nap.result() for nap in naps] == ["rested"] * 8
    assert effects.each_ran_once(11)


@both_ways
async def test_a_stall_is_outlasted_and_what_it_held_up_applies_once(serve, connect, server, proxy, effects):
    engine = await serve(*effects.workflows, url=proxy.url, request_timeout="3s")
    run = await engine.start("sum", run_id="s")
    waiting = asyncio.create_task(run.result())
    await engine.signal("s", 1)
    await eventually(lambda: effects.counts)
    with proxy.stalled():
        before = server.call("INFO", "stats")["total_connections_received"]
        sending = asyncio.create_task(engine.signal("s", 2))
        await asyncio.sleep(1.3)  # a third of request_timeout, after which a connection is replaced
        assert server.call("INFO", "stats")["total_connections_received"] > before + 1
    await sending
    await engine.signal("s", None)
    assert await waiting == [1, 2]
    assert effects.each_ran_once(2)


async def test_a_request_that_timed_out_can_be_repeated_under_its_id(serve, connect, proxy, effects):
    engine, hasty = await serve(*effects.workflows), connect(url=proxy.url, request_timeout="300ms")
    await eventually(lambda: succeeds(hasty.signal("warm-up")))
    with proxy.stalled(), pytest.raises(rdurable.StoreUnavailableError, match=r"no answer|Timeout"):
        await hasty.signal("s", 1, id="one")
    await engine.signal("s", 1, id="one")
    await engine.signal("s", None)
    assert await engine.run("sum", run_id="s") == [1]


async def succeeds(call):
    (outcome,) = await asyncio.gather(call, return_exceptions=True)
    return not isinstance(outcome, rdurable.StoreUnavailableError)


async def test_steps_that_finish_during_an_outage_of_two_leases_are_kept(serve, server, effects):
    for _ in range(3):
        engine = await serve(*effects.workflows, lease="1500ms", worker={"concurrency": 4})
    runs = [await engine.start("gated", "outage") for _ in range(12)]
    await eventually(lambda: len(effects.counts) == 12)
    workers = {(await run.info()).worker for run in runs}
    assert len(workers) == 3
    server.kill()
    effects.gates["outage"].set()
    await asyncio.sleep(3)
    await asyncio.to_thread(server.restart)
    assert [await run.result() for run in runs] == ["through"] * 12
    assert effects.each_ran_once(24)
    assert {(await run.info()).passes for run in runs} == {1}


async def test_flushed_scripts_are_loaded_again(serve, server, effects):
    engine = await serve(*effects.workflows)
    run = await engine.start("sum", run_id="s")
    for value in (1, 2, 3, None):
        server.call("SCRIPT", "FLUSH")
        await engine.signal("s", value)
    assert await run.result() == [1, 2, 3]
    assert effects.each_ran_once(3)


async def test_a_server_that_refuses_writes_is_waited_out(serve, connect, server, effects):
    engine = await serve(*effects.workflows, lease="1s")
    run = await engine.start("gated", "refusal")
    await eventually(lambda: effects.counts)
    server.call("CONFIG", "SET", "min-replicas-to-write", 1)
    effects.gates["refusal"].set()
    patient = asyncio.create_task(engine.signal("s", 1))
    with pytest.raises(rdurable.StoreUnavailableError, match="replicas"):
        await connect(request_timeout=sized("1500ms", "5s")).signal("s", "refused")
    server.call("CONFIG", "SET", "min-replicas-to-write", 0)
    await patient
    await engine.signal("s", None)
    assert await run.result() == "through"
    assert await statuses(run) == {"held": "COMPLETED", "after": "COMPLETED"}
    assert await engine.run("sum", run_id="s") == [1]
    assert effects.each_ran_once(3)


async def test_a_worker_starts_afresh_on_a_server_that_lost_everything(serve, server, effects, namespace):
    engine = await serve(*effects.workflows, lease="1s")
    lost = await engine.start("relay")
    await reaches(lost, "suspended")
    server.call("FLUSHALL")
    assert await engine.run("nap", "1ms") == "rested"
    with pytest.raises(rdurable.RunNotFoundError):
        await lost.result()
    assert int(server.call("HGET", prefix(namespace) + "meta", "format")) == FIRST_FORMAT


@both_ways
async def test_a_worker_that_is_ahead_of_a_promoted_replica_follows_it_back(serve, server, effects):
    engine = await serve(*effects.workflows)
    run = await engine.start("sum", run_id="s")

    def promote(replica, primary):
        primary.call("CONFIG", "SET", "repl-diskless-sync-delay", 0)
        replica.call("REPLICAOF", "127.0.0.1", primary.port)
        until(replica.is_synced_replica)
        replica.call("REPLICAOF", "NO", "ONE")

    async def send(value, index):
        await engine.signal("s", value)
        await eventually(lambda: f"s:got-{index}" in effects.counts)
        await reaches(run, "suspended")

    await send("kept", 0)
    with Server() as lagging:
        await asyncio.to_thread(promote, lagging, server)
        await send("lost", 1)
        await send("lost too", 2)
        await asyncio.to_thread(promote, server, lagging)  # the same address, and no connection is closed
    for value in ("a", "b", "c", None):
        await engine.signal("s", value)
    assert await run.result() == ["kept", "a", "b", "c"]
    assert effects.counts["s:got-0"] == 1


async def test_a_worker_follows_an_address_that_moves_to_the_promoted_replica(
    connect, server, proxy, effects
):
    """How hosted servers fail over: the old primary stays up as a replica, and keeps its connections."""
    server.call("CONFIG", "SET", "repl-diskless-sync-delay", 0)
    with Server(*QUICK_REPLICATION, "--replicaof", "127.0.0.1", str(server.port)) as promoted:
        await asyncio.to_thread(until, promoted.is_synced_replica)
        async with connect(*effects.workflows, url=proxy.url, lease="2s") as engine, engine.worker():
            run = await engine.start("relay", run_id="r")
            await reaches(run, "suspended")
            waiting = asyncio.create_task(run.result("15s"))
            server.call("FAILOVER")
            await asyncio.to_thread(until, server.is_synced_replica)
            proxy.redirect(promoted.url)
            await engine.signal("r", 1)
            assert await waiting == 1
            assert await (await engine.start("nap", "1ms")).result("15s") == "rested"
        server.call("REPLICAOF", "NO", "ONE")
    assert effects.each_ran_once(3)
