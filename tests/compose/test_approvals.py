import asyncio
from datetime import timedelta

import pytest

import rdurable
from rdurable.client import admin
from tests.compose.kit import Gate, failure, skip, suspended
from tests.support import eventually, reaches, statuses


@rdurable.workflow
async def refund(ctx) -> rdurable.Approval | None:
    await ctx.wait_for_signal(f"ask {ctx.run_id}")
    approval = await ctx.wait_for_approval("refund", "Refund 900 cents?", default=None)
    await ctx.wait_for_signal("end")
    return approval


async def asking(engine):
    run = await engine.start(refund)
    await engine.signal(f"ask {run.id}")
    await reaches(run, "suspended", "waiting for approval refund")
    return run


@pytest.mark.parametrize("decision", ["approve", "reject"])
async def test_an_approval_is_decided_once(serve, decision):
    engine = await serve(refund)
    run = await asking(engine)
    (wait,), entry = (await run.info()).waits, (await run.journal())[-1]
    assert (wait.kind, wait.label, entry.status) == ("approval", "Refund 900 cents?", "WAITING_APPROVAL")
    assert abs(wait.wake_at - entry.started_at - timedelta(days=7)) <= timedelta(milliseconds=1)
    await getattr(engine, decision)(run.id, "refund", by="finance", note="checked")
    for again in (engine.approve, engine.reject):
        with pytest.raises(rdurable.RunStateError, match="already decided"):
            await again(run.id, "refund")
    await engine.signal("end")
    approval = await run.result()
    (entry,) = [entry for entry in await run.journal() if entry.name == "refund"]
    assert approval == rdurable.Approval(decision == "approve", "finance", "checked", entry.ended_at)


async def test_of_simultaneous_decisions_one_counts(connect, serve):
    engine = await serve(refund)
    run = await asking(engine)
    calls = [connect().approve(run.id, "refund", by=str(number)) for number in range(4)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert sum(isinstance(each, rdurable.RunStateError) for each in outcomes) == 3
    await engine.signal("end")
    assert (await run.result()).by == str(outcomes.index(None))


async def test_a_decision_needs_an_open_approval_of_that_name(serve):
    engine = await serve(refund)
    run = await suspended(engine, refund)
    before = await run.export()
    for name in ("refund", f"signal:ask {run.id}#1"):
        with pytest.raises(rdurable.WaitNotFoundError, match="has no approval named"):
            await engine.approve(run.id, name)
    assert await run.export() == before


async def test_a_decision_after_the_deadline_is_refused_even_with_no_worker_to_notice(connect, serve):
    engine = connect(refund)
    async with engine.worker():
        timely, late = await asking(engine), await asking(engine)
    await engine.approve(timely.id, "refund")
    skip(engine, "7d")
    with pytest.raises(rdurable.RunStateError, match="already decided"):
        await engine.approve(late.id, "refund")
    await serve(refund)
    await engine.signal("end")
    await engine.signal("end")
    assert ((await timely.result()).approved, await late.result()) == (True, None)


async def test_notify_gets_a_link_once_and_the_link_works_at_once(serve):
    gate = Gate()

    @rdurable.workflow
    async def flow(ctx):
        approval = await ctx.wait_for_approval("ship", notify=gate.hold, timeout=None)
        await ctx.sleep("1ms")
        return [approval.approved, approval.by]

    engine = await serve(flow, public_url="https://shop.example")
    run = await engine.start(flow)
    await gate.reached()
    base, _, secret = gate.entered[0].rpartition("/")
    assert base == "https://shop.example/approvals"
    with pytest.raises(rdurable.WaitNotFoundError):
        await engine.signal(secret, {"approved": True})
    await admin.decide_link(engine, secret, False, "warehouse", None)
    gate.open()
    assert (await run.result(), len(gate.entered)) == ([False, "warehouse"], 1)
    assert secret not in str([await run.journal(), await run.export()])


async def test_notify_is_retried_with_the_same_link_and_its_failure_closes_the_approval(serve):
    links = []

    async def notify(link):
        links.append(link)
        raise ConnectionError("mail is down")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.wait_for_approval("ship", notify=notify)

    engine = await serve(flow, max_retries=1)
    run = await suspended(engine, flow, summary="retrying ship:notify")
    skip(engine, "1s")
    assert "mail is down" in (await failure(run)).message
    assert links == [links[0]] * 2
    assert (await statuses(run))["ship"] == "CANCELLED"
    assert await admin.approvals(engine) == []


async def test_a_decision_does_not_wait_for_a_notification_that_keeps_failing(serve):
    async def notify(link):
        raise rdurable.RetryAfter("1h")

    @rdurable.workflow
    async def flow(ctx):
        return (await ctx.wait_for_approval("ship", notify=notify)).approved

    engine = await serve(flow)
    run = await suspended(engine, flow, summary="retrying ship:notify")
    await engine.approve(run.id, "ship")
    assert await run.result("20s") is True


async def test_a_link_decides_only_the_generation_that_sent_it(serve):
    links = []

    @rdurable.workflow
    async def flow(ctx):
        await ctx.wait_for_approval("renew", notify=links.append)
        await ctx.continue_as_new()

    engine = await serve(flow)
    run = await suspended(engine, flow)
    await engine.approve(run.id, "renew")
    await eventually(lambda: len(links) == 2)
    with pytest.raises(rdurable.RDurableError):
        await admin.decide_link(engine, links[0].rpartition("/")[2], True, None, None)
    assert (await statuses(run))["renew"] == "WAITING_APPROVAL"
