"""Clients that fork, or give up waiting."""

import asyncio
import gc
import subprocess
import sys

import pytest

import rdurable
from tests.support import eventually, internals, reaches

FORKER = """
import asyncio, os, sys, rdurable

engine = rdurable.Engine(sys.argv[1], namespace=sys.argv[2])
loop = asyncio.new_event_loop()
engine.sync.signal("s", "blocking")
loop.run_until_complete(engine.signal("s", "async"))


def send(who):
    for n in range(20):
        engine.sync.signal("s", f"{who} {n}")
    assert engine.sync.run("nap", "1ms") == "rested"


async def send_async(who):
    async with engine:
        await engine.signal("s", f"{who} async")


children = []
for who in "abc":
    if not (pid := os.fork()):
        send(who)
        asyncio.run(send_async(who))
        sys.exit()
    children.append(pid)
send("parent")
assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
loop.run_until_complete(send_async("parent"))
engine.sync.signal("s", None)
"""


async def test_a_client_that_forks_after_use_works_on_both_sides(serve, redis_url, namespace, effects):
    engine = await serve(*effects.workflows)
    # From 3.12 Python warns of any fork beside a thread, and the blocking API has one.
    command = [sys.executable, "-Wignore:This process:DeprecationWarning", "-c", FORKER, redis_url, namespace]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=50)
    assert (done.returncode, done.stderr) == (0, "")
    values = await engine.run("sum", run_id="s")
    assert values[:2] == ["blocking", "async"]
    for who in ("a", "b", "c", "parent"):
        sent = [f"{who} {n}" for n in [*range(20), "async"]]
        assert [value for value in values if value.startswith(f"{who} ")] == sent


async def test_a_thousand_cancelled_waits_leave_nothing_behind(serve, server, effects):
    engine = await serve(*effects.workflows)
    await engine.run("nap", "1ms")
    run = await engine.start("relay", run_id="r")
    await reaches(run, "suspended")
    await asyncio.gather(run.result(timeout="1ms"), return_exceptions=True)

    def connections():
        return server.call("INFO", "clients")["connected_clients"]

    baseline, tasks = connections(), len(asyncio.all_tasks())
    for turns in range(10):  # each round is cancelled at another point of its request
        waits = [asyncio.create_task(run.result()) for _ in range(100)]
        for _ in range(turns * 2):
            await asyncio.sleep(0)
        for wait in waits:
            wait.cancel()
        await asyncio.wait(waits)
        assert all(wait.cancelled() for wait in waits)
    await eventually(lambda: connections() <= baseline + 1)  # the lease's may have come since
    assert len(asyncio.all_tasks()) <= tasks
    assert not internals(engine).awaited()
    await engine.signal("r", 1)
    assert await run.result() == 1


async def test_closing_an_engine_and_its_worker_closes_every_connection(connect, server, effects):
    async with connect(*effects.workflows) as engine, engine.worker():
        await (await engine.start("nap", "1ms")).result()
        await engine.stats()
    await eventually(lambda: server.call("INFO", "clients")["connected_clients"] == 1)


@pytest.mark.parametrize("blocking", [False, True])
async def test_an_engine_that_is_dropped_unclosed_gives_up_its_connections(server, caplog, blocking):
    def connections():
        gc.collect()
        return server.call("INFO", "clients")["connected_clients"]

    async def use():
        engine = rdurable.Engine(server.url)
        with pytest.raises(TimeoutError):
            if blocking:
                engine.sync.start("unserved").result(timeout="1ms")
            else:
                await (await engine.start("unserved")).result(timeout="1ms")

    baseline = connections()
    for _ in range(3):
        await use()
    await eventually(lambda: connections() <= baseline, timeout=5)
    assert [record.message for record in caplog.records] == []
