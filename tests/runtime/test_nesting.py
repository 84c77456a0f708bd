"""A method of `ctx` that is given as an undo is refused where it is written."""

from functools import partial

import pytest

import rdurable
from rdurable.check.lint import lint_source
from tests.released import released_worker
from tests.runtime.trials import value
from tests.support import reaches


async def test_ctx_cannot_be_an_undo(serve):
    async def body(ctx):
        hook = await ctx.webhook()
        for method, name in [
            (ctx.child, "ctx.child"),
            (partial(ctx.signal, "t"), "ctx.signal"),
            (ctx.now, "ctx.now"),
            (ctx.entity("Cart", "a").send, "EntityRef.send"),
            (hook.wait, "Webhook.wait"),
        ]:
            with pytest.raises(TypeError, match=f"^{name} cannot be an undo"):
                ctx.on_rollback(method)
        await ctx.step(ctx.log.info, "a step may log")

    await value(serve, body)


@rdurable.workflow
async def hopeful(ctx):
    ctx.on_rollback(ctx.child, "refund")
    return await ctx.wait_for_signal("go")


@pytest.mark.parametrize("keep_warm", [0])
async def test_a_run_that_the_last_release_took_past_such_an_undo_goes_on(connect, serve):
    engine = connect()
    async with released_worker(engine, __name__, keep_warm=0):
        run = await engine.start("hopeful")
        await reaches(run, "suspended")
    await serve(hopeful, lease="1s")
    await engine.signal("go", 1)
    assert await run.result("20s") == 1
    with pytest.raises(rdurable.RunFailedError, match=r"ctx\.child cannot be an undo"):
        await engine.run("hopeful")


def test_the_lint_finds_each():
    source = """
import functools, rdurable

@rdurable.workflow
async def flow(context):
    async def refund():
        await context.child("refund")

    context.on_rollback(context.child, "refund")  # nested
    context.on_rollback(functools.partial(context.signal, "t"))  # nested
    context.on_rollback(lambda: context.publish_event("e"))  # nested
    context.on_rollback(refund)  # nested
    context.on_rollback(context.entity("Cart", "a").send, "clear")  # nested
    await context.step(context.now)  # nested
    await context.step("nap", context.sleep, "1s")  # nested
    await context.map(context.child, ["a"])  # nested
    await context.wait_for_approval("a", notify=context.signal)  # nested
    context.on_rollback(context.log.info, "undone")
    await context.step(print, context.now())
    await context.step(lambda: print(context.run_id))
    await refund()
"""
    marked = [(n, "nested") for n, line in enumerate(source.split("\n"), 1) if line.endswith("# nested")]
    assert [(finding.line, finding.rule) for finding in lint_source(source, "flow.py")] == marked
