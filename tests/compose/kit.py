"""Small workflows and probes that these tests share."""

import asyncio
from collections import Counter

import pytest
import redis

import rdurable
from rdurable.store.script import prefix
from tests.support import PARTITIONS, eventually, homes, internals, prefixes, reaches


@rdurable.workflow
async def echo(ctx, value=None):
    return value


@rdurable.workflow
async def gated(ctx):
    """Ends with the signal whose token is its own id."""
    return await ctx.wait_for_signal(ctx.run_id)


async def same(value=None):
    return value


async def broken(message="broken"):
    raise ValueError(message)


class Gate:
    """`hold` is a step body that lasts until `open`."""

    def __init__(self):
        self.entered, self.left = [], []
        self._open = asyncio.Event()

    async def hold(self, value=None):
        self.entered.append(value)
        await self._open.wait()
        self.left.append(value)
        return value

    async def reached(self, count=1):
        await eventually(lambda: len(self.entered) >= count)

    def open(self):
        self._open.set()


class Service:
    """`call` is a step body that notes its idempotency key, and fails while its step's name is in `down`."""

    def __init__(self, *down):
        self.down, self.keys = set(down), []

    async def call(self, value=None):
        step = rdurable.current_step()
        self.keys.append(step.idempotency_key)
        if step.name in self.down:
            raise ConnectionError(step.name)
        return value


async def suspended(engine, workflow, input=None, summary="", **options):
    run = await engine.start(workflow, input, **options)
    await reaches(run, "suspended", summary)
    return run


async def children(engine, run, count, status="suspended"):
    """Handles to a run's children, once `count` of them have this status.

    They are oldest first, but on several partitions only their automatic ids tell the order.
    """

    async def found():
        page = await engine.list_runs(parent=run.id, status=status, limit=1000)
        ids = [info.id for info in reversed(page.runs)]
        return len(ids) == count and [engine.handle(id) for id in (ids if PARTITIONS == 1 else sorted(ids))]

    return await eventually(found)


async def settled(run):
    """The run's info once it is neither queued nor executing."""

    async def at_rest():
        info = await run.info()
        return info.status not in ("pending", "running") and info

    return await eventually(at_rest)


async def failure(run):
    with pytest.raises(rdurable.RunFailedError) as caught:
        await run.result("20s")
    return caught.value


async def cancellation(run):
    with pytest.raises(rdurable.RunCancelledError) as caught:
        await run.result("20s")
    return caught.value


def _prefixes(engine):
    return prefixes(internals(engine).settings.namespace, len(homes(engine)))


def skip(engine, duration):
    """Move the namespace's clock on, and have its workers look at the timers."""
    with redis.Redis.from_url(internals(engine).settings.url) as client, client.pipeline() as together:
        for start in _prefixes(engine):
            together.hincrby(start + "meta", "offset", rdurable.parse_duration(duration))
            together.spublish(start + "clock", 0)
        together.execute()


def stored(engine):
    """The namespace's keys as {key: number of items in all partitions}.

    It leaves out the replies kept for resent batches, and what the partitions keep to pass messages.
    """
    found = Counter()
    with redis.Redis.from_url(internals(engine).settings.url, decode_responses=True) as client:
        sizes = {"hash": client.hlen, "list": client.llen, "set": client.scard, "zset": client.zcard}
        for start in _prefixes(engine):
            for key in set(client.scan_iter(start + "*", count=1000)):
                name = key.removeprefix(start)
                if not name.startswith(("sender:", "received", "outbox")):
                    found[name] += sizes.get(client.type(key), client.exists)(key)
    return dict(found)


def stamped_format(engine):
    with redis.Redis.from_url(internals(engine).settings.url) as client:
        return int(client.hget(prefix(internals(engine).settings.namespace) + "meta", "format"))
