"""Each way to fail. The last release runs these too."""

import asyncio
from contextlib import suppress

import rdurable


def down():
    raise ConnectionError("the card 4242 was declined")


def lookup(key):
    return {0: "zero"}[key]


@rdurable.workflow
async def inner(ctx) -> None:
    await ctx.step("deep", down)


@rdurable.workflow
async def middle(ctx) -> None:
    await ctx.child(inner)


async def grouped(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(work)


@rdurable.workflow
async def breaks(ctx, how: str) -> None:
    match how:
        case "step":
            await ctx.step("charge", down)
        case "attempts":
            await ctx.step('say "hi": é', down, retries=1, backoff="1ms")
        case "map":
            await ctx.map(lookup, [0, 1, 2], name="look")
        case "group":
            await grouped(ctx.step("charge", down))
        case "groups":
            await grouped(grouped(ctx.step("ship", down)))
        case "wrapped":
            try:
                await grouped(ctx.step("charge", down))
            except ExceptionGroup as error:
                raise RuntimeError("no payment") from error
        case "handled":
            try:
                await ctx.step("charge", down)
            except rdurable.StepError:
                lookup(1)
        case "child":
            await ctx.child(middle, name="a/b")
        case "wait":
            await ctx.wait_for_signal("never", timeout="1ms", name="paid")
        case "timeout":
            async with asyncio.timeout(0.001):
                await ctx.wait_for_signal("never")
        case "body":
            with suppress(rdurable.StepError):
                await ctx.step("charge", down)
            raise ValueError('step "charge" failed: Never: mind')


CAUSES = {
    "step": ("charge", "ConnectionError"),
    "attempts": ('say "hi": é', "ConnectionError"),
    "map": ("look[1]", "KeyError"),
    "group": ("charge", "ConnectionError"),
    "groups": ("ship", "ConnectionError"),
    "wrapped": ("charge", "ConnectionError"),
    "handled": (None, "KeyError"),
    "child": ("a/b", "ConnectionError"),
    "wait": ("paid", "SignalTimeoutError"),
    "timeout": (None, "TimeoutError"),
    "body": (None, "ValueError"),
}


@rdurable.workflow
async def told(ctx) -> None:
    """Fails as its latest signal says."""
    raise {"key": KeyError, "os": OSError}[await ctx.wait_for_signal(ctx.run_id, name="how")]
