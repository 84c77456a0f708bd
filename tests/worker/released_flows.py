"""Workflows that the first release can serve too."""

import os
import time

import rdurable


def _block(pid):
    """Holds its thread in the given process, and nowhere else."""
    if os.getpid() == pid:
        time.sleep(60)
    return os.getpid()


@rdurable.workflow
async def threaded(ctx, pid: int):
    return await ctx.step(_block, pid)
