"""Async generators that the body leaves unfinished, and libraries that build on asyncio."""

import asyncio
import gc

import anyio
import pytest

import rdurable
from rdurable.testing import replay
from tests.compose.kit import Service, failure, suspended
from tests.released import released_worker
from tests.runtime.trials import echo, error, value
from tests.support import reaches, statuses


async def pages(ctx, close):
    try:
        for number in range(9):
            yield await ctx.step(echo, number)
    finally:
        await ctx.step(close, "closed")


@pytest.mark.parametrize("then", ["go on", "return", "raise", "continue", "cycle"])
async def test_the_clean_up_after_a_break_runs_once(serve, then):
    service = Service()

    @rdurable.workflow
    async def flow(ctx):
        if ctx.generation > 1:
            return
        if then == "cycle":
            cycle = [pages(ctx, service.call)]
            cycle.append(cycle)
            await anext(cycle[0])
            del cycle
            gc.collect(1)
            await ctx.sleep("1ms")
            assert ctx.is_replaying or not service.keys  # not at the collector's whim
            return
        async for _ in pages(ctx, service.call):
            if then == "raise":
                raise ValueError
            break
        if then == "go on":
            await ctx.sleep("20ms")
            await ctx.step(echo)
        elif then == "continue":
            await ctx.continue_as_new()

    run = await (await serve(flow)).start(flow, run_id="r")
    await (failure(run) if then == "raise" else run.result("20s"))
    assert service.keys == ["r:finally#1/call#1"]
    replay(flow, await run.export())


async def test_a_clean_up_that_waits_is_replayed_and_a_retry_does_it_again(serve):
    service, bugs = Service(), ["bug"]

    @rdurable.workflow
    async def flow(ctx):
        async def numbers():
            try:
                yield await ctx.step(echo)
            finally:
                await ctx.sleep("1ms")
                await ctx.step("close", service.call)

        async for _ in numbers():
            if bugs:
                raise ValueError
            break

    engine = await serve(flow)
    run = await engine.start(flow, run_id="r")
    assert (await failure(run)).error_type == "ValueError"
    bugs.clear()
    await engine.retry("r")
    await run.result("20s")
    assert service.keys == ["r:close", "r~1.1:close"]


@rdurable.workflow
async def reader(ctx):
    results = []
    for turn in ("first", "second", "third"):
        async for _ in pages(ctx, echo):
            break
        results.append(await ctx.step(echo, turn))
        await ctx.wait_for_signal(turn)
    return results


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_a_run_passes_between_this_release_and_the_last(connect):
    engine, parked = connect(reader, keep_warm="0s"), {"keep_warm": "0s"}
    async with released_worker(engine, __name__, **parked):
        run = await suspended(engine, reader, summary="first")
    async with engine.worker():
        await engine.signal("first")
        await reaches(run, "suspended", "second")
    async with released_worker(engine, __name__, **parked):
        await engine.signal("second")
        await engine.signal("third")
        assert await run.result("20s") == ["first", "second", "third"]
    assert {name for name in await statuses(run) if "finally" in name} == {"finally#2", "finally#2/echo#1"}
    replay(reader, await run.export())


async def test_anyio_task_groups_and_cancel_scopes_work(serve):
    async def body(ctx):
        results = []

        async def work(number):
            results.append(await ctx.step(echo, number))

        async def for_ever():
            try:
                await ctx.wait_for_signal("never")
            finally:
                with anyio.CancelScope(shield=True):
                    await work("stopped")

        async with anyio.create_task_group() as group:
            for number in range(3):
                group.start_soon(work, number)
        async with anyio.create_task_group() as group:
            group.start_soon(for_ever)
            await anyio.sleep(0.001)
            group.cancel_scope.cancel()
        with anyio.move_on_after(0.001) as scope:
            await ctx.wait_for_signal("never")
        return sorted(results[:3]), results[3:], scope.cancelled_caught

    assert await value(serve, body) == ([0, 1, 2], ["stopped"], True)


async def test_only_real_io_is_refused(serve):
    async def body(ctx):
        loop, heard = asyncio.get_running_loop(), []
        loop.set_exception_handler(lambda _, context: heard.append(context["message"]))
        loop.call_exception_handler({"message": "hello"})
        assert heard == ["hello"]
        await asyncio.to_thread(print)

    refusal = await error(serve, body)
    assert isinstance(refusal, rdurable.OutsideStepError)
    assert "loop.run_in_executor" in str(refusal)
