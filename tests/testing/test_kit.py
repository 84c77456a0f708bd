"""The `durable` fixture."""

import asyncio
import itertools
import threading
from datetime import timedelta
from functools import partial
from unittest.mock import call

import pytest
from pydantic import BaseModel

import rdurable
from rdurable.client.doctor import audit
from rdurable.testing import Kit, clock
from tests.support import eventually, reaches, statuses


class Receipt(BaseModel):
    id: str


def charge(cents, currency="EUR") -> Receipt:
    raise AssertionError("the real step ran")


async def notify(user):
    raise AssertionError("the real step ran")


@rdurable.workflow
async def monthly(ctx, months: int):
    began, days = ctx.now(), []
    for _ in range(months):
        await ctx.sleep("30d")
        days.append(await ctx.step(int, (ctx.now() - began).days))
    return days


@rdurable.workflow
async def patient(ctx):
    await ctx.sleep("1d")
    return await ctx.wait_for_signal(ctx.run_id, timeout="1h", default="timed out")


@rdurable.entity
class Tally(BaseModel):
    total: int = 0

    def add(self, amount: int) -> int:
        self.total += amount
        return self.total


async def test_advance_fires_each_timer_at_its_own_time_and_no_later_one(durable):
    run = await durable.start(monthly, 12)
    await durable.advance("89d")
    assert [entry.output for entry in await run.journal() if entry.kind == "step"] == [30, 60]
    await durable.advance(timedelta(days=271))
    assert (await run.info()).output == list(range(30, 361, 30))
    assert await audit(durable) == []


async def test_timers_of_different_runs_fire_in_order(durable):
    woken = []

    @rdurable.workflow
    async def alarm(ctx, hours: list[int]):
        for each in hours:
            await ctx.sleep(f"{each}h")
            await ctx.step(woken.append, ctx.run_id)

    await durable.start(alarm, [5], run_id="at 5")
    await durable.start(alarm, [1, 2, 3], run_id="at 1, 3, 6")
    await durable.start(alarm, [1], run_id="at 4", delay="3h")
    await durable.advance("1d")
    assert woken == ["at 1, 3, 6", "at 1, 3, 6", "at 4", "at 5", "at 1, 3, 6"]


async def test_settle_waits_for_steps_children_and_entities_but_moves_no_time(durable):
    @rdurable.workflow
    async def leaf(ctx, amount: int):
        await ctx.step(asyncio.sleep, 0.02)
        await ctx.entity(Tally, "t").send(Tally.add, amount)

    @rdurable.workflow
    async def root(ctx):
        await ctx.map(leaf, range(150))
        await ctx.sleep("1m")

    run = await durable.start(root)
    await durable.settle()
    assert (await durable.entity(Tally, "t").state()).total == sum(range(150))
    assert [wait.reason for wait in (await run.info()).waits] == ["timer"]


async def test_settle_is_not_fooled_by_a_child_that_the_worker_is_only_now_offering(durable, monkeypatch):
    """The first look is held until the child is pending, and its answer until the worker has offered it."""
    go, looked = asyncio.Event(), asyncio.Event()
    session, batcher = durable._worker.session, durable._clock._store._batchers[0]
    join, travel = session.join, batcher.call

    async def late_join():
        await looked.wait()
        await join()

    async def slow_travel(*op):
        go.set()
        await reaches(run, "suspended")
        answer = await travel(*op)
        looked.set()
        await eventually(lambda: durable._clock.joined == 2)
        monkeypatch.undo()
        return answer

    @rdurable.workflow
    async def child(ctx):
        await ctx.step(asyncio.sleep, 0.1)

    @rdurable.workflow
    async def parent(ctx):
        await ctx.step(go.wait)
        await ctx.child(child)

    run = await durable.start(parent)
    monkeypatch.setattr(session, "join", late_join)
    monkeypatch.setattr(batcher, "call", slow_travel)
    await durable.settle()
    assert (await run.info()).status == "completed"


async def test_advance_drives_schedules_windows_budgets_and_expiry(durable):
    seen = []

    @rdurable.workflow(schedule=rdurable.Cron("0 8 * * *", catch_up="1s"))
    async def daily(ctx):
        await ctx.step(seen.append, ctx.scheduled_at)

    @rdurable.workflow(on_event=["edit"], event_batch=rdurable.Debounce("5m"), retention="1h")
    async def reindex(ctx, page: int):
        return page

    await durable.register(daily, reindex)
    for page in (1, 2):
        await durable.publish_event("edit", page)
    await durable.signal("offer", ttl="1d")
    slow = await durable.start(monthly, 1, budget=rdurable.Budget(wall="2d"))
    await durable.advance("20d")

    assert [later - earlier for earlier, later in itertools.pairwise(seen)] == [timedelta(days=1)] * 19
    assert [run.output for run in await durable.list_runs(workflow=reindex)] == [2]
    assert (await slow.info()).summary == "paused: wall-time budget"
    assert (await durable.stats()).buffered_tokens == 0


async def test_skip_time_jumps_over_sleeps_but_leaves_the_test_time_to_send(durable):
    durable.skip_time()
    answered, ignored = await durable.start(patient), await durable.start(patient)
    await reaches(ignored, "suspended", "signal")  # with no call to settle
    await durable.settle()
    await durable.signal(answered.id, "in time")
    assert await answered.result() == "in time"
    assert (await ignored.info()).status == "suspended"
    assert await ignored.result() == "timed out"


async def test_skip_time_jumps_over_backoffs_and_rate_limits(durable):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(charge, 1, retries=5, backoff="1h", limit=rdurable.Limit("bank", rate="1/1d"))

    bank = durable.mock_step(charge, side_effect=[OSError, OSError, {"id": "r"}])
    durable.skip_time()
    run = await durable.start(flow)
    await durable.settle()
    assert ((await run.info()).status, bank.call_count) == ("completed", 3)


async def test_what_never_settles_is_named(durable, monkeypatch):
    monkeypatch.setattr(clock, "_STUCK_AFTER", 0.05)
    monkeypatch.setattr(clock, "_MOST_SKIPS", 3)

    @rdurable.workflow
    async def stuck(ctx):
        await ctx.step("nap", asyncio.sleep, 3600)

    await durable.start(stuck, run_id="s")
    with pytest.raises(TimeoutError, match='step "nap" of run s is still running'):
        await durable.settle()
    await durable.cancel("s", force=True)

    monkeypatch.setattr(clock, "_STUCK_AFTER", 30)
    durable.skip_time()
    await durable.start(monthly, 10**6)
    with pytest.raises(TimeoutError, match=r"never ends with advance\(\)"):
        await durable.settle()


async def test_bad_arguments_say_what_to_write(durable):
    with pytest.raises((TypeError, ValueError), match='"30s"'):
        await durable.advance(30)
    with pytest.raises(TypeError, match="name or its function"):
        durable.mock_step(monthly)
    with pytest.raises(TypeError, match=r"@rdurable\.workflow"):
        await durable.register(charge)


async def test_a_mock_matches_by_function_or_name_and_records_its_calls(durable):
    @rdurable.workflow
    async def flow(ctx):
        first = await ctx.step(partial(charge, currency="USD"), 5)
        second = await ctx.step("special", charge, 6)
        return [first.id, second.id, await ctx.step(notify, "u"), await ctx.step(str.upper, "real")]

    async def greet(user):
        return f"hello {user}"

    durable.mock_step(charge, returns="replaced by the next")
    by_function = durable.mock_step(charge, returns={"id": "a"})
    by_name = durable.mock_step("special", returns=Receipt(id="b"))
    durable.mock_step("notify", side_effect=greet)
    assert await durable.run(flow) == ["a", "b", "hello u", "REAL"]
    assert (by_function.mock_calls, by_name.mock_calls) == ([call(5, currency="USD")], [call(6)])


async def test_a_mock_is_held_to_the_real_steps_type_and_stands_in_for_undos(durable):
    @rdurable.workflow
    async def flow(ctx):
        ctx.on_rollback(notify, "sorry")
        await ctx.step(charge, 5)

    durable.mock_step(charge, returns={"wrong": 1})
    undo = durable.mock_step(notify)
    with pytest.raises(rdurable.RunFailedError, match="does not match its annotation"):
        await durable.run(flow)
    undo.assert_called_once_with("sorry")


async def test_steps_get_deps_and_async_ones_share_the_tests_loop(durable):
    async def use():
        await rdurable.current_step().deps.put(asyncio.get_running_loop())

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(use)

    durable.deps = asyncio.Queue()
    await durable.run(flow)
    assert durable.deps.get_nowait() is asyncio.get_running_loop()


@pytest.mark.parametrize("always", [False, True])
async def test_always_replay_replays_after_every_wait(durable, always):
    @rdurable.workflow
    async def flow(ctx):
        return [await ctx.wait_for_signal("go") for _ in range(3)]

    if always:
        durable.always_replay()
    run = await durable.start(flow)
    for number in range(3):
        await durable.settle()
        await durable.signal("go", number)
    assert await run.result() == [0, 1, 2]
    assert (await run.info()).passes == (4 if always else 1)


async def test_always_replay_finds_nondeterminism_that_the_run_survived(redis_url):
    counter = itertools.count()

    @rdurable.workflow
    async def fickle(ctx):
        await ctx.step(f"send-{next(counter)}", int)

    with pytest.raises(rdurable.ReplayMismatchError, match=r'run f takes another path.*"send-1".*"send-0"'):
        async with Kit(redis_url)._running() as durable:
            durable.always_replay()
            await durable.run(fickle, run_id="f")


async def test_register_deploys_new_code_under_waiting_and_busy_runs(durable):
    gate = asyncio.Event()

    def version(label):
        @rdurable.workflow
        async def flow(ctx, busy: bool):
            await (ctx.step(gate.wait) if busy else ctx.wait_for_signal("go"))
            return label

        return flow

    old = version("old")
    waiting = await durable.start(old, False)
    await durable.settle()
    busy = await durable.start(old, True)
    await eventually(lambda: statuses(busy))
    await durable.register(version("new"))
    gate.set()
    await durable.signal("go")
    assert [await waiting.result(), await busy.result()] == ["new", "new"]


async def test_an_async_test_can_call_blocking_senders(durable):
    run = durable.sync.start(patient)
    assert durable.sync.signal(run.id, "early").status == "buffered"
    await durable.advance("1d")
    assert run.info().output == "early"
    assert await asyncio.to_thread(durable.sync.run, monthly, 0) == []


def test_a_plain_test_uses_sync(durable):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.sleep("1w")
        await ctx.step(notify, "u")
        return await ctx.child(patient)

    sent = durable.mock_step(notify, side_effect=lambda user: threading.get_ident())
    run = durable.sync.start(flow)
    durable.sync.settle()
    sent.assert_not_called()
    durable.sync.advance("1w")
    sent.assert_called_once_with("u")
    durable.skip_time()
    assert run.result() == "timed out"
