"""Each run is archived exactly once, through outages, killed workers and wrong settings."""

import asyncio
import random
import re

import psycopg
import pytest
import redis

import rdurable
from rdurable.client import doctor
from rdurable.store.script import prefix
from tests.archive import flows
from tests.archive.flows import archived, copied, ended, in_redis, left_redis, on_both, on_postgres, waiting
from tests.processes import worker_process
from tests.released import released_client, released_worker
from tests.support import eventually, internals

ROWS = "SELECT count(*) FROM rdurable_entries WHERE namespace = :namespace"


async def diagnosis(engine):
    (finding,) = [each for each in await doctor.examine(engine) if each.topic == "archive"]
    return finding


async def warns(engine, words):
    async def is_said():
        finding = await diagnosis(engine)
        return finding.severity == "warning" and words in finding.message

    await eventually(is_said)


@on_postgres
async def test_redis_keeps_ended_runs_while_the_archive_is_down(archiving, connect, postgres, sql):
    engine = await archiving(retention=0)
    await ended(engine, flows.simple, 0, run_id="before")
    await left_redis(engine)
    with postgres.stopped():
        runs = [await ended(engine, flows.simple, 1, run_id=run_id) for run_id in ("kept", "deleted")]
        await warns(connect(), "is unavailable")
        assert await in_redis(engine) == ["deleted", "kept"]
        assert await runs[0].result() == 1
        await engine.delete("deleted")
        for attempt in (engine.handle("before").info(), engine.delete("before"), archived(engine)):
            with pytest.raises(rdurable.StoreUnavailableError, match="the archive at postgresql://"):
                await attempt
    await left_redis(engine)
    assert await archived(engine) == ["kept", "before"]
    assert sql(ROWS) == [(4,)]
    assert (await diagnosis(engine)).severity == "ok"


async def test_an_archive_that_is_down_from_the_first_holds_runs_too(archiving, tmp_path):
    engine = await archiving(archive=f"sqlite:///{tmp_path}/later/archive.db", retention=0)
    run = await ended(engine, flows.fragile, "card")
    await warns(engine, "unable to open")
    flows.MENDED.add("card")
    await engine.retry(run.id)
    assert await run.result() == "card"
    assert await waiting(engine) == 1
    (tmp_path / "later").mkdir()
    await left_redis(engine)
    assert await archived(engine, status="completed") == [run.id]


@on_postgres
async def test_a_worker_is_killed_halfway_through_a_batch(connect, archiving, archive, sql):
    engine = connect(archive=archive)
    await internals(engine).store().archive.adopt()
    with psycopg.connect(archive) as blocker:
        blocker.execute("LOCK TABLE rdurable_runs IN SHARE MODE")  # its rows are the last of a batch
        settings = {"archive": archive, "retention": 0, "lease": "300ms"}
        async with worker_process(engine, flows.__name__, {"interval": "20ms"}, **settings):
            await asyncio.gather(*(ended(engine, flows.simple, index) for index in range(20)))
            await eventually(lambda: sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
    assert len(await in_redis(engine)) == 20
    await archiving(retention=0)
    await left_redis(engine)
    assert (len(await archived(engine)), sql(ROWS)) == (20, [(40,)])


@on_both
async def test_copying_a_run_again_changes_nothing(archiving, sql):
    """As happens when a worker dies between its commit and telling Redis."""
    engine = await archiving()
    await ended(engine, flows.simple, 1, tags=["t"])
    await ended(engine, flows.countdown, 3)
    await copied(engine)
    assert sql(ROWS) == [(6,)]
    sql("UPDATE rdurable_runs SET output = NULL WHERE namespace = :namespace")
    await internals(engine).store().archive.adopt()
    outputs = "SELECT count(output), count(*) FROM rdurable_runs WHERE namespace = :namespace"
    await eventually(lambda: sql(outputs) == [(2, 2)])
    assert sql(ROWS) == [(6,)]


@on_both
@pytest.mark.full_size
async def test_workers_are_killed_at_random_under_load(connect, archiving, archive, sql):
    engine, chance, count = connect(archive=archive), random.Random(1), 0
    settings = {"archive": archive, "retention": 0, "lease": "500ms", "max_crashes": 100}
    for _ in range(8):
        async with worker_process(engine, flows.__name__, {"interval": "20ms"}, **settings):
            await asyncio.gather(*(engine.start(flows.countdown, 2) for _ in range(200)))
            count += 200
            await asyncio.sleep(chance.uniform(0.1, 0.8))
    await archiving(retention=0)
    await left_redis(engine)
    ids = await archived(engine)
    assert (len(ids), len(set(ids)), sql(ROWS)) == (count, count, [(3 * count,)])


async def test_doctor_warns_when_no_worker_has_the_setting(serve, connect, archive):
    plain = await serve(*flows.ALL, retention=0, worker={"interval": "20ms"})
    await ended(connect(archive=archive), flows.simple, 1, run_id="held")
    await warns(plain, "No worker is copying")
    assert await in_redis(plain) == ["held"]
    with pytest.raises(ValueError, match="no `archive` setting"):
        await archived(plain)
    with pytest.raises(ValueError, match="no `archive` setting"):
        await internals(plain).store().archive.find_all(re.compile("x"), "x")

    assert await internals(plain).store().archive.switch_off() == 1
    await left_redis(plain)


async def test_a_worker_with_another_database_copies_nothing(connect, archiving, archive, tmp_path):
    await internals(connect(archive=archive)).store().archive.adopt()
    engine = await archiving(archive=f"sqlite:///{tmp_path}/other.db", retention=0)
    await ended(engine, flows.simple, 1, run_id="held")
    await warns(connect(), "another database")
    assert await in_redis(engine) == ["held"]
    with pytest.raises(rdurable.StoreUnavailableError, match="another database"):
        await archived(engine)
    await internals(engine).store().archive.adopt()
    await left_redis(engine)
    assert await archived(engine) == ["held"]


async def test_tables_of_a_later_version_are_refused(connect, archiving, archive, sql):
    await internals(connect(archive=archive)).store().archive.adopt()
    sql("UPDATE rdurable_archive SET version = 2")
    engine = await archiving(retention=0)
    await ended(engine, flows.simple, 1, run_id="held")
    await warns(connect(), "version 2")
    with pytest.raises(rdurable.StoreFormatError):
        await archived(engine)
    assert (await in_redis(engine), sql(ROWS)) == (["held"], [(0,)])


async def test_the_last_release_refuses_an_archived_namespace(archiving):
    code = """
        try:
            await engine.stats()
        except rdurable.StoreFormatError:
            print("refused")
    """
    assert await released_client(await archiving(), code) == "refused"


async def test_a_released_worker_removes_no_run_once_there_is_an_archive(
    connect, archive, redis_url, namespace
):
    plain = connect()
    async with released_worker(plain, "tests.faults.test_rolling_upgrade"):
        await plain.signal("held", "b")
        await plain.run("relay", "a", run_id="held")
        with redis.Redis.from_url(redis_url) as client:
            refused = client.info("errorstats").get("errorstat_RDFORMAT")
            await connect(archive=archive).signal("any write")
            assert client.zadd(prefix(namespace) + "expiries", {"r|held": 0}, xx=True, ch=True) == 1
            await eventually(lambda: client.info("errorstats").get("errorstat_RDFORMAT") != refused)
    assert await in_redis(plain) == ["held"]


@pytest.mark.parametrize(
    "url",
    ["sqlite://", "sqlite:///:memory:", "runs.db", "mysql://u:secret@h/d", "postgresql://u:secret@h:port/d"],
)
def test_a_bad_url_is_refused_without_showing_it(url, redis_url):
    with pytest.raises(ValueError, match="bad setting archive") as caught:
        rdurable.Engine(redis_url, archive=url)
    assert "secret" not in str(caught.value)
