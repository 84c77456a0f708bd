"""A Redis that is up, and still will not do what is asked."""

import asyncio
import logging
import os

import pytest

import rdurable
from rdurable.store import wire
from tests.proxy import Proxy
from tests.servers import QUICK_REPLICATION, Cluster, Server, until
from tests.support import eventually, internals, prefix_at, reaches


def demand_a_replica(server):
    server.call("CONFIG", "SET", "min-replicas-to-write", 1)
    return lambda: server.call("CONFIG", "SET", "min-replicas-to-write", 0)


def fail_a_snapshot(server):
    blocker = server.call("CONFIG", "GET", "dir")[1] + "/dump.rdb"
    os.mkdir(blocker)
    server.call("CONFIG", "SET", "save", "3600 1")
    server.call("BGSAVE")
    until(lambda: server.call("INFO", "persistence")["rdb_last_bgsave_status"] == "err")
    return lambda: server.call("CONFIG", "SET", "save", "")


@pytest.mark.parametrize(
    ("refuse", "cause"), [(demand_a_replica, "min-replicas-to-write"), (fail_a_snapshot, "cannot save")]
)
async def test_reads_work_while_writes_are_refused_and_a_write_names_the_cause(
    connect, server, effects, refuse, cause
):
    engine = connect(*effects.workflows, request_timeout="300ms")
    async with connect(*effects.workflows).worker():
        run = await engine.start("nap", "1ms")
        await run.result("20s")
    mend = refuse(server)
    try:
        assert (await run.info()).status == "completed"
        assert [entry.status for entry in await run.journal()] == ["COMPLETED"] * 2
        assert [each.id for each in (await engine.list_runs()).runs] == [run.id]
        assert await run.result() == "rested"
        with pytest.raises(rdurable.StoreUnavailableError, match=cause) as refusal:
            await engine.signal("token")
        assert "is running" not in str(refusal.value)
    finally:
        mend()


async def test_a_plain_url_for_a_cluster_node_says_which_scheme_to_use(connect, namespace):
    with Cluster(replicas=False) as cluster:
        owner = cluster.owner(f"{{{namespace}}}")
        other = next(node for node in cluster.nodes if node is not owner)
        engine = connect(url=f"redis://127.0.0.1:{other.port}", request_timeout="30s")
        async with asyncio.timeout(10):
            for call in (engine.stats, engine.handle("r").result):
                with pytest.raises(rdurable.StoreUnavailableError, match=r"redis\+cluster://"):
                    await call()


async def test_a_result_is_not_handed_out_before_the_replicas_have_it(serve, connect, server, effects):
    server.call("CONFIG", "SET", "repl-diskless-sync-delay", 0)
    with Server(*QUICK_REPLICATION, "--replicaof", "127.0.0.1", str(server.port)) as replica:
        await asyncio.to_thread(until, replica.is_synced_replica)
        careless = await serve(*effects.workflows)
        engine = connect(wait_for_replicas=1, request_timeout="300ms")
        await reaches(await careless.start("relay", run_id="r"), "suspended")
        waiting = asyncio.create_task(connect(wait_for_replicas=1).handle("r").result("30s"))
        await eventually(lambda: "watchers" in replica.call("GET", *replica.call("KEYS", "*:run:r")))
        with replica.frozen():
            await careless.signal("r", "PAID")
            assert await careless.handle("r").result("20s") == "PAID"
            for read in (engine.handle("r").result, lambda: engine.get_event("r", "key")):
                with pytest.raises(rdurable.StoreUnavailableError, match="0 of 1 replicas"):
                    await read()
            assert not waiting.done()
        assert await waiting == "PAID"


async def test_a_takeover_follows_the_lease_after_the_clock_has_run_fast(serve, server, effects, namespace):
    with Proxy(server.url) as proxy:
        doomed = await serve(*effects.workflows, url=proxy.url, lease="500ms", request_timeout="300ms")
        run = await doomed.start("gated", "gate")
        await eventually(lambda: effects.counts)
        with proxy.down():
            # What a renewal leaves behind while Redis's clock is an hour ahead.
            key, ahead = prefix_at(namespace, run.id), (server.call("TIME")[0] + 3600) * 1000
            server.call("HSET", key + "meta", "beat", ahead, "calm", ahead)
            server.call("ZADD", key + "leases", ahead, *server.call("ZRANGE", key + "leases", 0, 0))
            engine = await serve(*effects.workflows, lease="500ms")
            await eventually(lambda: effects.counts[f"{run.id}:held"] == 2)
            effects.gates["gate"].set()
            assert await engine.handle(run.id).result("20s") == "through"


async def troubles(engine):
    return " ".join(sentence for _, sentence in await internals(engine).store().admin.troubles())


async def test_a_worker_that_keeps_losing_its_inbox_says_so(serve, server, effects, caplog):
    engine = await serve(*effects.workflows, lease="500ms")
    assert not await troubles(engine)
    with caplog.at_level(logging.WARNING, "rdurable.store"):
        for _ in range(3):
            await eventually(lambda: server.call("CLIENT", "KILL", "TYPE", "pubsub"))
            await eventually(lambda: server.call("PUBSUB", "SHARDCHANNELS"))
        assert "client-output-buffer-limit" in await eventually(lambda: troubles(engine))
    assert "keeps losing its inbox" in caplog.text


async def test_a_worker_that_keeps_failing_a_batch_says_so(serve, server, caplog):
    @rdurable.workflow
    async def wordy(ctx):
        return "x" * 2_000_000

    server.call("CONFIG", "SET", "proto-max-bulk-len", "1mb")
    engine = await serve(wordy, lease="500ms")
    run = await engine.start(wordy)
    assert "keeps failing to send a batch: 2,000," in await eventually(lambda: troubles(engine))
    assert "Trying again" in caplog.text
    server.call("CONFIG", "SET", "proto-max-bulk-len", "512mb")
    assert len(await run.result("20s")) == 2_000_000

    async def well_again():
        return not await troubles(engine)

    await eventually(well_again)


async def test_a_redis_py_without_the_expected_stream_is_named(connect, monkeypatch):
    class Changed:
        def __init__(self, connection):
            self.disconnect = connection.disconnect

    async def connect_changed(*args, real=wire.connect_async):
        return Changed(await real(*args))

    with monkeypatch.context() as patch:
        patch.setattr(wire, "connect_async", connect_changed)
        for call in (connect().stats, connect().handle("r").result):
            with pytest.raises(rdurable.RDurableError, match="install an earlier redis-py"):
                await call()
