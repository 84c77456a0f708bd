"""What the archive holds of a run, and that it reads as it did from Redis."""

import random
from dataclasses import replace

import pytest
import redis

import rdurable
from rdurable.client.blobs import collect
from rdurable.client.doctor import audit
from tests.archive import flows
from tests.archive.flows import archived, copied, ended, in_redis, left_redis, on_both
from tests.payloads.flows import LARGE, NEW, Diary, blob_files
from tests.support import eventually, internals, keys_of, reaches

TABLES = "runs tags generations entries superseded logs published".split()


def counts(sql):
    found = {
        name: sql(f"SELECT count(*) FROM rdurable_{name} WHERE namespace = :namespace") for name in TABLES
    }
    return {name: rows[0][0] for name, rows in found.items() if rows[0][0]}


async def everything(run):
    return (
        replace(await run.info(), archived=False),
        await run.journal(),
        await run.logs(),
        await run.export(),
    )


async def expire_now(engine, redis_url):
    """End the retention of every ended run."""
    with redis.Redis.from_url(redis_url) as client:
        for key in keys_of(client, internals(engine).settings.namespace, "expiries"):
            if due := {name: 0 for name in client.zrange(key, 0, -1) if name.startswith(b"r|")}:
                client.zadd(key, due)
    await left_redis(engine)


@on_both
async def test_a_run_reads_the_same_once_redis_has_let_it_go(archiving, redis_url):
    engine = await archiving()
    # Too long for an entry of a PostgreSQL index, even compressed, and with what PostgreSQL cannot store.
    odd = "\0␀0%'" + "".join(map(chr, random.Random(1).sample(range(0x10000, 0x20000), 900)))
    good = await ended(engine, flows.simple, {"text": odd}, run_id=odd, tags=["a\0", "a␀0"])
    bad = await ended(engine, flows.fragile, "card", run_id="bad")
    await engine.retry("bad")
    await reaches(bad, "failed")
    flows.MENDED.add(odd)
    await ended(engine, flows.family, odd, run_id=odd[1:])
    never = await engine.start(flows.simple, 1, delay="1h")
    await engine.cancel(never.id, "no need")
    runs = [good, bad, never]
    before = [await everything(run) for run in runs]
    assert before[1][3]["superseded"]

    await expire_now(engine, redis_url)

    assert [await everything(run) for run in runs] == before
    assert await good.result() == {"text": odd}
    assert [info.archived async for info in good.watch()] == [True]
    assert await engine.get_event(odd, "progress") == await engine.get_event(odd, "progress", wait="1h")
    assert await engine.get_event(odd, "progress") == {"text": odd}
    assert await engine.get_event(odd, "other", default=5) == 5
    assert await archived(engine, tag="a\0") == [odd]
    assert await archived(engine, parent=odd[1:]) == [odd[1:] + "-child"]
    with pytest.raises(rdurable.RunFailedError, match="card"):
        await bad.result()
    with pytest.raises(rdurable.RunCancelledError, match="no need"):
        await never.result()
    for attempt in (engine.retry, engine.preview_retry):
        with pytest.raises(rdurable.RunStateError, match="only in the archive"):
            await attempt("bad")
    for attempt in (engine.cancel, engine.pause, engine.resume, engine.answer):
        with pytest.raises(rdurable.RunClosedError, match="already ended"):
            await attempt("bad")
    for attempt in (engine.update, engine.approve, engine.reject, engine.request):
        with pytest.raises(rdurable.RunClosedError, match="ended"):
            await attempt("bad", "name")
    with pytest.raises(rdurable.RunClosedError, match="ended"):
        await engine.answer("bad", wait="name")
    with pytest.raises(rdurable.RunNotFoundError, match="only in the archive, which keeps no streams"):
        await anext(aiter(bad.stream()))
    for attempt in (engine.retry, engine.cancel, engine.delete, lambda id: engine.handle(id).info()):
        with pytest.raises(rdurable.RunNotFoundError):
            await attempt("other")


@on_both
async def test_every_generation_is_kept_however_late_the_copy(serve, connect, archiving, archive, sql):
    engine = connect(archive=archive)
    await serve(*flows.ALL, retention=0, worker={"interval": "20ms"})  # it lacks the setting
    run = await ended(engine, flows.countdown, 4)
    await ended(engine, flows.reuser, 3, run_id="parent")
    assert await in_redis(engine) == sorted([run.id, "parent", "same"])

    await archiving(retention=0)
    await left_redis(engine)

    assert [(await run.journal(number))[0].output for number in range(1, 6)] == [4, 3, 2, 1, 0]
    assert [line.message for line in await run.logs()] == [f"{left} left" for left in (4, 3, 2, 1, 0)]
    children = await engine.list_runs(archived=True, parent="parent")
    assert [(child.id, child.generation) for child in children] == [("same", 4), ("same", 3), ("same", 2)]
    assert (await engine.handle("same").info()).generation == 4
    inputs = sql(
        "SELECT input FROM rdurable_generations WHERE namespace = :namespace ORDER BY stamp, generation"
    )
    assert "".join(text for (text,) in inputs) == "4321" + "1" + "21" + "321"
    assert counts(sql) == {"runs": 5, "generations": 10, "entries": 5 + 9 + 3, "logs": 5 + 9}

    for run_id in (run.id, "parent", "same"):
        await engine.delete(run_id)
    assert counts(sql) == {}


async def test_a_live_run_shows_generations_that_redis_has_dropped(archiving):
    engine = await archiving()
    run = await engine.start(flows.endless, 1)
    for _ in range(3):
        await engine.signal(run.id)

    async def is_fourth():
        return (await run.info()).generation == 4

    await eventually(is_fourth)
    await copied(engine)
    assert [(await run.journal(number))[0].output for number in (1, 2, 3)] == [1, 2, 3]
    assert await run.journal(5) == await archived(engine) == []


@on_both
async def test_a_retried_run_replaces_its_copy(archiving, sql):
    engine = await archiving(retention=0, failed_retention="forever")
    run = await ended(engine, flows.family, "card", run_id="run", tags=["t"])
    await ended(engine, flows.simple, 1)
    await left_redis(engine, but=["run", "run-child"])  # a retry will ask for the child's result
    await copied(engine)
    assert await archived(engine, status="failed") == ["run"]

    flows.MENDED.add("card")
    await engine.retry("run")
    assert await run.result() == "card"
    await copied(engine)

    assert await archived(engine, status="failed") == []
    assert await archived(engine, status="completed", tag="t") == ["run"]
    assert (counts(sql)["runs"], counts(sql)["superseded"]) == (3, 2)


async def test_failed_retention_needs_no_archive(serve, connect):
    engine = await serve(*flows.ALL, retention=0, failed_retention="1h", worker={"interval": "20ms"})
    await ended(engine, flows.fragile, "no", run_id="failed")
    await engine.start(flows.simple, 1, run_id="cancelled", delay="1h")
    await connect(retention=0).cancel("cancelled")  # the workers' setting counts
    await ended(engine, flows.simple, 1)
    await left_redis(engine, but=["failed", "cancelled"])


@on_both
async def test_a_run_too_large_for_one_reply_is_copied_whole(archiving, redis_url):
    engine = await archiving()
    shapes = [{"lines": 800, "steps": 4, "size": 600_000}, {"lines": 0, "steps": 300, "size": 5_000}]
    runs = [await ended(engine, flows.bulky, shape) for shape in shapes]
    before = [(await run.journal(), await run.logs()) for run in runs]
    await expire_now(engine, redis_url)
    assert [(await run.journal(), await run.logs()) for run in runs] == before


async def test_runs_that_ended_before_the_archive_was_switched_on_are_copied(serve, archiving):
    earlier = await serve(*flows.ALL, retention="forever")
    run = await ended(earlier, flows.countdown, 1)
    engine = await archiving()
    assert await eventually(lambda: archived(engine)) == [run.id]
    reader = internals(engine).store().archive
    assert await reader.read(lambda archive: len(archive.journal(archive.latest(run.id), 1))) == 1


@on_both
async def test_delete_removes_both_copies_even_without_the_setting(archiving, connect, sql):
    engine = await archiving()
    for run_id in "abc":
        await ended(engine, flows.simple, 1, run_id=run_id, tags=["t"])
    await copied(engine)

    await engine.delete("a")
    assert await archived(engine) == ["c", "b"]
    await connect().delete("b")
    again = await ended(engine, flows.simple, 2, run_id="b")
    await copied(engine)

    assert [(run.id, run.output) for run in await engine.list_runs(archived=True)] == [("b", 2), ("c", 1)]
    assert await again.result() == 2
    assert counts(sql) == {"runs": 2, "tags": 1, "entries": 4, "logs": 2, "published": 2}


@on_both
async def test_archive_retention_removes_runs_and_old_generations(archiving, sql):
    engine = await archiving(archive_retention="50ms")
    await ended(engine, flows.countdown, 2, tags=["t"])
    run = await engine.start(flows.endless, 1)
    await engine.signal(run.id)

    async def has_continued():
        return (await run.info()).generation == 2

    await eventually(has_continued)
    await copied(engine)
    await eventually(lambda: counts(sql) == {})


@on_both
async def test_runs_that_were_replaced_before_their_copy_are_all_kept(
    serve, connect, archiving, archive, sql
):
    engine = connect(archive=archive)
    await serve(*flows.ALL, retention=0, worker={"interval": "20ms"})  # it lacks the setting
    await ended(engine, flows.fragile, "card", run_id="other")
    for value in ("first", "second", "third"):
        assert await engine.run(flows.simple, value, run_id="same", if_exists="replace_ended") == value
    assert await audit(engine) == []

    await archiving(retention=0)
    await left_redis(engine)

    page = await engine.list_runs(archived=True, status="completed")
    assert [(run.input, run.output) for run in page] == [
        (each, each) for each in ("third", "second", "first")
    ]
    assert await engine.handle("same").result() == await engine.get_event("same", "progress") == "third"
    assert counts(sql) == {"runs": 4, "entries": 2 + 3 * 2, "logs": 3, "published": 3}


@on_both
async def test_blobs_gc_keeps_what_only_the_archive_refers_to(archiving, connect, tmp_path):
    folder = tmp_path / "blobs"
    blobs = {"blob_store": folder.as_uri(), "blob_threshold": 1000, "encryption_keys": NEW}
    engine = await archiving(retention=0, failed_retention="1h", **blobs)
    kept = await ended(engine, flows.simple, LARGE)
    retried = await ended(engine, flows.fragile, LARGE)
    flows.MENDED.add(LARGE)
    await engine.retry(retried.id)
    await left_redis(engine)
    before = [await everything(run) for run in (kept, retried)]
    assert before[0][0].output == LARGE and LARGE in str(before[1][3]["superseded"])

    with pytest.raises(ValueError, match="no `archive` setting"):
        await collect(connect(**blobs), 0)
    with pytest.raises(rdurable.StoreUnavailableError, match="another database"):
        await collect(connect(archive=f"sqlite:///{tmp_path}/mistyped.db", **blobs), 0)
    assert not (tmp_path / "mistyped.db").exists()
    assert (await collect(engine, 0)).in_use >= 7
    assert [await everything(run) for run in (kept, retried)] == before

    for run in (kept, retried):
        await engine.delete(run.id)
    await collect(engine, 0)
    assert blob_files(folder) == []


async def test_a_workflows_own_retention_applies_to_failures_if_it_is_longer(serve):
    brief = rdurable.workflow(name="brief", retention=0)(flows.fragile.fn)
    lasting = rdurable.workflow(name="lasting", retention="forever")(flows.fragile.fn)
    options = {"worker": {"interval": "20ms"}}
    engine = await serve(lasting, flows.fragile, failed_retention=0, **options)
    await serve(brief, failed_retention="1h", **options)
    for workflow in (brief, lasting, flows.fragile):
        await ended(engine, workflow, "no", run_id=workflow.name)
    await left_redis(engine, but=["brief", "lasting"])


async def test_an_entity_that_only_the_archive_has_starts_afresh(serve, archive):
    engine = await serve(Diary, archive=archive, retention=0, worker={"interval": "20ms"})
    diary = engine.entity(Diary, "d")
    await diary.call(Diary.write, "old")
    (run_id,) = await in_redis(engine)
    await engine.cancel(run_id, force=True)
    await left_redis(engine)
    assert await archived(engine) == [run_id]
    assert (await diary.state()).lines == []
