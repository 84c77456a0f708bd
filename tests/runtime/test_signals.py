import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel
from redis.asyncio import Redis

import rdurable
from rdurable import Delivery
from tests.runtime.trials import begin, echo, error, race, value
from tests.support import eventually, ingested, reaches, set_clock, statuses


@rdurable.workflow
async def take(ctx, token):
    return await ctx.wait_for_signal(token)


@rdurable.workflow
async def drain(ctx, token):
    """Gives all that is buffered for the token."""
    found = []
    while (payload := await ctx.wait_for_signal(token, timeout=0, default=...)) is not ...:
        found.append(payload)
    return found


@pytest.fixture
def buffered(serve):
    async def buffered(token):
        return await (await serve(drain)).run(drain, token)

    return buffered


async def until_past(moment):
    await eventually(lambda: datetime.now(UTC) > moment + timedelta(milliseconds=1))


async def test_a_signal_reaches_the_run_that_waits(serve, connect, keep_warm):
    run = await (await serve(take)).start(take, "packed:42")
    info = await reaches(run, "suspended")
    assert info.summary == "waiting for signal packed:42"
    assert info.waits == [rdurable.Wait("signal:packed:42#1", "signal", "event", answer_with="packed:42")]
    assert await statuses(run) == {"signal:packed:42#1": "WAITING_EVENT"}
    assert await connect().signal("packed:42", {"box": 3}) == Delivery("delivered", run.id)
    assert await run.result() == {"box": 3}
    assert (await run.info()).passes == (1 if keep_warm else 2)


async def test_what_is_sent_before_any_worker_is_up_is_waiting_for_the_run(serve, connect):
    @rdurable.workflow
    async def flow(ctx):
        return await ctx.wait_for_signal("go"), await ctx.wait_for_event("{go}paid", {"order": 1})

    sender = connect()
    run = await sender.start("flow", run_id="{go}")  # a wait in another partition would take a pass
    assert await sender.signal("go", "early") == Delivery("buffered")
    assert await sender.publish_event("{go}paid", {"order": 1}) == 0
    await serve(flow)
    assert await run.result() == ["early", {"order": 1}]
    assert (await run.info()).passes == 1


async def test_the_buffer_is_first_in_first_out_for_each_token(connect, buffered):
    engine = connect()
    await asyncio.gather(*(engine.signal(token, number) for number in range(20) for token in "ab"))
    assert await buffered("a") == list(range(20))
    assert (await engine.stats()).buffered_tokens == 1


async def test_each_signal_goes_to_the_longest_waiter_alone(serve):
    engine, runs = await serve(take), []
    for id in "cab":
        runs.append(await engine.start(take, "job", run_id=id))
        await reaches(runs[-1], "suspended")
    assert [(await engine.signal("job", number)).run_id for number in range(4)] == ["c", "a", "b", None]
    assert [await run.result() for run in runs] == [0, 1, 2]


async def test_a_timeout_raises_or_gives_the_default(serve):
    async def body(ctx):
        assert await ctx.wait_for_signal("go", timeout="5ms", default=None) is None
        assert await ctx.wait_for_signal("go", timeout=0, default="text", type=int) == "text"
        await ctx.wait_for_signal("go", timeout="5ms", name="last")

    trial = await begin(serve, body, worker={"interval": "1m"})
    problem = await trial.outcome()
    assert isinstance(problem, rdurable.SignalTimeoutError) and isinstance(problem, TimeoutError)
    assert '"last" of run run timed out' in str(problem)
    assert list((await statuses(trial.run)).values()) == ["TIMED_OUT"] * 3 + ["COMPLETED"]


async def test_a_timeout_may_be_a_deadline_and_a_past_one_polls(serve):
    async def body(ctx):
        deadline = ctx.now() + timedelta(milliseconds=20)
        first = await ctx.wait_for_signal("go", timeout=deadline, default="lapsed")
        assert ctx.now() >= deadline
        await ctx.signal("go", "buffered")
        return first, [await ctx.wait_for_signal("go", timeout=deadline, default=None) for _ in range(2)]

    assert await value(serve, body) == ("lapsed", ["buffered", None])


async def test_a_label_and_deadline_are_shown_and_the_timer_goes_with_the_wait(serve):
    async def body(ctx):
        return await ctx.wait_for_signal("go", timeout="3 days", label="Warehouse")

    trial = await begin(serve, body)
    info = await trial.waiting()
    assert info.waits[0].label == "Warehouse"
    assert (info.waits[0].wake_at - info.created_at).days == 3
    await trial.engine.signal("go", 1)
    assert await trial.value() == 1
    assert (await trial.engine.stats()).timers == 0


@pytest.mark.parametrize("how", ["timeout", "race"])
async def test_waits_that_ended_leave_no_dead_waiter(serve, how):
    async def body(ctx):
        for _ in range(3):
            if how == "timeout":
                await ctx.wait_for_signal("go", timeout="2ms", default=None)
            else:
                await race(ctx.wait_for_signal("go"), ctx.sleep("2ms"))
        return await ctx.wait_for_signal("go", name="fourth")

    trial = await begin(serve, body)

    async def at_fourth():
        return "fourth" in await statuses(trial.run)

    await eventually(at_fourth)
    await trial.waiting()
    assert [(await trial.engine.signal("go", n)).status for n in (1, 2)] == ["delivered", "buffered"]
    assert await trial.value() == 1


async def test_a_late_signal_changes_no_branch_and_stays_buffered(serve, buffered):
    async def body(ctx):
        return await ctx.wait_for_signal("go", timeout="2ms", default="timed out")

    trial = await begin(serve, body)
    await trial.waiting("the end")
    await trial.engine.signal("go", "late")
    assert await trial.value() == "timed out"
    assert await buffered("go") == ["late"]


async def test_the_deadline_decides_even_with_no_worker_up(serve, connect, buffered, redis_url, namespace):
    @rdurable.workflow
    async def flow(ctx):
        return await ctx.wait_for_signal(ctx.run_id, timeout="1h", default="timed out")

    engine = connect(flow)
    async with engine.worker():
        early, late = [await engine.start(flow, run_id=id) for id in ("early", "late")]
        await reaches(early, "suspended")
        await reaches(late, "suspended")
    assert (await engine.signal("early", "in time")).status == "delivered"
    async with Redis.from_url(redis_url) as server:
        await set_clock(server, namespace, 2 * 3_600_000)
    assert (await engine.signal("late", "too late")).status == "buffered"
    await serve(flow)
    assert (await early.result(), await late.result()) == ("in time", "timed out")
    assert await buffered("late") == ["too late"]


async def test_signals_at_the_deadline_are_taken_or_buffered_never_both(serve):
    first_saw = {}

    @rdurable.workflow
    async def flow(ctx):
        got = await ctx.wait_for_signal(ctx.run_id, timeout="1s", default=None, name="contested")
        assert first_saw.setdefault(ctx.run_id, got) == got
        await ctx.wait_for_signal(f"sent:{ctx.run_id}")
        return got, await ctx.wait_for_signal(ctx.run_id, timeout=0, default=None)

    engine = await serve(flow)

    async def contest(number):
        run = await engine.start(flow, run_id=f"r{number}")
        deadline = (await eventually(run.journal))[0].wake_at
        await asyncio.sleep((deadline - datetime.now(UTC)).total_seconds() + (number % 41 - 20) / 1000)
        delivery = await engine.signal(run.id, number + 1)
        await engine.signal(f"sent:{run.id}")
        expected = [number + 1, None] if delivery.status == "delivered" else [None, number + 1]
        assert await run.result() == expected

    await asyncio.gather(*map(contest, range(500)))
    assert (await engine.stats()).buffered_tokens == 0


async def test_a_signal_that_settled_a_losing_wait_is_given_back_in_order(serve, connect, buffered):
    async def body(ctx):
        return await race(*(ctx.wait_for_signal(token) for token in ("{lose}win", "lose", "lose")))

    sender = connect()
    await sender.signal("{lose}win")  # one home decides all three waits, in the order in which they began
    for number in range(4):
        await sender.signal("lose", number)
    trial = await begin(serve, body)
    assert await trial.value() == (0, None)
    assert (await statuses(trial.run))["signal:lose#1"] == "CANCELLED"
    assert await buffered("lose") == [0, 1, 2, 3]


async def test_a_signal_untaken_at_the_end_of_a_run_goes_to_the_next_waiter(serve, connect):
    @rdurable.workflow
    async def flow(ctx):
        stray = asyncio.create_task(ctx.wait_for_signal("job"))
        await ctx.wait_for_signal("quit")
        return stray.done()

    engine = connect(flow, take)
    async with engine.worker():
        first = await engine.start(flow)
        await reaches(first, "suspended")
        second = await engine.start(take, "job")
        await reaches(second, "suspended")
    await engine.signal("quit")
    assert (await engine.signal("job", "work")).run_id == first.id
    await serve(flow, take)
    assert (await first.result(), await second.result()) == (False, "work")


async def test_a_taken_signal_is_not_given_back_when_the_run_fails(serve, buffered):
    @rdurable.workflow
    async def flow(ctx):
        raise ValueError(await ctx.wait_for_signal("go"))

    engine = await serve(flow)
    await engine.signal("go", "taken")
    with pytest.raises(rdurable.RunFailedError, match="taken"):
        await engine.run(flow)
    assert await buffered("go") == []


class Parcel(BaseModel):
    grams: int


async def test_a_payload_that_does_not_fit_can_be_caught_and_is_consumed(serve, connect):
    async def body(ctx):
        with pytest.raises(rdurable.PayloadError, match="grams"):
            await ctx.wait_for_signal("parcel", type=Parcel)
        return await ctx.wait_for_signal("parcel", type=Parcel)

    await connect().signal("parcel", {"grams": "heavy"})
    await connect().signal("parcel", Parcel(grams=5))
    assert await value(serve, body) == Parcel(grams=5)


async def test_an_id_is_remembered_for_its_token_until_the_window_ends(connect, buffered):
    engine = connect()
    sends = [("a", 1, "x"), ("a", 2, "x"), ("a", 3, "y"), ("b", 4, "x")]
    outcomes = [(await engine.signal(token, payload, id=id)).status for token, payload, id in sends]
    assert outcomes == ["buffered", "duplicate", "buffered", "buffered"]
    assert await buffered("a") == [1, 3]
    assert await engine.signal("a", 5, id="x") == Delivery("duplicate")

    forgetful = connect(dedupe_window="5ms")
    await forgetful.signal("c", id="x")
    await until_past(datetime.now(UTC) + timedelta(milliseconds=5))
    assert (await forgetful.signal("c", id="x")).status == "buffered"


async def test_a_signal_past_its_ttl_is_never_delivered(connect, buffered):
    engine = connect()
    await engine.signal("go", "first", ttl="1h")
    await asyncio.gather(*(engine.signal("go", "stale", ttl="5ms") for _ in range(30)))
    await engine.signal("go", "last", ttl="forever")
    await until_past(datetime.now(UTC) + timedelta(milliseconds=5))
    assert await buffered("go") == ["first", "last"]


async def test_a_poll_sees_past_a_crowd_of_expired_signals(connect, buffered):
    engine = connect(drain)
    await asyncio.gather(*(engine.signal("go", "stale", ttl="5ms") for _ in range(1500)))
    await engine.signal("go", "fresh")
    await until_past(datetime.now(UTC) + timedelta(milliseconds=5))
    run = await engine.start(drain, "go")
    async with engine.worker():
        assert await run.result() == ["fresh"]


async def test_a_worker_clears_expired_signals(serve):
    engine = await serve(take, worker={"interval": "10ms"})
    await engine.signal("go", ttl="5ms")

    async def cleared():
        return (await engine.stats()).buffered_tokens == 0

    await eventually(cleared)


async def test_a_workflow_signals_exactly_once(serve, buffered):
    async def body(ctx):
        first = await ctx.signal("out", 1, id="x")
        await ctx.sleep("2ms")
        return first, await ctx.signal("out", 2, id="x"), await ctx.signal("out", 3, ttl="1h")

    assert await value(serve, body) == (Delivery("buffered"), Delivery("duplicate"), Delivery("buffered"))
    assert await buffered("out") == [1, 3]


async def test_a_workflow_can_signal_itself(serve):
    async def body(ctx):
        return await asyncio.gather(ctx.wait_for_signal("me"), ctx.signal("me", "hello"))

    assert await value(serve, body) == ["hello", Delivery("delivered", "run")]


async def test_a_wait_is_open_while_a_sibling_step_runs(serve, redis_url, namespace):
    finish = asyncio.Event()

    async def body(ctx):
        return await asyncio.gather(ctx.step("slow", finish.wait), ctx.wait_for_signal("go"))

    trial = await begin(serve, body)
    await reaches(trial.run, "running", "step slow")
    await ingested(redis_url, namespace)  # the token may live in another partition
    assert (await trial.engine.signal("go", 1)).status == "delivered"
    finish.set()
    assert await trial.value() == [True, 1]


async def test_signal_with_start_starts_once_and_signals_each_time(serve):
    @rdurable.workflow
    async def cart(ctx, owner):
        return [owner] + [await ctx.wait_for_signal("cart") for _ in range(3)]

    engine = await serve(cart)

    def add(item, id):
        return engine.signal_with_start(cart, item, run_id="c", token="cart", payload=item, id=id, tags=["t"])

    handles = [await add(item, id) for item, id in ("a1", "b1", "c2", "d3")]
    assert [handle.created for handle in handles] == [True, False, False, False]
    assert await handles[-1].result() == ["a", "a", "c", "d"]
    assert (await handles[0].info()).tags == ["t"]
    with pytest.raises(rdurable.RunClosedError):
        await add("e", "4")
    with pytest.raises(rdurable.RunConflictError):
        await engine.signal_with_start("other", run_id="c", token="cart")
    assert (await engine.stats()).buffered_tokens == 0
    assert await (await add("d", "3")).result() == ["a", "a", "c", "d"]


async def test_a_bad_token_or_payload_in_a_workflow_is_refused(serve):
    async def body(ctx):
        with pytest.raises(TypeError, match="must be text"):
            await ctx.wait_for_signal(42)
        with pytest.raises(ValueError, match="empty"):
            await ctx.signal("")
        await ctx.signal("go", echo)

    assert isinstance(await error(serve, body), rdurable.SerializationError)
