"""Runs pass to another worker when theirs drains or dies."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

import rdurable
from rdurable.store import health
from rdurable.worker.session import Session
from tests.processes import note, notes, worker_process
from tests.support import PARTITIONS, eventually, reaches, statuses


async def work(path, name, gate=None):
    """Notes its attempt, and then goes on until the file `gate` exists."""
    note(path, f"{name} {rdurable.current_step().attempt}")
    while gate and not Path(f"{path}.{gate}").exists():
        await asyncio.sleep(0.005)
    return name


@rdurable.workflow
async def two_steps(ctx, path):
    return [await ctx.step("slow", work, path, "slow", "open"), await ctx.step("next", work, path, "next")]


@rdurable.workflow
async def only_once(ctx, path):
    await ctx.step(work, path, "once", "open", at_most_once=True)


@rdurable.workflow
async def idle(ctx):
    return await ctx.wait_for_signal("wake")


@rdurable.workflow
async def nothing(ctx):
    pass


@rdurable.workflow
async def branches(ctx, given):
    path, style = given

    async def branch(name):
        first = await ctx.step(work, path, f"{name}1", "open" if name == "b" else None)
        if name == "a":
            await ctx.sleep("1h", name="nap")
        return first, await ctx.step(work, path, f"{name}2", "open" if name == "c" else None)

    if style == "gather":
        return await asyncio.gather(*map(branch, "abc"))
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(branch(name)) for name in "abc"]
    return [task.result() for task in tasks]


@rdurable.workflow
async def racing(ctx, path):
    slow = asyncio.create_task(ctx.step("slow", work, path, "slow", "raced"))
    loser = asyncio.create_task(ctx.step("loser", work, path, "loser", "never"))
    fast = asyncio.create_task(ctx.step("fast", work, path, "fast"))
    (winner,), _ = await asyncio.wait([slow, loser, fast], return_when=asyncio.FIRST_COMPLETED)
    loser.cancel()
    await ctx.step(f"after {winner.result()}", Path(f"{path}.raced").touch)
    await slow
    await ctx.wait_for_signal("raced")
    return winner.result()


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "effects")


def open_gate(path):
    Path(f"{path}.open").touch()


async def test_sigterm_lets_a_step_finish_and_hands_the_rest_over(serve, connect, resources, path):
    engine = connect()
    process = await resources.enter_async_context(worker_process(engine, __name__, lease="5m"))
    run, waiting = await engine.start(two_steps, path), await engine.start(idle)
    await reaches(run, "running", "step slow")
    await reaches(waiting, "suspended")
    process.terminate()

    async def takes_no_more():
        return "no live worker" in (await (await engine.start(nothing)).info()).summary

    await eventually(takes_no_more)
    assert process.returncode is None
    open_gate(path)
    assert await process.wait() == 0
    assert (notes(path), await statuses(run)) == (["slow 1"], {"slow": "COMPLETED"})
    assert (await waiting.info()).worker is None and (await engine.stats()).workers == []
    await engine.signal("wake", "awake")
    await serve(two_steps, idle)
    assert (await run.result(), await waiting.result()) == (["slow", "next"], "awake")
    assert notes(path) == ["slow 1", "next 1"]


async def test_a_step_that_outlasts_the_drain_is_released_without_using_a_retry(connect, path):
    engine = connect(two_steps, only_once, lease="5m", max_crashes=1)
    once = await engine.start(only_once, f"{path}2")
    run = await engine.start(two_steps, path)
    for count in range(1, 4):
        async with engine.worker(drain_timeout="20ms"):
            await eventually(lambda count=count: len(notes(path)) == count and notes(f"{path}2"))
        assert (await run.info()).status == "pending"
    open_gate(path)
    async with engine.worker():
        assert await run.result() == ["slow", "next"]
        with pytest.raises(rdurable.RunFailedError, match="AttemptCutShortError"):
            await once.result()
    assert (notes(path), notes(f"{path}2")) == (["slow 1"] * 4 + ["next 1"], ["once 1"])


async def test_a_killed_workers_runs_go_on_where_they_were(serve, connect, resources, tmp_path):
    engine = connect()
    process = await resources.enter_async_context(worker_process(engine, __name__, lease="600ms"))
    paths = {name: str(tmp_path / name) for name in ("gather", "group", "race", "once")}
    forks = [await engine.start(branches, [paths[style], style]) for style in ("gather", "group")]
    race, once = await engine.start(racing, paths["race"]), await engine.start(only_once, paths["once"])

    async def midway(run):
        return sorted((await statuses(run)).values()) == ["COMPLETED"] * 2 + ["RUNNING"] * 2 + ["SLEEPING"]

    for run in forks:
        await eventually(lambda run=run: midway(run))
    await reaches(race, "suspended", "signal raced")
    await eventually(lambda: notes(paths["once"]))
    process.kill()
    await process.wait()
    for each in paths.values():
        open_gate(each)
    await engine.signal("raced")
    await serve(branches, racing, only_once, lease="600ms")

    assert await race.result("8s") == "fast"  # a few leases would do; the default lease would not
    assert sorted(notes(paths["race"])) == ["fast 1", "loser 1", "slow 1"]
    with pytest.raises(rdurable.RunFailedError, match="AttemptCutShortError"):
        await once.result()
    assert notes(paths["once"]) == ["once 1"]
    for run, style in zip(forks, paths, strict=False):
        await reaches(run, "suspended", "sleeping")
        await engine.answer(run.id, wait="nap")
        assert await run.result() == [["a1", "a2"], ["b1", "b2"], ["c1", "c2"]]
        in_flight = ["b1 1", "c2 1"]
        assert sorted(notes(paths[style])) == sorted([f"{b}{n} 1" for b in "abc" for n in "12"] + in_flight)


@pytest.mark.parametrize("keep_warm", [0])
async def test_once_the_only_worker_is_dead_summaries_say_so(connect, resources, path):
    engine = connect()
    process = await resources.enter_async_context(worker_process(engine, __name__, lease="200ms"))
    run = await engine.start(two_steps, path)
    await reaches(run, "running", "step slow")
    process.kill()
    await process.wait()

    async def gone():
        return not (await engine.stats()).workers

    await eventually(gone)
    assert (await run.info()).summary == "running step slow, but its worker has gone silent"
    assert (await (await engine.start(idle)).info()).summary == "pending: no live worker runs idle"


async def test_cancelling_run_drains_too(connect, path):
    engine = connect(two_steps)
    worker = engine.worker()
    running = asyncio.create_task(worker.run())
    run = await engine.start(two_steps, path)
    await reaches(run, "running", "step slow")
    running.cancel()
    await eventually(lambda: worker.session.services.draining)
    open_gate(path)
    await asyncio.wait([running])
    assert running.cancelled()
    assert (await statuses(run))["slow"] == "COMPLETED"
    assert (await engine.stats()).workers == []


@pytest.mark.parametrize("busy", [True, False])
@pytest.mark.parametrize("phase", [(Session, "begin"), (health, "warnings")], ids=["joining", "checking"])
async def test_a_worker_that_has_joined_drains_if_cancelled_before_it_is_ready(
    connect, path, monkeypatch, phase, busy
):
    real, reached, go_on = getattr(*phase), asyncio.Event(), asyncio.Event()

    async def held_up(argument):
        result = await real(argument)
        reached.set()
        await go_on.wait()
        return result

    monkeypatch.setattr(*phase, held_up)
    engine = connect(two_steps)
    running = asyncio.create_task(engine.worker().run())
    await reached.wait()
    if busy:
        run = await engine.start(two_steps, path)
        await reaches(run, "running", "step slow")
    running.cancel()
    assert (await engine.stats()).workers  # a round trip, in which the cancellation arrives
    go_on.set()
    open_gate(path)
    await asyncio.wait([running])
    assert running.cancelled()
    assert (await engine.stats()).workers == []
    if busy:
        assert (await statuses(run))["slow"] == "COMPLETED"


async def test_a_run_that_arrives_ahead_of_the_reply_to_join_is_handed_back(connect, path, monkeypatch):
    join, go_on, joined = Session.join, asyncio.Event(), []

    async def held_up(session):
        await join(session)
        joined.append(session)
        await go_on.wait()

    monkeypatch.setattr(Session, "join", held_up)
    engine = connect(two_steps)
    worker = engine.worker(drain_timeout=0)
    running = asyncio.create_task(worker.run())
    await eventually(lambda: len(joined) == PARTITIONS)
    run = await engine.start(two_steps, path)
    await eventually(lambda: list(worker.owned_runs()))
    running.cancel()
    await engine.stats()  # a round trip, in which the cancellation arrives
    go_on.set()
    await asyncio.wait([running])
    assert (await engine.stats()).workers == []
    assert (await run.info()).status == "pending"


async def test_a_worker_can_be_started_again_but_not_twice_at_once(connect):
    engine = connect(idle)
    worker = engine.worker()
    for number in range(2):
        async with worker:
            with pytest.raises(RuntimeError, match="already running"):
                await worker.run()
            await engine.signal("wake", number)
            assert await engine.run(idle) == number


@pytest.mark.parametrize("when", ["before its task runs", "in the lifespan"])
async def test_a_worker_that_is_stopped_as_it_starts_just_returns(connect, when):
    @asynccontextmanager
    async def lifespan():
        if when == "in the lifespan":
            worker.stop()
        yield

    engine = connect(idle, lifespan=lifespan)
    worker = engine.worker()
    running = asyncio.create_task(worker.run())
    if when == "before its task runs":
        worker.stop()
    await asyncio.wait_for(running, 5)
    assert (await engine.stats()).workers == []


async def test_the_lifespan_stays_open_for_the_clean_up_of_a_step_that_is_cut_short(connect):
    events = []

    @asynccontextmanager
    async def lifespan():
        yield
        events.append("closed")

    async def transaction():
        try:
            events.append("began")
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.1)
            events.append("rolled back")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(transaction)

    engine = connect(flow, lifespan=lifespan)
    async with engine.worker(drain_timeout=0):
        await engine.start(flow)
        await eventually(lambda: events)
    assert events == ["began", "rolled back", "closed"]
