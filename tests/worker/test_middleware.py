"""Metadata, and the middleware that writes and reads it."""

import asyncio
import contextlib
import os
import threading

import pytest
import redis

import rdurable
from rdurable.store.script import prefix
from tests.processes import note, notes
from tests.support import FIRST_FORMAT, eventually, prefix_at, reaches

ACME = {"tenant": "acme"}
HERE = threading.local()
once = pytest.mark.parametrize("keep_warm", [0], ids=["parked"])


def read():
    return rdurable.current_step().metadata


@rdurable.workflow
async def echo(ctx):
    assert await ctx.step(read) == ctx.metadata
    return ctx.metadata


async def test_children_and_generations_inherit_metadata(serve):
    @rdurable.workflow
    async def family(ctx):
        if ctx.generation == 1:
            ctx.metadata["tenant"] = "changed"
            await ctx.step(lambda: read().clear())
            await ctx.continue_as_new()
        detached = await ctx.start_child(echo, detached=True, metadata={"tenant": "zenith"})
        return [
            await ctx.child(echo),
            await detached.result(),
            *await ctx.map(echo, [None], metadata={"n": "1"}),
        ]

    given = {"tenant": "acme", "1": "", 'ü"\0': "😀\n"}
    engine = await serve(family, echo)
    run = await engine.start(family, metadata=given)
    assert await run.result() == [given, given | {"tenant": "zenith"}, given | {"n": "1"}]
    assert (await run.info()).metadata == given
    assert [info.metadata for info in await engine.list_runs(workflow=family)] == [given]


@once
async def test_children_in_other_partitions_inherit_it(monkeypatch, serve):
    monkeypatch.setenv("RDURABLE_PARTITIONS", "4")

    @rdurable.workflow
    async def wide(ctx):
        return await asyncio.gather(*(ctx.child(echo, run_id=f"child-{i}") for i in range(8)))

    assert await (await serve(wide, echo)).run(wide, metadata=ACME) == [ACME] * 8


@once
async def test_every_way_to_start_takes_metadata_and_only_that_raises_the_format(serve, redis_url, namespace):
    engine = await serve(echo)
    with redis.Redis.from_url(redis_url) as client:
        assert await engine.run(echo, metadata={}) == {}
        assert int(client.hget(prefix(namespace) + "meta", "format")) == FIRST_FORMAT
        assert await (await engine.signal_with_start(echo, token="t", metadata=ACME)).result() == ACME
        assert client.hget(prefix(namespace) + "meta", "format") == b"2"
        client.xadd(prefix(namespace) + "ingest", {"start": "echo", "run_id": "in", "metadata": '{"a": "b"}'})
        await eventually(lambda: client.exists(prefix_at(namespace, "in") + "run:in"))
    assert await engine.handle("in").result() == {"a": "b"}


@once
async def test_a_validator_and_a_retry_have_the_runs_metadata(serve):
    outcomes = [True, False]

    @rdurable.workflow(updates={"tenant": lambda name: name == read()["tenant"]})
    async def flaky(ctx):
        await ctx.on_update("tenant")
        return await ctx.step(lambda: 1 / outcomes.pop() and read())

    engine = await serve(flaky)
    run = await engine.start(flaky, metadata=ACME)
    await engine.update(run.id, "tenant", "acme")
    await reaches(run, "failed")
    await engine.retry(run.id)
    assert await run.result() == ACME


@once
@pytest.mark.parametrize(
    ("metadata", "error", "words"),
    [
        (["tenant"], TypeError, "maps text to text"),
        ({"user": 7}, TypeError, "metadata 'user' must be text, not int"),
        ({"user": None}, TypeError, "metadata 'user' must be text"),
        ({7: "user"}, TypeError, "a metadata key must be text"),
        ({"": "x"}, ValueError, "must not be empty"),
        ({str(i): "" for i in range(51)}, rdurable.LimitExceededError, "50 keys"),
        ({"a": "é" * 4096}, rdurable.LimitExceededError, "8,192 bytes, not 8,193"),
    ],
)
async def test_bad_metadata_starts_nothing(connect, metadata, error, words):
    engine = connect()
    with pytest.raises(error, match=words):
        await engine.start(echo, metadata=metadata)
    assert not (await engine.list_runs()).runs


@once
async def test_the_limit_counts_what_a_child_inherits(serve):
    @rdurable.workflow
    async def parent(ctx):
        await ctx.child(echo, metadata={"b": "x" * 5000})

    with pytest.raises(rdurable.RunFailedError, match="8,192 bytes"):
        await (await serve(parent, echo)).run(parent, metadata={"a": "x" * 5000})


class Tenancy(rdurable.Middleware):
    def before_start(self, metadata):
        metadata["tenant"] = metadata.get("tenant", "") + HERE.tenant


@once
async def test_before_start_runs_once_on_the_callers_thread(serve):
    engine, given = await serve(echo, middleware=[Tenancy()]), {"locale": "de"}

    def blocking():
        HERE.tenant = "acme"
        with engine.sync as sync:
            handles = sync.start(echo), sync.signal_with_start(echo, token="t")
            return [sync.run(echo, metadata=given), *(handle.result() for handle in handles)]

    assert await asyncio.to_thread(blocking) == [given | ACME, ACME, ACME]
    HERE.tenant = "zenith"
    assert await engine.run(echo, metadata=given) == {"locale": "de", "tenant": "zenith"}
    assert given == {"locale": "de"}
    HERE.tenant = "x" * 9000
    with pytest.raises(rdurable.LimitExceededError):
        await engine.start(echo)


def place():
    task = asyncio._get_running_loop() and asyncio.current_task()
    return f"{os.getpid()}/{threading.get_ident()}/{id(task)}"


class Noting(rdurable.Middleware):
    def __init__(self, name):
        self.name = name

    @contextlib.contextmanager
    def around_step(self, step):
        note(step.metadata["notes"], f"{self.name} {step.attempt} {place()}")
        try:
            yield
        except Exception as error:  # swallowing it must change nothing
            note(step.metadata["notes"], f"{self.name} {type(error).__name__} {place()}")


def fails_once():
    step = rdurable.current_step()
    note(step.metadata["notes"], f"body {step.attempt} {place()}")
    if step.attempt == 1:
        raise KeyError("first")
    return "done"


async def fails_once_async():
    return fails_once()


def gives_a_coroutine():
    return fails_once_async()


@once
async def test_around_step_runs_where_the_attempt_does(serve, tmp_path):
    bodies = {fn.__name__: fn for fn in (fails_once, fails_once_async, gives_a_coroutine)}

    @rdurable.workflow
    async def flow(ctx, executor: str | None):
        result = await ctx.step(bodies[ctx.metadata["body"]], retries=1, backoff="1ms", executor=executor)
        await ctx.sleep("1ms")
        return result

    engine = await serve(flow, middleware=[Noting("a"), Noting("b")], worker={"process_pool": 1})
    for executor in (None, "process"):
        for body in bodies:
            path = tmp_path / f"{executor}-{body}"
            assert await engine.run(flow, executor, metadata={"notes": str(path), "body": body}) == "done"
            lines = [line.rsplit(" ", 1) for line in notes(path)]
            if body == "gives_a_coroutine":  # the call itself is surrounded too
                lines = lines[2:7] + lines[9:]
            what, where = zip(*lines, strict=True)
            assert what == ("a 1", "b 1", "body 1", "b KeyError", "a KeyError", "a 2", "b 2", "body 2")
            assert len(set(where[:5])) == len(set(where[5:])) == 1
            assert where[0].startswith(f"{os.getpid()}/") == (executor is None)


@once
async def test_around_step_sees_a_timeout_and_may_raise_another_error(serve):
    class Translating(rdurable.Middleware):
        @contextlib.contextmanager
        def around_step(self, step):
            if step.attempt == 1:
                raise ConnectionError("not yet")
            try:
                yield
            except TimeoutError as error:
                raise rdurable.NonRetryableError("too slow") from error

    @rdurable.workflow
    async def slow(ctx):
        await ctx.step(asyncio.sleep, 60, timeout="5ms", retries=5, backoff="1ms")

    run = await (await serve(slow, middleware=[Translating()])).start(slow)
    await reaches(run, "failed")
    (entry,) = await run.journal()
    assert (entry.attempts, entry.error.message) == (2, "too slow")


@once
async def test_middleware_that_cannot_reach_a_process_is_named(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(read, executor="process")

    engine = await serve(flow, middleware=[Noting(threading.Lock())])
    with pytest.raises(rdurable.RunFailedError, match="middleware Noting cannot be sent to the process"):
        await engine.run(flow)


class Bare(rdurable.Middleware):
    def around_step(self, step):
        yield


class Asynchronous(rdurable.Middleware):
    @contextlib.asynccontextmanager
    async def around_step(self, step):
        yield


class AsynchronousStart(rdurable.Middleware):
    async def before_start(self, metadata):
        pass


@pytest.mark.parametrize(
    ("middleware", "words"),
    [
        (Tenancy(), "must be a list"),
        ([Tenancy], "holds instances"),
        ([Bare()], "Bare.around_step must be a plain def under"),
        ([Asynchronous()], "Asynchronous.around_step must be a plain def under"),
        ([AsynchronousStart()], "before_start must be a plain def"),
    ],
)
def test_mistakes_are_refused_at_once(middleware, words):
    with pytest.raises(TypeError, match=words):
        rdurable.Engine(middleware=middleware)
