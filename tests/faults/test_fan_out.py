"""Work on a crowd of runs is done in chunks, so Redis keeps answering others."""

import asyncio
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import rdurable
from rdurable.client.doctor import audit
from tests.faults.every_state import advance
from tests.faults.flows import sized
from tests.servers import Server
from tests.support import eventually

pytestmark = pytest.mark.timeout(sized(120, 900))

CROWD = sized(1_500, 20_000)
# Counted, since a loaded machine makes any script slow. A run takes over five commands to wake, so one
# script for the whole crowd would be far above this.
MOST_COMMANDS = 4_000


@pytest.fixture
def server():
    with Server("--appendonly", "no") as server:
        yield server


@pytest.fixture
def keep_warm():
    return 0


@contextmanager
def in_short_scripts(server):
    with socket.create_connection(("127.0.0.1", server.port)) as monitor, ThreadPoolExecutor() as pool:

        def longest():
            most = count = 0
            for line in lines:
                count = count + 1 if re.match(rb"\S+ \[0 lua\]", line) else 0
                most = max(most, count)
            return most

        with monitor.makefile("rb") as lines:
            monitor.sendall(b"MONITOR\r\n")
            assert lines.readline() == b"+OK\r\n"
            most = pool.submit(longest)
            try:
                yield
            finally:
                monitor.sendall(b"QUIT\r\n")
            assert 100 < most.result() < MOST_COMMANDS


async def all_become(engine, status, count):
    async def there():
        await asyncio.sleep(0.05)
        return (await engine.stats()).by_status.get(status) == count

    await eventually(there, sized(50, 400))


@rdurable.workflow
async def sleeper(ctx):
    await ctx.sleep("1h")


@rdurable.workflow
async def listener(ctx):
    assert await ctx.wait_for_event("bell") == "first"


@rdurable.workflow
async def parent(ctx, count: int):
    await ctx.map(sleeper, [None] * count)


async def test_timers_that_are_due_together(serve, server):
    engine = await serve(sleeper, worker={"interval": "100ms"})
    await asyncio.gather(*(engine.start(sleeper) for _ in range(CROWD)))
    await all_become(engine, "suspended", CROWD)
    with in_short_scripts(server):
        advance(engine, "1h")
        await all_become(engine, "completed", CROWD)


async def test_an_event_with_a_crowd_of_waiters_reaches_all_before_the_next(serve, server):
    engine = await serve(listener)
    await asyncio.gather(*(engine.start(listener) for _ in range(CROWD)))
    await all_become(engine, "suspended", CROWD)
    with in_short_scripts(server):
        assert await engine.publish_event("bell", "first") == CROWD
        assert await engine.publish_event("bell", "second", buffer=False) == 0
        await all_become(engine, "completed", CROWD)


@pytest.mark.parametrize("force", [False, True], ids=["gently", "by-force"])
async def test_a_parent_of_a_crowd_is_audited_cancelled_and_removed(serve, server, force):
    engine, count = await serve(parent, sleeper, worker={"interval": "100ms"}), sized(1_000, 10_000)
    run = await engine.start(parent, count)
    await all_become(engine, "suspended", count + 1)
    with in_short_scripts(server):
        assert await audit(engine) == []
        await engine.cancel(run.id, force=force)
        await all_become(engine, "cancelled", count + 1)
        advance(engine, "8d")
        await eventually(lambda: not server.call("KEYS", "*:names"), sized(50, 400))
