"""What a retry does again, and what it keeps, when a run has several branches."""

import asyncio
import contextlib

import pytest

import rdurable
from rdurable.testing import replay
from tests.compose.kit import (
    Gate,
    Service,
    cancellation,
    failure,
    same,
    stamped_format,
    suspended,
)
from tests.support import eventually, reaches


async def retried(serve, flow, service, from_step=None):
    """Fail the run, mend the service and retry. Gives the keys that the retry used, and the result."""
    engine = await serve(flow)
    run = await engine.start(flow, run_id="r")
    await failure(run)
    completed = {entry.name for entry in await run.journal() if entry.status == "COMPLETED"}
    before = await run.export()
    foreseen = await engine.preview_retry("r", from_step)
    assert await run.export() == before
    service.down.clear()
    service.keys.clear()
    await engine.retry("r", from_step)
    result = await run.result("20s")
    assert {key.partition(":")[2] for key in service.keys} & completed <= set(foreseen)
    return sorted(service.keys), result


async def until(condition, ctx):
    """Wait by a means that tells the task nothing."""
    while not condition():
        await ctx.sleep("1ms")


@pytest.mark.parametrize("how", ["gather", "wait", "task", "semaphore"])
async def test_a_sibling_that_ends_after_the_failure_keeps_its_results(serve, how):
    service = Service("email")

    @rdurable.workflow
    async def flow(ctx):
        ended, turn = [], asyncio.Semaphore(1 if how == "semaphore" else 2)

        async def email():
            try:
                async with turn:
                    await ctx.step("email", service.call)
            finally:
                ended.append(True)

        async def pay():
            async with turn:
                await until(lambda: ended, ctx)
                return await ctx.step("charge", service.call, 1) + await ctx.step("book", service.call, 2)

        first = asyncio.create_task(email())
        if how == "task":
            paid = await pay()
        else:
            second = asyncio.create_task(pay())
            both = [first, second]
            await (asyncio.wait(both) if how == "wait" else asyncio.gather(*both, return_exceptions=True))
            paid = second.result()
        await first
        return paid

    assert await retried(serve, flow, service) == (["r:email"], 3)


@pytest.mark.parametrize("late", [False, True], ids=["waiting", "late"])
@pytest.mark.parametrize("how", ["queue", "event", "future", "task", "gather", "group"])
async def test_code_that_has_heard_of_the_failure_runs_again(serve, how, late):
    service = Service("email")

    @rdurable.workflow
    async def flow(ctx):
        queue, event, future = asyncio.Queue(), asyncio.Event(), asyncio.get_running_loop().create_future()
        errors, ended = [], []

        async def email():
            try:
                await ctx.step("email", service.call)
            except rdurable.StepError as error:
                errors.append(error)
            queue.put_nowait(None)
            event.set()
            future.set_result(None)
            ended.append(True)

        async def sibling():
            await until(lambda: ended, ctx)
            await ctx.step("charge", service.call)

        if how == "group":
            async with asyncio.TaskGroup() as group:
                group.create_task(email())
                if late:
                    group.create_task(sibling())
        elif how == "gather":
            await asyncio.gather(email(), *([sibling()] if late else []))
        else:
            task = asyncio.create_task(email())
            if late:
                await sibling()
            ways = {"queue": queue.get, "event": event.wait, "future": lambda: future, "task": lambda: task}
            await ways[how]()
        await ctx.step("report", service.call)
        if errors:
            raise errors[0]

    assert (await retried(serve, flow, service))[0] == ["r:email", "r~1.1:report"]


async def test_a_sibling_keeps_a_failure_that_it_dealt_with_but_not_one_that_it_raised(serve):
    service = Service("email", "card", "sms")

    @rdurable.workflow
    async def flow(ctx):
        async def pay():
            await ctx.sleep("5ms")
            await ctx.wait_for_signal("coupon", timeout="1ms", default=None)
            try:
                return await ctx.step("card", service.call, "card")
            except rdurable.StepError:
                return await ctx.step("invoice", service.call, "invoice")

        async def sms():
            await ctx.sleep("5ms")
            await ctx.step("sms", service.call)

        results = await asyncio.gather(ctx.step("email", service.call), sms(), pay(), return_exceptions=True)
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results[2]

    assert await retried(serve, flow, service) == (["r:email", "r:sms"], "invoice")


async def test_clean_up_that_a_task_group_brought_about_runs_again(serve):
    service, bugs = Service(), ["bug"]

    @rdurable.workflow
    async def flow(ctx):
        async def hold():
            try:
                await ctx.wait_for_signal("go")
            finally:
                await ctx.step("release", service.call)

        async def check():
            await ctx.step("check", service.call)
            if bugs:
                raise ValueError
            await ctx.signal("go")

        async with asyncio.TaskGroup() as group:
            group.create_task(hold())
            group.create_task(check())

    engine = await serve(flow)
    run = await engine.start(flow, run_id="r")
    await failure(run)
    bugs.clear()
    await engine.retry("r")
    await run.result("20s")
    assert service.keys == ["r:check", "r:release", "r~1.1:release"]


@pytest.mark.parametrize("how", ["clean-up", "lock", "undo"])
async def test_branches_that_share_a_function_keep_their_own_results(serve, connect, how):
    service, notes = Service("work-a"), []

    async def note(who):
        notes.append(who)
        return who

    async def prepare(who):
        if who == "b":  # it is kept, so the branches swap places in the retry
            await asyncio.sleep(0.03)

    @rdurable.workflow
    async def flow(ctx):
        lock, ended = asyncio.Lock(), []

        async def branch(who):
            if how == "undo":
                await ctx.step(f"prepare-{who}", prepare, who)
                if who == "a":
                    ctx.on_rollback(same)
                noted = await ctx.step(note, who)
                await ctx.step(f"work-{who}", service.call)
                return noted
            async with lock if how == "lock" else contextlib.nullcontext():
                await until(lambda: who == "a" or ended, ctx)
                try:
                    await ctx.step(f"work-{who}", service.call)
                finally:
                    ended.append(who)
                    if how == "clean-up":
                        noted = await ctx.step(note, who)
                return noted if how == "clean-up" else await ctx.step(note, who)

        await ctx.step(note, "first")
        results = await asyncio.gather(branch("a"), branch("b"), return_exceptions=True)
        if isinstance(results[0], Exception):
            raise results[0]
        return results

    assert (await retried(serve, flow, service))[1] == ["a", "b"]
    assert (notes.count("a"), notes.count("b")) == (1 if how == "lock" else 2, 1)
    assert stamped_format(connect()) == 2
    replay(flow, await connect().handle("r").export())


async def test_what_came_before_the_undone_step_is_kept_even_if_its_undo_failed(serve):
    service = Service("ship", "unbook")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("charge", service.call)
        await ctx.step("book", service.call)
        ctx.on_rollback(service.call, name="unbook", retries=0)
        await ctx.step("reserve", service.call)
        ctx.on_rollback(service.call, name="release")
        await ctx.step("ship", service.call)

    assert (await retried(serve, flow, service))[0] == ["r:ship", "r~1.1:reserve"]


async def test_an_undo_belongs_to_the_last_step_of_its_own_branch(serve):
    service = Service("ship")

    @rdurable.workflow
    async def flow(ctx):
        ended = []

        async def reserve():
            await ctx.step("reserve", service.call)
            ended.append("reserve")
            await until(lambda: "charge" in ended, ctx)
            ctx.on_rollback(service.call, name="release")

        async def charge():
            await until(lambda: ended, ctx)
            await ctx.step("charge", service.call)
            ended.append("charge")

        await asyncio.gather(reserve(), charge())
        await ctx.step("ship", service.call)

    assert (await retried(serve, flow, service))[0] == ["r:ship", "r~1.1:reserve"]


async def test_a_rollback_that_was_cancelled_by_force_is_made_good(serve):
    service, gate = Service(), Gate()

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("reserve", service.call)
        ctx.on_rollback(gate.hold)
        await ctx.step("charge", service.call)
        ctx.on_rollback(service.call, name="refund")
        await ctx.wait_for_signal("ship")

    engine = await serve(flow)
    run = await suspended(engine, flow, run_id="r")
    await engine.cancel("r")
    await gate.reached()
    await engine.cancel("r", force=True)
    await engine.retry("r")
    await engine.signal("ship")
    await run.result("20s")
    assert service.keys == ["r:reserve", "r:charge", "r:refund", "r~1.1:charge"]


async def test_an_approval_of_what_was_undone_is_asked_for_again(serve):
    service = Service("pay")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("quote", service.call)
        ctx.on_rollback(service.call, name="withdraw")
        await ctx.wait_for_approval("ok", notify=service.call)
        await ctx.step("pay", service.call)

    engine = await serve(flow)
    run = await suspended(engine, flow, summary="approval", run_id="r")
    await eventually(lambda: "r:ok:notify" in service.keys)
    await reaches(run, "suspended", "approval")
    await engine.approve("r", "ok")
    await failure(run)
    assert await engine.preview_retry("r", None) == ["quote", "ok:notify", "withdraw"]
    await engine.retry("r")
    await reaches(run, "suspended", "approval")
    await eventually(lambda: "r~1.1:ok:notify" in service.keys)


async def test_from_step_leaves_the_siblings_before_it(serve):
    service = Service("item[0]")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.map(service.call, range(4), name="item", concurrency=1)

    keys, _ = await retried(serve, flow, service, from_step="item[2]")
    assert keys == ["r:item[0]", "r~1.1:item[2]", "r~1.1:item[3]"]


async def test_a_cancelled_run_keeps_what_its_other_tasks_did_meanwhile(serve):
    service = Service()

    @rdurable.workflow
    async def flow(ctx):
        async def pay():
            await ctx.wait_for_signal("pay")
            await ctx.step("charge", service.call)

        paying = asyncio.create_task(pay())
        try:
            await ctx.wait_for_signal("end")
        finally:
            await ctx.step("clean", service.call)
            await paying

    engine = await serve(flow)
    run = await suspended(engine, flow, run_id="r")
    await engine.cancel("r")
    await eventually(lambda: service.keys)
    await engine.signal("pay")
    await cancellation(run)
    await engine.retry("r")
    await engine.signal("end")
    await run.result("20s")
    assert service.keys == ["r:clean", "r:charge", "r~1.1:clean"]


def test_an_exception_outside_the_pass_changes_nothing(connect):
    service, shared = Service("b"), ValueError("raised by every run")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("a", service.call)
        try:
            await ctx.step("b", service.call)
        except rdurable.StepError:
            try:
                raise shared from None
            finally:
                await ctx.step("clean", service.call)

    async def main():
        async with connect(flow) as engine, engine.worker():
            run = await engine.start(flow, run_id="r")
            await failure(run)
            service.down.clear()
            await engine.retry("r")
            await run.result("20s")

    try:
        raise ImportError("optional")
    except ImportError as outer:
        asyncio.run(main())
        assert vars(outer) == vars(shared) == {}
    assert service.keys == ["r:a", "r:b", "r:clean", "r:b"]
