"""Published values and updates."""

import asyncio
import re
from datetime import date

import pytest
from pydantic import BaseModel

import rdurable
from tests.compose.kit import Gate, gated, skip, stored, suspended
from tests.support import reaches


class Address(BaseModel):
    city: str
    since: date


def check_address(address: Address):
    if address.city == "Atlantis":
        raise ValueError("we do not ship there")


async def check_amount(amount: int):
    await asyncio.sleep(0)
    return amount > 0


@rdurable.workflow(updates={"address": check_address, "amount": check_amount})
async def collect(ctx, names: list):
    await ctx.wait_for_signal("go")
    return [repr(await ctx.on_update(name)) for name in names]


async def test_the_latest_value_is_read_during_and_after_the_run_without_waking_it(connect, serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.set_event("stage", "packing")
        await ctx.set_event("address", Address(city="Oslo", since=date(2030, 1, 2)))
        await ctx.set_event("nothing", None)
        await ctx.wait_for_signal("go")
        await ctx.set_event("stage", "shipped")

    await serve(flow)
    reader = connect()
    run = await suspended(reader, "flow")
    before = await run.info()
    assert await reader.get_event(run.id, "stage") == "packing"
    assert await reader.get_event(run.id, "address") == {"city": "Oslo", "since": "2030-01-02"}
    assert (await reader.get_event(run.id, "address", type=Address)).since.year == 2030
    assert await reader.get_event(run.id, "nothing", wait="1h", default="unset") is None
    assert await reader.get_event(run.id, "input", default="unset") == "unset"
    assert await reader.get_event(run.id, "other", wait="10ms", default="unset") == "unset"
    with pytest.raises(rdurable.PayloadError):
        await reader.get_event(run.id, "stage", type=int)
    assert await run.info() == before
    await reader.signal("go")
    await run.result()
    assert await reader.get_event(run.id, "stage") == "shipped"


async def test_get_event_waits_until_the_key_is_set_or_the_run_ends(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.wait_for_signal("go")
        await ctx.set_event("other", 1)
        await ctx.sleep("1ms")
        await ctx.set_event("key", 0)
        await ctx.wait_for_signal("go")

    engine = await serve(flow)
    run = await suspended(engine, flow)
    key, never = (asyncio.create_task(engine.get_event(run.id, k, "1h", "unset")) for k in ("key", "never"))
    await engine.signal("go")
    assert await asyncio.wait_for(key, 20) == 0
    assert not never.done()
    await engine.signal("go")
    assert await asyncio.wait_for(never, 20) == "unset"


async def test_updates_are_kept_in_order_for_their_own_run_and_typed_by_the_validator(connect, serve):
    await serve(collect)
    sender = connect()
    run = await sender.start("collect", ["amount", "address", "amount", "unchecked"])
    other = await sender.start("collect", ["amount"])
    await sender.update(other.id, "amount", 99)
    await sender.update(run.id, "amount", 1)
    await sender.update(run.id, "amount", 2)
    await sender.update(run.id, "address", {"city": "Oslo", "since": "2030-01-02"})
    await sender.signal("go")
    await sender.signal("go")
    await reaches(run, "suspended", "waiting for update unchecked")
    await sender.update(run.id, "unchecked")
    assert await run.result() == ["1", repr(Address(city="Oslo", since=date(2030, 1, 2))), "2", "None"]
    assert await other.result() == ["99"]


async def test_a_refusal_gives_its_reason_and_leaves_no_trace(connect, serve):
    await serve(collect)
    sender = connect()
    await sender.signal("go")
    run = await suspended(sender, "collect", ["address"], "update address")
    before = await run.export(), stored(sender)
    for update, value, reason in [
        ("address", {"city": "Atlantis", "since": "2030-01-02"}, "^we do not ship there$"),
        ("address", {"city": "Oslo"}, "since"),
        ("amount", -1, "returned False"),
        ("amount", "lots", "integer"),
    ]:
        with pytest.raises(rdurable.UpdateRejectedError) as caught:
            await sender.update(run.id, update, value)
        assert re.search(reason, caught.value.reason)
    after = await run.export(), stored(sender)
    assert (after[0], set(after[1])) == (before[0], set(before[1]))
    assert list((await sender.stats()).by_workflow) == ["collect"]


async def test_concurrent_updates_each_arrive_once(serve):
    engine = await serve(collect)
    await engine.signal("go")
    run = await engine.start(collect, ["amount"] * 30)
    await asyncio.gather(*(engine.update(run.id, "amount", number) for number in range(1, 31)))
    assert sorted(map(int, await run.result())) == list(range(1, 31))


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_an_update_that_no_worker_validates_is_withdrawn(connect, serve):
    sender = connect(request_timeout="1s")
    run = await connect().start("collect", ["amount"])
    with pytest.raises(TimeoutError, match="no worker validated update amount"):
        await sender.update(run.id, "amount", 1)
    engine = await serve(collect)
    await engine.update(run.id, "amount", 2)
    await engine.signal("go")
    assert await run.result() == ["2"]


async def test_a_run_that_ends_during_validation_refuses_the_update(serve):
    gate = Gate()
    flow = rdurable.workflow(gated.fn, updates={"slow": gate.hold})
    engine = await serve(flow)
    run = await suspended(engine, flow)
    update = asyncio.create_task(engine.update(run.id, "slow", 1))
    await gate.reached()
    assert [info.id for info in await engine.list_runs()] == [run.id]
    await engine.signal(run.id)
    await run.result()
    gate.open()
    with pytest.raises(rdurable.RunClosedError):
        await update


async def test_the_validator_is_that_of_the_runs_version(serve):
    def release(version):
        return rdurable.workflow(gated.fn, version=version, updates={"u": lambda value: value == version})

    engine = await serve(release(1))
    run = await suspended(engine, "gated")
    await serve(release(2))
    await engine.update(run.id, "u", 1)
    with pytest.raises(rdurable.UpdateRejectedError):
        await engine.update(run.id, "u", 2)


async def test_an_update_after_the_timeout_waits_for_the_next_wait(serve):
    @rdurable.workflow
    async def flow(ctx):
        late = await ctx.on_update("u", timeout="1h", default="timed out")
        await ctx.wait_for_signal("go")
        return [late, await ctx.on_update("u", timeout=0)]

    engine = await serve(flow)
    run = await suspended(engine, flow)
    skip(engine, "1h")
    await engine.update(run.id, "u", "late")
    await engine.signal("go")
    assert await run.result() == ["timed out", "late"]


async def test_an_update_that_was_delivered_is_never_reported_as_withdrawn(connect, serve):
    gate = Gate()

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(gate.hold, await ctx.on_update("u"))

    # The step that the update sets off takes the only place.
    run = await suspended(await serve(flow, worker={"concurrency": 1}), flow)
    await connect().update(run.id, "u", "delivered")
    await gate.reached()
    assert gate.entered == ["delivered"]
