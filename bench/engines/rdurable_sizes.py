"""The workflows that carry large values, and a worker process that serves them."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import rdurable
from bench import probe
from bench.rig import Rig, Setup
from rdurable import Context, Engine

EVENT = "news"
_EXPECTED = "this run fails on purpose"


def value(size: int) -> str:
    """Text that takes `size` bytes as JSON, with its quotes."""
    return "x" * (size - 2)


async def make(size: int) -> str:
    return value(size)


@rdurable.workflow
async def measure(ctx: Context, text: str) -> int:
    return len(text) + 2


@rdurable.workflow
async def echo(ctx: Context, text: str) -> str:
    return text


@rdurable.workflow
async def produce(ctx: Context, sizes: list[int]) -> int:
    return sum([len(await ctx.step(make, size)) + 2 for size in sizes])


@rdurable.workflow
async def receive(ctx: Context, token: str) -> int:
    return len(await ctx.wait_for_signal(token)) + 2


@rdurable.workflow
async def listen(ctx: Context, _: None) -> int:
    return len(await ctx.wait_for_event(EVENT)) + 2


@rdurable.workflow
async def hold(ctx: Context, size: int) -> int:
    text = await ctx.step(make, size)
    await ctx.wait_for_event(EVENT)
    return len(text) + 2


@rdurable.workflow
async def fail(ctx: Context, sizes: list[int]) -> None:
    for size in sizes:
        await ctx.step(make, size)
    raise ValueError(_EXPECTED)


WORKFLOWS: list[Any] = [measure, echo, produce, receive, listen, hold, fail]


async def serve(setup: Setup) -> None:
    logging.getLogger("rdurable.worker").addFilter(lambda record: _EXPECTED not in record.getMessage())
    settings: dict[str, Any] = {"keep_warm": 0} if setup.parked else {}
    async with Engine(setup.address, workflows=WORKFLOWS, namespace=setup.namespace, **settings) as engine:
        working = asyncio.ensure_future(engine.worker().run())
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, working.cancel)
        probe.report("up")
        with suppress(asyncio.CancelledError):
            await working


class Worker(Rig):
    """Only the worker's process. A case has its client before the worker starts, and after it ends."""

    stop_signal = signal.SIGTERM

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        yield
