"""`list_runs` and `stats`."""

import asyncio
from datetime import UTC, datetime, timedelta

import rdurable
from tests.support import reaches, start_in_order


@rdurable.workflow
async def order(ctx, fate):
    if fate == "failed":
        raise ValueError
    if fate == "suspended":
        await ctx.wait_for_signal("never", timeout="1h")


@rdurable.workflow(version=2)
async def family(ctx):
    await ctx.child(order, "completed", run_id="kid")


async def ids(engine, **filters):
    return [info.id for info in await engine.list_runs(**filters)]


async def test_filters_combine_and_the_newest_comes_first(serve):
    engine = await serve(order, family)
    assert await engine.list_runs() == rdurable.RunPage([], None)
    for fate, tags in [("completed", ["a"]), ("failed", ["a", "b"]), ("suspended", ["b"])]:
        await reaches(await engine.start(order, fate, run_id=fate, tags=tags), fate)
    await asyncio.sleep(0.002)
    unknown = await (await engine.start("unknown", run_id="pending", tags="a")).info()
    await engine.run(family, run_id="parent")

    assert await ids(engine) == ["kid", "parent", "pending", "suspended", "failed", "completed"]
    assert await ids(engine, status="completed") == ["kid", "parent", "completed"]
    assert await ids(engine, status=["failed", rdurable.RunStatus.PENDING]) == ["pending", "failed"]
    assert await ids(engine, workflow=order) == ["kid", "suspended", "failed", "completed"]
    assert await ids(engine, workflow="order", status="completed") == ["kid", "completed"]
    assert await ids(engine, version=2) == ["parent"]
    assert await ids(engine, tag="a") == ["pending", "failed", "completed"]
    assert await ids(engine, tag="a", workflow=order, status="failed") == ["failed"]
    assert await ids(engine, parent="parent") == ["kid"]
    assert await ids(engine, since=unknown.created_at) == ["kid", "parent", "pending"]
    for nothing in (
        {"parent": "parent", "tag": "a"},
        {"workflow": "other"},
        {"status": []},
        {"since": datetime.now(UTC) + timedelta(hours=1)},
    ):
        assert await ids(engine, **nothing) == []
    (listed,) = await engine.list_runs(status="suspended")
    assert listed == await engine.handle("suspended").info()

    stats = await engine.stats()
    assert {status: count for status, count in stats.by_status.items() if count} == {
        "completed": 3, "failed": 1, "suspended": 1, "pending": 1,
    }  # fmt: skip
    assert (stats.by_workflow["order"]["completed"], stats.queue_depth, stats.timers) == (2, 1, 1)
    assert [(each.workflows, each.running) for each in stats.workers] == [(["family v2", "order v1"], 0)]
    assert stats.memory_bytes > 0


async def test_pages_hold_each_run_once_while_runs_come_and_change(connect):
    engine = connect()
    await start_in_order(engine.start(f"flow{n % 3}", run_id=f"r{n}", tags=["all"]) for n in range(130))
    assert await ids(engine) == [f"r{n}" for n in range(129, 79, -1)]
    assert await ids(engine, tag="all", workflow="flow1", limit=40) == [f"r{n}" for n in range(127, 9, -3)]

    pages = [await engine.list_runs(limit=65)]
    await engine.start("flow0", run_id="newer")
    await engine.cancel("r3")
    await engine.cancel(last := pages[0].runs[-1].id)
    await engine.delete(last)
    pages.append(await engine.list_runs(limit=65, cursor=pages[0].cursor))
    assert [info.id for page in pages for info in page] == [f"r{n}" for n in range(129, -1, -1)]
    assert pages[1].cursor is None
