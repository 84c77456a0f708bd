import asyncio
import base64
import os
from collections import Counter
from datetime import UTC, datetime

import pytest

import rdurable
from tests.finding import flows
from tests.finding.flows import CAUSES, breaks, inner, middle
from tests.released import released_client, released_worker
from tests.support import eventually, reaches

KEYS = "k:" + base64.b64encode(os.urandom(32)).decode()


async def ids(engine, **filters):
    return {run.id for run in await engine.list_runs(limit=10_000, **filters)}


async def fail_each_way(engine):
    for run in [await engine.start("breaks", how, run_id=how) for how in [*CAUSES, "fine"]]:
        await reaches(run, "completed" if run.id == "fine" else "failed")


async def check_each_way(engine):
    groups = await engine.failures("breaks")
    assert {(each.step, each.cause_type): each.count for each in groups} == Counter(CAUSES.values())
    assert groups[0].count == 3 and all(
        CAUSES[each.example] == (each.step, each.cause_type) for each in groups
    )
    assert {(each.workflow, each.cause_type) for each in await engine.failures()} >= {
        ("inner", "ConnectionError"),
        ("middle", "ConnectionError"),
    }
    for step, cause_type in CAUSES.values():
        expected = {
            how for how, cause in CAUSES.items() if cause[1] == cause_type and step in (None, cause[0])
        }
        assert await ids(engine, workflow="breaks", cause_type=cause_type, failed_step=step) == expected
    assert await ids(engine, failed_step="deep") == {"child/a%2Fb/child:inner#1"}
    assert await ids(engine, cause_type="KeyError", status="completed") == set()


@pytest.mark.parametrize("keys", [None, KEYS], ids=["clear", "encrypted"])
async def test_failures_are_grouped_and_listed_by_their_root_cause(serve, connect, keys):
    await fail_each_way(await serve(breaks, middle, inner, encryption_keys=keys))
    await check_each_way(connect())  # which has no key


async def test_runs_that_the_last_release_ended_are_found_alike(connect):
    engine = connect()
    async with released_worker(engine, flows.__name__):
        await fail_each_way(engine)
    await check_each_way(engine)
    assert await ids(engine, workflow="breaks", ended_since=1_700_000_000_000) == {*CAUSES, "fine"}


async def test_a_cause_does_not_outlive_a_retry_by_the_last_release(connect):
    engine = connect(flows.told)
    run = await engine.start("told", run_id="a")
    async with engine.worker():
        await reaches(run, "suspended")
        await engine.answer("a", "key")
        await reaches(run, "failed")
    await released_client(engine, "await engine.retry('a', 'how')")
    assert await engine.failures() == []
    async with released_worker(engine, flows.__name__):
        await reaches(run, "suspended")
        await engine.answer("a", "os")
        await reaches(run, "failed")
    assert [each.cause_type for each in await engine.failures()] == ["OSError"]
    assert (await ids(engine, cause_type="KeyError"), await ids(engine, cause_type="OSError")) == (
        set(),
        {"a"},
    )


async def test_ended_since_finds_old_runs_that_failed_just_now(serve):
    engine = await serve(flows.told)
    early, late, cancelled, live = [await engine.start("told", run_id=id) for id in "abcd"]
    await engine.signal(early.id, "key")
    ended = (await reaches(early, "failed")).updated_at
    await eventually(lambda: (datetime.now(UTC) - ended).total_seconds() > 0.005)
    await engine.signal(late.id, "os")
    deployed = (await reaches(late, "failed")).updated_at
    await engine.cancel(cancelled.id, force=True)
    assert await ids(engine, since=deployed) == set()
    assert await ids(engine, ended_since=deployed) == {late.id, cancelled.id}
    assert await ids(engine, ended_since=deployed, status=["failed", "suspended"]) == {late.id}
    assert await engine.failures(ended_since=deployed) == [
        rdurable.FailureGroup("told", None, "OSError", 1, "b")
    ]
    assert (await live.info()).status != "failed"


async def test_many_runs_are_counted_and_paged_once_each(serve):
    @rdurable.workflow
    async def sometimes(ctx, number: int) -> None:
        raise (KeyError if number % 100 == 0 else ValueError)(number)

    engine = await serve(sometimes)
    await asyncio.gather(
        *(engine.start(sometimes, n, run_id=str(n), tags=[f"half:{n % 200}"]) for n in range(700))
    )

    async def counts():
        return [(each.cause_type, each.count) for each in await engine.failures()]

    async def all_failed():
        return await counts() == [("ValueError", 693), ("KeyError", 7)]

    await eventually(all_failed)
    found, cursor = [], None
    while cursor or not found:
        page = await engine.list_runs(cause_type="builtins.KeyError", limit=2, cursor=cursor)
        found, cursor = found + [run.input for run in page], page.cursor
    assert sorted(found) == list(range(0, 700, 100))
    assert await ids(engine, cause_type="KeyError", tag="half:0") == {"0", "200", "400", "600"}
    exported = await asyncio.to_thread(list, engine.sync.export_runs(cause_type="KeyError"))
    assert [history["run"]["id"] for history in exported] == [str(number) for number in found]
    assert exported[0] == await engine.handle(str(found[0])).export()
    await asyncio.to_thread(engine.sync.close)


async def test_a_failure_that_the_engine_decided_has_a_cause(serve):
    engine = await serve(breaks, max_journal_entries=3, encryption_keys=KEYS)
    await reaches(await engine.start(breaks, "map"), "failed")
    assert [each.cause_type for each in await engine.failures()] == ["LimitExceededError"]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"cause_type": KeyError}, "Pass 'KeyError'"),
        ({"failed_step": ""}, "failed_step must not be empty"),
        ({"ended_since": datetime(2030, 1, 1)}, "no time zone"),
    ],
)
async def test_a_bad_filter_is_explained(connect, filters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        await connect().list_runs(**filters)
    with pytest.raises((TypeError, ValueError), match=message):
        connect().export_runs(**filters)


async def test_an_export_reads_large_runs_one_at_a_time_and_leaves_out_one_that_has_gone(connect):
    engine = connect()
    for id in "abc":
        await engine.start("large", "x" * 3_000_000, run_id=id)
    histories = engine.export_runs()
    assert [(await anext(histories))["run"]["id"] for _ in range(2)] == ["c", "b"]
    await engine.cancel("a")
    await engine.delete("a")
    assert await anext(histories, None) is None
