"""The code is given a lone step's result before Redis has it, and nothing that follows takes effect first."""

import asyncio
import logging
import threading
from collections import Counter

import pytest
import redis

import rdurable
from rdurable.payloads.layer import Payloads
from rdurable.store import link
from rdurable.worker.ahead import RedisClock
from tests.chaos.breaks import Break
from tests.proxy import Proxy
from tests.support import eventually, reaches, statuses


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
def proxy(redis_url):
    with Proxy(redis_url) as proxy:
        yield proxy


@pytest.fixture
def resources(proxy, resources):
    """The proxy outlives the engines that use it."""
    return resources


@pytest.fixture
def unseen(redis_url, namespace):
    """`unseen(method, *args)` calls an engine while the worker's loop stands still, to be heard late."""

    async def call(method, *args):
        async with rdurable.Engine(redis_url, namespace=namespace) as engine:
            await getattr(engine, method)(*args)

    def unseen(*args):
        thread = threading.Thread(target=lambda: asyncio.run(call(*args)))
        thread.start()
        thread.join()

    return unseen


class Story:
    """A workflow that does one of everything after its first step."""

    def __init__(self, during_first=lambda: None, result="one"):
        self.ran, self.given, self.times = Counter(), [], []

        async def first(ctx):
            self.ran["first"] += 1
            ctx.log.info("in the step")
            during_first()
            return result

        async def second():
            self.ran["second"] += 1

        @rdurable.workflow(name="story")
        async def flow(ctx):
            value = await ctx.step(first, ctx)
            self.given.append(value)
            self.times.append(ctx.now())
            ctx.log.info("after the step")
            rdurable.emit("body's")
            await asyncio.gather(ctx.step(second), ctx.signal("told", 1))
            await ctx.wait_for_signal("end")
            self.times.append(ctx.now())
            return value

        self.flow = flow


def logged(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "rdurable.workflow"]


async def lines(run):
    return [line.message for line in await run.logs()]


async def chunks(run):
    return [chunk.value async for chunk in run.stream()]


async def nothing():
    pass


async def test_a_result_and_what_follows_are_one_commit(serve, monkeypatch):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(nothing)
        await ctx.step(nothing)

    sent, send = [], link.Link.send

    def noting(self, texts, *args):
        sent.extend(text for text in texts if text.startswith(b'["commit"'))
        return send(self, texts, *args)

    monkeypatch.setattr("rdurable.worker.committer._WRITE_BEHIND", 60)
    monkeypatch.setattr(link.Link, "send", noting)
    await (await serve(flow)).run(flow)
    assert [(text.count(b"COMPLETED"), text.count(b"finish")) for text in sent] == [(1, 0), (1, 1)]


async def test_nothing_takes_effect_until_redis_has_the_result(serve, connect, proxy, caplog):
    caplog.set_level(logging.INFO)
    stall = proxy.stalled()
    story = Story(stall.__enter__)
    await serve(story.flow, url=proxy.url)
    engine = connect()
    run = await engine.start("story")
    try:
        await eventually(lambda: story.given)
        assert "COMPLETED" not in (await statuses(run)).values()
        assert story.ran == {"first": 1} and logged(caplog) == ["in the step"]
    finally:
        stall.__exit__(None, None, None)
    await engine.signal("end")
    assert await run.result() == "one"
    assert story.ran == {"first": 1, "second": 1} and story.given == ["one"]
    assert logged(caplog) == await lines(run) == ["in the step", "after the step"]


@pytest.mark.parametrize("result", ["one", "x" * 1_500_000], ids=["small", "large"])
async def test_a_pause_that_takes_the_number_keeps_the_result_and_drops_the_rest(
    serve, unseen, caplog, result
):
    caplog.set_level(logging.INFO)
    story = Story(lambda: unseen("pause", "r"), result)
    engine = await serve(story.flow, max_passes=1)
    run = await engine.start(story.flow, run_id="r")
    await eventually(lambda: story.given)

    async def is_let_go():
        return not (await run.info()).worker

    await eventually(is_let_go)
    assert await statuses(run) == {"first#1": "COMPLETED"}
    assert story.ran == {"first": 1}
    assert logged(caplog) == await lines(run) == ["in the step"]
    await engine.resume("r")
    await engine.signal("end")
    assert await run.result() == result
    assert story.ran == {"first": 1, "second": 1} and story.given == [result, result]
    assert logged(caplog) == await lines(run) == ["in the step", "after the step"]
    assert await chunks(run) == ["body's"]


async def test_a_cancellation_that_takes_the_number_is_met_after_the_result(serve, unseen, caplog):
    undone = []

    async def book():
        unseen("cancel", "r")
        return "seat"

    @rdurable.workflow
    async def flow(ctx):
        ctx.on_rollback(undone.append, await ctx.step(book))
        await ctx.signal("booked")
        await ctx.step(nothing)

    engine = await serve(flow)
    with pytest.raises(rdurable.RunCancelledError):
        await engine.run(flow, run_id="r")
    assert undone == ["seat"]
    assert await statuses(engine.handle("r")) == {"book#1": "COMPLETED", "undo:append#1": "COMPLETED"}


async def test_a_failure_that_is_refused_is_not_logged(serve, unseen, caplog):
    async def pause():
        unseen("pause", "r")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(pause)
        raise rdurable.NonRetryableError("no")

    def failures():
        return [record for record in caplog.records if "'r' failed" in record.getMessage()]

    engine = await serve(flow)
    run = await engine.start(flow, run_id="r")

    async def is_stored():
        return await statuses(run) == {"pause#1": "COMPLETED"}

    await eventually(is_stored)
    assert (await run.info()).status == "paused" and not failures()
    await engine.resume("r")
    await reaches(run, "failed")
    assert len(await eventually(failures)) == 1


@pytest.mark.parametrize("error_ms", [0, -60_000, 60_000], ids=["right", "slow", "fast"])
async def test_a_replay_is_told_the_time_that_took_effect(serve, monkeypatch, error_ms):
    estimate, passes = RedisClock.estimate, []
    monkeypatch.setattr(RedisClock, "estimate", lambda self: estimate(self) + error_ms)

    async def keep(value: list[float]) -> list[float]:
        return value

    @rdurable.workflow
    async def flow(ctx):
        passes.append(ctx.is_replaying)
        times = [ctx.now().timestamp()]
        await ctx.step(asyncio.sleep, 0.02)
        times.append(ctx.now().timestamp())
        await ctx.step(nothing)  # the code does not ask for this one's time until after the next
        await ctx.step(nothing)
        times.append(asyncio.get_running_loop().time())
        kept = await ctx.step(keep, times)
        await ctx.sleep("1ms")
        return kept, times

    kept, replayed = await (await serve(flow, keep_warm=0)).run(flow)
    assert kept == replayed == sorted(kept)
    assert 0.019 <= kept[1] - kept[0] < 30
    assert len(passes) >= (4 if error_ms else 2)


async def test_a_held_log_line_shows_its_arguments_as_they_were(serve, caplog):
    caplog.set_level(logging.INFO)

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(nothing)
        items = [1]
        ctx.log.info("items %s", items)
        items.append(2)

    await (await serve(flow)).run(flow)
    assert await eventually(lambda: logged(caplog)) == ["items [1]"]


async def test_a_resent_commit_is_confirmed_even_if_redis_has_forgotten_its_reply(serve, proxy, monkeypatch):
    monkeypatch.setattr(link, "script", Break("sender ~= '' and call('GET', record)", "false").apply)
    story = Story()
    engine = await serve(story.flow, url=proxy.url)
    dropped = proxy.drop_reply(b'["ahead"')
    await engine.signal("end")
    assert await engine.run(story.flow) == "one"
    assert dropped.is_set() and story.given == ["one"] and story.ran == {"first": 1, "second": 1}


async def test_a_commit_that_redis_applies_in_parts_is_confirmed(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(nothing)
        waits = [ctx.wait_for_signal("large") for _ in range(3)]
        *values, _ = await asyncio.gather(*waits, ctx.step(nothing))
        return list(map(len, values))

    engine = await serve(flow, max_passes=1)
    for _ in range(3):
        await engine.signal("large", "x" * 700_000)
    assert await engine.run(flow) == [700_000] * 3


async def test_a_result_does_not_wait_for_the_blobs_of_what_follows(serve, tmp_path, monkeypatch):
    upload, store_is_up = Payloads.upload, asyncio.Event()

    async def slowly(*args):
        await store_is_up.wait()
        await upload(*args)

    @rdurable.workflow
    async def flow(ctx):
        return await ctx.step(str, "x") * 5000

    monkeypatch.setattr(Payloads, "upload", slowly)
    engine = await serve(flow, blob_store=tmp_path.as_uri(), blob_threshold=1000)
    run = await engine.start(flow)

    async def is_stored():
        return await statuses(run) == {"str#1": "COMPLETED"}

    await eventually(is_stored)
    store_is_up.set()
    assert await run.result() == "x" * 5000


@pytest.mark.parametrize("risk", [None, "at_most_once", "crashes"])
async def test_a_result_that_must_not_be_lost_is_stored_before_the_code_has_it(
    serve, connect, redis_url, namespace, risk
):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(nothing, at_most_once=risk == "at_most_once")
        entries = [client.hget(key, "nothing#1") for key in client.keys(f"*{namespace}*:journal:*")]
        return any(b"COMPLETED" in entry for entry in entries)

    with redis.Redis.from_url(redis_url) as client:
        run = await connect().start(flow, run_id="r")
        if risk == "crashes":
            (key,) = client.keys(f"*{namespace}*:run:r")
            client.set(key, b'{"crashes":1,' + client.get(key)[1:])
        await serve(flow)
        assert await run.result() == bool(risk)


async def test_a_worker_that_drains_while_ahead_leaves_the_next_step_to_another(serve, connect, proxy):
    stall = proxy.stalled()
    story = Story(stall.__enter__)
    worker = connect(story.flow, url=proxy.url).worker(drain_timeout="20s")
    await worker.__aenter__()
    run = await connect().start("story")
    await eventually(lambda: story.given)
    leaving = asyncio.create_task(worker.__aexit__(None, None, None))
    await eventually(lambda: all(session.services.draining for session in worker.sessions.values()))
    stall.__exit__(None, None, None)
    await leaving
    assert story.ran == {"first": 1}
    await (await serve(story.flow)).signal("end")
    assert await run.result() == "one"
    assert story.ran == {"first": 1, "second": 1}
