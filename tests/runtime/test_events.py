import asyncio

import pytest
from pydantic import BaseModel

import rdurable
from tests.runtime.trials import begin, race, value
from tests.support import eventually, reaches, statuses


@rdurable.workflow
async def listen(ctx, match=None):
    return await ctx.wait_for_event("paid", match)


@rdurable.workflow
async def poll(ctx, match=None):
    return await ctx.wait_for_event("paid", match, timeout=0, default="nothing")


async def waiting(engine, match=None):
    run = await engine.start(listen, match)
    await reaches(run, "suspended")
    return run


async def test_an_event_wakes_every_waiter_that_matches(serve):
    engine = await serve(listen, poll)
    matches = [None, {}, {"order": 1}, {"order": 1}, {"shop": "a", "order": 1}]
    runs = [await waiting(engine, match) for match in matches]
    others = [await waiting(engine, match) for match in ({"order": 2}, {"order": 1, "absent": None})]
    payload = {"order": 1, "shop": "a", "cents": 900}
    assert await engine.publish_event("unpaid", payload) == 0
    assert await engine.publish_event("paid", payload) == 5
    assert [await run.result() for run in runs] == [payload] * 5
    assert [(await run.info()).summary for run in others] == ["waiting for event paid"] * 2
    assert await engine.run(poll) == "nothing"


MATCHES = [
    (1, 1.0, True),
    (1, "1", False),
    (1, True, False),
    (0, False, False),
    (0, -0.0, True),
    (None, None, True),
    (None, "null", False),
    ([], {}, False),
    ([1, 2], [2, 1], False),
    ({"a": 1, "b": [{"c": 2.0}]}, {"b": [{"c": 2}], "a": 1}, True),
    ({"a": 1}, {"a": 1, "b": 2}, False),
    (2**53, 2**53 + 1, False),
    (2**63 + 1, 2**63 + 1, True),
    (0.1 + 0.2, 0.3, False),
    ("é🎉", "é🎉", True),
]


@pytest.mark.parametrize("first", ["wait", "event"])
async def test_matching_is_deep_equality_whichever_comes_first(serve, first):
    async def body(ctx):
        async def meets(event, wanted, sent):
            publish = ctx.publish_event(event, {"key": sent, "other": 1})
            timeout = "30ms" if first == "wait" else 0
            wait = ctx.wait_for_event(event, {"key": wanted}, timeout=timeout, default=None)
            if first == "wait":
                return (await asyncio.gather(wait, publish))[0] is not None
            await publish
            return await wait is not None

        return await asyncio.gather(*(meets(f"e{n}", *case[:2]) for n, case in enumerate(MATCHES)))

    assert await value(serve, body) == [equal for _, _, equal in MATCHES]


async def test_an_unclaimed_event_is_kept_for_the_first_later_match(serve):
    engine = await serve(poll)
    for number, order in enumerate("abab"):
        assert await engine.publish_event("paid", {"order": order, "n": number}) == 0
    assert await engine.run(poll, {"order": "c"}) == "nothing"
    assert (await engine.run(poll, {"order": "b"}))["n"] == 1
    assert await engine.run(poll, {"n": 1}) == "nothing"
    assert [(await engine.run(poll))["n"] for _ in range(3)] == [0, 2, 3]
    assert await engine.run(poll, {"order": "b"}) == "nothing"
    assert (await engine.stats()).buffered_event_names == 0


async def test_a_payload_that_is_no_object_reaches_only_waits_without_a_match(serve):
    engine = await serve(listen)
    picky, open_minded = await waiting(engine, {"0": 1}), await waiting(engine)
    assert await engine.publish_event("paid", [1]) == 1
    assert await open_minded.result() == [1]
    assert (await picky.info()).status == "suspended"


async def test_an_unbuffered_event_reaches_only_those_already_waiting(serve):
    engine = await serve(listen)
    assert await engine.publish_event("paid", "missed", buffer=False) == 0
    run = await waiting(engine)
    assert await engine.publish_event("paid", "heard", buffer=False) == 1
    assert await run.result() == "heard"


async def test_a_repeated_id_does_nothing_at_all(serve):
    engine = await serve(listen, poll)
    await engine.publish_event("paid", 1, id="x")
    assert await engine.run(listen) == 1
    await engine.publish_event("paid", 2, id="x")
    run = await waiting(engine)
    assert await engine.publish_event("paid", 3, id="x") == 0
    assert await engine.publish_event("paid", 4, id="y") == 1
    assert await run.result() == 4


async def test_a_buffered_event_expires(serve, connect):
    await connect(event_buffer_ttl="5ms").publish_event("paid", "stale")
    await connect(event_buffer_ttl="5ms").publish_event("other", "stale")
    await connect(event_buffer_ttl="1h").publish_event("paid", "fresh")
    await asyncio.sleep(0.01)
    engine = await serve(poll)
    assert await engine.run(poll) == "fresh"

    async def cleared():
        return (await engine.stats()).buffered_event_names == 0

    await eventually(cleared)


async def test_waits_that_ended_are_not_reached(serve):
    async def body(ctx):
        with pytest.raises(rdurable.SignalTimeoutError):
            await ctx.wait_for_event("paid", {"order": 1}, timeout="2ms")
        await race(ctx.wait_for_event("paid"), ctx.sleep("2ms"))

    trial = await begin(serve, body)
    await trial.waiting("the end")
    assert await trial.engine.publish_event("paid", {"order": 1}) == 0
    await trial.value()
    journal = await statuses(trial.run)
    assert (journal["event:paid#1"], journal["event:paid#2"]) == ("TIMED_OUT", "CANCELLED")


async def test_a_buffered_event_that_a_losing_wait_drew_is_given_back(serve):
    async def body(ctx):
        return await race(ctx.wait_for_signal("{paid}win"), ctx.wait_for_event("paid", {"order": 1}))

    engine = await serve(poll)
    await engine.signal("{paid}win")  # one home decides both waits, in the order in which they began
    for number in range(2):
        await engine.publish_event("paid", {"order": 1, "n": number})
    assert await value(serve, body) == (0, None)
    assert [(await engine.run(poll, {"order": 1}))["n"] for _ in range(2)] == [0, 1]


class Payment(BaseModel):
    order: int


async def test_a_payload_is_read_as_its_type(serve):
    async def body(ctx):
        await ctx.publish_event("paid", {"order": "many"})
        await ctx.publish_event("paid", Payment(order=1))
        with pytest.raises(rdurable.PayloadError, match="order"):
            await ctx.wait_for_event("paid", type=Payment)
        return await ctx.wait_for_event("paid", type=Payment)

    assert await value(serve, body) == Payment(order=1)


async def test_a_workflow_publishes_exactly_once(serve):
    async def body(ctx):
        await ctx.publish_event("paid", 1, id="x")
        await ctx.sleep("2ms")
        await ctx.publish_event("paid", 2, id="x")
        await ctx.publish_event("paid", 3, buffer=False)
        await ctx.publish_event("paid", 4)

    await value(serve, body)
    engine = await serve(poll)
    assert [await engine.run(poll) for _ in range(3)] == [1, 4, "nothing"]


async def test_a_fan_out_past_one_chunk_reaches_each_waiter_once_and_in_order(serve):
    @rdurable.workflow
    async def twice(ctx):
        return await ctx.wait_for_event("paid"), await ctx.wait_for_event("paid", timeout=0, default=None)

    engine = await serve(twice)
    runs = await asyncio.gather(*(engine.start(twice) for _ in range(350)))

    async def all_waiting():
        return (await engine.stats()).by_status["suspended"] == 350

    await eventually(all_waiting)
    assert await engine.publish_event("paid", "once") == 350
    assert await asyncio.gather(*(run.result() for run in runs)) == [["once", None]] * 350


async def test_a_poll_on_new_keys_finds_its_match_deep_in_a_large_buffer(serve):
    engine = await serve(poll)
    await asyncio.gather(*(engine.publish_event("paid", {"order": n}) for n in range(900)))
    assert await engine.run(poll, {"order": 899}) == {"order": 899}


async def test_a_bad_match_is_refused(serve):
    async def body(ctx):
        with pytest.raises(TypeError, match="must be a dict"):
            await ctx.wait_for_event("paid", "1h")
        with pytest.raises(rdurable.SerializationError, match="match"):
            await ctx.wait_for_event("paid", {"order": float("nan")})
        with pytest.raises(rdurable.LimitExceededError, match="limit is 16"):
            await ctx.wait_for_event("paid", {str(n): n for n in range(17)})

    trial = await begin(serve, body)
    await trial.value()
    assert list(await statuses(trial.run)) == ["end"]


async def test_the_sets_of_keys_matched_on_one_name_are_limited(serve):
    async def body(ctx):
        waits = [asyncio.create_task(ctx.wait_for_event("paid", {f"key{n}": 1})) for n in range(65)]
        with pytest.raises(rdurable.LimitExceededError, match="64 different sets"):
            await waits.pop()
        await ctx.publish_event("paid", {f"key{n}": 1 for n in range(64)})
        await asyncio.gather(*waits)
        return await ctx.wait_for_event("paid", {"another": 1}, timeout=0, default="room again")

    assert await value(serve, body) == "room again"
