"""The workflows that the web tests drive."""

import asyncio

from pydantic import BaseModel

import rdurable

from ..support import eventually, reaches

TOKEN = "open-sesame-0123456789"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
HTML = {"Accept": "text/html"}

links = {}
attempted = set()


class Order(BaseModel):
    cents: int


@rdurable.workflow
async def echo(ctx, value):
    return await ctx.step("echo", lambda: value)


@rdurable.workflow
async def typed(ctx, order: Order) -> int:
    return order.cents


@rdurable.workflow
async def waiter(ctx, tokens):
    return await asyncio.gather(*(ctx.wait_for_signal(token, name=token) for token in tokens))


@rdurable.workflow
async def listener(ctx, event):
    return await ctx.wait_for_event(event, match={"kind": "wanted"})


@rdurable.workflow
async def sleeper(ctx):
    await ctx.sleep("7d", name="nap")


def positive(amount: int):
    if amount <= 0:
        raise ValueError("must be positive")


@rdurable.workflow(updates={"cancel": positive})
async def updated(ctx):
    return await ctx.on_update("cancel")


def fail_once():
    if (key := rdurable.current_step().idempotency_key) not in attempted:
        attempted.add(key)
        raise OSError("the printer is on fire")


@rdurable.workflow
async def flaky(ctx):
    await ctx.step("prepare", lambda: None)
    await ctx.step("print", fail_once)
    return "printed"


@rdurable.workflow
async def hooked(ctx, posts):
    hook = await ctx.webhook()
    ctx.log.info("post to %s", hook.url)
    await ctx.step("register", lambda: links.setdefault(ctx.run_id, hook.url))
    return [await hook.wait() for _ in range(posts)]


@rdurable.workflow
async def gated(ctx, message):
    verdict = await ctx.wait_for_approval("boss", message, notify=lambda url: links.update({ctx.run_id: url}))
    return [verdict.approved, verdict.by, verdict.note]


@rdurable.workflow
async def family(ctx, depth):
    return await ctx.child(family, depth - 1, name="kid") if depth else await ctx.sleep("1h")


@rdurable.workflow
async def long(ctx, steps):
    async def double(n):
        return 2 * n

    await ctx.map(double, range(steps), name="double")
    if ctx.generation == 1:
        await ctx.continue_as_new(1)
    await ctx.wait_for_signal("never", name="end")


@rdurable.workflow(schedule=rdurable.Cron("0 0 29 2 *"))
async def leap_day(ctx):
    pass


ALL = [echo, typed, waiter, listener, sleeper, updated, flaky, hooked, gated, family, long, leap_day]


async def suspended(engine, workflow, input=None, **options):
    run = await engine.start(workflow, input, **options)
    await reaches(run, "suspended")
    return run


async def link_of(run):
    return await eventually(lambda: links.pop(run.id, None))


def refused(response, status, error=None, saying=""):
    """Check an error's status and its JSON."""
    assert response.status_code == status, response.text
    assert response.json().keys() == {"error", "message"}
    assert error in (None, response.json()["error"]), response.text
    assert saying in response.json()["message"], response.text
