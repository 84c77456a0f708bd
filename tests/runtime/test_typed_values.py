"""Typed values keep their class, zone, unset fields and made defaults on every path, and on every pass."""

import asyncio
from datetime import datetime, timedelta
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, field_validator

import rdurable
from rdurable.testing import replay
from tests.runtime.trials import value
from tests.support import eventually, reaches


class Approved(BaseModel, extra="forbid"):
    at: datetime
    note: str | None = None


class Declined(BaseModel, extra="forbid"):
    at: datetime
    note: str | None = None


class Stolen(Declined):
    police_ref: int


class Ticket(BaseModel):
    title: str
    ref: UUID = Field(default_factory=uuid4)


Outcome = Approved | Declined
STOLEN = Stolen(at=datetime(2030, 3, 30, 9, tzinfo=ZoneInfo("Europe/Paris")), police_ref=7)


def is_intact(outcome):
    next_day = (outcome.at + timedelta(days=1)).isoformat()
    return (outcome, next_day, outcome.model_fields_set) == (
        STOLEN,
        "2030-03-31T09:00:00+02:00",
        {"at", "police_ref"},
    )


async def review() -> Outcome:
    return STOLEN


@rdurable.workflow
async def relay(ctx, outcome: Outcome) -> Outcome:
    return outcome


@rdurable.workflow
async def untyped(ctx):
    return STOLEN


@rdurable.entity
class Desk(BaseModel):
    last: Outcome | None = None
    ref: UUID = Field(default_factory=uuid4)

    def file(self, outcome: Outcome) -> Outcome:
        self.last = outcome
        return outcome


async def test_a_value_is_intact_on_every_path(serve):
    @rdurable.workflow(updates={"u": None})
    async def flow(ctx, given: Outcome) -> Outcome:
        if ctx.generation == 1:
            await ctx.continue_as_new(given)
        await ctx.signal("own", given, ttl="1h")
        await ctx.publish_event("e", given)
        await ctx.set_event("k", given)
        desk = ctx.entity(Desk, "a")
        got = {
            "input": given,
            "step": await ctx.step(review),
            "own signal": await ctx.wait_for_signal("own", type=Outcome),
            "early signal": await ctx.wait_for_signal("early", type=Outcome),
            "event": await ctx.wait_for_event("e", {"police_ref": 7}, type=Outcome),
            "child": await ctx.child(relay, given),
            "child by name": await ctx.child("relay", given, type=Outcome),
            "untyped child": await ctx.child(untyped, type=Outcome),
            "reply": await desk.call(Desk.file, given),
            "state": (await desk.state()).last,
            "answer": await ctx.wait_for_event("never", {"police_ref": 7}, type=Outcome),
            "update": await ctx.on_update("u", type=Outcome),
        }
        assert [path for path, outcome in got.items() if not is_intact(outcome)] == []
        return given

    engine = await serve(flow, relay, untyped, Desk)
    await engine.signal("early", STOLEN)
    run = await engine.start(flow, STOLEN)
    await reaches(run, "suspended", "never")
    await engine.answer(run.id, STOLEN)
    await reaches(run, "suspended", "update")
    await engine.update(run.id, "u", STOLEN)
    assert is_intact(await run.result("10s"))
    assert is_intact(await engine.get_event(run.id, "k", type=Outcome))
    assert is_intact(await engine.entity(Desk, "b").call(Desk.file, STOLEN))
    assert is_intact((await engine.entity(Desk, "b").state()).last)
    assert (await run.info()).output == {"at": "2030-03-30T09:00:00+01:00", "note": None}
    replay(flow, await run.export())


@pytest.mark.parametrize("keep_warm", [0])
async def test_a_batch_keeps_each_payload_intact(serve):
    batches = []

    @rdurable.workflow(on_event=["e"], event_batch=rdurable.Batch(2, "1h"))
    async def flow(ctx, outcomes: list[Outcome]):
        batches.append(outcomes)

    engine = await serve(flow)
    for _ in range(2):
        await engine.publish_event("e", STOLEN)
    assert [*map(is_intact, (await eventually(lambda: batches))[0])] == [True, True]


@pytest.mark.parametrize("keep_warm", [0])
@pytest.mark.parametrize("sender_knows", [True, False])
async def test_a_default_factory_gives_one_value_on_every_pass(serve, connect, sender_knows):
    passes, failures = [], [OSError()]

    def as_dict() -> Ticket:
        return {"title": "result"}

    def fail_once():
        if failures:
            raise failures.pop()

    @rdurable.workflow
    async def flow(ctx, given: Ticket) -> Ticket:
        tickets = [given, await ctx.step(as_dict), await ctx.wait_for_signal("t", type=Ticket)]
        passes.append([each.ref for each in (*tickets, await ctx.entity(Desk, "new").state())])
        assert all(ticket.model_fields_set == {"title"} for ticket in tickets)
        await ctx.wait_for_signal("go")
        await ctx.step(fail_once)
        return {"title": "output"}

    engine = await serve(flow)
    run = await (engine if sender_knows else connect()).start("flow", {"title": "x" * 100_000})
    await engine.signal("t", {"title": "signal"})
    await reaches(run, "suspended", "go")
    await engine.signal("go")
    await reaches(run, "failed")
    await engine.retry(run.id)
    run = engine.handle(run.id, flow)
    assert await run.result("10s") == await run.result()
    assert len(passes) >= 3 and all(refs == passes[0] for refs in passes)


@pytest.mark.parametrize("keep_warm", [0])
async def test_redis_has_a_made_default_before_any_step_sees_it(serve, connect):
    """So a worker that dies in the step leaves the next one the same arguments."""
    stored = []

    async def look(run_id):
        # It blocks the worker's loop, so no commit can go out meanwhile.
        stored.append(client.sync.handle(run_id).info().input.get("ref"))

    @rdurable.workflow
    async def flow(ctx, ticket: Ticket):
        await ctx.step(look, ctx.run_id)
        return ticket.ref

    client = connect()
    await serve(flow)
    # With many runs at once, most commits wait behind another.
    refs = await asyncio.gather(*(client.run("flow", {"title": "x" * 100_000}) for _ in range(20)))
    await asyncio.to_thread(client.sync.close)
    assert set(stored) == set(refs)


@rdurable.workflow
async def trial(ctx, days: int | None = 30):
    return days


@rdurable.workflow
async def fixed(ctx, days: int = 30):
    return days


@pytest.mark.parametrize("keep_warm", [0])
async def test_none_is_an_input_and_no_input_is_the_default(serve, connect):
    @rdurable.workflow
    async def again(ctx, days: int | None = 30):
        if ctx.generation == 1:
            await (ctx.continue_as_new() if days is None else ctx.continue_as_new(None))
        return days

    @rdurable.workflow
    async def parent(ctx):
        started = await ctx.start_child("trial", None)
        return [
            [await ctx.child(trial), await ctx.child("trial"), await ctx.child("fixed", None)],
            [await ctx.child(trial, None), await ctx.child("trial", None), await started.result()],
        ]

    engine = await serve(trial, fixed, again, parent)
    for client in (engine, connect()):
        calls = [("trial",), ("trial", None), ("fixed", None), ("again",), ("again", None)]
        assert [await client.run(*call) for call in calls] == [30, None, 30, None, 30]
    assert await engine.run(parent) == [[30] * 3, [None] * 3]


@pytest.mark.parametrize("keep_warm", [0])
async def test_a_step_whose_result_changes_warns_once_and_completes(serve, caplog):
    class Price(BaseModel):
        cents: int

        @field_validator("cents")
        @classmethod
        def _add_fee(cls, cents):
            return cents + 30

    def quote() -> Price:
        return Price(cents=0)

    async def body(ctx):
        return [(await ctx.step(quote)).cents for _ in range(2)]

    assert await value(serve, body) == [60, 60]
    (warning,) = [record.getMessage() for record in caplog.records if record.name == "rdurable.values"]
    assert 'step "quote#1": field cents of Price does not come back equal' in warning
