"""Workflows that the last release can import too."""

import asyncio

import redis

import rdurable


async def count(key):
    """Counts in Redis, so that a worker in another process can too. The first three emails fail."""
    step = rdurable.current_step()
    with redis.Redis.from_url(key[0]) as client:
        calls = client.incr(f"{key[1]}:{step.name}")
    if step.name == "email" and calls <= 3:
        raise ConnectionError
    return calls


@rdurable.workflow
async def mixed(ctx, key):
    email = asyncio.create_task(ctx.step("email", count, key))
    await ctx.sleep("100ms")
    charges = await ctx.step("charge", count, key)
    await email
    return charges
