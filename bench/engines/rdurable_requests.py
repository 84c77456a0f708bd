"""A run that answers requests, beside the one that `signal_latency` signals."""

from bench import probe
from bench.engines import rdurable as base
from bench.rig import Setup
from rdurable import Context, workflow


@workflow
async def desk(ctx: Context, key: str) -> None:
    probe.waiting(key, key)
    request = await ctx.on_request("echo")
    await request.reply(request.value)
    await ctx.wait_for_signal(key)  # so that the run's ending is no part of a sample
    probe.woke(key)


base.WORKFLOWS["desk"] = desk


async def serve(setup: Setup) -> None:
    await base.serve(setup)


class Client(base.Client):
    """The worker's process serves the module that its client's class is in."""
