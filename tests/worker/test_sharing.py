"""A worker holds only what it can run now, and the rest waits in Redis for whoever has room."""

import asyncio
import threading
import time

import pytest
import redis

import rdurable
from rdurable.client import admin
from tests.processes import worker_process
from tests.released import released_worker
from tests.support import PARTITIONS, eventually, keys_of, reaches

from . import released_flows


@pytest.fixture
def keep_warm():
    return "60s"


@rdurable.workflow
async def quick(ctx):
    return None


# They share a partition with "warm", so that one script decides who gets the slot.
BUSY, URGENT = "{warm}busy", "{warm}urgent"


class Desk:
    """`hold` keeps a slot until its run is let go. `waiter` notes each replay, and each signal."""

    def __init__(self):
        self.gates, self.passes, self.served = {}, [], []
        self.workflows = [rdurable.workflow(name=flow.__name__)(flow) for flow in (self.hold, self.waiter)]

    def gate(self, run_id):
        return self.gates.setdefault(run_id, asyncio.Event())

    async def _hold(self, run_id):
        self.served.append(run_id)
        await self.gate(run_id).wait()

    async def hold(self, ctx):
        await ctx.step("hold", self._hold, ctx.run_id)

    async def waiter(self, ctx, count: int):
        self.passes.append(ctx.run_id)
        got = await asyncio.gather(*(ctx.wait_for_signal(ctx.run_id) for _ in range(count)))
        await ctx.step(self.served.append, ctx.run_id)
        return got


async def woken_at_a_full_worker(serve, count=1, sent=None, **settings):
    desk = Desk()
    engine = await serve(*desk.workflows, worker={"concurrency": 1}, **settings)
    run = await engine.start("waiter", count, run_id="warm")
    await reaches(run, "suspended")
    await engine.start("hold", run_id=BUSY)
    for number in range(sent or count):
        await engine.signal("warm", number)
    assert (await run.info()).status == "pending" and (await engine.stats()).queue_depth == 1
    return desk, engine, run


@pytest.mark.parametrize("count", [1, 3, 30])
async def test_a_warm_run_queues_behind_better_work_and_is_not_replayed(serve, count):
    desk, engine, run = await woken_at_a_full_worker(serve, count)
    desk.gate(URGENT).set()
    await engine.start("hold", run_id=URGENT, priority=10)
    desk.gate(BUSY).set()
    assert await run.result() == list(range(count))
    assert (desk.served, desk.passes) == ([BUSY, URGENT, "warm"], ["warm"])


async def test_large_values_reach_a_warm_run_that_queues_in_order(serve):
    desk, engine, run = await woken_at_a_full_worker(serve, 4, sent=1)
    values = ["a" * 300_000, "b" * 1_500_000, "small"]
    for value in values:
        await engine.signal("warm", value)
    desk.gate(BUSY).set()
    assert await run.result() == [0, *values]
    assert desk.passes == ["warm"]


async def test_a_warm_run_moves_to_a_worker_that_joins_without_using_a_pass(serve):
    desk, _, run = await woken_at_a_full_worker(serve, max_passes=1)
    await serve(*desk.workflows, max_passes=1)
    assert await run.result() == [0]
    assert desk.passes == ["warm", "warm"]


async def test_a_run_that_leaves_memory_while_it_queues_is_replayed(serve):
    desk, engine, run = await woken_at_a_full_worker(serve)
    await engine.pause(run.id)
    await engine.resume(run.id)
    desk.gate(BUSY).set()
    assert await run.result() == [0]
    assert desk.passes == ["warm", "warm"]


async def test_a_cancellation_reaches_a_warm_run_that_queues(serve):
    desk, engine, run = await woken_at_a_full_worker(serve)
    await engine.cancel(run.id)
    desk.gate(BUSY).set()
    with pytest.raises(rdurable.RunCancelledError):
        await run.result()
    assert (desk.served, desk.passes) == ([BUSY], ["warm"])


async def test_a_long_journal_stays_with_its_worker_until_it_has_waited_there(serve, monkeypatch):
    monkeypatch.setattr("rdurable.worker.room._PATIENCE_FOR_SLOT", 0.1)
    monkeypatch.setattr("rdurable.worker.room._REPLAYS_WORTH", 0)
    desk = Desk()

    @rdurable.workflow
    async def long(ctx):
        await asyncio.gather(*(ctx.step(asyncio.sleep, 0) for _ in range(400)))
        await ctx.wait_for_signal("go")

    engine = await serve(long, *desk.workflows, worker={"concurrency": 1})
    run = await engine.start(long)
    home = (await reaches(run, "suspended")).worker
    await engine.start("hold", run_id="busy")
    await serve(long)
    await engine.signal("go")
    assert (await run.info()).worker == home
    await run.result()


async def test_runs_that_find_no_thread_wait_in_redis_for_any_worker(serve):
    began, finish = [], threading.Event()

    def block(number):
        began.append(number)
        finish.wait(20)

    @rdurable.workflow
    async def flow(ctx, number: int):
        await ctx.step(block, number)

    async def has_backlog(depth):
        return (await engine.stats()).queue_depth == depth

    engine = await serve(flow, quick, worker={"threads": 2}, max_passes=1)
    try:
        runs = [await engine.start(flow, number) for number in range(12)]
        await eventually(lambda: has_backlog(10))
        await engine.run(quick)
        await serve(flow, worker={"threads": 3}, max_passes=1)
        await eventually(lambda: len(began) == 5)
        assert await has_backlog(7)
    finally:
        finish.set()
    await asyncio.gather(*(run.result() for run in runs))
    assert sorted(began) == list(range(12))


async def test_other_runs_take_turns_with_a_map_by_priority(serve):
    began, may_end = [], asyncio.Semaphore(0)

    async def work(name):
        began.append(name)
        await may_end.acquire()

    @rdurable.workflow
    async def flow(ctx, count: int):
        await asyncio.gather(*(ctx.step(work, ctx.run_id) for _ in range(count)))

    engine = await serve(flow, quick, worker={"concurrency": 4})
    runs = [await engine.start(flow, 30, run_id="map")]
    await eventually(lambda: len(began) == 4)
    runs += [await engine.start(flow, 1, run_id=id, priority=n) for n, id in enumerate(["plain", "urgent"])]
    await engine.run(quick)  # so those two have asked for their steps
    for _ in range(32):
        may_end.release()
    await asyncio.gather(*(run.result() for run in runs))
    assert began[4:8] == ["urgent", "map", "plain", "map"]


async def test_a_worker_whose_loop_is_blocked_is_given_no_runs_until_it_answers(serve, connect):
    blocked = connect(quick, lease="500ms")
    unblock, loops = threading.Event(), []

    async def work():
        async with blocked.worker() as worker:
            loops.append((asyncio.get_running_loop(), worker))
            await worker.stopped()
        await blocked.close()

    engine = connect(quick)
    thread = asyncio.create_task(asyncio.to_thread(asyncio.run, work()))
    ((loop, worker),) = await eventually(lambda: loops)
    try:
        loop.call_soon_threadsafe(unblock.wait, 20)

        async def is_passed_over():
            run = await engine.start(quick)
            return (await run.info()).status == "pending" and run

        waiting = await eventually(is_passed_over)
        unblock.set()
        await waiting.result()
    finally:
        unblock.set()
        loop.call_soon_threadsafe(worker.stop)
        await thread


async def test_steps_that_hold_every_thread_while_they_wait_for_runs_are_named(serve, caplog, monkeypatch):
    monkeypatch.setattr("rdurable.worker.room._DEADLOCK_AFTER", 0)

    @rdurable.workflow
    async def inner(ctx):
        return await ctx.step(time.time)

    def ask():
        both.wait(20)
        return engine.sync.run(inner)

    @rdurable.workflow
    async def outer(ctx):
        return await ctx.step(ask)

    both = threading.Barrier(2)
    engine = await serve(outer, inner, worker={"threads": 2})
    runs = [await engine.start(outer, run_id=id) for id in "ab"]
    try:
        await eventually(lambda: "possible deadlock" in caplog.text)
    finally:
        await serve(inner)
    assert "'ask#1' of run 'a', 'ask#1' of run 'b'" in caplog.text and "ctx.child" in caplog.text
    await asyncio.gather(*(run.result() for run in runs))
    await asyncio.to_thread(engine.sync.close)


async def test_only_live_workers_count_and_by_version(serve, connect, redis_url, namespace):
    async def counts():
        (found,) = await admin.workflows(engine)
        return found.workers, found.workers_by_version

    async def has_none():
        return await counts() == (0, {})

    def leases_have_lapsed():
        with redis.Redis.from_url(redis_url) as client:
            now = client.time()[0] * 1000
            return not any(client.zcount(key, now, "+inf") for key in keys_of(client, namespace, "leases"))

    engine = connect(rdurable.workflow(name="quick", version=2)(quick.fn))
    async with worker_process(engine, __name__, lease="500ms") as process:
        async with engine.worker():
            assert await counts() == (2, {1: 1, 2: 1})
        process.kill()
        await eventually(has_none)
    if PARTITIONS > 1:  # each has a lease of its own, which may lapse a moment later
        await eventually(leases_have_lapsed)
    await admin.forget_workflow(engine, "quick")


async def test_a_released_worker_takes_runs_that_queue_for_a_thread(connect):
    async def has_backlog():
        return (await engine.stats()).queue_depth == 3

    engine = connect()
    async with worker_process(
        engine, released_flows.__name__, worker={"threads": 1, "concurrency": 9}
    ) as ours:
        runs = [await engine.start("threaded", ours.pid) for _ in range(4)]
        await eventually(has_backlog)
        queued = [run for run in runs if (await run.info()).status == "pending"]
        async with released_worker(engine, released_flows.__name__) as theirs:
            assert [await run.result("20s") for run in queued] == [theirs.pid] * 3


async def test_runs_that_find_no_process_wait_in_redis_for_any_worker(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(time.sleep, 60, executor="process")

    async def has_backlog(depth):
        return (await engine.stats()).queue_depth == depth

    engine = await serve(flow, worker={"process_pool": 1})
    for _ in range(4):
        await engine.start(flow)
    await eventually(lambda: has_backlog(3))
    await serve(flow, worker={"process_pool": 1})
    await eventually(lambda: has_backlog(2))


async def test_warm_runs_that_loop_spread_over_workers_that_join(serve):
    running, most = set(), 0

    async def work(run_id):
        nonlocal most
        running.add(run_id)
        most = max(most, len(running))
        await asyncio.sleep(0.05)
        running.discard(run_id)
        done.add(run_id)

    @rdurable.workflow
    async def loop(ctx):
        while True:
            await ctx.step(work, ctx.run_id)
            await ctx.sleep("1ms")

    done = set()
    engine = await serve(loop, worker={"concurrency": 2})
    for _ in range(10):
        await engine.start(loop)
    await eventually(lambda: len(done) == 10)  # so all are warm on the first worker
    assert most == 2
    for _ in range(2):
        await serve(loop, worker={"concurrency": 2})
    await eventually(lambda: most == 6)
