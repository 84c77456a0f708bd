"""`check --replay` over a whole namespace."""

import asyncio
import logging

import pytest
import redis
from pydantic import BaseModel

import rdurable
from rdurable.check import replay
from rdurable.check.replay import check_live_runs
from rdurable.store import runs
from tests.faults import every_state
from tests.support import eventually, keys_of, reaches, statuses


@pytest.fixture
def keep_warm():
    return "60s"


def contents(url, namespace):
    with redis.Redis.from_url(url) as client:
        return {key: client.dump(key) for key in keys_of(client, namespace, "*")}


@rdurable.workflow
async def waits(ctx, steps: int):
    await ctx.map(int, range(steps))
    await ctx.wait_for_signal(ctx.run_id)


@rdurable.workflow(name="waits")
async def broken(ctx, steps: int):
    await ctx.map(int, range(steps))
    raise KeyError("oops")


async def test_unchanged_code_passes_in_every_state_and_nothing_is_run_logged_or_written(
    connect, redis_url, namespace, caplog
):
    engine = connect(*every_state.WORKFLOWS)
    async with engine.worker(drain_timeout=0):
        await every_state.populate(engine)
    stored, attempts = contents(redis_url, namespace), every_state.attempts[:]
    live = await engine.list_runs(["pending", "running", "suspended", "paused"])
    caplog.clear()

    with caplog.at_level(logging.INFO, "rdurable"):
        report = await check_live_runs(engine)

    assert (report.checked, report.skipped) == (len(live.runs), 0)
    assert {each.run_id: (each.severity, each.message[:31]) for each in report.problems} == {
        "code-error": ("note", "it is paused by KeyError: 'a ba"),
        "ready": ("note", "it has not begun, and neither t"),
    }
    assert (contents(redis_url, namespace), every_state.attempts, caplog.messages) == (stored, attempts, [])


async def test_every_page_of_runs_and_of_a_long_journal_is_read(serve, connect):
    engine = await serve(waits)
    runs = await asyncio.gather(*[engine.start(waits, 1200 if i == 60 else 1) for i in range(110)])
    for run in runs:
        await reaches(run, "suspended")
    await engine.signal(runs[0].id)
    await runs[0].result()
    assert (await check_live_runs(engine)).problems == []

    progress = []
    report = await check_live_runs(connect(broken), lambda *counts: progress.append(counts))
    assert sorted(each.run_id for each in report.problems) == sorted(run.id for run in runs[1:])
    assert len({each.message for each in report.problems}) == 1
    assert (len(progress) > 2, progress[-1], progress) == (True, (109, 109), sorted(progress))


async def test_runs_that_move_during_the_check_raise_no_false_alarm(serve, monkeypatch):
    @rdurable.workflow
    async def loops(ctx):
        for _ in range(2):
            await ctx.wait_for_signal("turn")
            await ctx.step(int)
        if ctx.generation < 4:
            await ctx.continue_as_new()

    engine = await serve(loops)
    run = await engine.start(loops)
    await reaches(run, "suspended")
    read = runs.read_journal

    async def read_late(*args):
        for _ in range(turns.pop() if turns else 0):
            await engine.signal("turn")
            await reaches(run, "completed" if ending else "suspended")
        return await read(*args)

    monkeypatch.setattr(runs, "read_journal", read_late)
    # A step further; two generations further, which drops the journal being read; and to the end.
    for count, ending in [(1, False), (4, False), (1, False), (0, False)]:  # noqa: B007
        turns = [count]
        assert await check_live_runs(engine) == replay.ReplayReport(1, 0, [])
    await engine.signal("turn")
    await reaches(run, "suspended")
    turns, ending = [1], True
    assert (await check_live_runs(engine)).problems == []


async def test_another_applications_runs_are_skipped_but_a_dropped_workflows_are_not(serve, connect):
    def named(name):
        return rdurable.workflow(name=name)(waits.fn)

    ours = await serve(waits, named("dropped"))
    await serve(named("theirs"))
    for name in ("waits", "dropped", "theirs"):
        await reaches(await ours.start(name, 0, run_id=name), "suspended")
    report = await check_live_runs(connect(waits))
    assert (report.checked, report.skipped, [each.run_id for each in report.problems]) == (2, 1, ["dropped"])


async def test_stored_values_that_no_code_has_read_yet_must_fit_too(serve, connect):
    gate = asyncio.Event()

    def define(kind):
        @rdurable.entity
        class Cart(BaseModel):
            owner: kind = None

            def claim(self, owner) -> None:
                self.owner = owner

        @rdurable.workflow
        async def flow(ctx, value: kind):
            pass

        @rdurable.workflow
        async def held(ctx):
            await ctx.step(gate.wait, type=kind)

        return Cart, flow, held

    cart, flow, held = define(bool | str | None)
    engine = await serve(cart, flow, held)
    await engine.entity(cart, "c").call("claim", "me")
    await engine.start(flow, "text", run_id="delayed", delay="1d")
    run = await engine.start(held, run_id="held")
    await eventually(run.journal)
    await engine.pause("held")
    gate.set()
    await eventually(lambda: completed(run))

    report = await check_live_runs(connect(*define(list | None)))
    assert {each.run_id: (each.severity, each.message[:24]) for each in report.problems} == {
        "entity:Cart:c": ("breaks", "its state no longer fits"),
        "delayed": ("breaks", "its input no longer fits"),
        "held": ("breaks", "the recorded result of s"),
    }


async def completed(run):
    return set((await statuses(run)).values()) == {"COMPLETED"}


@pytest.mark.corrupts
async def test_a_damaged_journal_is_not_blamed_on_the_code(serve, redis_url, namespace):
    engine = await serve(waits)
    await reaches(await engine.start(waits, 1), "suspended")
    with redis.Redis.from_url(redis_url) as client:
        (journal,) = keys_of(client, namespace, "journal:*")
        client.hdel(journal, "map:int#1[0]")
    (problem,) = (await check_live_runs(engine)).problems
    assert (problem.severity, problem.fix) == ("breaks", "The stored history is damaged, whatever the code.")
    assert "has lost 1 of 2 entries" in problem.message
