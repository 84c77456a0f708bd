"""The streams set's workflows, served beside those that the comparison uses."""

import asyncio
import time

import rdurable
from bench.engines import rdurable as base
from bench.engines.rdurable import serve as serve
from bench.workloads import IDLE
from rdurable import Context

WORD = "token "


async def drip(count: int) -> None:
    for _ in range(count):
        await asyncio.sleep(IDLE)
        rdurable.emit(time.monotonic_ns())


async def pour(count: int) -> None:
    for _ in range(count):
        rdurable.emit(WORD)
        await asyncio.sleep(0)  # As a step does that reads a model's tokens from a socket.


@rdurable.workflow
async def dripping(ctx: Context, count: int) -> None:
    await ctx.step(drip, count)


@rdurable.workflow
async def pouring(ctx: Context, count: int) -> None:
    await ctx.step(pour, count)


@rdurable.workflow
async def intermission(ctx: Context, count: int) -> None:
    rdurable.emit(WORD)
    await ctx.wait_for_signal(ctx.run_id)
    await ctx.step(pour, count)


class Client(base.Client):
    """Its module is the one that the worker process loads."""


base.WORKFLOWS.update(dripping=dripping, pouring=pouring, intermission=intermission)
