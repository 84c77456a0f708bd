"""What docs/upgrading.md promises, with runs that the first release began."""

import asyncio
import os
import sys
from collections import Counter
from contextlib import asynccontextmanager, suppress

import pytest
import redis

import rdurable
from tests.released import _start, released_client
from tests.support import eventually, internals, reaches


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
def stored_format(redis_url, namespace):
    with redis.Redis.from_url(redis_url) as client:
        yield lambda: int(client.hget(f"rd:{{{namespace}}}:meta", "format"))


async def effect(folder):
    with open(f"{folder}/effects", "a") as file:
        print(rdurable.current_step().idempotency_key, file=file)


async def held(folder):
    await effect(folder)
    while not os.path.exists(f"{folder}/open"):
        await asyncio.sleep(0.01)


@rdurable.workflow
async def order(ctx, folder):
    await ctx.step("charge", effect, folder)
    if ctx.run_id == "busy":
        await ctx.step("pack", held, folder)
    courier = await ctx.wait_for_signal(ctx.run_id)
    await ctx.step("ship", effect, folder)
    return courier


@asynccontextmanager
async def old_worker(engine, **settings):
    """As its program's main job, so that it drains on SIGTERM and exits on an error."""
    process = await _start(engine, __name__, "await engine.worker().run()", settings)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


def effects(folder):
    return Counter((folder / "effects").read_text().split())


async def leave_in_flight(engine, folder):
    """One run that waits for a signal, and one in the middle of a step."""
    runs = [await engine.start("order", str(folder), run_id=id) for id in ("waiting", "busy")]
    await reaches(runs[0], "suspended")
    await eventually(lambda: effects(folder)["busy:pack"])
    return runs


async def finish(engine, runs):
    for run in runs:
        await engine.signal(run.id, "DHL")
        assert await run.result("20s") == "DHL"


ONCE_EACH = Counter(["waiting:charge", "waiting:ship", "busy:charge", "busy:pack", "busy:ship"])


async def test_the_steps_repeat_nothing_and_leave_a_way_back(connect, stored_format, tmp_path):
    engine = connect(order)

    async def command(*arguments):
        settings = internals(engine).settings
        where = ("--url", settings.url, "--namespace", settings.namespace)
        process = await asyncio.create_subprocess_exec(sys.executable, "-m", "rdurable", *arguments, *where)
        assert await process.wait() == 0

    async with old_worker(engine) as old:
        waiting, busy = await leave_in_flight(engine, tmp_path)
        await command("check", __name__, "--replay")
        async with engine.worker():
            old.terminate()
            (tmp_path / "open").touch()
            await old.wait()
            await finish(engine, [busy])
            await reaches(await engine.start(order, str(tmp_path), run_id="new"), "suspended")
    assert stored_format() == 1
    async with old_worker(engine):
        await finish(engine, [waiting, engine.handle("new")])
    assert effects(tmp_path) == ONCE_EACH + Counter(["new:charge", "new:ship"])


async def test_format_2_stops_old_processes_and_their_runs_go_on(connect, stored_format, tmp_path, capfd):
    engine = connect(order, lease="1s")
    async with old_worker(engine, lease="1s") as old:
        runs = await leave_in_flight(engine, tmp_path)
        await engine.start("other", metadata={"tenant": "acme"})
        assert stored_format() == 2
        assert await asyncio.wait_for(old.wait(), 20) != 0
        assert "StoreFormatError" in capfd.readouterr().err
    code = """
        try:
            await engine.signal("waiting", "from an old client")
        except rdurable.StoreFormatError:
            print("refused")
    """
    assert await released_client(engine, code) == "refused"
    (tmp_path / "open").touch()
    async with engine.worker():
        await finish(engine, runs)
    assert effects(tmp_path) == ONCE_EACH + Counter(["busy:pack"])
