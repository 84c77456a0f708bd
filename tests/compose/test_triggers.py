import asyncio

import pytest

import rdurable
from rdurable import Batch, Debounce
from tests.compose.kit import echo, failure, skip, stored, suspended
from tests.support import eventually


def triggered(name="flow", on_event=("e",), **options):
    return rdurable.workflow(echo.fn, name=name, on_event=on_event, **options)


async def inputs(engine, workflow="flow"):
    return [info.input for info in await engine.list_runs(workflow=workflow, limit=1000)][::-1]


async def outputs(engine, count):
    """The results of the triggered runs, oldest first, once there are this many."""

    async def found():
        page = await engine.list_runs(workflow="flow", status="completed", limit=1000)
        return len(page.runs) >= count and [info.output for info in page][::-1]

    return await eventually(found)


async def register(connect, *workflows):
    async with connect(*workflows).worker():
        return connect()


async def test_an_event_starts_every_triggered_workflow_and_wakes_the_waiters(connect, serve):
    @rdurable.workflow
    async def waiter(ctx):
        return await ctx.wait_for_event("e")

    await serve(triggered(on_event=["e", "other"]), triggered("second", "e"), waiter)
    publisher = connect()
    waiting = await suspended(publisher, "waiter")
    assert await publisher.publish_event("e", 1, id="once") == 3
    assert await publisher.publish_event("e", 1, id="once") == 0
    assert await publisher.publish_event("other", None) == 1
    assert (await outputs(publisher, 2), await inputs(publisher, "second")) == ([1, None], [1])
    assert await waiting.result() == 1
    assert (await publisher.stats()).buffered_event_names == 0


async def test_a_workflow_triggers_another_exactly_once(serve):
    @rdurable.workflow
    async def publish(ctx):
        await ctx.publish_event("e", "from a run")
        await ctx.sleep("1ms")

    engine = await serve(triggered(), publish)
    await engine.run(publish)
    assert await outputs(engine, 1) == await inputs(engine) == ["from a run"]


async def test_a_payload_that_does_not_fit_fails_only_its_own_run(serve):
    @rdurable.workflow(on_event=["e"])
    async def flow(ctx, number: int):
        return number

    engine = await serve(flow)
    await engine.publish_event("e", "many")
    (bad,) = await engine.list_runs()
    await engine.publish_event("e", 2)
    assert (await failure(engine.handle(bad.id))).error_type == "PayloadError"
    assert await outputs(engine, 1) == [2]


async def test_debounce_starts_one_run_with_the_last_payload_once_it_is_quiet(serve):
    engine = await serve(triggered(event_batch=Debounce("1h")))
    for number in range(4):
        assert await engine.publish_event("e", number) == 1
        skip(engine, "40m")
    assert await inputs(engine) == []
    skip(engine, "20m")
    assert await outputs(engine, 1) == [3]
    await engine.publish_event("e", 4)
    skip(engine, "1h")
    assert await outputs(engine, 2) == [3, 4]
    assert not [key for key in stored(engine) if key.startswith(("window:", "timers"))]


async def test_a_batch_closes_when_full_or_when_its_first_payload_has_waited(serve):
    engine = await serve(triggered(event_batch=Batch(3, "1h")))
    for payload in (None, [], "batch", 4):
        await engine.publish_event("e", payload)
    assert await outputs(engine, 1) == [[None, [], "batch"]]
    skip(engine, "40m")
    await engine.publish_event("e", 5)
    skip(engine, "20m")
    assert (await outputs(engine, 2))[1:] == [[4, 5]]
    assert (await engine.stats()).timers == 0


@pytest.mark.parametrize("size", [1, 10])
async def test_concurrent_publishers_fill_batches_exactly(connect, size):
    engine = await register(connect, triggered(event_batch=Batch(size, "1h")))
    publishers = [connect(), connect()]
    await asyncio.gather(*(publishers[number % 2].publish_event("e", number) for number in range(40)))
    batches = await inputs(engine)
    assert {len(batch) for batch in batches} == {size}
    assert sorted(number for batch in batches for number in batch) == list(range(40))


async def test_a_batch_closes_before_it_outgrows_the_payload_limit(connect):
    await register(connect, triggered(event_batch=Batch(10, "1h")))
    engine = connect(max_payload_bytes=1000)
    for _ in range(10):
        await engine.publish_event("e", "x" * 400)
    assert [len(batch) for batch in await inputs(engine)] == [2] * 4


@pytest.mark.parametrize(
    ("window", "expected"),
    [(None, [1, 2, 3]), (Debounce("1h"), [2, 3]), (Batch(9, "1h"), [[1, 2], [3]])],
    ids=["plain", "debounce", "batch"],
)
async def test_triggers_and_windows_work_while_no_worker_is_up(connect, serve, window, expected):
    engine = await register(connect, triggered(event_batch=window))
    await engine.publish_event("e", 1)
    await engine.publish_event("e", 2)
    skip(engine, "1h")
    await engine.publish_event("e", 3)
    await serve(triggered(event_batch=window))
    skip(engine, "1h")
    assert await outputs(engine, len(expected)) == expected


async def test_a_pending_window_outlives_a_change_of_definition(connect, serve):
    engine = await register(connect, triggered(event_batch=Batch(9, "1h")))
    await engine.publish_event("e", 1)
    await serve(triggered(event_batch=Debounce("1h")))
    await engine.publish_event("e", 2)
    await serve(triggered(on_event=()))
    assert await engine.publish_event("e", 3, buffer=False) == 0
    skip(engine, "1h")
    assert await outputs(engine, 2) == [[1], 2]


@pytest.mark.parametrize("version", [1, 2], ids=["same version", "higher version"])
async def test_an_older_worker_does_not_erase_newer_triggers(connect, serve, version):
    old, new = triggered(on_event=["old", "both"]), triggered(on_event=["new", "both"], version=version)
    await register(connect, old)
    await serve(new)
    for deployed in ([triggered("added", "new")], [old], [echo]):
        engine = await register(connect, *deployed)
    assert [await engine.publish_event(event) for event in ("old", "both", "new")] == [0, 1, 2]


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda: triggered(on_event=(), event_batch=Debounce("1s")), "needs on_event"),
        (lambda: triggered(event_batch="5s"), "Debounce or a Batch"),
        (lambda: Debounce(5), "5s"),
        (lambda: Batch(0, "1s"), "size"),
    ],
    ids=["no event", "not a window", "bare number", "empty batch"],
)
def test_a_bad_trigger_is_refused_at_definition(define, words):
    with pytest.raises((TypeError, ValueError), match=words):
        define()
