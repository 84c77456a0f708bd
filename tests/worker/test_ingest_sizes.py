"""The ingest stream with large entries, a slow link and a full Redis."""

import asyncio
import json
from contextlib import suppress

import pytest
import redis

import rdurable
from rdurable.store.script import prefix
from rdurable.store.stream import Stream
from rdurable.store.trouble import Trouble
from tests.proxy import Proxy
from tests.servers import Server
from tests.support import eventually, home, internals

MIB = 2**20


@rdurable.workflow
async def measure(ctx, text):
    return len(text)


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
def server():
    with Server("--appendonly", "no") as server:
        yield server


@pytest.fixture
def redis_url(server):
    return server.url


@pytest.fixture
def key(namespace):
    return prefix(namespace) + "ingest"


def add_starts(server, key, sizes):
    """Gives how many Redis had room for."""
    with server.client() as client, suppress(redis.OutOfMemoryError):
        for size in sizes:
            client.xadd(key, {"start": "measure", "input": json.dumps("x" * size)})
    return server.call("XLEN", key)


async def completes(engine, count):
    async def done():
        return (await engine.stats()).by_status["completed"] == count

    await eventually(done)


async def trouble_with(engine, topic):
    """What the only worker reports to `doctor`, once that names the topic."""

    async def reported():
        return next((text for _, text in await home(engine).read.call("troubles") if topic in text), None)

    return await eventually(reported)


async def test_a_stream_that_filled_redis_drains(serve, server, key, caplog):
    server.call("CONFIG SET", "maxmemory", "6mb")
    added = add_starts(server, key, [50_000] * 1000)
    assert 20 < added < 1000
    server.call("CONFIG SET", "maxmemory", "5mb")  # still full once the sender's buffers are freed
    engine = await serve(measure, lease="1s")
    await eventually(lambda: server.call("XLEN", key) == 0)
    ((_, _, flags, *_),) = server.call("COMMAND INFO", "ssubscribe")
    if "denyoom" in flags:  # from Redis 7.4.9, so the worker cannot be told of the runs
        assert "Raise maxmemory" in await trouble_with(engine, "inbox")
        assert "Raise maxmemory" in caplog.text
        server.call("CONFIG SET", "maxmemory", "50mb")
    await completes(engine, added)


async def test_far_over_maxmemory_entries_wait_and_the_worker_says_why(serve, server, key, caplog):
    add_starts(server, key, [1])
    server.call("SETRANGE", "ballast", 270 * MIB, "x")
    server.call("CONFIG SET", "maxmemory", "5mb")
    engine = await serve(measure, lease="1s")
    assert "Raise maxmemory" in (await trouble_with(engine, "ingest")).partition("ingest")[2]
    assert "ingest stream is held up" in caplog.text
    assert "Raise maxmemory" in caplog.text
    assert (server.call("XLEN", key), server.call("EXISTS", key + ":rejected")) == (1, 0)
    server.call("DEL", "ballast")
    await completes(engine, 1)


async def test_large_entries_behind_small_ones_are_read_one_at_a_time(serve, server, key, monkeypatch):
    reads, read = [], Stream.read

    async def measured(self, *args):
        entries = await read(self, *args)
        reads.append([sum(map(len, parts)) for _, parts in entries])
        return entries

    monkeypatch.setattr(Stream, "read", measured)
    added = add_starts(server, key, [1] * 130 + [MIB // 2] * 8 + [1] * 20)
    await completes(await serve(measure), added)
    assert max(map(sum, reads)) < MIB
    assert sum(map(len, reads)) == added
    assert len(reads) < 20


async def test_a_read_that_times_out_is_tried_smaller_and_logged(connect, server, key, caplog):
    add_starts(server, key, [1] * 3)
    (first, _), _, (last, _) = server.call("XRANGE", key, "-", "+")
    with Proxy(server.url) as proxy:
        stream = Stream(
            internals(connect(url=proxy.url, request_timeout="100ms")).settings, Trouble("failing")
        )
        assert len(await stream.read(last)) == 3
        with proxy.stalled():
            reading = asyncio.create_task(stream.read(last))
            await eventually(lambda: "no answer in time" in caplog.text)
        assert [id.decode() for id, _ in await reading] == [first]
        assert "Redis is stalled" in caplog.text and "entry" not in caplog.text
        await stream.close()
