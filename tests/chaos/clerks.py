"""The workflows of a stream of requests. A reply names the request, and the place at which it was taken."""

import rdurable

from . import ledger
from .flows import END, step

PER_GENERATION = 8


@rdurable.workflow
async def clerk(ctx, job):
    """Takes a step between each request and its reply, and ends each generation with one unanswered."""
    stream, first = job["stream"], job.get("position", 0)
    for position in range(first, first + PER_GENERATION):
        request = await ctx.on_request("file", timeout="40ms", default=None) or await ctx.on_request("file")
        if request.value == END:
            return await request.reply()
        await step(ctx, ["took", stream, 0, position, [request.value]])
        await request.reply([request.value, position])
    await ctx.on_request("file")
    await ctx.continue_as_new({**job, "position": first + PER_GENERATION})


@rdurable.workflow
async def customer(ctx, job):
    """A writer that is itself a run."""
    for number in range(job["count"]):
        item = [job["writer"], number]
        ledger.write("replied", job["stream"], item, await ctx.request(job["clerk"], "file", item))


WORKFLOWS = [clerk, customer]
