"""The workflows that the archive's tests run, and what they wait for."""

import pytest

import rdurable
from tests.support import eventually, internals

on_both = pytest.mark.parametrize("archive", ["sqlite", "postgresql"], indirect=True)
on_postgres = pytest.mark.parametrize("archive", ["postgresql"], indirect=True)

MENDED = set()  # the inputs for which `charge` works


async def echo(value):
    return value


async def charge(value):
    if value not in MENDED:
        raise KeyError(value)
    return value


@rdurable.workflow
async def simple(ctx, value):
    ctx.log.info("began")
    await ctx.set_event("progress", value)
    return await ctx.step(echo, value)


@rdurable.workflow
async def fragile(ctx, value):
    await ctx.step(echo, value)
    return await ctx.step("charge", charge, value, retries=0)


@rdurable.workflow
async def countdown(ctx, left):
    ctx.log.info("%d left", left)
    await ctx.step(echo, left)
    if left:
        await ctx.continue_as_new(left - 1)
    return "done"


@rdurable.workflow
async def endless(ctx, count):
    await ctx.step(echo, count)
    await ctx.wait_for_signal(ctx.run_id)
    await ctx.continue_as_new(count + 1)


@rdurable.workflow
async def reuser(ctx, times):
    for index in range(times):
        await ctx.child(countdown, index + 1, run_id="same")


@rdurable.workflow
async def family(ctx, value):
    child = await ctx.start_child(simple, value, run_id=f"{ctx.run_id}-child", detached=True)
    await ctx.step("charge", charge, value, retries=0)
    return await child.result()


@rdurable.workflow
async def bulky(ctx, shape):
    for index in range(shape["lines"]):
        ctx.log.info("%d %s", index, "x" * 1500)
    await ctx.map(echo, [str(index).ljust(shape["size"]) for index in range(shape["steps"])])


ALL = [simple, fragile, countdown, endless, reuser, family, bulky]


async def ended(engine, workflow, value, **options):
    run = await engine.start(workflow, value, **options)
    try:
        await run.result("20s")
    except rdurable.RunFailedError:
        pass
    return run


async def waiting(engine):
    return (await internals(engine).store().archive.status())["waiting"]


async def copied(engine):
    """Wait until Redis owes the archive nothing."""

    async def is_done():
        return not await waiting(engine)

    await eventually(is_done)


async def in_redis(engine):
    return sorted(run.id for run in await engine.list_runs(limit=10_000))


async def left_redis(engine, but=()):
    async def is_done():
        return await in_redis(engine) == sorted(but)

    await eventually(is_done)


async def archived(engine, **filters):
    return [run.id for run in await engine.list_runs(archived=True, limit=10_000, **filters)]
