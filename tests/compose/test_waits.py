"""What a waiting run says of itself, and answering it by hand."""

import asyncio

import pytest
from pydantic import BaseModel

import rdurable
from tests.compose.kit import gated, same, skip, suspended
from tests.support import eventually, reaches, statuses


@rdurable.entity
class Unserved(BaseModel):
    def ping(self):
        return "pong"


async def second_attempt():
    return 1 / (rdurable.current_step().attempt - 1)


@rdurable.workflow(updates={"amount": lambda amount: amount != "refused"})
async def waits_for(ctx, kind: str):
    options = {"timeout": "1h", "label": "for people"}
    match kind:
        case "sleep":
            return await ctx.sleep("1h", label="for people")
        case "timer":
            return await asyncio.sleep(3600)
        case "backoff":
            return await ctx.step("flaky", second_attempt, retries=1, backoff="1h")
        case "signal":
            return await ctx.wait_for_signal("packed", **options)
        case "event":
            return await ctx.wait_for_event("paid", **options)
        case "match":
            return await ctx.wait_for_event("paid", {"order": 2**63 + 1}, **options)
        case "update":
            return await ctx.on_update("amount", **options)
        case "webhook":
            return await (await ctx.webhook()).wait(**options)
        case "approval":
            return (await ctx.wait_for_approval("ship", **options)).approved
        case "child":
            return await ctx.child(gated, **options)
        case "limit":
            return (await ctx.map(same, [0, 1], limit=rdurable.Limit("api", rate="1/1h")))[1]
        case "entity":
            return await ctx.entity(Unserved, "a").call("ping")


SENT = {"cents": 9}
# The wait's kind, reason, label and answer_with; whether it has a wake time; the summary; the run's result.
KINDS = {
    "sleep": (("sleep", "timer", "for people", None), True, "sleeping until", None),
    "timer": (("sleep", "timer", None, None), True, "sleeping until", None),
    "backoff": (("step", "timer", None, None), True, "retrying flaky at", 1),
    "signal": (("signal", "event", "for people", "packed"), True, "waiting for signal packed", SENT),
    "event": (("event", "event", "for people", "paid"), True, "waiting for event paid", SENT),
    "match": (("event", "event", "for people", "paid"), True, "event paid", {**SENT, "order": 2**63 + 1}),
    "update": (("update", "event", "for people", "amount"), True, "waiting for update amount", SENT),
    "webhook": (("webhook", "event", "for people", "webhook:wait#1"), True, "waiting for a webhook", SENT),
    "approval": (("approval", "event", "for people", "ship"), True, "waiting for approval ship", True),
    "child": (("child", "children", "for people", None), True, "waiting for 1 child", SENT),
    "limit": (("step", "limit", "api", None), False, "waiting for limit api", 1),
    "entity": (("entity", "event", None, None), False, "waiting for entity:Unserved:a", "pong"),
}


@pytest.mark.parametrize("kind", KINDS)
async def test_every_kind_of_wait_is_legible_and_accepts_what_it_advertises(serve, kind):
    described, timed, summary, result = KINDS[kind]
    engine = await serve(waits_for, gated)

    async def waiting():
        run = await suspended(engine, waits_for, kind, summary)
        (wait,) = (await run.info()).waits
        assert (wait.kind, wait.reason, wait.label, wait.answer_with) == described
        assert (wait.wake_at is not None, len(wait.children)) == (timed, kind == "child")
        return run, wait

    run, wait = await waiting()
    if wait.answer_with or wait.reason == "timer":
        payload = None if kind == "approval" else SENT
        for naming in (None, "name", "answer_with") if wait.answer_with else (None, "name"):
            await engine.answer(run.id, payload, naming and getattr(wait, naming))
            assert await run.result() == result
            run, wait = await waiting()
    else:
        with pytest.raises(rdurable.WaitNotFoundError, match=summary):
            await engine.answer(run.id, wait=wait.name)
    match wait.kind:
        case "signal":
            await engine.signal(wait.answer_with, result)
        case "event":
            await engine.publish_event(wait.answer_with, result)
        case "update":
            await engine.update(run.id, wait.answer_with, result)
        case "approval":
            await engine.approve(run.id, wait.answer_with)
        case "webhook":
            await engine.answer(run.id, result, wait.answer_with)
        case "child":
            await reaches(engine.handle(wait.children[0]), "suspended")
            await engine.answer(wait.children[0], result)
        case "entity":
            await serve(Unserved)
        case _:
            skip(engine, "1h")
    assert await run.result() == result


@pytest.mark.parametrize("kind", ["signal", "event"])
async def test_an_answer_touches_no_other_run(serve, kind):
    engine = await serve(waits_for)
    longer, answered = await suspended(engine, waits_for, kind), await suspended(engine, waits_for, kind)
    before = await longer.info()
    await engine.answer(answered.id, "only you")
    assert await answered.result() == "only you"
    assert await longer.info() == before
    stats = await engine.stats()
    assert (stats.buffered_tokens, stats.buffered_event_names, stats.timers) == (0, 0, 1)


async def test_an_answer_that_does_not_fit_is_refused_and_the_wait_stays_open(serve):
    engine = await serve(waits_for)
    for kind, bad, error, good, result in [
        ("update", "refused", rdurable.UpdateRejectedError, 5, 5),
        ("match", [1], rdurable.PayloadError, {"order": "overruled"}, {"order": 2**63 + 1}),
        ("approval", "yes", rdurable.PayloadError, False, False),
        ("approval", {"aproved": False}, rdurable.PayloadError, {"approved": False, "by": "ops"}, False),
    ]:
        run = await suspended(engine, waits_for, kind)
        with pytest.raises(error):
            await engine.answer(run.id, bad)
        await engine.answer(run.id, good)
        assert await run.result() == result


async def test_among_several_waits_one_must_be_named(serve):
    @rdurable.workflow
    async def flow(ctx):
        waits = [ctx.wait_for_signal("a"), ctx.wait_for_signal("b"), ctx.on_update("c"), ctx.on_update("c")]
        return await asyncio.gather(*waits, ctx.sleep("1h"))

    engine = await serve(flow)
    run = await suspended(engine, flow, summary="waiting for signal a; waiting for signal b; and 2 more")
    assert len((await run.info()).waits) == 5
    with pytest.raises(rdurable.RunStateError, match=r'several open waits.*"signal:a#1", "signal:b#1"'):
        await engine.answer(run.id)
    with pytest.raises(rdurable.WaitNotFoundError, match=r'no wait "typo".*These can: .*"sleep#1"'):
        await engine.answer(run.id, wait="typo")
    await engine.answer(run.id, 2, "b")
    with pytest.raises(rdurable.RunStateError, match="already decided"):
        await engine.answer(run.id, "again", "signal:b#1")
    await engine.answer(run.id, 4, "update:c#2")
    await engine.answer(run.id, 3, "c")
    await engine.answer(run.id, 1)
    await engine.answer(run.id)
    assert await run.result() == [1, 2, 3, 4, None]


async def test_a_paused_run_keeps_its_answer(serve):
    engine = await serve(gated)
    run = await suspended(engine, gated)
    await engine.pause(run.id)
    assert [wait.reason for wait in (await run.info()).waits] == ["manual-pause", "event"]
    await engine.answer(run.id, "kept")
    assert list((await statuses(run)).values()) == ["COMPLETED"]
    await engine.resume(run.id)
    assert await run.result() == "kept"


async def test_watch_follows_a_run_to_its_end(connect, serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.wait_for_signal(f"generation {ctx.generation}")
        return "done" if ctx.generation == 2 else await ctx.continue_as_new()

    async def watch():
        async for info in run.watch():
            seen.append(info)

    engine, seen = connect(), []
    run = await engine.start("flow")
    watching = asyncio.create_task(watch())
    for summary, act in [
        ("pending: no live worker runs flow", lambda: serve(flow)),
        ("waiting for signal generation 1", lambda: engine.pause(run.id)),
        ("paused: by hand", lambda: engine.resume(run.id)),
        ("waiting for signal generation 1", lambda: engine.signal("generation 1")),
        ("waiting for signal generation 2", lambda: engine.signal("generation 2")),
    ]:
        await eventually(lambda summary=summary: seen and seen[-1].summary == summary)
        await act()
    await asyncio.wait_for(watching, 20)
    assert (seen[-1].status, seen[-1].output) == ("completed", "done")
    assert [info async for info in run.watch()] == seen[-1:]
