"""Ordinary Python in a step: exits, odd exceptions, context variables and logging."""

import asyncio
import contextvars
import logging
import sys
from contextlib import asynccontextmanager, suppress

import pytest

import rdurable
from tests.runtime.trials import begin, echo, error, value
from tests.support import eventually, reaches

TENANT = contextvars.ContextVar("tenant", default="nobody")
REGION = contextvars.ContextVar("region", default="nowhere")
OF_THE_PASS = contextvars.ContextVar("rdurable pass", default=None)


class NoErrors(Exception):
    def __len__(self):
        return 0


class Untrue(Exception):
    def __bool__(self):
        return False


def throw(exception):
    raise exception


async def throw_async(exception):
    raise exception


def logged(caplog, name):
    return [record for record in caplog.records if record.name == f"rdurable.{name}"]


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_a_falsy_exception_fails_its_step_and_is_logged(serve, caplog):
    async def body(ctx):
        calls = [ctx.step(fn, kind()) for fn in (throw, throw_async) for kind in (NoErrors, Untrue)]
        failures = await asyncio.gather(*calls, return_exceptions=True)
        ctx.log.error("none", exc_info=NoErrors("in the log"))
        return [getattr(failure, "error_type", failure) for failure in failures]

    trial = await begin(serve, body)
    assert await trial.value() == ["NoErrors", "Untrue"] * 2
    assert [record.exc_info[0] for record in logged(caplog, "worker")].count(NoErrors) == 2
    assert logged(caplog, "workflow")[0].exc_info[0] is NoErrors
    assert "NoErrors: in the log" in (await trial.run.logs())[0].message


async def in_a_task_group(exception):
    async with asyncio.TaskGroup() as group:
        group.create_task(throw_async(exception))


def in_a_done_callback(loop, exception):
    asyncio.ensure_future(echo()).add_done_callback(lambda _: throw(exception))


WAYS_OUT = {
    "task": lambda loop, exception: asyncio.create_task(throw_async(exception)),
    "bare task": lambda loop, exception: asyncio.Task(throw_async(exception)),
    "gather": lambda loop, exception: asyncio.gather(throw_async(exception)),
    "group": lambda loop, exception: in_a_task_group(exception),
    "soon": lambda loop, exception: loop.call_soon(throw, exception),
    "later": lambda loop, exception: loop.call_later(0.002, throw, exception),
    "at": lambda loop, exception: loop.call_at(loop.time() + 0.002, throw, exception),
    "from a thread": lambda loop, exception: asyncio.to_thread(loop.call_soon_threadsafe, throw, exception),
    "done callback": in_a_done_callback,
}


async def exit_by(way, kind):
    made = WAYS_OUT[way](asyncio.get_running_loop(), kind(3))
    if asyncio.isfuture(made) or asyncio.iscoroutine(made):
        await made
    await asyncio.Event().wait()


async def exit_every_way(url, namespace):
    @rdurable.workflow
    async def flow(ctx):
        calls = [
            ctx.step(exit_by, way, kind, retries=1, backoff="1ms")
            for kind in (SystemExit, KeyboardInterrupt)
            for way in WAYS_OUT
        ]
        return [
            (each.error_type, each.attempts) for each in await asyncio.gather(*calls, return_exceptions=True)
        ]

    async with rdurable.Engine(url, namespace=namespace, workflows=[flow]) as engine, engine.worker():
        outcomes = await (await engine.start(flow)).result("20s")
    assert not {"call_soon", "call_later"} & set(vars(asyncio.get_running_loop()))
    return outcomes


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
async def test_an_exit_in_a_steps_task_or_callback_fails_the_step(audited, redis_url, namespace, library):
    def on_a_loop_of_its_own():
        with asyncio.Runner(loop_factory=pytest.importorskip(library).new_event_loop) as runner:
            try:
                return runner.run(exit_every_way(redis_url, namespace))
            except (SystemExit, KeyboardInterrupt):
                return "the loop was stopped"

    expected = [[kind, 2] for kind in ("SystemExit", "KeyboardInterrupt") for _ in WAYS_OUT]
    assert await asyncio.to_thread(on_a_loop_of_its_own) == expected


async def test_the_programs_own_exit_still_stops_its_loop(audited, redis_url, namespace):
    async def main():
        flow = rdurable.workflow(echo_flow)
        async with (
            rdurable.Engine(redis_url, namespace=namespace, workflows=[flow]) as engine,
            engine.worker(),
        ):
            asyncio.get_running_loop().call_soon(sys.exit, 3)
            await asyncio.sleep(20)

    def on_a_loop_of_its_own():
        with pytest.raises(SystemExit, match="3"):
            asyncio.run(main())

    await asyncio.to_thread(on_a_loop_of_its_own)


async def echo_flow(ctx):
    return await ctx.step(echo)


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_an_exit_after_its_step_has_ended_is_only_logged(serve, caplog):
    ended = asyncio.get_running_loop().create_future()

    async def leave_a_callback():
        ended.add_done_callback(lambda _: sys.exit(3))
        return "done"

    async def body(ctx):
        return await ctx.step(leave_a_callback)

    trial = await begin(serve, body)
    await trial.waiting("the end")
    ended.set_result(None)
    (record,) = await eventually(lambda: logged(caplog, "worker"))
    assert record.exc_info[0] is SystemExit and record.step == "leave_a_callback#1"
    assert await trial.value() == "done"


async def test_steps_see_a_copy_of_the_bodys_context_variables(serve):
    seen = []

    def look(_=None):
        seen.append((TENANT.get(), REGION.get()))
        TENANT.set("a step's own")
        assert OF_THE_PASS.get() is None

    async def look_async(_=None):
        look()

    def look_and_fail():
        look()
        raise ValueError

    @asynccontextmanager
    async def lifespan():
        REGION.set("eu")
        TENANT.set("the worker's")
        yield

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(look)
        TENANT.set("acme")
        OF_THE_PASS.set(ctx)
        ctx.on_rollback(look)
        await ctx.step(look)
        await ctx.sleep("1ms")
        await ctx.step(look_async)
        await ctx.map(look, [1, 2])
        TENANT.set(TENANT.get() + " two")
        await ctx.step(look_and_fail, retries=1, backoff="1ms")

    await reaches(await (await serve(flow, lifespan=lifespan)).start(flow), "failed", "ValueError")
    tenants = ["the worker's", *["acme"] * 4, "acme two", "acme two", "acme"]
    assert seen == [(tenant, "eu") for tenant in tenants]


@pytest.mark.parametrize("keep_warm", ["60s"])
@pytest.mark.parametrize("fn", [throw, throw_async])
async def test_each_failed_attempt_is_logged_with_its_exception(serve, caplog, fn):
    raised = KeyError("sku")

    async def body(ctx):
        await ctx.step(fn, raised, retries=1, backoff="1ms")

    caplog.set_level("INFO", "rdurable.worker")
    await error(serve, body)
    records = logged(caplog, "worker")
    assert [(record.levelname, record.exc_info[1]) for record in records] == [
        ("INFO", raised),
        ("WARNING", raised),
    ]
    assert records[0].exc_info[2].tb_frame.f_code is fn.__code__


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_a_log_record_keeps_its_template_and_arguments(serve, caplog):
    async def body(ctx):
        ctx.log.warning("order %d of %s", 42, "acme")
        ctx.log.warning("order %(id)d", {"id": 43})
        ctx.log.warning("100% done")
        await ctx.step(lambda: ctx.log.warning("in step %d", 1))

    await value(serve, body)
    assert [(record.msg, record.args) for record in logged(caplog, "workflow")] == [
        ("order %d of %s", (42, "acme")),
        ("order %(id)d", {"id": 43}),
        ("100% done", ()),
        ("in step %d", (1,)),
    ]


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_no_record_gives_away_a_webhooks_token(serve, caplog):
    def post(token):
        raise ValueError("x" * 100_000) from OSError(token)

    async def body(ctx):
        hook = await ctx.webhook()
        ctx.log.warning("post to %s, try %d", hook.token, 1)
        ctx.log.warning("post to %s", [hook.token])
        ctx.log.warning("try %(try)d", {"try": 1, "token": hook.token})
        ctx.log.warning(f"post to {hook.token}")
        ctx.log.warning("no post", exc_info=OSError(hook.token))
        with suppress(rdurable.StepError):
            await ctx.step(post, hook.token)
        return hook.token

    token = await value(serve, body)
    assert len(caplog.records) == 6
    for record in caplog.records:
        assert token not in logging.Formatter().format(record) + repr((record.msg, record.args))
    assert caplog.records[0].msg == "post to %s, try %d"
