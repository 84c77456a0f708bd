import asyncio
import re

import pytest

import rdurable
from tests.compose.kit import broken, cancellation, failure, same, settled, suspended
from tests.support import reaches, statuses


def release(fn, **options):
    return rdurable.workflow(fn, name="flow", **options)


async def park(connect, workflow, input=None, summary=""):
    """Take a run to its first wait on a worker that then stops. Gives an engine without code too."""
    async with connect(workflow).worker():
        engine = connect()
        return engine, await suspended(engine, "flow", input, summary)


def versioned(version):
    async def flow(ctx):
        if await ctx.wait_for_signal(ctx.run_id) == "continue":
            await ctx.continue_as_new()
        return version

    return release(flow, version=version)


async def test_a_generation_stays_on_its_version_and_new_ones_take_the_highest(serve):
    engine = await serve(versioned(1))
    stays, moves = await suspended(engine, "flow"), await suspended(engine, "flow")
    await serve(versioned(2))
    new = await suspended(engine, "flow")
    await engine.signal(moves.id, "continue")
    for run in (stays, moves, new):
        await engine.signal(run.id)
    assert [await run.result() for run in (stays, moves, new)] == [1, 2, 2]
    assert [info.id for info in await engine.list_runs(workflow="flow", version=1)] == [stays.id]


async def test_a_run_waits_for_its_version_and_says_so(connect, serve):
    engine, old = await park(connect, versioned(2))
    await serve(versioned(1))
    await engine.signal(old.id)
    assert (await old.info()).summary == "pending: no live worker runs flow v2"
    new = await engine.start("flow")
    await engine.signal(new.id)
    assert await new.result() == 1
    await serve(versioned(2), versioned(3))
    assert await old.result() == 2


def test_two_workflows_cannot_share_a_name_and_version():
    with pytest.raises(ValueError, match="two workflows are named flow"):
        rdurable.Engine(workflows=[versioned(1), versioned(1)])


class Edits:
    """One workflow through a series of deploys."""

    def __init__(self):
        self.effects = []

    async def original(self, ctx):
        await ctx.step("charge", self.effects.append, "charge")
        ctx.on_rollback(self.effects.append, "refund")
        await asyncio.gather(ctx.wait_for_signal("audit"), ctx.wait_for_signal("packed"))
        return "original"

    async def added_step(self, ctx):
        await ctx.step("check", self.effects.append, "check")
        return await self.original(ctx)

    async def removed_step(self, ctx):
        await asyncio.gather(ctx.wait_for_signal("audit"), ctx.wait_for_signal("packed"))
        return "removed step"

    async def removed_wait(self, ctx):
        await ctx.step("charge", self.effects.append, "charge")
        await ctx.wait_for_signal("packed")
        return "removed wait"

    async def step_to_sleep(self, ctx):
        ctx.on_rollback(self.effects.append, "refund")
        try:
            await ctx.sleep("1s", name="charge")
        except Exception:
            self.effects.append("caught")

    async def new_type(self, ctx):
        ctx.on_rollback(self.effects.append, "refund")
        await ctx.step("charge", self.effects.append, "charge", type=int)

    async def raises(self, ctx):
        await ctx.step("charge", self.effects.append, "charge")
        ctx.on_rollback(self.effects.append, "refund")
        raise NameError("typo")

    async def new_input(self, ctx, order: int):
        await self.original(ctx)


@pytest.mark.parametrize(
    ("edit", "result", "effects"),
    [
        ("original", "original", ["charge"]),
        ("added_step", "original", ["charge", "check"]),
        ("removed_step", "removed step", ["charge"]),
        ("removed_wait", "removed wait", ["charge"]),
    ],
    ids=["no change", "added step", "removed step", "removed wait"],
)
async def test_a_parked_run_survives_a_harmless_edit(connect, serve, edit, result, effects):
    code = Edits()
    engine, run = await park(connect, release(code.original))
    await engine.signal("audit", "precious")
    await serve(release(getattr(code, edit)))
    await reaches(run, "suspended", "packed")
    await engine.signal("packed")
    assert (await run.result(), code.effects) == (result, effects)
    assert (await engine.stats()).buffered_tokens == (edit == "removed_wait")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ("step_to_sleep", 'ReplayMismatchError: .*"charge" as a step.*sleep'),
        ("new_type", 'PayloadError: .*"charge"'),
        ("raises", "NameError: typo"),
        ("new_input", "PayloadError"),
    ],
    ids=["changed kind", "changed type", "exception", "changed input"],
)
async def test_a_bad_deploy_pauses_the_run_until_it_is_fixed(connect, serve, edit, words):
    code = Edits()
    engine, run = await park(connect, release(code.original))
    async with connect(release(getattr(code, edit))).worker():
        await engine.signal("audit")
        await reaches(run, "paused")
        await engine.resume(run.id)
        info = await reaches(run, "paused", "code error")
    assert info.waits[0].reason == "code-error"
    assert re.search(words, info.summary)
    await engine.signal("packed")
    await serve(release(code.original))
    await engine.resume(run.id)
    assert (await run.result(), code.effects) == ("original", ["charge"])
    assert (await run.info()).error is None


async def test_a_signal_that_no_longer_fits_its_type_pauses_the_run(connect, serve):
    def expecting(type):
        async def flow(ctx):
            return [await ctx.wait_for_signal("first", type=type), await ctx.wait_for_signal("second")]

        return release(flow)

    await connect().signal("first", "text")
    engine, run = await park(connect, expecting(str), summary="second")
    await serve(expecting(int))
    await engine.signal("second")
    await reaches(run, "paused", "PayloadError")
    await engine.cancel(run.id, force=True)
    await cancellation(run)


async def test_an_exception_in_new_ground_is_an_ordinary_failure(connect, serve):
    async def flow(ctx):
        raise ValueError(await ctx.wait_for_signal("go"))

    engine, run = await park(connect, release(flow))
    await serve(release(flow))
    await engine.signal("go", "bad order")
    assert (await failure(run)).message == "bad order"


async def test_on_error_pause_holds_the_run_and_its_signal_for_the_fix(serve):
    bugs, effects = ["typo"], []

    @rdurable.workflow(on_error="pause")
    async def flow(ctx):
        await ctx.step(effects.append, "charge")
        ctx.on_rollback(effects.append, "refund")
        got = await ctx.wait_for_signal("go")
        if bugs:
            raise NameError(bugs[0])
        return got

    engine = await serve(flow)
    run = await suspended(engine, flow)
    await engine.signal("go", "kept")
    info = await reaches(run, "paused", "code error: NameError: typo")
    assert "raise NameError" in info.error.traceback
    bugs.clear()
    await engine.resume(run.id)
    assert (await run.result(), effects) == ("kept", ["charge"])


async def test_on_error_pause_leaves_the_engines_own_errors_as_failures(serve):
    @rdurable.workflow(on_error="pause")
    async def flow(ctx, grouped: bool):
        if not grouped:
            await ctx.step(broken)
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.step(broken))

    engine = await serve(flow)
    assert (await failure(await engine.start(flow, False))).error_type == "StepError"
    assert (await failure(await engine.start(flow, True))).error_type == "ExceptionGroup"


async def test_a_run_held_by_on_error_pause_can_be_cancelled_and_rolls_back(serve):
    effects = []

    @rdurable.workflow(on_error="pause")
    async def flow(ctx):
        await ctx.step(effects.append, "charge")
        ctx.on_rollback(effects.append, "refund")
        raise NameError("typo")

    engine = await serve(flow)
    run = await engine.start(flow)
    await reaches(run, "paused")
    await engine.cancel(run.id, "not worth fixing")
    with pytest.raises(rdurable.RunCancelledError, match="not worth fixing"):
        await run.result("20s")
    assert effects == ["charge", "refund"]


async def test_patched_is_false_only_for_runs_that_had_passed_the_point(connect, serve):
    async def old(ctx):
        await ctx.wait_for_signal(f"{ctx.run_id} early")
        await ctx.step("old", same)
        await ctx.wait_for_signal(f"{ctx.run_id} late")

    async def new(ctx):
        await ctx.wait_for_signal(f"{ctx.run_id} early")
        first = await ctx.patched("better")
        await ctx.step("new" if first else "old", same)
        await ctx.wait_for_signal(f"{ctx.run_id} late")
        await ctx.sleep("1ms")
        return [first, await ctx.patched("better"), await ctx.patched("later")]

    engine = connect()
    await engine.signal("past early")
    async with connect(release(old)).worker():
        runs = [await suspended(engine, "flow", None, "late", run_id="past")]
        runs.append(await suspended(engine, "flow", run_id="before"))
    await serve(release(new))
    runs.append(await engine.start("flow", run_id="fresh"))
    for token in ("before early", "fresh early"):
        await engine.signal(token)
    for run in runs:
        await reaches(run, "suspended", "late")
        await engine.signal(f"{run.id} late")
    assert [await run.result() for run in runs] == [[False, False, True], [True] * 3, [True] * 3]
    assert ["old" in await statuses(run) for run in runs] == [True, False, False]


async def test_a_patch_can_be_removed_once_the_old_runs_have_ended(connect, serve):
    async def patched(ctx):
        value = await ctx.step("new", same, "new") if await ctx.patched("better") else "old"
        return [value, await ctx.wait_for_signal("end")]

    async def tidied(ctx):
        return [await ctx.step("new", broken), await ctx.wait_for_signal("end")]

    engine, run = await park(connect, release(patched))
    await serve(release(tidied))
    await engine.signal("end", 1)
    assert await run.result() == ["new", 1]


async def test_a_patch_gives_the_same_answer_after_a_retry(connect, serve):
    async def old(ctx):
        await ctx.step("first", same)
        await asyncio.gather(ctx.step("old", same), ctx.wait_for_signal("never"))

    async def new(ctx):
        await ctx.step("first", same)
        if await ctx.patched("better"):
            return "new branch"
        await asyncio.gather(ctx.step("old", same), ctx.wait_for_signal("never"))
        return "old branch"

    engine, run = await park(connect, release(old))
    await engine.cancel(run.id, force=True)
    await serve(release(new))
    await engine.retry(run.id)
    await engine.signal("never")
    assert await run.result() == "old branch"


@pytest.mark.parametrize("handler", ["finally", "except"])
async def test_a_bad_deploy_does_not_set_off_the_workflows_own_clean_up(connect, serve, handler):
    effects = []

    def version(is_bad):
        async def flow(ctx):
            await ctx.step("charge", effects.append, "charge")
            ctx.on_rollback(effects.append, "refund")
            try:
                if is_bad:
                    raise NameError("typo")
                await ctx.wait_for_signal("packed")
            except Exception:
                if handler == "except":
                    await ctx.rollback()
                raise
            finally:
                await ctx.step("release", effects.append, "release")

        return release(flow)

    engine, run = await park(connect, version(False))
    async with connect(version(True)).worker():
        await engine.signal("packed")
        assert (await settled(run)).summary == "paused: code error: NameError: typo"
    assert effects == ["charge"]
    await serve(version(False))
    await engine.resume(run.id)
    await run.result()
    assert effects == ["charge", "release"]


async def test_a_step_added_before_a_patch_does_not_change_its_answer(connect, serve):
    async def old(ctx):
        await ctx.step("charge", same)
        await ctx.wait_for_signal("packed")

    async def new(ctx):
        await ctx.step("added", same)
        await ctx.step("charge by card" if await ctx.patched("cards") else "charge", same)
        await ctx.wait_for_signal("packed")

    engine, run = await park(connect, release(old))
    await serve(release(new))
    await engine.signal("packed")
    await run.result()
    assert set(await statuses(run)) == {"added", "charge", "signal:packed#1"}
