"""What spans a namespace spans its partitions, also for a client that has yet to learn their number."""

import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

import rdurable
from rdurable.client import admin, doctor, schedules
from rdurable.client.blobs import collect
from rdurable.client.stats import add_up
from rdurable.protocol.homes import home_of
from rdurable.store.script import prefix_of
from rdurable.store.stats import scrape
from rdurable.telemetry.metrics import exposition

from ..support import eventually, internals, reaches

N = 4


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture(autouse=True)
def _left_out(monkeypatch):
    monkeypatch.delenv("RDURABLE_PARTITIONS", raising=False)


@pytest.fixture
def raw(resources, redis_url):
    return resources.enter_context(redis.Redis.from_url(redis_url, decode_responses=True))


def at(partition, stem="r"):
    """A name that lives in this partition."""
    return next(name for i in range(1000) if home_of(name := f"{stem}{i}", N) == partition)


def key(engine, partition, name):
    return prefix_of(internals(engine).settings, partition) + name


@rdurable.workflow
async def asks(ctx):
    await ctx.wait_for_approval("ok")


@rdurable.workflow
async def fails(ctx):
    raise KeyError("no")


@rdurable.workflow
async def listens(ctx, token):
    return await ctx.wait_for_signal(token)


@rdurable.workflow(schedule=rdurable.Cron("0 0 1 1 *"))
async def yearly(ctx):
    pass


@pytest.mark.parametrize("limit", [1, 7, 100])
async def test_pages_give_every_run_once_and_newest_first(connect, limit):
    engine = connect(partitions=N)
    # Half of them crowd into one partition, which must then be asked again for one page.
    ids = [f"r{i}" if i % 2 else f"{{crowd}}{i}" for i in range(60)]
    for i, run_id in enumerate(ids):
        await engine.start("other" if i % 3 else "third", run_id=run_id, tags=["even"] * (i % 2 == 0))
    for filters, expected in [({}, ids), ({"workflow": "third"}, ids[::3]), ({"tag": "even"}, ids[::2])]:
        newcomer, found, cursor = connect(), [], None
        while cursor or not found:
            page = await newcomer.list_runs(**filters, limit=limit, cursor=cursor)
            assert len(page.runs) == min(limit, len(expected) - len(found))
            found, cursor = found + [run.id for run in page], page.cursor
        assert found == expected[::-1]


async def test_runs_created_in_the_same_microsecond_are_all_listed(connect, raw):
    engine = connect(partitions=N)
    await engine.start("w", run_id=at(0, "first"))
    ahead = (raw.time()[0] + 5) * 10**6
    for partition in range(N):
        await engine.start("w", run_id=at(partition))
        raw.hset(key(engine, partition, "meta"), "stamp", ahead)
        await engine.start("same", run_id=at(partition, "same"))
    found, cursor = [], None
    for _ in range(N):
        page = await engine.list_runs(workflow="same", limit=1, cursor=cursor)
        found, cursor = found + [run.id for run in page], page.cursor
    assert sorted(found) == sorted(at(partition, "same") for partition in range(N))


async def test_a_newcomers_first_call_covers_every_partition(serve, connect):
    engine = await serve(asks, fails, yearly, partitions=N)
    for partition in reversed(range(N)):
        await reaches(await engine.start(asks, run_id=at(partition, "a")), "suspended")
        await reaches(await engine.start(fails, run_id=at(partition, "f")), "failed")
        await engine.signal(at(partition, "token"), 1)
        await engine.publish_event(at(partition, "event"), {})

    assert [group.count for group in await connect().failures()] == [N]
    assert [each.run_id for each in await admin.approvals(connect(), 3)] == [at(p, "a") for p in (3, 2, 1)]
    assert len(await admin.signal_buffers(connect())) == len(await admin.event_buffers(connect())) == N
    assert [each.workflow for each in await schedules.schedules(connect())] == ["yearly"]
    assert [each.workers for each in await admin.workflows(connect())] == [1, 1, 1]
    assert sum(counts["failed"] for _, counts in await admin.started(connect(), 3_600_000, 2)) == N
    assert len([history async for history in connect().export_runs()]) == 2 * N

    stats = await connect().stats()
    assert stats.by_status["suspended"] == stats.by_workflow["fails"]["failed"] == stats.buffered_tokens == N
    assert [(each.partition, each.runs) for each in stats.partitions] == [(p, 2) for p in range(N)]
    assert [(worker.running, worker.warm) for worker in stats.workers] == [(0, N)]
    assert stats.missing_partitions == []

    scraped = add_up(scrape(internals(engine).settings, 10).stats)
    assert scraped.by_status == stats.by_status
    families = text_string_to_metric_families((await exposition(connect())).decode())
    gauges = {family.name: [sample.value for sample in family.samples] for family in families}
    assert gauges["rdurable_partition_up"] == [1] * N and gauges["rdurable_workers"] == [1]


@pytest.mark.corrupts
async def test_a_worker_that_joined_one_partition_again_counts_once(serve, raw):
    engine = await serve(asks, partitions=N)
    (worker,) = (await engine.stats()).workers
    raw.copy(key(engine, 2, f"worker:{worker.id}"), key(engine, 2, f"worker:{worker.id}+2"))
    raw.zadd(key(engine, 2, "leases"), {f"{worker.id}+2": (raw.time()[0] + 60) * 1000})
    assert (await engine.stats()).workers == [worker]


async def test_a_server_that_holds_several_partitions_counts_once(connect, raw):
    engine = connect(partitions=N)
    await engine.start("w")
    assert (await engine.stats()).memory_bytes < 2 * raw.info("memory")["used_memory"]


async def test_forgetting_reaches_every_partition_and_can_be_finished(connect, raw):
    engine = connect(yearly, partitions=N)
    async with engine.worker():
        pass
    raw.hdel(key(engine, 0, "workflows"), "yearly")  # as if an earlier call had reached only this one
    await admin.forget_workflow(connect(), "yearly")
    assert not any(raw.exists(key(engine, partition, "workflows")) for partition in range(N))
    with pytest.raises(rdurable.RunNotFoundError):
        await admin.forget_workflow(engine, "yearly")


@pytest.mark.corrupts
async def test_the_audit_accepts_a_remote_wait_and_finds_damage_in_any_partition(serve, connect, raw):
    engine = await serve(listens, partitions=N)
    run = await engine.start(listens, at(1, "token"), run_id=at(3))
    await reaches(run, "suspended")
    await eventually(lambda: raw.exists(key(engine, 1, f"run:{run.id}")))
    assert await doctor.audit(connect()) == []
    raw.delete(key(engine, 3, f"data:{run.id}"))
    assert [each.message for each in await doctor.audit(connect())] == [
        f"A run has lost its input: 'run:{run.id}'."
    ]


@pytest.fixture
def blobs(tmp_path):
    return {"blob_store": tmp_path.as_uri(), "blob_threshold": 2000}


async def test_gc_keeps_the_blobs_of_every_partition(connect, blobs):
    engine = connect(partitions=N, **blobs)
    for partition in range(N):
        await engine.signal(at(partition), str(partition) * 5000)
    await admin.drop_signals(engine, at(2))
    collected = await collect(connect(**blobs), 0)
    assert (collected.in_use, collected.deleted) == (N - 1, 1)


@pytest.mark.corrupts
async def test_gc_finds_a_reference_that_moves_to_a_partition_it_has_read(connect, blobs, raw):
    engine = connect(partitions=N, **blobs)
    await engine.signal(at(3), "x" * 5000)
    # It stands for a message that leaves this partition's outbox just before the scan would reach it.
    payload = raw.lpop(key(engine, 3, f"signals:s|{at(3)}")).split("|", 2)[2]
    message = [f"{raw.time()[0]}000000", "signal", f"s|{at(0)}", payload, False, False]
    homes = internals(engine).store().homes.all
    search, found = internals(engine).store().blob_references.find(), []
    source = homes[3].steer
    plain_call, stalls = source.call, iter(range(30))

    async def slow_call(*op):
        """Holds this partition's scan back, until the others have long been read."""
        if op[0] == "audit_keys" and next(stalls, None) is not None:
            return "00", []
        if op == ("audit_keys", "00"):
            await homes[0].steer.call("deliver", 3, [message])
        return await plain_call(*op)

    source.call = slow_call
    async for names in search:
        found += names
    assert len(set(found)) == 1 and found[0] in payload


async def test_gc_refuses_a_redis_that_never_had_the_blobs(connect, blobs, raw):
    engine = connect(partitions=N, **blobs)
    await engine.signal("t", "x" * 5000)
    raw.delete(*(k for p in range(N) for k in raw.keys(key(engine, p, "*"))))
    with pytest.raises(rdurable.RunStateError, match="never referred to a blob"):
        await collect(engine, 0)
