"""Starting runs and following them."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel
from redis.asyncio import Redis

import rdurable
from tests.runtime.trials import echo
from tests.support import PARTITIONS, eventually, reaches


@rdurable.workflow
async def double(ctx, number: int) -> int:
    return await ctx.step(echo, number * 2)


@rdurable.workflow
async def gate(ctx):
    if problem := await ctx.wait_for_signal(ctx.run_id):
        raise ValueError(problem)
    return "through"


async def test_concurrent_starts_of_one_id_make_one_execution(serve):
    executions = []

    @rdurable.workflow
    async def once(ctx, starter):
        await ctx.step(executions.append, starter)
        return starter

    engines = [await serve(once) for _ in range(3)]
    runs = await asyncio.gather(*(engines[n % 3].start(once, n, run_id="same") for n in range(50)))
    (winner,) = [n for n, run in enumerate(runs) if run.created]
    assert await asyncio.gather(*(run.result() for run in runs)) == [winner] * 50
    assert await engines[0].run(once, -1, run_id="same") == winner
    assert executions == [winner]


async def test_an_id_belongs_to_one_workflow_until_its_run_is_gone(serve):
    engine = await serve(double, gate)
    assert await engine.run(double, 1, run_id="taken") == 2
    for call in (engine.start, engine.run):
        with pytest.raises(rdurable.RunConflictError, match="a run of double, not gate"):
            await call(gate, run_id="taken")
    await engine.delete("taken")
    assert (await engine.start(gate, run_id="taken")).created


async def test_runs_without_an_id_get_their_own(connect):
    engine = connect()
    ids = {(await engine.start("double", 1)).id for _ in range(20)}
    assert len(ids) == 20 and all(id.startswith("double-") for id in ids)


async def test_namespaces_share_nothing(serve, connect, namespace):
    engine, other = await serve(gate), connect(namespace=namespace + ":other")
    run = await engine.start(gate, run_id="same")
    await reaches(run, "suspended")
    assert (await other.signal("same")).status == "buffered"
    assert (await other.start(gate, run_id="same")).created
    assert [(await each.handle("same").info()).status for each in (engine, other)] == ["suspended", "pending"]


async def test_a_result_is_pushed_to_everyone_who_waits(serve, connect, redis_url):
    run = await (await serve(gate, worker={"interval": "1m"}, lease="5m")).start(gate)
    await reaches(run, "suspended")
    clients = [connect() for _ in range(20)]
    results = [asyncio.create_task(client.handle(run.id).result()) for client in clients * 2]

    async def scripts_run():
        return (await server.info("commandstats"))["cmdstat_evalsha"]["calls"]

    async def nobody_polls():
        before = await scripts_run()
        await asyncio.sleep(0.15)
        return await scripts_run() == before

    async with Redis.from_url(redis_url) as server:
        await eventually(nobody_polls, timeout=5)
    await clients[0].signal(run.id)
    assert await asyncio.wait_for(asyncio.gather(*results), 20) == ["through"] * 40


async def test_a_timeout_or_a_cancelled_wait_leaves_the_run_going(serve):
    engine = await serve(gate)
    run = await engine.start(gate, run_id="slow")
    patient, abandoned = asyncio.create_task(run.result()), asyncio.create_task(run.result())
    for timeout in (0, "10ms"):
        with pytest.raises(TimeoutError, match="run slow has not ended"):
            await run.result(timeout)
    abandoned.cancel()
    await engine.signal(run.id)
    assert await patient == await run.result(timeout=0) == "through"


async def test_a_failure_or_cancellation_is_raised_by_result(serve):
    engine = await serve(gate)
    failing, cancelled = await engine.start(gate), await engine.start(gate)
    await engine.signal(failing.id, "no entry")
    await engine.cancel(cancelled.id, "changed my mind")
    for _ in ("pushed", "read"):
        with pytest.raises(rdurable.RunFailedError) as failure:
            await failing.result()
        assert (failure.value.run_id, failure.value.error_type) == (failing.id, "ValueError")
        assert failure.value.message == "no entry" and "in gate" in failure.value.traceback
        with pytest.raises(rdurable.RunCancelledError) as cancellation:
            await cancelled.result()
        assert cancellation.value.reason == "changed my mind"


async def test_every_read_of_an_unknown_run_says_so(connect):
    run = connect().handle("nobody")
    assert not run.created
    for read in (run.result, run.info, run.journal, run.logs, run.export, lambda: anext(run.watch())):
        with pytest.raises(rdurable.RunNotFoundError, match='no run "nobody"'):
            await read()


async def test_a_run_is_removed_after_its_retention(serve):
    @rdurable.workflow(retention="1h")
    async def kept(ctx):
        pass

    engine = await serve(double, kept, retention=0, worker={"interval": "1ms"})
    await engine.run(kept)
    # Some of these end in the batch that also removes them.
    assert await asyncio.gather(*(engine.run(double, 1) for _ in range(300))) == [2] * 300

    async def only_one_is_left():
        return [info.workflow for info in await engine.list_runs()] == ["kept"]

    await eventually(only_one_is_left)


async def test_a_waiter_gets_the_outcome_of_a_run_that_is_deleted_as_it_ends(connect):
    engine = connect()
    result = asyncio.create_task(engine.run("gate", run_id="brief"))

    async def started():
        return (await engine.list_runs()).runs

    await eventually(started)
    await asyncio.gather(engine.cancel("brief", "unwanted"), engine.delete("brief"))
    with pytest.raises(rdurable.RunCancelledError, match="unwanted"):
        await result


async def test_watch_gives_each_state_until_the_end(serve, connect):
    engine = connect()
    run = await engine.start("gate")
    result, seen = asyncio.create_task(run.result()), []
    async with asyncio.timeout(20):
        async for info in run.watch():
            seen.append(info.status)
            if len(seen) == 1:
                await serve(gate)
            elif info.status == "suspended":
                await engine.signal(run.id)
        assert info.output == await result == "through"
    if (
        PARTITIONS > 1 and seen.count("pending") == 2
    ):  # a worker that has just joined is still dividing its slots
        del seen[seen.index("pending", 1)]
    assert [status for status in seen if status != "running"] == ["pending", "suspended", "completed"]
    assert [each async for each in run.watch()] == [info]


class Basket(BaseModel):
    items: list[str]


async def test_info_journal_and_export_describe_an_ended_run(serve):
    @rdurable.workflow(version=3)
    async def count(ctx, basket: Basket) -> int:
        return await ctx.step("len", len, basket.items)

    engine, before = await serve(count), datetime.now(UTC) - timedelta(milliseconds=1)
    run = await engine.start(count, Basket(items=["a"]), run_id="r", tags=["x", "y", "x"])
    await run.result()
    info, (entry,) = await run.info(), await run.journal()
    assert info == rdurable.RunInfo(
        id="r", workflow="count", version=3, generation=1, status="completed", waits=[], summary="completed",
        input={"items": ["a"]}, output=1, error=None, parent=None, tags=["x", "y"], passes=1, worker=None,
        created_at=info.created_at, updated_at=info.updated_at,
    )  # fmt: skip
    assert entry == rdurable.JournalEntry(
        "len", "step", "COMPLETED", 1, 1, None, None, entry.started_at, entry.ended_at
    )
    assert (info.status, entry.status) == (rdurable.RunStatus.COMPLETED, rdurable.EntryStatus.COMPLETED)
    assert before <= info.created_at <= entry.ended_at <= info.updated_at <= datetime.now(UTC)
    exported = await run.export()
    assert json.loads(json.dumps(exported)) == exported
    assert [each["name"] for each in exported["journal"]] == ["len"]


async def test_the_journal_and_waits_show_every_status(serve):
    @rdurable.workflow
    async def child(ctx):
        await ctx.sleep("1h")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("COMPLETED", echo)
        await asyncio.gather(ctx.step("FAILED", int, "x"), return_exceptions=True)
        await ctx.wait_for_signal("go", timeout=0, default=None, name="TIMED_OUT")
        loser = asyncio.create_task(ctx.sleep("1h", name="CANCELLED"))
        await ctx.sleep(0, name="turn")
        loser.cancel()
        await asyncio.gather(
            ctx.step("RUNNING", finish.wait),
            ctx.step("RETRYING", int, "x", retries=1, backoff="1h"),
            ctx.sleep("1h", name="SLEEPING"),
            ctx.wait_for_event("paid", name="WAITING_EVENT", label="Payment"),
            ctx.wait_for_approval("WAITING_APPROVAL"),
            ctx.child(child, run_id="kid", name="WAITING_CHILD"),
        )

    finish = asyncio.Event()
    run = await (await serve(flow, child)).start(flow)

    async def all_there():
        journal = {entry.name: entry.status for entry in await run.journal() if entry.name != "turn"}
        listed = len((await run.info()).waits)  # a wait is listed once its own partition has it
        return journal == {status: status for status in rdurable.EntryStatus} and listed == 5

    await eventually(all_there)
    info = await run.info()
    assert (info.status, info.summary) == ("running", "running step RUNNING")
    assert {w.name: (w.reason, w.label, bool(w.wake_at), w.children, w.answer_with) for w in info.waits} == {
        "RETRYING": ("timer", None, True, (), None),
        "SLEEPING": ("timer", None, True, (), None),
        "WAITING_EVENT": ("event", "Payment", False, (), "paid"),
        "WAITING_APPROVAL": ("event", None, True, (), "WAITING_APPROVAL"),
        "WAITING_CHILD": ("children", None, False, ("kid",), None),
    }
    finish.set()
    summary = (await reaches(run, "suspended")).summary
    assert summary.startswith("waiting for 1 child; ") and summary.endswith("; and 3 more")


async def test_summaries_say_what_a_run_is_doing(serve):
    @rdurable.workflow
    async def flow(ctx):
        await asyncio.gather(ctx.wait_for_signal("a"), ctx.sleep("3d"), ctx.sleep("2d"))

    engine = await serve(flow, gate)
    run, failing = await engine.start(flow), await engine.start(gate)
    info = await reaches(run, "suspended")
    soonest = min(wait.wake_at for wait in info.waits if wait.wake_at)
    assert info.summary == f"waiting for signal a; sleeping until {soonest:%Y-%m-%d %H:%M} UTC"
    await engine.cancel(run.id, "too slow")
    assert (await reaches(run, "cancelled")).summary == "cancelled: too slow"
    await engine.signal(failing.id, "first line\nsecond line")
    info = await reaches(failing, "failed")
    assert (info.summary, info.waits) == ("failed: ValueError: first line", [])
    assert (info.error.error_type, info.error.message) == ("ValueError", "first line\nsecond line")


async def test_closing_fails_those_who_wait_and_the_engine_can_be_used_again(connect):
    engine = connect()
    run = await engine.start("gate")
    waiting = asyncio.create_task(run.result())
    await asyncio.sleep(0)
    await engine.close()
    with pytest.raises(rdurable.StoreUnavailableError, match="closed"):
        await asyncio.wait_for(waiting, 5)
    assert (await run.info()).status == "pending"


async def test_one_engine_serves_one_event_loop_after_another(serve, connect):
    await serve(double)
    engine = connect(double)
    for number in range(3):
        assert await asyncio.to_thread(asyncio.run, engine.run(double, number)) == number * 2
