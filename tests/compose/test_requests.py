"""Calling a live run and getting its reply."""

import asyncio
from datetime import date

import pytest
from pydantic import BaseModel

import rdurable
from rdurable import RequestFailedError, RunClosedError
from tests.compose.kit import Gate, Service, failure, gated, skip, stored, suspended
from tests.support import eventually, internals, reaches, statuses

QUICK = {"interval": "20ms"}
both_ways = pytest.mark.parametrize("keep_warm", ["60s", 0], ids=["warm", "parked"])


@pytest.fixture
def keep_warm():
    return 0


class Basket(BaseModel):
    items: int
    due: date


@rdurable.workflow
async def tally(ctx, taken=None):
    """Replies with all that it has taken."""
    taken = list(taken or [])
    while True:
        request = await ctx.on_request("add")
        if request.value == "refuse":
            await request.fail("sold out")
        elif request.value == "end":
            return taken
        else:
            taken.append(request.value)
            await request.reply(taken)


@rdurable.workflow
async def caller(ctx, job):
    try:
        return await ctx.request(job.pop("run"), "add", job.pop("value"), **job)
    except rdurable.RDurableError as error:
        return type(error).__name__


async def sent(engine, run_id, value, **options):
    """Send a request and do not stay for the reply."""
    with pytest.raises(TimeoutError, match="not been withdrawn"):
        await engine.request(run_id, "add", value, timeout=0, **options)


async def calling(engine, run_id, value, **options):
    """A task that waits for a reply, once Redis has its request."""
    before = stored(engine).get(f"callers:{run_id}", 0)
    task = asyncio.create_task(engine.request(run_id, "add", value, **options))
    await eventually(lambda: stored(engine).get(f"callers:{run_id}", 0) > before)
    return task


@both_ways
async def test_a_typed_request_gets_a_typed_reply_and_no_hidden_run(serve):
    @rdurable.workflow
    async def shop(ctx):
        request = await ctx.on_request("quote", type=Basket, label="a customer")
        await request.reply(request.value.model_copy(update={"items": request.value.items * 2}))
        return request.name

    engine = await serve(shop)
    run = await suspended(engine, shop, summary="waiting for request quote")
    basket = Basket(items=2, due=date(2030, 1, 31))
    assert await engine.request(run.id, "quote", basket, type=Basket) == Basket(items=4, due=basket.due)
    assert await run.result() == "quote"
    assert await statuses(run) == {"request:quote#1": "COMPLETED", "request:quote#1:reply#1": "COMPLETED"}
    assert [key for key in stored(engine) if key.startswith("run:")] == [f"run:{run.id}"]


async def test_requests_are_buffered_in_order_and_a_timeout_withdraws_nothing(connect, serve):
    engine = connect()
    run = await engine.start(tally)
    for number in range(3):
        await sent(engine, run.id, number)
    await serve(tally)
    assert await asyncio.to_thread(engine.sync.request, run.id, "add", 3) == [0, 1, 2, 3]
    await asyncio.to_thread(engine.sync.close)


async def test_a_repeated_id_gets_the_first_reply_even_after_the_end(connect, serve):
    engine, other = connect(), connect()
    run = await engine.start(tally)
    await sent(engine, run.id, "a", id="click")
    again = await calling(other, run.id, "b", id="click")
    await serve(tally)
    assert await again == await engine.request(run.id, "add", "c", id="click") == ["a"]
    for _ in range(2):
        with pytest.raises(RequestFailedError, match="sold out") as caught:
            await engine.request(run.id, "add", "refuse", id="no")
        assert caught.value.reason == "sold out"
    with pytest.raises(RunClosedError, match="without replying"):
        await engine.request(run.id, "add", "end")
    assert await run.result() == await engine.request(run.id, "add", "d", id="click") == ["a"]
    with pytest.raises(RunClosedError, match="already ended"):
        await engine.request(run.id, "add", "e")
    with pytest.raises(rdurable.RunNotFoundError):
        await engine.request("nobody", "add")


async def test_replies_expire_and_a_removed_run_leaves_none(serve):
    engine = await serve(tally, dedupe_window="1d", worker=QUICK)
    run = await suspended(engine, tally, run_id="t")

    async def keeps(replies):
        await eventually(lambda: stored(engine)["data:t"] == 1 + replies)

    await engine.request("t", "add", 1)
    await keeps(0)
    await engine.pause("t")
    await sent(engine, "t", 2)
    await engine.resume("t")
    await engine.request("t", "add", 3, id="once")
    await keeps(2)
    skip(engine, "2h")
    await keeps(1)
    skip(engine, "1d")
    await keeps(0)
    assert await engine.request("t", "add", 4, id="once") == [1, 2, 3, 4]
    await engine.pause("t")
    for value in ("end", "never taken"):
        await sent(engine, "t", value)
    await engine.resume("t")
    await run.result()
    await engine.delete("t")
    assert [key for key in stored(engine) if key.endswith(":t") or key.startswith("signals:")] == []


@both_ways
async def test_a_value_of_the_wrong_type_fails_its_caller_and_the_wait_keeps_its_deadline(serve):
    @rdurable.workflow
    async def strict(ctx):
        request = await ctx.on_request("add", type=int)
        await request.reply(request.value + 1)
        return await ctx.on_request("add", type=int, timeout="1h", default="closed")

    engine = await serve(strict, worker=QUICK)
    run = await engine.start(strict)

    async def refused():
        with pytest.raises(RequestFailedError, match="bad payload"):
            await engine.request(run.id, "add", "seven")

    await refused()
    await refused()
    assert await engine.request(run.id, "add", 7) == 8
    await reaches(run, "suspended", "waiting for request add")
    skip(engine, "40m")
    await refused()
    skip(engine, "30m")
    assert await run.result("20s") == "closed"


@both_ways
async def test_unanswered_requests_return_to_the_buffer_at_continue_as_new(serve):
    @rdurable.workflow
    async def forgetful(ctx):
        requests = [await ctx.on_request("add") for _ in range(3)]
        if ctx.generation == 1:
            await requests[1].reply("first generation")
            await ctx.continue_as_new()
        for request in requests:
            await request.reply([each.value for each in requests])

    engine = await serve(forgetful)
    run = await engine.start(forgetful, delay="1h")
    calls = [await calling(engine, run.id, number) for number in range(4)]
    skip(engine, "1h")
    assert await asyncio.gather(*calls) == [[0, 2, 3], "first generation", [0, 2, 3], [0, 2, 3]]


async def test_a_wait_that_loses_a_race_gives_its_request_back(serve):
    @rdurable.workflow
    async def racing(ctx):
        first = asyncio.create_task(ctx.set_event("stage", 1))
        loser = asyncio.create_task(ctx.on_request("add"))
        await first
        loser.cancel()
        request = await ctx.on_request("add")
        await request.reply(request.value)

    engine = await serve(racing)
    run = await engine.start(racing, delay="1h")
    call = await calling(engine, run.id, "kept")
    skip(engine, "1h")
    assert await call == "kept"
    assert (await statuses(run))["request:add#1"] == "CANCELLED"


async def test_a_retried_run_replies_to_what_it_had_taken_and_a_first_reply_holds(serve):
    service = Service("price", "ship")

    @rdurable.workflow
    async def fragile(ctx):
        request = await ctx.on_request("add")
        await request.reply(await ctx.step("price", service.call, len(service.keys), retries=0))
        await ctx.step("ship", service.call, retries=0)

    engine = await serve(fragile)
    run = await engine.start(fragile)
    with pytest.raises(RunClosedError, match="failed"):
        await engine.request(run.id, "add", id="once")
    service.down.remove("price")
    await engine.retry(run.id)
    assert await engine.request(run.id, "add", id="once") == 1
    await failure(run)
    service.down.clear()
    await engine.retry(run.id, from_step="request:add#1")
    await run.result("20s")
    assert len(service.keys) == 5
    assert await engine.request(run.id, "add", id="once") == 1


@both_ways
async def test_a_workflow_sends_requests_too(serve):
    engine = await serve(tally, caller, gated, worker=QUICK)
    await engine.start(tally, run_id="t")

    def call(value, run="t", **options):
        return engine.run(caller, {"run": run, "value": value, **options})

    assert await call(1) == [1]
    assert await call(2, id="once") == await call(3, id="once") == [1, 2]
    assert await engine.request("t", "add", 4, id="once") == [1, 2]
    assert await call("refuse") == "RequestFailedError"
    assert await call(5, "nobody") == "RunNotFoundError"
    await engine.pause("t")
    assert await call(6, timeout="1ms") == "SignalTimeoutError"
    assert await call(7, timeout="1ms", default="late") == "late"
    await engine.resume("t")
    assert await call("end") == await call(8) == "RunClosedError"
    assert await engine.handle("t").result() == [1, 2, 6, 7]


async def test_a_caller_that_is_retried_after_a_timeout_does_not_send_again(serve):
    @rdurable.workflow
    async def hasty(ctx):
        return await ctx.request("t", "add", "once", timeout="1ms")

    engine = await serve(tally, hasty, worker=QUICK)
    await engine.start(tally, run_id="t")
    await engine.pause("t")
    run = await engine.start(hasty)
    await failure(run)
    await engine.resume("t")
    assert await engine.request("t", "add", "next") == ["once", "next"]
    await engine.retry(run.id)
    assert await run.result() == ["once"]


async def test_every_one_of_many_callers_hears_of_a_forced_end(serve, connect):
    engine = await serve(gated, worker=QUICK)
    run = await suspended(engine, gated)
    calls = [asyncio.create_task(engine.request(run.id, "add")) for _ in range(350)]
    await eventually(lambda: stored(engine).get(f"callers:{run.id}") == 350)
    await engine.cancel(run.id, force=True)
    async with asyncio.timeout(20):
        assert {type(each) for each in await asyncio.gather(*calls, return_exceptions=True)} == {
            RunClosedError
        }


async def test_large_values_pass_both_ways_though_the_run_is_not_retained(serve):
    @rdurable.workflow(retention=0)
    async def mirror(ctx):
        request = await ctx.on_request("add")
        await request.reply(request.value.upper())

    engine = await serve(mirror, caller, worker=QUICK, max_payload_bytes=2**21)
    value = "é" * 1_000_000
    assert await engine.request((await engine.start(mirror)).id, "add", value) == value.upper()
    job = {"run": (await engine.start(mirror)).id, "value": value}
    assert await engine.run(caller, job) == value.upper()


async def test_a_lost_notice_is_made_up_for(serve, monkeypatch):
    gate = Gate()

    @rdurable.workflow
    async def slow(ctx):
        request = await ctx.on_request("add")
        await request.reply(await ctx.step(gate.hold, request.value))

    engine = await serve(slow)
    run = await engine.start(slow)
    call = await calling(engine, run.id, "heard")
    notices = internals(engine).store().homes.home(run.id).notices
    with monkeypatch.context() as deaf:
        deaf.setattr(notices._inbox, "_on_message", lambda message: None)
        gate.open()
        await reaches(run, "completed")
    notices._inbox.reconnect()
    assert await asyncio.wait_for(call, 20) == "heard"


async def test_mistakes_get_clear_errors_and_leave_the_request_to_be_answered(serve):
    @rdurable.workflow
    async def clumsy(ctx):
        request, errors = await ctx.on_request("add"), []
        for answer in (
            lambda: request.reply("x" * 3000),
            lambda: request.reply(object()),
            lambda: request.fail(7),
        ):
            try:
                await answer()
            except Exception as error:
                errors.append(type(error).__name__)
        await request.reply(errors)
        await request.fail("as well")

    engine = await serve(clumsy, max_payload_bytes=2048)
    run = await engine.start(clumsy)
    for arguments, options, error in [
        (("add", "x" * 3000), {}, rdurable.LimitExceededError),
        (("x" * 201,), {}, rdurable.LimitExceededError),
        (("",), {}, ValueError),
        (("add",), {"id": 7}, TypeError),
        (("add",), {"timeout": "soon"}, ValueError),
    ]:
        with pytest.raises(error):
            await engine.request(run.id, *arguments, **options)
    assert await engine.request(run.id, "add") == ["LimitExceededError", "SerializationError", "TypeError"]
    assert "already answered" in (await failure(run)).message
