"""A workflow that goes wrong fails alone, and the worker goes on."""

import asyncio
import sys

import pytest

import rdurable
from tests.runtime.trials import echo
from tests.support import reaches, statuses


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


async def throw(exc):
    raise exc


async def recurse(ctx):
    await recurse(ctx)


async def await_a_cancelled_task(ctx):
    task = asyncio.create_task(ctx.sleep("1h"))
    task.cancel()
    await task


async def cancel_itself(ctx):
    asyncio.current_task().cancel()
    await ctx.sleep("1h")


async def exit_in_a_task(ctx):
    await asyncio.create_task(throw(SystemExit(1)))


async def fail_in_a_group(ctx):
    async with asyncio.TaskGroup() as group:
        group.create_task(throw(KeyError()))


async def spin(ctx):
    while True:
        await asyncio.sleep(0)


async def stop_the_loop(ctx):
    asyncio.get_running_loop().stop()


BROKEN = [
    (lambda ctx: sys.exit(1), "SystemExit"),
    (lambda ctx: throw(KeyboardInterrupt()), "KeyboardInterrupt"),
    (lambda ctx: throw(GeneratorExit()), "GeneratorExit"),
    (lambda ctx: throw(MemoryError()), "MemoryError"),
    (lambda ctx: throw(Unprintable()), "Unprintable"),
    (lambda ctx: throw(ValueError("nul\0 lone\ud800" * 10**5)), "ValueError"),
    (lambda ctx: next(iter([])), "RuntimeError"),
    (recurse, "RecursionError"),
    (await_a_cancelled_task, "CancelledError"),
    (cancel_itself, "CancelledError"),
    (exit_in_a_task, "SystemExit"),
    (fail_in_a_group, "ExceptionGroup"),
    (spin, "LimitExceededError"),
    (stop_the_loop, "OutsideStepError"),
    (lambda ctx: echo(ctx), "SerializationError"),
]


async def test_a_failing_workflow_never_takes_down_the_worker(serve, monkeypatch):
    monkeypatch.setattr("rdurable.runtime.loop._MAX_CALLBACKS", 1000)

    @rdurable.workflow
    async def broken(ctx, number):
        await ctx.step(echo)
        return await BROKEN[number][0](ctx)

    @rdurable.workflow
    async def healthy(ctx):
        return await ctx.wait_for_signal("go")

    engine = await serve(broken, healthy)
    bystander = await engine.start(healthy)
    runs = (engine.run(broken, number) for number in range(len(BROKEN)))
    failures = await asyncio.wait_for(asyncio.gather(*runs, return_exceptions=True), 20)
    assert [failure.error_type for failure in failures] == [kind for _, kind in BROKEN]
    await engine.signal("go", "unharmed")
    assert await bystander.result() == "unharmed"


async def test_a_future_of_the_workers_loop_cannot_be_awaited_in_a_body(serve):
    foreign = asyncio.get_running_loop().create_future()

    @rdurable.workflow
    async def flow(ctx):
        await foreign

    with pytest.raises(rdurable.RunFailedError, match="different loop"):
        await (await serve(flow)).run(flow)


async def test_a_step_that_cancels_its_own_task_fails_once(serve):
    calls = []

    async def give_up():
        calls.append(1)
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        await asyncio.Event().wait()

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(give_up)

    with pytest.raises(rdurable.RunFailedError, match=r"StepError.*CancelledError"):
        await (await serve(flow, max_passes=5)).run(flow)
    assert calls == [1]


@pytest.mark.parametrize("keep_warm", [0])
async def test_max_passes_fails_a_run_without_its_clean_up(serve):
    passes = []

    @rdurable.workflow
    async def flow(ctx):
        passes.append(1)
        try:
            while True:
                await ctx.wait_for_signal("go")
        finally:
            await ctx.step("clean up", echo)

    engine = await serve(flow, max_passes=3)
    run = await engine.start(flow)
    for _ in range(3):
        await reaches(run, "suspended")
        await engine.signal("go")
    with pytest.raises(rdurable.RunFailedError, match=r"max_passes.*continue_as_new"):
        await run.result()
    assert len(passes) == 3
    assert "clean up" not in await statuses(run)
    assert (await engine.stats()).buffered_tokens == 1


async def test_max_journal_entries_fails_a_run_that_would_catch_it(serve):
    @rdurable.workflow
    async def flow(ctx):
        while True:
            try:
                await ctx.step(echo)
            except Exception:
                pass

    run = await (await serve(flow, max_journal_entries=5)).start(flow)
    with pytest.raises(rdurable.RunFailedError, match="max_journal_entries"):
        await run.result()
    assert len(await run.journal()) == 5
