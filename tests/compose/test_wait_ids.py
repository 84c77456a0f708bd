"""An answer that was meant for one asking never reaches a later one of the same name."""

import asyncio

import pytest

import rdurable
from rdurable.client import admin
from tests.compose.kit import broken, failure, skip, suspended
from tests.released import released_worker
from tests.support import eventually, home, reaches


@pytest.fixture
def keep_warm():
    return "60s"


async def asked(run, but=None):
    """The run's one wait, once it is not the wait `but`."""

    async def found():
        waits = (await run.info()).waits
        return len(waits) == 1 and (not but or waits[0].id != but.id) and waits[0]

    return await eventually(found)


async def quote(run_id):
    return rdurable.current_step().idempotency_key


@rdurable.workflow
async def payout(ctx, then):
    amount = await ctx.step(quote, ctx.run_id, name="quote")
    await ctx.wait_for_approval("pay", f"Pay out {amount}?", timeout="1h")
    if then == "continue":
        await ctx.continue_as_new(then)
    if then == "fail":
        await ctx.step(broken)


async def refused(engine, run, old, saying):
    new = await asked(run, but=old)
    assert new.name == old.name
    for late in (
        engine.approve(run.id, old.id),
        engine.reject(run.id, old.id),
        engine.answer(run.id, True, wait=old.id),
    ):
        with pytest.raises(rdurable.RunStateError, match=saying):
            await late
    assert (await asked(run)).id == new.id
    return new


async def test_an_id_is_refused_in_later_generations(serve):
    engine = await serve(payout)
    run = await engine.start(payout, "continue")
    first = wait = await asked(run)
    await engine.reject(run.id, first.id, by="Zoë")
    for _ in range(3):  # by the last, the first generation's journal is gone
        await asked(run, but=wait)
        wait = await refused(engine, run, first, "it was rejected by Zoë. The run now has another")
        await engine.answer(run.id, wait=wait.id)


@pytest.mark.parametrize("ending", ["was approved by ann", "timed out", "was withdrawn"])
async def test_an_id_is_refused_after_a_retry(serve, ending):
    engine = await serve(payout)
    run = await engine.start(payout, "fail")
    old = await asked(run)
    if ending == "timed out":
        skip(engine, "1h")
    elif ending == "was withdrawn":
        await engine.cancel(run.id)
    else:
        await engine.approve(run.id, old.id, by="ann")
    await reaches(run, "cancelled" if ending == "was withdrawn" else "failed")
    with pytest.raises(rdurable.RunClosedError, match=ending):
        await engine.approve(run.id, old.id)
    await engine.retry(run.id, "quote")
    await engine.approve(run.id, (await refused(engine, run, old, ending)).id)


async def test_an_id_is_refused_by_another_run_and_by_one_that_reuses_the_run_id(serve):
    engine = await serve(payout)
    run, other = await asyncio.gather(engine.start(payout, "end"), engine.start(payout, "end"))
    old = await asked(run)
    await refused(engine, other, old, "not on record")
    await engine.approve(run.id, old.id)
    await run.result()
    await engine.delete(run.id)
    await refused(engine, await engine.start(payout, "end", run_id=run.id), old, "deleted")


@pytest.mark.parametrize("kind", ["signal", "event", "update", "sleep", "webhook"])
async def test_every_kind_of_wait_in_a_loop_has_its_own_id(serve, kind):
    @rdurable.workflow
    async def loop(ctx):
        ask = {
            "signal": lambda: ctx.wait_for_signal("go"),
            "event": lambda: ctx.wait_for_event("go"),
            "update": lambda: ctx.on_update("go"),
            "sleep": lambda: ctx.sleep("1h"),
            "webhook": (await ctx.webhook()).wait,
        }[kind]
        await ask()
        await ask()
        await ctx.continue_as_new()

    engine = await serve(loop)
    run = await engine.start(loop)
    first = wait = await asked(run)
    for _ in range(2):
        await engine.answer(run.id, 1, wait=wait.id)
        wait = await asked(run, but=wait)
        with pytest.raises(rdurable.RunStateError, match="it is over" if kind == "sleep" else "was answered"):
            await engine.answer(run.id, 2, wait=first.id)
    assert (wait.name, (await asked(run)).id) == (first.name, wait.id)


async def test_each_backoff_of_a_step_has_its_own_id(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(broken, retries=5, backoff="1h")

    engine = await serve(flow)
    run = await engine.start(flow)
    first = await asked(run)
    await engine.answer(run.id, wait=first.id)
    await refused(engine, run, first, "no longer open")


async def test_an_update_that_was_being_validated_misses_the_wait_after_a_retry(serve):
    validating, go_on = asyncio.Event(), asyncio.Event()

    async def slow(value):
        validating.set()
        await go_on.wait()

    @rdurable.workflow(updates={"limit": slow})
    async def flow(ctx):
        return await ctx.on_update("limit")

    engine = await serve(flow)
    run = await engine.start(flow)
    old = await asked(run)
    answer = asyncio.create_task(engine.answer(run.id, 1, wait=old.id))
    await validating.wait()
    await engine.cancel(run.id, force=True)
    await engine.retry(run.id)
    await asked(run, but=old)
    go_on.set()
    with pytest.raises(rdurable.RunStateError):
        await answer


async def test_a_name_that_looks_like_an_id_is_a_name_and_a_long_decider_is_cut(serve):
    name = "pay@1-0123456789ab"

    @rdurable.workflow
    async def flow(ctx):
        await ctx.wait_for_approval(name)
        await ctx.sleep("1h")

    engine = await serve(flow)
    run = await suspended(engine, flow)
    await engine.approve(run.id, name, by="€" * 100_000)
    with pytest.raises(rdurable.RunStateError, match=r"approved by €{66}…\.$"):
        await engine.reject(run.id, name)


async def test_a_webhook_that_a_retry_replaced_takes_no_posts(serve):
    tokens = []

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("first", lambda: None)
        hook = await ctx.webhook()
        await ctx.step("register", lambda: tokens.append(hook.token))
        return await hook.wait(timeout="1h")

    engine = await serve(flow)
    run = await suspended(engine, flow, summary="webhook")
    skip(engine, "1h")
    await failure(run)
    await engine.retry(run.id, "first")
    await eventually(lambda: len(tokens) == 2)
    with pytest.raises(rdurable.WaitNotFoundError, match="retried"):
        await engine.signal(tokens[0], "old")
    await engine.signal(tokens[1], "new")
    assert await run.result() == "new"


@rdurable.workflow
async def linked(ctx, file):
    def send(link):
        with open(file, "a") as links:
            print(link.rpartition("/")[2], file=links)

    await ctx.step("quote", lambda: None)
    await ctx.wait_for_approval("pay", notify=send)
    await ctx.step(broken)


async def test_a_released_workers_link_decides_its_own_asking_only(connect, tmp_path):
    engine, file = connect(), tmp_path / "links"
    file.touch()
    async with released_worker(engine, __name__):
        run = await engine.start("linked", str(file))
        (old,) = await eventually(lambda: file.read_text().split())
        await admin.decide_link(engine, old, True, "ann", None)
        await failure(run)
        await engine.retry(run.id, "quote")
        (new,) = await eventually(lambda: file.read_text().split()[1:])
        with pytest.raises(rdurable.RunStateError):
            await admin.decide_link(engine, old, True, "bob", None)
        assert (await admin.approval_link(engine, old)).decision.by == "ann"
        assert (await admin.approval_link(engine, new)).wait_id == (await asked(run)).id


async def test_pending_approvals_with_long_messages_are_listed_in_pieces(serve):
    @rdurable.workflow
    async def flow(ctx):
        await asyncio.gather(*(ctx.wait_for_approval(str(n), "€" * 10_000) for n in range(50)))

    engine = await serve(flow)
    run = await suspended(engine, flow)
    assert 0 < len((await home(engine, run.id).read.call("pending_approvals", "0", 50))[0]) < 50
    assert [each.name for each in await admin.approvals(engine, 45)] == [str(n) for n in range(45)]
