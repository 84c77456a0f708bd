"""Workers that block, freeze, crash or have the wrong time."""

import asyncio
import os
import signal
import time
from contextlib import suppress
from datetime import timedelta

import pytest

import rdurable
from tests.processes import note, notes, worker_process
from tests.support import eventually, homes, name_in, set_clock


async def block_the_loop(path):
    note(path, os.getpid())
    time.sleep(3)


@rdurable.workflow
async def blocking(ctx, path: str):
    await ctx.step("hog", block_the_loop, path)


async def until_told(path):
    note(path, f"began {os.getpid()}")
    await eventually(lambda: f"go {os.getpid()}" in notes(path), 60)
    return os.getpid()


@rdurable.workflow
async def contested(ctx, path: str):
    pid = await ctx.step("work", until_told, path)
    await ctx.step("then", note, path, f"then {pid}")
    return pid


async def die_while_poisoned(path):
    if notes(path).count("died") < notes(path).count("dose"):
        note(path, "died")
        os._exit(1)


@rdurable.workflow
async def poison(ctx, path: str):
    await ctx.step("die", die_while_poisoned, path)
    return "cured"


@rdurable.workflow
async def healthy(ctx):
    await ctx.step("work", asyncio.sleep, 0.01)
    return "fine"


async def test_a_step_that_blocks_the_loop_for_three_leases_runs_once(serve, resources, tmp_path, caplog):
    engine, path = await serve(blocking, lease="1s"), str(tmp_path / "notes")
    rival = await resources.enter_async_context(worker_process(engine, __name__, lease="1s"))
    for each in homes(engine):
        await each.steer.call("retire", await worker_id(engine, rival.pid))  # it only reaps
    run = await engine.start(blocking, path)
    await run.result()
    assert notes(path) == [str(os.getpid())]
    assert (await run.info()).passes == 1
    assert any("hog" in line and "blocking the worker's event loop" in line for line in caplog.messages)


async def worker_id(engine, pid):
    return next((worker.id for worker in (await engine.stats()).workers if f":{pid}:" in worker.id), None)


@pytest.mark.parametrize("how", ["frozen", "cut-off"])
async def test_a_worker_that_outlived_its_lease_writes_nothing(
    proxy, serve, connect, resources, tmp_path, how
):
    engine, path = connect(), str(tmp_path / "notes")
    old = await resources.enter_async_context(worker_process(engine, __name__, url=proxy.url, lease="1s"))
    run = await engine.start(contested, path, run_id=name_in(0, "r"))  # stats give the worker's id there
    await eventually(run.journal)
    old_id = (await run.info()).worker

    async def take_over():
        note(path, f"go {old.pid}")
        await serve(contested, lease="2s")
        await eventually(lambda: f"began {os.getpid()}" in notes(path))

    if how == "frozen":
        old.send_signal(signal.SIGSTOP)
        await take_over()
        old.send_signal(signal.SIGCONT)
    else:  # its result is held up on the way, and so is certain to reach Redis after the takeover
        with proxy.stalled():
            arrived = proxy.drop_reply(b'"COMPLETED"')
            await take_over()
        await eventually(arrived.is_set)

    async def rejoined():
        return await worker_id(engine, old.pid) not in (None, old_id)

    await eventually(rejoined)
    assert [entry.status for entry in await run.journal()] == ["RUNNING"]
    note(path, f"go {os.getpid()}")
    assert await run.result() == os.getpid()
    assert [line for line in notes(path) if line.startswith("then")] == [f"then {os.getpid()}"]
    assert (await run.info()).passes == 2  # the new owner was not disturbed either


@pytest.mark.timeout(180)
async def test_a_run_that_kills_its_workers_fails_alone_and_retry_resets_its_count(connect, tmp_path):
    engine, path = connect(), str(tmp_path / "notes")
    note(path, "dose\n" * 3)

    async def supervised(outcomes):
        outcomes = asyncio.gather(*outcomes, return_exceptions=True)
        while not outcomes.done():
            # A worker can die before it has said that it joined.
            with suppress(AssertionError):
                async with worker_process(engine, __name__, lease="300ms", max_crashes=2) as process:
                    death = asyncio.create_task(process.wait())
                    await asyncio.wait([outcomes, death], return_when=asyncio.FIRST_COMPLETED)
                    death.cancel()
        return outcomes.result()

    runs = [await engine.start(healthy) for _ in range(10)]
    bad = await engine.start(poison, path)
    runs += [await engine.start(healthy) for _ in range(10)]
    failure, *others = await supervised(run.result() for run in [bad, *runs])
    assert others == ["fine"] * 20
    assert "2 times" in failure.message and "max_crashes" in failure.message
    assert "GIL" in failure.message and 'executor="process"' in failure.message
    assert notes(path).count("died") == 2

    await engine.retry(bad.id)
    assert await supervised([bad.result()]) == ["cured"]
    assert notes(path).count("died") == 3


@pytest.mark.parametrize("hours", [-1, 1])
async def test_a_worker_whose_clock_is_an_hour_off_keeps_time(serve, server, namespace, monkeypatch, hours):
    @rdurable.workflow
    async def timed(ctx):
        began = ctx.now()
        await ctx.sleep("200ms")
        await ctx.sleep_until(ctx.now() + timedelta(milliseconds=200))
        await ctx.wait_for_signal("never", timeout="200ms", default=None)
        return (ctx.now() - began).total_seconds(), await ctx.wait_for_signal("early", timeout="30m")

    # The offset sets Redis's timers apart from `datetime.now`, and the patch its leases from `time.time`.
    with server.client() as client:
        set_clock(client, namespace, -hours * 3_600_000)
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + hours * 3600)
    for _ in range(2):
        engine = await serve(timed, lease="2s")
    await engine.signal("early", "kept", ttl="30m")
    began = time.monotonic()
    run = await engine.start(timed, delay="100ms", budget=rdurable.Budget(wall="30m"))
    seconds, value = await run.result()
    assert 0.59 <= seconds <= time.monotonic() - began
    assert (value, (await run.info()).passes) == ("kept", 1)
    assert len((await engine.stats()).workers) == 2
