"""What a retry makes of handled failures, failures reported late, undone results and random draws."""

import asyncio
import contextlib

import pytest

import rdurable
from rdurable.testing import replay
from tests.compose.kit import Service, failure, same, stamped_format
from tests.compose.test_retry_causes import retried, until
from tests.support import FIRST_FORMAT


@pytest.fixture
def keep_warm():
    return 0


@pytest.mark.parametrize("how", ["step", "gather", "helper", "bug", "loop"])
async def test_a_later_failure_in_an_except_block_does_not_repeat_the_charge(serve, how):
    service = Service("ship")

    @rdurable.workflow
    async def flow(ctx):
        async def helper():
            try:
                await ctx.step("ship", service.call)
            finally:
                await ctx.step("log", service.call)

        while True:
            try:
                await ctx.wait_for_signal("cancel-trial", timeout="1ms")
            except TimeoutError:
                await ctx.step("charge", service.call)
                if how == "bug":
                    int("x" if service.down else "1")
                elif how == "gather":
                    await asyncio.gather(ctx.step("ship", service.call))
                else:
                    await (helper() if how == "helper" else ctx.step("ship", service.call))
                if how != "loop":
                    return
            break

    expected = {"bug": [], "helper": ["r:ship", "r~1.1:log"]}.get(how, ["r:ship"])
    assert (await retried(serve, flow, service))[0] == expected


@pytest.mark.parametrize("how", ["finally", "raise", "wrap", "nested", "generator", "class"])
async def test_clean_up_that_fails_has_still_seen_the_failure(serve, how):
    service = Service("work", "close")

    @rdurable.workflow
    async def flow(ctx):
        async def clean_up():
            await ctx.step("log", service.call)
            await ctx.step("close", service.call)

        @contextlib.asynccontextmanager
        async def managed():
            try:
                yield
            finally:
                await clean_up()

        class Managed(contextlib.AbstractAsyncContextManager):
            async def __aexit__(self, *_):
                await clean_up()

        work = ctx.step("work", service.call)
        if how in ("generator", "class"):
            async with managed() if how == "generator" else Managed():
                await work
        elif how == "finally":
            try:
                await work
            finally:
                await clean_up()
        elif how == "nested":
            try:
                await work
            finally:
                try:
                    await ctx.wait_for_signal("keep-open", timeout="1ms")
                except TimeoutError:
                    await clean_up()
        else:
            try:
                await work
            except rdurable.StepError:
                await clean_up()
                if how == "wrap":
                    raise RuntimeError from None
                raise

    cleaned = [] if how in ("raise", "wrap") else ["r:close", "r~1.1:log"]
    assert (await retried(serve, flow, service))[0] == sorted(["r:work", *cleaned])


@pytest.mark.parametrize("how", ["gather", "flag", "bug", "loop", "automatic"])
async def test_a_failure_that_is_reported_later_can_be_retried(serve, how):
    service = Service("a", "b", "call#2", "call#3")

    @rdurable.workflow
    async def flow(ctx):
        names = [None] * 3 if how == "automatic" else ["first", "a", "b"]
        if how in ("gather", "bug"):
            steps = (ctx.step(service.call, 1, name=name) for name in [*names, "sibling"])
            results = await asyncio.gather(*steps, return_exceptions=True)
            ok = sum(results) if how == "bug" else results == [1] * 4
        else:
            ok = True
            for name in [*names, "last"] if how == "loop" else names:
                try:
                    await ctx.step(service.call, name=name)
                except rdurable.StepError:
                    ok = False
        if not ok:
            raise RuntimeError("some failed")

    expected = ["r:call#2", "r:call#3"] if how == "automatic" else ["r:a", "r:b"]
    assert (await retried(serve, flow, service))[0] == expected


@pytest.mark.parametrize("how", ["default", "except", "asyncio"])
async def test_a_timeout_that_is_reported_later_can_be_retried(serve, how):
    @rdurable.workflow
    async def flow(ctx):
        reply = None
        if how == "default":
            reply = await ctx.wait_for_signal("reply", timeout="1ms", default=None)
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.01 if how == "asyncio" else None):
                    reply = await ctx.wait_for_signal("reply", timeout="1ms" if how == "except" else None)
        if reply is None:
            raise RuntimeError("no reply")
        return reply

    engine = await serve(flow)
    run = await engine.start(flow)
    await failure(run)
    await engine.signal("reply", "yes")
    await engine.retry(run.id)
    assert await run.result("20s") == "yes"


@pytest.mark.parametrize("how", ["fallback", "bug", "automatic"])
async def test_a_failure_stays_if_running_it_again_could_repeat_an_effect(serve, how):
    service = Service("card")

    @rdurable.workflow
    async def flow(ctx):
        try:
            await ctx.step("card", service.call)
            await ctx.step(same, "paid by card")
        except rdurable.StepError:
            if how == "fallback":
                await ctx.step("invoice", service.call)
        await ctx.step(same, "done", name=None if how == "automatic" else "done")
        if how == "bug":
            int("x" if service.down else "1")
        elif service.down:
            raise RuntimeError("for another reason")

    assert (await retried(serve, flow, service))[0] == []


@pytest.mark.parametrize("how", ["body", "task", "queue", "map", "item"])
async def test_what_followed_an_undone_step_runs_again_and_its_siblings_do_not(serve, how):
    service = Service("ship")

    @rdurable.workflow
    async def flow(ctx):
        queue, ended = asyncio.Queue(), []

        async def install():
            if how == "queue":
                await queue.get()
            await ctx.step("install", service.call)

        async def provision():
            if how in ("map", "item"):
                await ctx.map(service.call, [1, 2], name="create", concurrency=1)
            else:
                await ctx.step("create", service.call)
            ctx.on_rollback(same, step="create[0]" if how == "item" else None)
            ended.append(True)
            if how == "queue":
                queue.put_nowait(None)
            else:
                await (asyncio.create_task(install()) if how == "task" else install())

        async def sibling():
            await until(lambda: ended, ctx)
            await ctx.step("charge", service.call)

        await asyncio.gather(provision(), sibling(), *([install()] if how == "queue" else []))
        await ctx.step("ship", service.call)

    created = {"map": ["create[0]", "create[1]"], "item": ["create[0]"]}.get(how, ["create"])
    again = [f"r~1.1:{name}" for name in (*created, "install")]
    assert (await retried(serve, flow, service))[0] == ["r:ship", *again]


@pytest.mark.parametrize("how", ["after a step", "first", "task begun", "beside a sibling"])
async def test_an_undo_noted_before_its_step_repeats_that_step(serve, connect, how):
    service = Service("ship")

    @rdurable.workflow
    async def flow(ctx):
        async def pay():
            if how == "after a step":
                await ctx.step("quote", same)
            charge = ctx.step("charge", service.call)
            task = asyncio.create_task(charge) if how == "task begun" else charge
            ctx.on_rollback(same)
            await task

        if how == "beside a sibling":
            await asyncio.gather(pay(), ctx.step("email", service.call))
        else:
            await pay()
        await ctx.step("ship", service.call)

    assert (await retried(serve, flow, service))[0] == ["r:ship", "r~1.1:charge"]
    assert stamped_format(connect()) == FIRST_FORMAT


@pytest.mark.parametrize("how", ["each", "one", "group", "named", "one named"])
async def test_undos_noted_after_a_gather_repeat_what_they_undid(serve, caplog, how):
    service = Service("ship", "unbook")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("charge", service.call)
        steps = [ctx.step("flight", service.call), ctx.step("hotel", service.call)]
        if how == "group":
            async with asyncio.TaskGroup() as group:
                for step in steps:
                    group.create_task(step)
        else:
            await asyncio.gather(*steps)
        if how == "one named":
            ctx.on_rollback(service.call, name="unbook", step="hotel", retries=0)
        ctx.on_rollback(same, step="flight" if how == "named" else None)
        if how == "each":
            ctx.on_rollback(same)
        await ctx.step("ship", service.call)

    hotel = [] if "named" in how else ["r~1.1:hotel"]
    assert (await retried(serve, flow, service))[0] == ["r:ship", "r~1.1:flight", *hotel]
    assert ("note it with step=" in caplog.text) == (how in ("one", "group"))


@pytest.mark.parametrize("draw", ["uuid4", "random"])
@pytest.mark.parametrize("how", ["clean-up", "lock"])
async def test_a_kept_step_keeps_its_draws_and_no_new_step_gets_them(serve, how, draw):
    service, given = Service("email", "sms"), {}

    @rdurable.workflow
    async def flow(ctx):
        lock, ended = asyncio.Lock() if how == "lock" else contextlib.nullcontext(), []

        async def use(name):
            reference = str(getattr(ctx, draw)())
            await ctx.step(given.setdefault, name, reference, name=name)
            return reference

        async def notify():
            async with lock:
                try:
                    await ctx.step("email", service.call)
                    await ctx.step("sms", service.call)
                except rdurable.StepError:
                    if how == "clean-up":
                        await use("alert")
                    raise
                finally:
                    ended.append(True)
                return await use("receipt")

        async def pay():
            async with lock:
                await until(lambda: ended, ctx)
                return await use("charge")

        first = await use("first")
        receipt, charge = await asyncio.gather(notify(), pay(), return_exceptions=True)
        if isinstance(receipt, Exception):
            raise receipt
        return {"first": first, "receipt": receipt, "charge": charge}

    engine = await serve(flow)
    run = await engine.start(flow)
    for step in ("email", "sms"):
        await failure(run)
        service.down.remove(step)
        await engine.retry(run.id)
    assert (await run.result("20s")).items() <= given.items()
    assert len(set(given.values())) == len(given)
    replay(flow, await run.export())


async def test_a_task_that_a_lock_now_delays_keeps_its_automatic_names(serve):
    service = Service("work-a")

    @rdurable.workflow
    async def flow(ctx):
        lock = asyncio.Lock()

        async def branch(who):
            async with lock:
                await ctx.step(f"work-{who}", service.call)
                return await ctx.step(same, who)

        results = await asyncio.gather(branch("a"), branch("b"), return_exceptions=True)
        if isinstance(results[0], Exception):
            raise results[0]
        return results

    assert await retried(serve, flow, service) == (["r:work-a"], ["a", "b"])


async def test_a_lone_task_draws_as_before_and_leaves_the_format(serve, connect):
    service, drawn = Service("ship"), set()

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("create", service.call)
        ctx.on_rollback(same)
        drawn.add((ctx.uuid4(), ctx.random()))
        await ctx.step("ship", service.call)

    await retried(serve, flow, service)
    assert (len(drawn), stamped_format(connect())) == (1, FIRST_FORMAT)
