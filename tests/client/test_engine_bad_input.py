"""A caller's mistake gets an error that names it, and writes nothing."""

import asyncio
import socket
from datetime import UTC, datetime

import pytest
from redis.asyncio import Redis

import rdurable
from rdurable import LimitExceededError, PayloadError, SerializationError


@pytest.fixture
def keep_warm():
    return 0


@rdurable.workflow
async def flow(ctx, number: int = 0):
    pass


async def undecorated(ctx):
    pass


BAD_CALLS = [
    (lambda e: e.start(""), ValueError, "workflow's name must not be empty"),
    (lambda e: e.start(None), TypeError, "must be text"),
    (lambda e: e.start(undecorated), TypeError, "@rdurable.workflow"),
    (lambda e: e.start(flow, "many"), PayloadError, "valid integer"),
    (lambda e: e.start("other", float("nan")), SerializationError, "input of other"),
    (lambda e: e.start("other", "x" * 2000), LimitExceededError, "max_payload_bytes"),
    (lambda e: e.start(flow, 1, run_id=""), ValueError, "run_id must not be empty"),
    (lambda e: e.start(flow, 1, run_id=42), TypeError, r"str\(...\)"),
    (lambda e: e.start(flow, 1, run_id="x" * 1001), LimitExceededError, "limit is 1,000"),
    (lambda e: e.start(flow, 1, delay=30), ValueError, "30s"),
    (lambda e: e.start(flow, 1, delay="soon"), ValueError, "^invalid duration:"),
    (lambda e: e.start(flow, 1, delay="2 moons"), ValueError, "^unknown duration unit:"),
    (lambda e: e.start(flow, 1, start_at=datetime(2030, 1, 1)), ValueError, "zone"),
    (lambda e: e.start(flow, 1, start_at=datetime.now(UTC), delay="1s"), ValueError, "not both"),
    (lambda e: e.start(flow, 1, tags={"a": "b"}), TypeError, "not a dict"),
    (lambda e: e.start(flow, 1, tags=[1]), TypeError, "a tag must be text"),
    (lambda e: e.start(flow, 1, priority="high"), ValueError, "-100 to 100"),
    (lambda e: e.start(flow, 1, budget="1h"), TypeError, "must be a Budget"),
    (lambda e: e.run(flow, 1, delay=-1), ValueError, "negative"),
    (lambda e: e.signal(""), ValueError, "token must not be empty"),
    (lambda e: e.signal("\ud800"), ValueError, "surrogate"),
    (lambda e: e.signal("go", object()), SerializationError, "payload"),
    (lambda e: e.signal("go", id=1), TypeError, "id must be text"),
    (lambda e: e.signal("go", ttl=60), ValueError, "60s"),
    (lambda e: e.signal_with_start(flow, 1, token=""), ValueError, "token must not be empty"),
    (lambda e: e.signal_with_start(flow, "many", token="go"), PayloadError, "valid integer"),
    (lambda e: e.publish_event(None), TypeError, "event's name must be text"),
    (lambda e: e.publish_event("paid", {"x": float("inf")}, id="x"), SerializationError, "payload"),
    (lambda e: e.handle("run").result(timeout=5), ValueError, "5s"),
    (lambda e: e.handle(None), TypeError, "run_id must be text"),
    (lambda e: e.list_runs(status="done"), ValueError, "one of: pending, running"),
    (lambda e: e.list_runs(limit=0), ValueError, "limit must be from 1"),
    (lambda e: e.list_runs(cursor="next"), ValueError, "earlier page"),
    (lambda e: e.list_runs(since=1_700_000_000), ValueError, "seconds"),
    (lambda e: e.worker(concurrency=0), ValueError, "concurrency"),
    (lambda e: e.worker(threads="4"), TypeError, "threads"),
    (lambda e: e.worker(queues=["emial"]), ValueError, "queues are: default"),
    (lambda e: e.worker(interval=0), ValueError, "interval"),
    (lambda e: e.worker(drain_timeout=30), ValueError, "30s"),
]


async def test_bad_calls_write_nothing(connect, redis_url, namespace):
    engine = connect(flow, max_payload_bytes=1000)
    for call, kind, message in BAD_CALLS:
        with pytest.raises(kind, match=message):
            await call(engine)
    async with Redis.from_url(redis_url) as server:
        assert await server.keys(f"*{namespace}*") == []
        await engine.signal("good")
        assert await server.keys(f"*{namespace}*")


async def test_an_unknown_start_option_is_refused_with_the_real_ones(connect):
    with pytest.raises(TypeError, match=r"'id'.*run_id"):
        await connect().start(flow, 1, id="order-42")
    with pytest.raises(TypeError, match=r"'number'.*input"):
        await connect().run(flow, number=1)


async def test_a_refused_operation_fails_alone_in_its_batch(connect):
    engine = connect()
    outcomes = await asyncio.gather(
        engine.start("one", run_id="x"), engine.start("two", run_id="x"), engine.signal("go"),
        return_exceptions=True,
    )  # fmt: skip
    assert list(map(type, outcomes)) == [rdurable.RunHandle, rdurable.RunConflictError, rdurable.Delivery]


def test_bad_definitions_are_refused():
    async def too_many(ctx, first, second):
        pass

    for fn, message in [(lambda ctx: None, "async def"), (too_many, "one model or dict"), ("x", 'name="x"')]:
        with pytest.raises(TypeError, match=message):
            rdurable.workflow(fn)
    for options, message in [
        ({"name": ""}, "must not be empty"),
        ({"version": 0}, "version must be from 1"),
        ({"queue": "q" * 201}, "limit is 200"),
        ({"retention": 7}, "retention"),
        ({"on_error": "ignore"}, '"fail" or "pause"'),
    ]:
        with pytest.raises(ValueError, match=message):
            rdurable.workflow(**options)(undecorated)


def test_bad_engines_are_refused():
    with pytest.raises(ValueError, match="two workflows are named flow"):
        rdurable.Engine(workflows=[flow, rdurable.workflow(name="flow")(undecorated)])
    with pytest.raises(TypeError, match=r"@rdurable\.workflow"):
        rdurable.Engine(workflows=[undecorated])
    with pytest.raises(TypeError, match="keep_warm"):
        rdurable.Engine(keepwarm="1s")
    with pytest.raises(ValueError, match="lease"):
        rdurable.Engine(lease=10)
    with pytest.raises(ValueError, match="redis"):
        rdurable.Engine("http://localhost")


def test_settings_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("RDURABLE_URL", "redis://user:hunter2@localhost:1")
    monkeypatch.setenv("RDURABLE_NAMESPACE", "shop")
    shown = repr(rdurable.Engine())
    assert "localhost:1" in shown and "'shop'" in shown and "hunter2" not in shown


async def test_an_unreachable_redis_is_reported_without_its_password(connect):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        engine = connect(flow, url=f"redis://:hunter2@{address}", request_timeout="100ms")
        errors = await asyncio.gather(
            engine.start(flow), engine.run(flow), engine.signal("go"), engine.publish_event("paid"),
            engine.handle("run").result(), engine.list_runs(), engine.worker().run(),
            asyncio.to_thread(engine.sync.stats),
            return_exceptions=True,
        )  # fmt: skip
        engine.sync.close()
    for error in errors:
        assert isinstance(error, rdurable.StoreUnavailableError)
        assert address in str(error) and "hunter2" not in repr(error)
