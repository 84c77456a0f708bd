"""Requests and `if_exists` when a worker dies, when values are large, and beside the last release."""

import asyncio
import os

import pytest

import rdurable
from tests.compose.kit import Gate, failure, skip, stamped_format, stored, suspended
from tests.compose.test_requests import calling, tally
from tests.faults.test_rolling_upgrade import relay
from tests.released import released_client, released_worker
from tests.support import eventually, reaches

FULL_SIZE = os.environ.get("FULL_SIZE") == "1"
RELEASED = "tests.faults.test_rolling_upgrade"  # its `relay` ends with a signal


@pytest.fixture
def keep_warm():
    return "60s"


async def test_a_request_that_a_stopped_worker_had_taken_is_answered_by_the_next(connect, serve):
    gate = Gate()

    @rdurable.workflow
    async def slow(ctx):
        request = await ctx.on_request("add")
        await request.reply(await ctx.step(gate.hold, request.value))

    engine = connect(slow)
    async with engine.worker(drain_timeout=0):
        call = await calling(engine, (await engine.start(slow)).id, "kept")
        await gate.reached()
    gate.open()
    await serve(slow)
    assert await asyncio.wait_for(call, 20) == "kept"


@pytest.mark.parametrize(("count", "size"), [(24, 600_000), (1500, 1)][: 2 if FULL_SIZE else 1])
async def test_more_unanswered_requests_than_one_script_returns_keep_their_order(serve, count, size):
    @rdurable.workflow
    async def hoarder(ctx):
        if ctx.generation == 1:
            for _ in range(count):
                await ctx.on_request("add")
            await ctx.continue_as_new()
        for place in range(count + 1):
            await (await ctx.on_request("add")).reply(place)

    engine = await serve(hoarder, worker={"interval": "20ms"})
    run = await engine.start(hoarder, delay="1h")
    calls = [asyncio.create_task(engine.request(run.id, "add", "x" * size)) for _ in range(count + 1)]
    await eventually(lambda: stored(engine).get(f"callers:{run.id}") == count + 1)
    skip(engine, "1h")
    assert await asyncio.gather(*calls) == list(range(count + 1))


async def test_a_step_cannot_answer(serve):
    @rdurable.workflow
    async def nested(ctx):
        request = await ctx.on_request("add")

        async def answer():
            await request.reply(1)

        await ctx.step(answer, retries=0)

    engine = await serve(nested)
    run = await engine.start(nested)
    with pytest.raises(rdurable.RunClosedError):
        await engine.request(run.id, "add")
    assert "NestedStepError" in (await failure(run)).message


async def test_a_request_cannot_be_answered_by_hand(serve):
    engine = await serve(tally)
    run = await suspended(engine, tally)
    with pytest.raises(rdurable.WaitNotFoundError):
        await engine.answer(run.id, 1)
    assert await engine.request(run.id, "add", 2) == [2]


async def test_a_released_worker_goes_on_until_a_request_and_then_hands_over(connect, serve):
    engine = connect()
    async with released_worker(engine, RELEASED, lease="1s"):
        run = await engine.start("relay", "a", run_id="r", if_exists="error")
        assert not (await engine.start("relay", "b", run_id="r", if_exists="replace_ended")).created
        await reaches(run, "suspended", "signal")
        assert stamped_format(engine) == 1
        call = await calling(engine, "r", 1)
        assert stamped_format(engine) == 2
        await engine.signal("r", "!")
        await serve(relay, worker={"interval": "20ms"})
        with pytest.raises(rdurable.RunClosedError):  # the released worker would have told no caller
            await asyncio.wait_for(call, 20)
    assert await run.result() == "aa!"


async def test_a_released_client_refuses_a_namespace_with_a_replaced_run(serve):
    engine = await serve(relay)
    for text in "ab":
        await engine.signal("r", "!")
        assert await engine.run(relay, text, run_id="r", if_exists="replace_ended") == text * 2 + "!"
    code = """
        try:
            await engine.handle("r").result()
        except rdurable.StoreFormatError:
            print("refused")
    """
    assert await released_client(engine, code) == "refused"
