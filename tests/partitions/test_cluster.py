"""Partitions on a real Cluster that grows, loses a node, or fails over to a replica that is behind."""

import asyncio
import subprocess
from itertools import count

import pytest
from redis.crc import key_slot

import rdurable
from rdurable.client.doctor import audit
from rdurable.protocol.homes import home_of
from rdurable.store.script import prefix, prefix_of
from tests.servers import Cluster
from tests.support import eventually, internals, reaches

PARTITIONS = 8
pytestmark = pytest.mark.timeout(300)


@rdurable.workflow
async def reader(ctx, token):
    items = []
    while (item := await ctx.wait_for_signal(token)) != "end":
        items.append(item)
    return items


@pytest.fixture
def keep_warm():
    return "60s"


def prefixes(engine):
    return [prefix_of(internals(engine).settings, partition) for partition in range(PARTITIONS)]


def names(partitions, stem):
    """Endless names that live in these partitions."""
    return (name for n in count() if home_of(name := f"{stem}-{n}", PARTITIONS) in partitions)


async def read_all(engine, run, token):
    await engine.signal(token, "end")
    return await asyncio.wait_for(run.result(), 60)


def move_two_partitions(cluster, engine, new):
    for key in prefixes(engine)[::4]:
        cluster.migrate(key, new)


def rebalance(cluster, engine, new):
    command = f"redis-cli --cluster rebalance 127.0.0.1:{new.port} --cluster-use-empty-masters --cluster-yes"
    subprocess.run(command.split(), check=True, capture_output=True)


async def test_a_partition_that_is_down_holds_up_only_what_lives_there(cluster, serve):
    engine = await serve(reader, url=cluster.url, partitions=PARTITIONS, request_timeout="60s")
    node = cluster.owner(prefixes(engine)[0])
    down = {partition for partition, key in enumerate(prefixes(engine)) if cluster.owner(key) is node}
    up = names(set(range(PARTITIONS)) - down, "up")
    far_token, far_run = next(names(down, "token")), next(names(down, "run"))
    stranded = await engine.start(reader, for_stranded := next(up), run_id=far_run)
    await reaches(stranded, "suspended")

    with node.frozen():
        held_up = await engine.start(reader, far_token, run_id=next(up))
        await engine.signal(for_stranded, "kept")
        sending = asyncio.create_task(engine.signal(far_token, "late"))
        for _ in range(5):
            run = await engine.start(reader, token := next(up), run_id=next(up))
            await engine.signal(token, 1)
            assert await read_all(engine, run, token) == [1]
        assert (await held_up.info()).status == "running"
        assert not sending.done()

    await sending
    assert await read_all(engine, stranded, for_stranded) == ["kept"]
    assert await read_all(engine, held_up, far_token) == ["late"]
    assert not await audit(engine)


@pytest.mark.parametrize(
    "spread", [move_two_partitions, pytest.param(rebalance, marks=pytest.mark.full_size)]
)
async def test_a_new_node_takes_partitions_under_load_and_nothing_is_lost(cluster, serve, namespace, spread):
    # A rebalance takes each node's lowest slots, and could miss all the partitions of a random namespace.
    candidates = (f"{namespace}-{n}" for n in count())
    low = next(name for name in candidates if key_slot(prefix(name).encode()) < 100)
    engine = await serve(reader, url=cluster.url, namespace=low, partitions=PARTITIONS, request_timeout="30s")
    # Each run is in another partition than its token.
    tokens = [next(names({each}, "token")) for each in range(PARTITIONS)]
    ids = [next(names({(each + 1) % PARTITIONS}, "run")) for each in range(PARTITIONS)]
    runs = [await engine.start(reader, token, run_id=id) for token, id in zip(tokens, ids, strict=True)]
    sent, is_over = dict.fromkeys(tokens, 0), False

    async def write(token):
        while not is_over:
            await engine.signal(token, sent[token])
            sent[token] += 1
            await asyncio.sleep(0.02)

    async def each_gets_more():
        before = dict(sent)
        await eventually(lambda: all(sent[token] > before[token] + 2 for token in tokens))

    writers = asyncio.gather(*map(write, tokens))
    try:
        await each_gets_more()
        new = await asyncio.to_thread(cluster.add_primary)
        await asyncio.to_thread(spread, cluster, engine, new)
        await each_gets_more()
    finally:
        is_over = True
        await writers

    assert new.call("KEYS", f"rd:{{{low}*:meta")
    for run, token in zip(runs, tokens, strict=True):
        assert await read_all(engine, run, token) == list(range(sent[token]))
    assert not await audit(engine)


@pytest.mark.full_size
async def test_nothing_stays_stuck_after_a_failover_to_a_replica_that_was_behind(namespace):
    with Cluster() as cluster:
        engine = rdurable.Engine(cluster.url, [reader], namespace=namespace, partitions=PARTITIONS)
        async with engine, engine.worker(drain_timeout=0):
            primary = cluster.owner(prefixes(engine)[0])
            replica = cluster.nodes[cluster.nodes.index(primary) + 3]
            there = {each for each, key in enumerate(prefixes(engine)) if cluster.owner(key) is primary}
            elsewhere = set(range(PARTITIONS)) - there
            lost_tokens, kept_runs = names(there, "token"), names(elsewhere, "run")
            tokens = [next(lost_tokens) for _ in range(10)]
            lost_run, its_token = next(names(there, "run")), next(names(elsewhere, "token"))

            replica.call(
                "CONFIG", "SET", "masteruser", "nobody", "masterauth", "none"
            )  # so that it cannot connect again
            primary.call("CLIENT", "KILL", "TYPE", "replica")
            runs = [await engine.start(reader, token, run_id=next(kept_runs)) for token in tokens]
            for run in [*runs, await engine.start(reader, its_token, run_id=lost_run)]:
                await reaches(run, "suspended")
            assert primary.call("KEYS", "*:waiters:*") and not replica.call("KEYS", "*:waiters:*")
            await asyncio.to_thread(cluster.failover, prefixes(engine)[0])

            for run, token in zip(runs, tokens, strict=True):
                await engine.signal(token, 1)
                assert await read_all(engine, run, token) == [1]
            await engine.signal(its_token, 1)
            successor = await engine.start(reader, its_token, run_id=next(kept_runs))
            assert await read_all(engine, successor, its_token) == [1]
            assert not await audit(engine)
