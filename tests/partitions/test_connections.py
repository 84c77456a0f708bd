"""Partitions share their node's connections, and a fault in one slot or node stays there."""

import asyncio
import threading
import time
from itertools import count

import pytest

import rdurable
from rdurable.protocol.homes import home_of
from rdurable.store.script import prefix_of
from tests.servers import Cluster, Server
from tests.support import eventually, internals

PARTITIONS = 12


@pytest.fixture
def keep_warm():
    return "60s"


@rdurable.workflow
async def relay(ctx, token: str):
    return await ctx.wait_for_signal(token)


def tag_in(partition):
    return next(f"{{{number}}}" for number in count() if home_of(f"{{{number}}}", PARTITIONS) == partition)


_numbers = count()


async def exercise(engine, partitions=range(PARTITIONS), value="parcel"):
    """A run in each of these partitions takes a signal from the next."""

    async def one(here, there):
        number = next(_numbers)
        token = f"token-{number}{tag_in(there)}"
        run = await engine.start(relay, token, run_id=f"run-{number}{tag_in(here)}")
        await engine.signal(token, value)
        assert await run.result(timeout="30s") == value

    partitions = list(partitions)
    await asyncio.gather(*map(one, partitions, [*partitions[1:], partitions[0]]))


def key_of(engine, partition):
    return prefix_of(internals(engine).settings, partition)


def placed_on(cluster, engine, node):
    return [partition for partition in range(PARTITIONS) if cluster.owner(key_of(engine, partition)) is node]


def subscribers(node):
    return {client["id"] for client in node.call("CLIENT LIST") if int(client["ssub"])}


async def test_connections_and_threads_do_not_grow_with_partitions(cluster, serve):
    engine = await serve(relay, url=cluster.url, partitions=PARTITIONS)
    await exercise(engine)
    for node in cluster.nodes:
        assert len(subscribers(node)) == 2  # the worker's and the client's
        # The worker writes, reads, listens and renews, and the client admits, steers, reads and listens.
        # One node also has the ingest stream's two, and one connection is asking.
        assert len(node.call("CLIENT LIST")) <= 11
    assert [thread.name for thread in threading.enumerate()].count("rdurable lease") == 1


async def test_batches_for_one_node_share_a_write():
    with Server() as server:
        async with rdurable.Engine(server.url, partitions=PARTITIONS) as engine:
            tokens = [tag_in(partition) for partition in range(PARTITIONS)]
            await asyncio.gather(*map(engine.signal, tokens))
            before = server.call("INFO", "stats")["total_reads_processed"]
            for _ in range(20):
                await asyncio.gather(*map(engine.signal, tokens))
            reads = server.call("INFO", "stats")["total_reads_processed"] - before
    assert reads < 2 * 20


async def test_a_moved_slot_resubscribes_only_itself(cluster, serve):
    engine = await serve(relay, url=cluster.url, partitions=PARTITIONS)
    await exercise(engine)
    before = [subscribers(node) for node in cluster.nodes]
    source = cluster.owner(key_of(engine, 5))
    neighbours = [partition for partition in placed_on(cluster, engine, source) if partition != 5]
    with cluster.migrating(key_of(engine, 5)):
        held_up = asyncio.create_task(exercise(engine, [5]))
        await exercise(engine, neighbours)
        assert not held_up.done()
    await held_up
    await exercise(engine)
    assert [subscribers(node) for node in cluster.nodes] == before


async def test_large_values_for_every_partition_do_not_overflow_the_subscriber(resources):
    server = resources.enter_context(Server("--appendfsync", "no"))
    server.call("CONFIG", "SET", "client-output-buffer-limit", "pubsub 5mb 0 0")

    @rdurable.workflow
    async def measure(ctx, text: str):
        return len(text)

    engine = rdurable.Engine(server.url, workflows=[measure], partitions=PARTITIONS)
    await resources.enter_async_context(engine)
    await resources.enter_async_context(engine.worker(concurrency=10_000))
    await asyncio.gather(*(engine.run(measure, "", run_id=tag_in(each)) for each in range(PARTITIONS)))
    before = subscribers(server)
    # The blocking client has a thread of its own, so the worker reads nothing meanwhile.
    with rdurable.Engine(server.url, partitions=PARTITIONS).sync as blocking:
        runs = [blocking.start(measure, "x" * 200_000).id for _ in range(100)]
    assert await asyncio.gather(*(engine.handle(run).result() for run in runs)) == [200_000] * 100
    assert before <= subscribers(server)


async def test_a_frozen_node_holds_up_no_other(cluster, connect, caplog):
    settings = {"url": cluster.url, "partitions": PARTITIONS, "lease": "1s", "request_timeout": "3s"}
    engine = connect(relay, **settings)
    frozen = next(node for node in cluster.nodes if node is not cluster.owner(key_of(engine, 0)))
    others = sorted(set(range(PARTITIONS)) - set(placed_on(cluster, engine, frozen)))
    async with engine.worker(concurrency=2) as worker:
        await exercise(engine)
        leases = [worker.sessions[partition].services.lease for partition in others]
        with frozen.frozen():
            a_lease_later = time.monotonic() + 2
            await exercise(engine, others)
            await eventually(lambda: all(lease.valid_until > a_lease_later for lease in leases))
        await exercise(engine)
        assert [worker.sessions[partition].services.lease for partition in others] == leases
    assert "blocking the worker's event loop" not in caplog.text


@pytest.mark.full_size
async def test_a_worker_starts_and_stops_quickly_with_a_node_down(connect):
    with Cluster("--cluster-require-full-coverage", "no", replicas=False) as cluster:
        engine = connect(relay, url=cluster.url, partitions=PARTITIONS, request_timeout="30s")
        down = next(node for node in cluster.nodes if node is not cluster.owner(key_of(engine, 0)))
        others = sorted(set(range(PARTITIONS)) - set(placed_on(cluster, engine, down)))
        async with engine.worker():
            await exercise(engine)
            down.kill()
            began = time.monotonic()
        async with engine.worker():
            await exercise(engine, others)
        assert time.monotonic() - began < 10


@pytest.mark.full_size
@pytest.mark.parametrize("kill", [True, False], ids=["killed", "handed over"])
async def test_a_failover_under_load(kill):
    with Cluster("--cluster-require-full-coverage", "no") as cluster:
        settings = {"partitions": PARTITIONS, "wait_for_replicas": 1, "request_timeout": "60s"}
        async with rdurable.Engine(cluster.url, workflows=[relay], **settings) as engine, engine.worker():
            await exercise(engine)

            def fail_over():
                cluster.failover(key_of(engine, 5), kill=kill)
                cluster.heal()

            failing = asyncio.create_task(asyncio.to_thread(fail_over))
            while not failing.done():
                await exercise(engine)
            await failing
            await exercise(engine)


@pytest.mark.full_size
async def test_runs_that_wait_for_a_frozen_node_give_up_their_slots(cluster, serve):
    began, finish = [], asyncio.Event()

    @rdurable.workflow
    async def hold(ctx):
        began.append(ctx.run_id)
        await ctx.step(finish.wait)

    settings = {"url": cluster.url, "partitions": PARTITIONS, "request_timeout": "2s"}
    engine = await serve(hold, relay, worker={"concurrency": 2}, **settings)
    frozen = next(node for node in cluster.nodes if node is not cluster.owner(key_of(engine, 0)))
    there = placed_on(cluster, engine, frozen)
    await exercise(engine)
    runs = [await engine.start(hold, run_id=f"hold-{number}{tag_in(there[0])}") for number in range(4)]
    await eventually(lambda: len(began) == 2)
    with frozen.frozen():
        finish.set()
        await exercise(engine, sorted(set(range(PARTITIONS)) - set(there)))
    await asyncio.gather(*(run.result() for run in runs))
