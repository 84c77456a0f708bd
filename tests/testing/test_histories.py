"""`testing.replay`, on histories that have been through a file."""

import asyncio
import json
from contextlib import suppress

import pytest

import rdurable
from rdurable.testing import replay
from tests.support import internals

ran = []


def work(value):
    ran.append(value)
    if value == "bad":
        raise ValueError("declined")
    return value


@rdurable.workflow
async def kid(ctx, value):
    return value


@rdurable.workflow
async def flow(ctx, ending: str):
    hook = await ctx.webhook()
    ctx.on_rollback(work, "undo")
    racers = [asyncio.create_task(each) for each in (hook.wait(), ctx.sleep("1h"), ctx.sleep("2h"))]
    await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
    for racer in racers:
        racer.cancel()
    with suppress(rdurable.StepError):
        await ctx.step(work, "bad", retries=1)
    with suppress(TimeoutError):
        async with asyncio.timeout(60):
            await ctx.wait_for_event("never")
    values = await asyncio.gather(ctx.child(kid, hook.url), ctx.map(work, "ab"), ctx.patched("p"))
    match ending:
        case "raises":
            raise KeyError("oops")
        case "step fails":
            await ctx.step(work, "bad")
        case "waits" | "cancelled" | "forced":
            try:
                await ctx.wait_for_signal("never")
            finally:
                await ctx.step(work, "clean up")
    return [*values, ctx.random(), str(ctx.uuid4()), ctx.now()]


async def saved(durable, workflow, input, then=None):
    run = await durable.start(workflow, input, run_id="r")
    await durable.advance("1d")
    if then:
        await then
        await durable.settle()
    return json.loads(json.dumps(await run.export()))


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("returns", "completed"),
        ("raises", "failed"),
        ("step fails", "failed"),
        ("waits", "suspended"),
        ("cancelled", "cancelled"),
        ("forced", "cancelled"),
    ],
)
async def test_unchanged_code_passes_and_runs_no_step(durable, ending, status):
    cancel = durable.cancel("r", force=ending == "forced") if status == "cancelled" else None
    history = await saved(durable, flow, ending, cancel)
    assert history["run"]["status"] == status
    ran.clear()
    replay(flow, history)
    assert ran == []


@rdurable.workflow
async def double(ctx, number: int):
    return 2 * await ctx.step("work", work, number)


async def test_a_break_raises_with_its_cause_and_a_survivable_change_warns(durable):
    @rdurable.workflow
    async def raises(ctx, number: int):
        return len(await ctx.step("work", work, number))

    @rdurable.workflow
    async def triple(ctx, number: int):
        return 3 * await ctx.step("work", work, number)

    @rdurable.workflow
    async def longer(ctx, number: int):
        await ctx.step("work", work, number)
        await ctx.sleep("1d")

    history = await saved(durable, double, 4)
    line = raises.fn.__code__.co_firstlineno + 2
    with pytest.raises(rdurable.ReplayMismatchError, match=rf"^run r .*TypeError.*\.py:{line}\)\n") as caught:
        replay(raises, history)
    assert isinstance(caught.value.__cause__, TypeError)
    with pytest.warns(UserWarning, match="it gave 8, but would now give 12"):
        replay(triple, history)
    with pytest.warns(UserWarning, match='had completed here, but would now go on to "sleep#1"'):
        replay(longer, history)


async def test_a_run_that_failed_on_its_input_replays_the_same(durable):
    await durable.register(double)
    async with rdurable.Engine(
        internals(durable).settings.url, namespace=internals(durable).settings.namespace
    ) as sender:
        await sender.start("double", "four", run_id="r")
    await durable.settle()
    history = await durable.handle("r").export()
    assert history["run"]["status"] == "failed"
    replay(double, history)


def test_what_is_no_history_is_refused():
    with pytest.raises(TypeError, match=r"json\.loads"):
        replay(double, '{"format": 1}')
    with pytest.raises(ValueError, match="format 99"):
        replay(double, {"format": 99, "run": {}, "input": None, "journal": []})
    with pytest.raises(TypeError, match=r"@rdurable\.workflow"):
        replay(work, {})
