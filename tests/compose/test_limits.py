import asyncio

import pytest

import rdurable
from rdurable import Limit
from tests.compose.kit import Gate, cancellation, echo, same, settled, skip, stored, suspended
from tests.processes import worker_process
from tests.support import eventually, ingested, reaches, statuses

ONE = Limit("one", concurrency=1)


def limited(fn, limit=ONE, **options):
    """A workflow of one step, whose input is [value] or [value, key]."""

    @rdurable.workflow
    async def flow(ctx, input):
        key = input[1] if len(input) > 1 else None
        return await ctx.step("work", fn, input[0], limit=limit, limit_key=key, **options)

    return flow


async def queued(engine, *input):
    return await suspended(engine, "flow", input, "waiting for limit")


@rdurable.workflow
async def hog(ctx):
    await ctx.step("hog", asyncio.sleep, 3600, limit=ONE)


async def test_concurrency_holds_across_workers_and_is_used_in_full(serve):
    gate, peak = Gate(), []

    async def work(number):
        peak.append(len(gate.entered) - len(gate.left) + 1)
        await gate.hold(number)
        await asyncio.sleep(0)
        return number

    flow = limited(work, Limit("api", concurrency=3))
    await serve(flow, worker={"concurrency": 2})
    engine = await serve(flow, worker={"concurrency": 2})
    runs = [await engine.start(flow, [number]) for number in range(3)]
    await gate.reached(3)
    assert len({(await run.info()).worker for run in runs}) == 2
    runs += [await queued(engine, number) for number in range(3, 9)]
    assert len(gate.entered) == 3
    gate.open()
    assert [await run.result() for run in runs] == list(range(9))
    assert max(peak) == 3


async def test_waiting_steps_go_first_in_first_out_and_outside_their_timeout(serve):
    gate = Gate()
    engine = await serve(limited(gate.hold, timeout="1h"))
    first = await engine.start("flow", [0])
    await gate.reached()
    runs = [await queued(engine, number) for number in range(1, 6)]
    stats = await engine.stats()
    assert (stats.timers, stats.workers[0].running) == (0, 1)
    skip(engine, "2h")
    gate.open()
    assert [await run.result() for run in (first, *runs)] == gate.entered == list(range(6))
    assert max([(await run.info()).passes for run in runs]) <= 2


async def test_each_key_and_each_name_has_its_own_places(serve):
    gate = Gate()
    other = rdurable.workflow(limited(gate.hold, Limit("on", concurrency=1)).fn, name="other")
    engine = await serve(limited(gate.hold), other)
    runs = [await engine.start("flow", input) for input in (["a", "a"], ["b", "b"], ["no key"])]
    runs.append(await engine.start(other, ["similar", "ea"]))
    await gate.reached(4)
    runs.append(await queued(engine, "second a", "a"))
    gate.open()
    assert [await run.result() for run in runs] == ["a", "b", "no key", "similar", "second a"]


async def test_a_rate_is_a_sliding_window_across_workers(serve, redis_url, namespace):
    done = []
    flow = limited(done.append, Limit("api", rate="2/1h"))
    await serve(flow)
    engine = await serve(flow)
    await engine.run(flow, [0])
    skip(engine, "30m")
    await engine.run(flow, [1])
    runs = [await queued(engine, number) for number in (2, 3, 4)]
    await engine.run(flow, ["own key", "k"])
    for number, run in enumerate(runs, 2):
        assert done[-1] != number
        skip(engine, "30m")
        await run.result()
        for later in runs[number - 1 :]:
            assert (await later.info()).summary == "waiting for limit api"
    assert done == [0, 1, "own key", 2, 3, 4]
    await ingested(redis_url, namespace)  # the limit's home has heard that the last step is over
    skip(engine, "2h")
    await eventually(lambda: not [key for key in stored(engine) if key.startswith(("limit:", "grants:"))])


async def test_a_window_is_remembered_after_its_queue_has_emptied(serve):
    @rdurable.workflow
    async def flow(ctx, count):
        await ctx.map(same, range(count), limit=Limit("api", rate="2/1h"))

    engine = await serve(flow, echo, retention="1h")
    await engine.run(flow, 1, run_id="first")
    skip(engine, "50m")
    abandoned = await suspended(engine, flow, 2, "limit")
    await engine.cancel(abandoned.id)
    await cancellation(abandoned)
    skip(engine, "11m")
    await eventually(lambda: "run:first" not in stored(engine))
    run = await engine.start(flow, 2)
    assert (await settled(run)).summary == "waiting for limit api"


async def test_each_attempt_counts_and_a_backoff_holds_no_place(serve):
    async def flaky(fails):
        if rdurable.current_step().attempt <= fails:
            raise ConnectionError
        return rdurable.current_step().attempt

    engine = await serve(limited(flaky, Limit("api", concurrency=1, rate="2/1d"), retries=1, backoff="1h"))
    run = await suspended(engine, "flow", [1], "retrying")
    assert await engine.run("flow", [0]) == 1
    skip(engine, "1h")
    await reaches(run, "suspended", "limit api")
    skip(engine, "1d")
    assert await run.result() == 2


@pytest.mark.parametrize("how", ["failure", "timeout", "cancel", "force", "lost race", "continue"])
async def test_a_place_is_freed_however_its_step_ends(serve, how):
    gate = Gate()

    async def work():
        await gate.hold()
        if how == "timeout":
            await asyncio.sleep(3600)
        raise ValueError

    @rdurable.workflow
    async def holder(ctx):
        if ctx.generation == 1:
            timeout = "50ms" if how == "timeout" else None
            step = asyncio.create_task(ctx.step(work, limit=ONE, interruptible=True, timeout=timeout))
            other = asyncio.create_task(ctx.wait_for_signal("go"))
            try:
                await asyncio.wait([step, other], return_when=asyncio.FIRST_COMPLETED)
                if how == "continue":
                    await ctx.continue_as_new()
            finally:
                step.cancel()
                await asyncio.gather(step, return_exceptions=True)
                await ctx.sleep("1d")

    engine = await serve(holder, limited(same))
    run = await engine.start(holder)
    await gate.reached()
    waiting = await (engine.start("flow", ["next"]) if how == "timeout" else queued(engine, "next"))
    if how in ("cancel", "force"):
        await engine.cancel(run.id, force=how == "force")
    elif how == "failure":
        gate.open()
    elif how != "timeout":
        await engine.signal("go")
    assert await waiting.result() == "next"


async def test_cancelled_and_paused_runs_do_not_hold_up_the_queue(serve):
    gate = Gate()
    engine = await serve(limited(gate.hold))
    await engine.start("flow", ["first"])
    await gate.reached()
    cancelled, paused, last = [await queued(engine, name) for name in ("cancelled", "paused", "last")]
    await engine.cancel(cancelled.id)
    await cancellation(cancelled)
    await engine.pause(paused.id)
    gate.open()
    await last.result()
    await engine.resume(paused.id)
    await paused.result()
    assert gate.entered == ["first", "last", "paused"]


async def test_a_run_that_no_worker_can_take_does_not_hold_up_the_queue(connect, serve):
    gate = Gate()
    retired = rdurable.workflow(limited(same).fn, name="retired")
    engine = await serve(limited(gate.hold))
    await engine.start("flow", ["first"])
    await gate.reached()
    async with connect(retired).worker():
        stranded = await suspended(engine, "retired", ["stranded"], "limit")
    last = await queued(engine, "last")
    gate.open()
    assert await last.result("20s") == "last"
    await serve(retired)
    assert await stranded.result() == "stranded"


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_a_dead_workers_place_is_freed(resources, serve):
    engine = await serve(limited(same), lease="600ms")
    process = await resources.enter_async_context(worker_process(engine, __name__, lease="600ms"))
    await reaches(await engine.start(hog), "running", "step hog")
    waiting = await queued(engine, "next")
    process.kill()
    assert await waiting.result() == "next"


async def test_a_stopped_workers_step_queues_again_without_using_a_retry(connect, serve):
    gate = Gate()
    engine = connect(flow := limited(gate.hold))
    async with engine.worker(drain_timeout=0):
        first = await engine.start(flow, [1])
        await reaches(first, "running", "step work")
        second = await queued(engine, 2)
    gate.open()
    await serve(flow)
    assert [await first.result(), await second.result()] == [1, 2]
    assert (await first.journal())[0].attempts == 1


async def test_a_long_queue_starves_nobody_and_is_woken_not_polled(serve):
    done = []

    async def send(number):
        done.append(number)

    @rdurable.workflow
    async def mailing(ctx):
        await ctx.map(send, range(600), limit=Limit("mail", rate="200/1h"))

    async def sent(count):
        return list((await statuses(run)).values()).count("COMPLETED") == count

    engine = await serve(mailing, echo, worker={"concurrency": 1})
    run = await engine.start(mailing)
    for count in (200, 400):
        await eventually(lambda count=count: len(done) == count)
        await reaches(run, "suspended", "waiting for limit mail")
        assert await sent(count)
        assert await engine.run(echo, "not starved") == "not starved"
        assert (await engine.stats()).timers == 1
        skip(engine, "1h")
    await run.result()
    assert done == list(range(600))
    assert (await run.info()).passes <= 10


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "limits nothing"),
        ({"concurrency": 0}, "concurrency"),
        ({"rate": 100}, '"100/1m"'),
        ({"rate": "0/1m"}, "count"),
        ({"rate": "5/0s"}, "period"),
        ({"rate": "5/fortnight"}, "unknown duration unit"),
    ],
    ids=["empty", "no places", "no period", "no count", "zero period", "unit"],
)
def test_a_bad_limit_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        Limit("api", **options)
