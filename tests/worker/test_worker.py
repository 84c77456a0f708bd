"""What a worker claims, how much it runs at once, and what it keeps in memory."""

import asyncio
import contextvars
import gc
import threading
from contextlib import asynccontextmanager

import pytest

import rdurable
from tests.runtime.trials import echo
from tests.support import PARTITIONS, eventually, reaches


@rdurable.workflow
async def quick(ctx, value=None):
    return await ctx.step(echo, value)


@rdurable.workflow
async def gate(ctx):
    while await ctx.wait_for_signal(ctx.run_id) == "stay":
        pass


class Peak:
    """A step that holds its callers until `width` of them are in it, and notes the most there ever were."""

    def __init__(self, width):
        self.width, self.now, self.most = width, 0, 0
        self.filled = asyncio.Event()

    async def visit(self):
        self.now += 1
        self.most = max(self.most, self.now)
        if self.now == self.width:
            self.filled.set()
        await self.filled.wait()
        await asyncio.sleep(0.005)
        self.now -= 1


async def test_a_workflow_that_only_a_later_deploy_knows_waits_and_blocks_nothing(serve):
    engine = await serve(quick, worker={"concurrency": 1})
    run = await engine.start("later", priority=100)
    assert await engine.run(quick, 1) == 1
    info = await run.info()
    assert (info.status, info.summary) == ("pending", "pending: no live worker runs later")
    assert (info.version, info.passes) == (None, 0)

    @rdurable.workflow
    async def later(ctx):
        return "at last"

    await serve(later)
    assert await run.result() == "at last"


async def test_a_run_waits_for_a_worker_of_its_own_version(serve, connect):
    async def body(ctx):
        return await ctx.wait_for_signal("go")

    old, new = (rdurable.workflow(name="checkout", version=version)(body) for version in (1, 2))
    engine = connect(new)
    async with engine.worker():
        run = await engine.start(new)
        await reaches(run, "suspended")
    await serve(old)
    await engine.signal("go", "done")
    assert (await run.info()).summary == "pending: no live worker runs checkout v2"
    await serve(new)
    assert await run.result() == "done"


async def test_a_worker_serves_only_its_queues(serve):
    @rdurable.workflow(queue="gpu")
    async def render(ctx):
        return "rendered"

    engine = await serve(quick, render, worker={"queues": ["gpu"]})
    other = await engine.start(quick, 1)
    assert await engine.run(render) == "rendered"
    assert (await other.info()).status == "pending"
    async with engine.worker(queues="default"):
        assert await other.result() == 1


async def test_ready_runs_go_by_priority_and_then_in_order_across_workflows(serve):
    order, free = [], asyncio.Event()

    async def body(ctx):
        await ctx.step(order.append, ctx.run_id.removeprefix("{line}"))
        await ctx.step(free.wait)

    flows = [rdurable.workflow(name=name)(body) for name in "ab"]
    engine = await serve(*flows, worker={"concurrency": 1})
    await reaches(await engine.start("a", run_id="{line}busy"), "running", "step wait")
    priorities = {"low": -100, "first": 0, "high": 1, "second": 0, "top": 100, "third": 0, "high too": 1}
    runs = [
        await engine.start(flows[n % 2], run_id="{line}" + id, priority=priority)
        for n, (id, priority) in enumerate(priorities.items())
    ]
    assert (await runs[0].info()).summary == "pending: waiting for a free worker"
    free.set()
    await asyncio.gather(*(run.result() for run in runs))
    assert order == ["busy", "top", "high", "high too", "first", "second", "third", "low"]


async def test_concurrency_bounds_the_runs_that_execute_however_they_wake(serve):
    peak, executing, most = Peak(3), set(), []

    @rdurable.workflow
    async def flow(ctx):
        await ctx.wait_for_event("go")
        executing.add(ctx.run_id)
        most.append(len(executing))
        await ctx.step(peak.visit)
        executing.remove(ctx.run_id)

    engine = await serve(flow, worker={"concurrency": 3})
    runs = [await engine.start(flow) for _ in range(12)]
    for run in runs:
        await reaches(run, "suspended")
    assert await engine.publish_event("go") == 12
    await asyncio.gather(*(run.result() for run in runs))
    assert peak.most == max(most) == 3


async def test_concurrency_also_bounds_the_step_bodies_of_one_run(serve):
    peak = Peak(3)

    @rdurable.workflow
    async def flow(ctx):
        await asyncio.gather(*(ctx.step(peak.visit) for _ in range(12)))

    await (await serve(flow, worker={"concurrency": 3})).run(flow)
    assert peak.most == 3


async def test_threads_bounds_plain_steps_and_they_block_no_other_run(serve):
    three, finish, used = threading.Barrier(3), threading.Event(), set()

    def block():
        used.add(threading.get_ident())
        three.wait(20)
        finish.wait(20)

    @rdurable.workflow
    async def flow(ctx):
        await asyncio.gather(*(ctx.step(block) for _ in range(9)))

    engine = await serve(flow, quick, worker={"threads": 3})
    run = await engine.start(flow)
    await reaches(run, "running", "3 steps")
    assert await engine.run(quick, 1) == 1
    finish.set()
    await run.result()
    assert len(used) == 3


async def test_work_is_spread_over_the_workers(serve):
    peak = Peak(12)

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(peak.visit)

    for _ in range(3):
        engine = await serve(flow, worker={"concurrency": 5})
    runs = await asyncio.gather(*(engine.start(flow) for _ in range(11)))
    loads = sorted(worker.running for worker in (await engine.stats()).workers)
    # Partitions choose without hearing of each other.
    assert loads == [3, 4, 4] if PARTITIONS == 1 else loads[0] > 0
    await engine.run(flow)
    await asyncio.gather(*(run.result() for run in runs))


async def owners(runs):
    return [bool((await run.info()).worker) for run in runs]


@pytest.mark.parametrize("keep_warm", ["50ms"])
async def test_a_warm_run_is_parked_after_keep_warm(serve):
    engine = await serve(gate)
    run = await engine.start(gate)
    await reaches(run, "suspended")

    async def parked():
        return await owners([run]) == [False]

    await eventually(parked)
    await engine.signal(run.id)
    await run.result()
    assert (await run.info()).passes == 2


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_past_max_warm_runs_the_longest_idle_is_parked(serve):
    engine, runs = await serve(gate, quick, max_warm_runs=2), []
    for id in "abc":
        if id == "c":
            await engine.signal("a", "stay")
            await reaches(runs[0], "suspended")
        runs.append(await engine.start(gate, run_id=id))
        await reaches(runs[-1], "suspended")

    async def one_is_parked():
        return await owners(runs) == [True, False, True]

    await eventually(one_is_parked)
    assert [worker.warm for worker in (await engine.stats()).workers] == [2]


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_runs_that_never_wait_push_no_warm_run_out(serve):
    engine = await serve(gate, quick, max_warm_runs=2)
    run = await engine.start(gate)
    await reaches(run, "suspended")
    await asyncio.gather(*(engine.run(quick) for _ in range(30)))
    assert await owners([run]) == [True]
    assert {info.passes for info in await engine.list_runs()} == {1}


@pytest.mark.parametrize("keep_warm", [0, "1ms", "60s"])
async def test_no_signal_is_lost_as_runs_park_and_workers_come_and_go(serve):
    effects = []

    @rdurable.workflow
    async def collect(ctx):
        got = []
        while len(got) < 15:
            if (number := await ctx.wait_for_signal(ctx.run_id, timeout="3ms", default=None)) is not None:
                got.append(number)
                await ctx.step(effects.append, (ctx.run_id, number))
        return got

    async def feed(id):
        for number in range(15):
            await engine.signal_with_start(collect, run_id=id, token=id, payload=number)
            await asyncio.sleep(number % 5 / 1000)
        return await engine.handle(id).result()

    engine = await serve(collect, max_warm_runs=2, worker={"concurrency": 3})
    results = asyncio.gather(*(feed(f"r{n}") for n in range(8)))
    while not results.done():
        async with engine.worker():
            await asyncio.wait([results], timeout=0.01)
    assert await results == [list(range(15))] * 8
    assert len(effects) == len(set(effects)) == 8 * 15


async def test_a_lifespan_is_entered_once_and_outlasts_the_steps(connect):
    events, tenant = [], contextvars.ContextVar("tenant")

    @asynccontextmanager
    async def lifespan():
        events.append("opened")
        tenant.set("acme")
        yield "pool"
        events.append("closed")

    def look():
        events.append((rdurable.current_step().deps, tenant.get()))

    async def last():
        worker.stop()
        await asyncio.sleep(0.02)
        look()

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(look)
        await ctx.step(last)

    engine = connect(flow, lifespan=lifespan)
    await engine.start(flow)
    worker = engine.worker()
    await worker.run()
    assert events == ["opened", ("pool", "acme"), ("pool", "acme"), "closed"]


async def test_a_lifespan_that_fails_stops_the_worker_from_starting(connect):
    @asynccontextmanager
    async def lifespan():
        raise OSError("no database")
        yield

    engine = connect(quick, lifespan=lifespan)
    run = await engine.start(quick)
    with pytest.raises(OSError, match="no database"):
        await engine.worker().run()
    assert (await run.info()).passes == 0


def _eager_loop():
    loop = asyncio.new_event_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    return loop


def _uvloop():
    return pytest.importorskip("uvloop").new_event_loop()


LOOPS = {
    "uvloop": _uvloop,
    **({"eager tasks": _eager_loop} if hasattr(asyncio, "eager_task_factory") else {}),
}


@pytest.mark.parametrize("loop", LOOPS)
async def test_a_worker_runs_on_other_loops_and_off_the_main_thread(connect, loop, caplog):
    calls = []
    gc.collect()
    caplog.clear()

    async def note(number):
        calls.append(number)
        return number

    @rdurable.workflow
    async def flow(ctx):
        numbers = await asyncio.gather(*(ctx.step(note, number) for number in range(5)), ctx.step(int, "5"))
        await asyncio.sleep(0.002)
        await ctx.signal(ctx.run_id, numbers)
        return await ctx.wait_for_signal(ctx.run_id)

    async def main():
        async with connect(flow) as engine, asyncio.timeout(20):
            worker = engine.worker()
            running = asyncio.create_task(worker.run())
            results = await asyncio.gather(*(engine.run(flow) for _ in range(3)))
            worker.stop()
            await running
            return results

    def thread():
        with asyncio.Runner(loop_factory=LOOPS[loop]) as runner:
            return runner.run(main())

    assert await asyncio.to_thread(thread) == [list(range(6))] * 3
    assert len(calls) == 15
    gc.collect()
    assert [record.getMessage() for record in caplog.records if record.name == "asyncio"] == []
