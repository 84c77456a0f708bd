"""The runs that fair keys compete with, on a queue with so few slots that a backlog forms."""

import asyncio

import rdurable

QUEUE = "narrow"
SLOTS = 2  # of each worker, for that queue
FLOOD = 24  # runs


@rdurable.workflow(queue=QUEUE)
async def tenant(ctx):
    """Gives the moment of its first claim. After that it queues again, while warm and for a thread."""
    began = ctx.now()
    await ctx.step(asyncio.sleep, 0.02)
    await ctx.sleep("5ms")
    await ctx.step(int)
    return began.timestamp()
