"""Runs in flight that use what format 2 added, for its saved store."""

from base64 import b64encode

import rdurable
from tests.support import internals, reaches

KEYS = "saved:" + b64encode(bytes(range(32))).decode()
SHARED, EACH = rdurable.Limit("shared", concurrency=1), rdurable.Limit("each", concurrency=1)


async def speak(word):
    rdurable.emit(word)
    return word


@rdurable.workflow
async def modern(ctx, word: str):
    said = await ctx.step(speak, word, limit=[SHARED, EACH.key("acme")])
    request = await ctx.on_request("ask")
    await ctx.wait_for_signal(f"go:{ctx.run_id}")
    await request.reply([said, request.value])
    return dict(ctx.metadata)


def sealed(engine):
    settings = internals(engine).settings
    return rdurable.Engine(settings.url, [modern], namespace=settings.namespace, encryption_keys=KEYS)


async def populate(engine):
    async with sealed(engine) as engine, engine.worker(drain_timeout=0):
        first = await engine.start(modern, "first", run_id="modern")
        await reaches(first, "suspended", "request ask")
        await engine.cancel("modern", force=True)
        options = {"metadata": {"tenant": "acme"}, "fair_key": "acme", "if_exists": "replace_ended"}
        run = await engine.start(modern, "second", run_id="modern", **options)
        try:
            await engine.request("modern", "ask", "why", id="once", timeout="1ms")
        except TimeoutError:
            await reaches(run, "suspended", "signal go")


async def finish(engine):
    async with sealed(engine) as engine, engine.worker():
        await engine.signal("go:modern")
        run = engine.handle("modern")
        assert await run.result("30s") == {"tenant": "acme"}
        assert await engine.request("modern", "ask", "ignored", id="once") == ["second", "why"]
        assert [chunk.value async for chunk in run.stream()] == ["second"]
