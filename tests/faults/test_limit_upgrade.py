"""Limits beside the last release, and steps that it left holding one or queueing for it."""

import asyncio
import os

import pytest

import rdurable
from tests.compose.kit import suspended
from tests.released import released_worker
from tests.support import misspells_numbers, reaches

ONE = rdurable.Limit("one", concurrency=1)


async def hold(path):
    while not await asyncio.to_thread(os.path.exists, path):
        await asyncio.sleep(0.01)


@rdurable.workflow
async def limited(ctx, path):
    await ctx.step(hold, path, limit=ONE, limit_key="k")


async def ours(ctx, input):
    path, stacked = input
    await ctx.step(hold, path, limit=[ONE.key("k"), *[rdurable.Limit("api", concurrency=9)] * stacked])


@pytest.fixture
def keep_warm():
    return "60s"


async def test_a_limit_is_shared_with_a_released_worker_and_outlives_it(serve, redis_url, tmp_path):
    if misspells_numbers(redis_url):
        pytest.skip("on this Redis the released worker cannot end a run that has used a limit")
    engine = await serve(rdurable.workflow(ours), lease="600ms")

    async def crowd(door, stacked):
        holder = await engine.start("limited", str(door))
        await reaches(holder, "running", "step hold")
        return [
            holder,
            await suspended(engine, "limited", str(door), "limit one", fair_key="a"),
            await suspended(engine, "ours", [str(door), stacked], "limit", fair_key="b", priority=1),
        ]

    async with released_worker(engine, __name__, lease="600ms"):
        runs = await crowd(tmp_path / "first", stacked=False)
        (tmp_path / "first").touch()
        for run in runs:
            await run.result("20s")
        runs = await crowd(tmp_path / "second", stacked=True)  # which the released worker refuses
    (tmp_path / "second").touch()
    await serve(limited, lease="600ms")
    for run in runs:
        await run.result("20s")
