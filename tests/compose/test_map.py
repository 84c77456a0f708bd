import asyncio

import pytest

import rdurable
from tests.compose.kit import Gate, cancellation, children, echo, gated, same, skip, suspended
from tests.support import reaches, statuses


async def invert(number: int) -> float:
    return 1 / number


@rdurable.workflow
async def inverse(ctx, number: int) -> float:
    return 1 / number


@rdurable.workflow
async def fan_out(ctx, options):
    try:
        return await ctx.map(gated, [None] * options.pop("count"), **options)
    except rdurable.MapError as error:
        return {"failed": list(error.failures), "results": error.results}


async def test_results_are_in_input_order_whatever_order_they_came_in(serve):
    engine = await serve(fan_out, gated)
    run = await suspended(engine, fan_out, {"count": 3}, "waiting for 3 children")
    in_input_order = await children(engine, run, 3)
    for index, child in reversed(list(enumerate(in_input_order))):
        await engine.signal(child.id, index)
        await child.result()
    assert await run.result() == [0, 1, 2]
    assert (await run.info()).passes <= 2


async def test_a_function_is_mapped_as_steps_with_their_options(serve):
    def flaky(number):
        if rdurable.current_step().attempt == 1:
            raise ConnectionError
        return number * 2

    @rdurable.workflow
    async def flow(ctx):
        nothing = [await ctx.map(same, []), await ctx.map(echo, [])]
        return nothing, await ctx.map(flaky, iter([1, 2]), retries=1, backoff="1ms", name="double")

    engine = await serve(flow)
    run = await engine.start(flow)
    assert await run.result() == [[[], []], [2, 4]]
    assert await statuses(run) == {"double[0]": "COMPLETED", "double[1]": "COMPLETED"}
    assert (await engine.list_runs(parent=run.id)).runs == []


@pytest.mark.parametrize("target", [invert, inverse], ids=["steps", "children"])
async def test_failures_are_collected_beside_the_results(serve, target):
    @rdurable.workflow
    async def flow(ctx):
        with pytest.raises(rdurable.MapError, match="2 of 4 items failed") as caught:
            await ctx.map(target, [1, 0, 4, 0])
        await ctx.sleep("1ms")
        failures = [[i, type(each).__name__, each.error_type] for i, each in caught.value.failures.items()]
        return failures, caught.value.results

    kind = "StepError" if target is invert else "ChildError"
    assert await (await serve(flow, inverse)).run(flow) == [
        [[1, kind, "ZeroDivisionError"], [3, kind, "ZeroDivisionError"]],
        [1.0, None, 0.25, None],
    ]


@pytest.mark.parametrize("concurrency", [None, 2])
async def test_fail_fast_cancels_the_rest_and_starts_no_more(serve, concurrency):
    engine = await serve(fan_out, gated)
    run = await engine.start(fan_out, {"count": 3, "fail_fast": True, "concurrency": concurrency})
    first, second, *rest = await children(engine, run, concurrency or 3)
    await engine.cancel(second.id)
    assert await run.result() == {"failed": [1], "results": [None] * 3}
    for child in (first, *rest):
        await cancellation(child)
    assert len((await engine.list_runs(parent=run.id)).runs) == (concurrency or 3)


async def test_a_timeout_is_the_failure_of_its_item(serve):
    engine = await serve(fan_out, gated)
    run = await engine.start(fan_out, {"count": 2, "timeout": "1h"})
    first, _ = await children(engine, run, 2)
    await engine.signal(first.id, "in time")
    await first.result()
    skip(engine, "1h")
    assert await run.result() == {"failed": [1], "results": ["in time", None]}


async def test_concurrency_is_a_sliding_window_of_children(serve):
    engine = await serve(fan_out, gated)
    run = await engine.start(fan_out, {"count": 4, "concurrency": 2})
    for done in range(2):
        slow, other = await children(engine, run, 2)
        assert len((await engine.list_runs(parent=run.id)).runs) == 2 + done
        await engine.signal(other.id, done + 1)
        await other.result()
    for child, value in zip(await children(engine, run, 2), (0, 3), strict=True):
        await engine.signal(child.id, value)
    assert await run.result() == [0, 1, 2, 3]
    assert await slow.result() == 0


async def test_concurrency_bounds_steps(serve):
    gate = Gate()

    @rdurable.workflow
    async def flow(ctx):
        return await ctx.map(gate.hold, range(7), concurrency=3)

    run = await (await serve(flow)).start(flow)
    await reaches(run, "running", "3 steps")
    assert gate.entered == [0, 1, 2]
    gate.open()
    assert await run.result() == sorted(gate.entered) == list(range(7))


async def test_cancelling_the_parent_cancels_every_item(serve):
    engine = await serve(fan_out, gated)
    run = await engine.start(fan_out, {"count": 120})
    await reaches(run, "suspended", "waiting for 120 children")
    await engine.cancel(run.id)
    await cancellation(run)
    await children(engine, run, 120, "cancelled")


async def test_each_result_is_limited_in_size_on_its_own(serve):
    @rdurable.workflow
    async def flow(ctx):
        results = await asyncio.gather(ctx.map(echo, ["x" * 900] * 5), ctx.map(same, ["x" * 900] * 5))
        return [sum(map(len, each)) for each in results]

    assert await (await serve(flow, echo, max_payload_bytes=1000)).run(flow) == [4500, 4500]


async def test_bad_arguments_are_explained(serve):
    @rdurable.workflow
    async def flow(ctx):
        with pytest.raises(TypeError, match="sorted"):
            await ctx.map(same, {1, 2})
        with pytest.raises(ValueError, match="concurrency"):
            await ctx.map(same, [1], concurrency=0)
        with pytest.raises(TypeError, match="retrys"):
            await ctx.map(same, [1], retrys=1)
        with pytest.raises(TypeError, match="retries"):
            await ctx.map(echo, [1], retries=1)

    run = await (await serve(flow, echo)).start(flow)
    await run.result()
    assert await run.journal() == []


@pytest.mark.parametrize(("count", "keep_warm"), [(100, 0), (1000, "60s"), (1000, 0)])
async def test_a_parent_is_not_replayed_for_each_child_or_step(connect, serve, count):
    @rdurable.workflow
    async def flow(ctx):
        return sum(await ctx.map(echo, range(count))) + sum(await ctx.map(same, range(count)))

    # With the children's worker joining late, a parent that can be parked is.
    run = await suspended(await serve(flow), flow, summary=f"waiting for {count:,} children")
    await serve(echo)
    assert await run.result() == count * (count - 1)
    assert (await run.info()).passes <= 2
    assert len(await run.journal()) == 2 * count
