"""What a start does when its id is taken."""

import asyncio
from contextlib import ExitStack, contextmanager

import pytest
import redis

import rdurable
from rdurable.store.script import prefix
from tests.compose.kit import Service, echo, failure, gated, skip, stored, suspended
from tests.support import eventually, home, ingested, reaches

QUICK = {"interval": "20ms"}
REPLACE = {"run_id": "a", "if_exists": "replace_ended"}


@pytest.fixture
def keep_warm():
    return 0


@contextmanager
def deaf(engine):
    """The engine's notices of the run "a" are lost, and at the end it finds out."""
    inbox = home(engine, "a").notices._inbox
    hear, inbox._on_message = inbox._on_message, lambda message: None
    yield
    inbox._on_message = hear
    inbox.reconnect()


async def key():
    return rdurable.current_step().idempotency_key


async def test_each_choice_for_a_live_run_and_for_an_ended_one(serve):
    engine = await serve(gated, echo)
    assert (await engine.start(gated, run_id="a", if_exists="error")).created
    for ended in (False, True):
        assert not (await engine.start(gated, run_id="a", if_exists="keep")).created
        with pytest.raises(rdurable.RunConflictError, match="if_exists"):
            await engine.start(gated, run_id="a", if_exists="error")
        with pytest.raises(rdurable.RunConflictError, match="if_exists"):
            await engine.run(gated, run_id="a", if_exists="error")
        with pytest.raises(rdurable.RunConflictError, match="as a run of gated"):
            await engine.start(echo, **REPLACE)
        run = await engine.start(gated, **REPLACE)
        assert run.created == ended
        await engine.signal("a", ended)
        assert await run.result() is ended
    with pytest.raises(ValueError, match="replace_ended"):
        await engine.start(gated, if_exists="replace")


async def test_the_new_run_shares_nothing_with_the_old(serve):
    @rdurable.workflow
    async def job(ctx, first: bool):
        if first:
            await ctx.set_event("stage", "old")
            ctx.log.info("old")
            await ctx.wait_for_signal("go")
        update = await ctx.on_update("late", timeout=0, default=None) if not first else None
        request = await ctx.on_request("late", timeout=0, default=None) if not first else None
        return [await ctx.step(key), (await ctx.start_child(echo)).id, update, request]

    engine = await serve(job, echo)
    run = await suspended(engine, job, True, run_id="a", tags=["old"])
    await engine.update("a", "late", 1)
    with pytest.raises(TimeoutError):
        await engine.request("a", "late", timeout=0)
    await engine.signal("go")
    old, new = await run.result(), await engine.run(job, False, **REPLACE)
    assert old[0] != new[0] and old[1] != new[1] and new[2:] == [None, None]
    assert await engine.get_event("a", "stage") is None
    assert await run.logs() == [] and not (await engine.list_runs(tag="old")).runs


async def test_signal_with_start_replaces_once_for_one_id(serve):
    engine = await serve(gated)

    def send(payload, id, if_exists="replace_ended"):
        return engine.signal_with_start(
            gated, token="a", payload=payload, id=id, run_id="a", if_exists=if_exists
        )

    for number in (1, 2):
        run = await send(number, str(number))
        assert run.created and await run.result() == number
    assert not (await send(3, "2")).created
    with pytest.raises(rdurable.RunConflictError):
        await send(4, "4", "error")
    assert await (await send(5, "4")).result() == 5


async def test_of_many_rivals_one_replaces_a_large_run_and_its_id_is_never_free(serve, connect):
    @rdurable.workflow
    async def large(ctx, hooks: int):
        await asyncio.gather(*(ctx.webhook() for _ in range(hooks)))
        await ctx.wait_for_signal("a")

    engine = await serve(large)
    run = await suspended(engine, large, 900, run_id="a", summary="signal a")
    await engine.cancel("a", force=True)
    rivals = asyncio.gather(*(connect().start(large, 0, **REPLACE) for _ in range(4)))
    while not rivals.done():
        await run.info()
    assert sum(each.created for each in await rivals) == 1
    assert (await run.info()).input == 0 and "hooks" not in stored(engine)


async def test_a_run_whose_removal_has_begun_cannot_be_retried(serve):
    @rdurable.workflow
    async def large(ctx):
        await asyncio.gather(*(ctx.webhook() for _ in range(250)))
        await ctx.wait_for_signal("a")

    engine = await serve(large)
    await suspended(engine, large, run_id="a", summary="signal a")
    await engine.cancel("a", force=True)
    assert await home(engine, "a").steer.call("delete", "a") is False
    with pytest.raises(rdurable.RunStateError, match="being removed"):
        await engine.retry("a")
    assert (await engine.start(large, **REPLACE)).created


@pytest.mark.parametrize("size", [10, 100_000], ids=["pushed", "fetched"])
async def test_whoever_waited_for_the_old_run_gets_its_ending(serve, connect, size):
    @rdurable.workflow
    async def job(ctx):
        request = await ctx.on_request("finish")
        await ctx.wait_for_signal("a")
        await ctx.set_event("last", request.value)
        await request.reply(request.value)
        return request.value

    engine, value = await serve(job, worker=QUICK), "x" * size
    waiters = [connect() for _ in range(5)]
    run = await suspended(engine, job, run_id="a")

    async def watch():
        return [info async for info in waiters[0].handle("a").watch()][-1].output

    waits = asyncio.gather(
        watch(),
        waiters[1].handle("a").result(),
        waiters[2].run(job, **REPLACE),
        waiters[3].get_event("a", "last", wait="1m"),
        waiters[4].request("a", "finish", value),
    )
    await reaches(run, "suspended", "signal a")

    async def all_are_waiting():
        return len((await home(engine, "a").read.call("outline", "a"))["record"].get("watchers", ())) == 4

    await eventually(all_are_waiting)
    with ExitStack() as stack:
        for waiter in waiters:
            stack.enter_context(deaf(waiter))
        await engine.signal("a")
        await run.result()
        assert (await engine.start(job, **REPLACE)).created
    assert await asyncio.wait_for(waits, 20) == [value] * 5
    skip(engine, "11m")
    await eventually(lambda: not [key for key in stored(engine) if key.startswith("replaced:")])


async def test_the_old_ending_does_not_reach_a_caller_who_waits_for_the_new_run(serve):
    engine = await serve(gated)
    run = await suspended(engine, gated, run_id="a")
    old = asyncio.create_task(run.result())
    await eventually(lambda: home(engine, "a").notices.awaited())
    inbox, late = home(engine, "a").notices._inbox, []
    hear, inbox._on_message = inbox._on_message, late.append

    async def is_watched():
        return "watchers" in (await home(engine, "a").read.call("outline", "a"))["record"]

    await eventually(is_watched)
    await engine.signal("a", "old")
    await eventually(lambda: late)
    new = asyncio.create_task(engine.run(gated, **REPLACE))
    await eventually(is_watched)
    inbox._on_message = hear
    hear(late[0])
    await engine.signal("a", "new")
    assert [await old, await new] == ["old", "new"]


async def test_a_parent_gets_the_result_of_its_own_child_however_late_it_asks(serve):
    @rdurable.workflow
    async def parent(ctx):
        child = await ctx.start_child(echo, "own", run_id="a")
        await ctx.wait_for_signal("ask")
        return await child.result()

    engine = await serve(parent, echo, worker=QUICK)
    run = await suspended(engine, parent, summary="signal ask")
    assert await engine.handle("a").result() == "own"
    for value in ("second", "third"):
        assert await engine.run(echo, value, **REPLACE) == value
    skip(engine, "1h")
    await eventually(lambda: sum(key.startswith("replaced:") for key in stored(engine)) == 1)
    await engine.signal("ask")
    assert await run.result() == "own"
    skip(engine, "1h")
    await eventually(lambda: not any(key.startswith("replaced:") for key in stored(engine)))


async def test_a_parent_that_is_retried_much_later_still_gets_its_own_child(serve):
    service = Service("check")

    @rdurable.workflow
    async def parent(ctx):
        child = await ctx.start_child(echo, "own", run_id="a", detached=True)
        await ctx.step("check", service.call, retries=0)
        return await child.result()

    engine = await serve(parent, echo, worker=QUICK)
    run = await engine.start(parent)
    await failure(run)
    await engine.handle("a").result()
    for value in ("second", "third"):
        await engine.run(echo, value, **REPLACE)
    skip(engine, "1h")
    await eventually(lambda: sum(key.startswith("replaced:") for key in stored(engine)) < 2)
    service.down.clear()
    await engine.retry(run.id)
    assert await run.result() == "own"


async def test_a_child_takes_no_such_option(serve):
    @rdurable.workflow
    async def parent(ctx):
        await ctx.child(echo, run_id="a", if_exists="replace_ended")

    engine = await serve(parent, echo)
    with pytest.raises(rdurable.RunFailedError, match="if_exists"):
        await engine.run(parent)


async def test_the_ingest_stream_takes_it(serve, redis_url, namespace):
    engine, start = await serve(echo), prefix(namespace)
    assert await engine.run(echo, 1, run_id="a") == 1
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        for value, if_exists in enumerate(["keep", "error", "replace", "replace_ended"]):
            client.xadd(
                start + "ingest", {"start": "echo", "run_id": "a", "input": value, "if_exists": if_exists}
            )
        await ingested(redis_url, namespace)
        rejected = sorted(
            (fields["entry"], fields["reason"]) for _, fields in client.xrange(start + "ingest:rejected")
        )
    (_, conflict), (_, unknown) = rejected
    assert "already exists" in conflict and "must be" in unknown
    assert await engine.handle("a").result() == 3
