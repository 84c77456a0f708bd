"""A worker tries one suspect at a time, whichever partitions they live in."""

import asyncio
import json

import redis

import rdurable
from rdurable.protocol.homes import home_of
from rdurable.store.script import prefix_of
from tests.support import internals

RUNNING, MOST = set(), []


async def work():
    RUNNING.add(step := rdurable.current_step().idempotency_key)
    MOST.append(len(RUNNING))
    await asyncio.sleep(0.05)
    RUNNING.remove(step)


@rdurable.workflow
async def suspect(ctx):
    await ctx.step(work)


async def test_suspects_of_several_partitions_are_tried_one_after_another(connect, resources, redis_url):
    MOST.clear()
    engine = connect(suspect, partitions=4)
    ids = [next(id for n in range(99) if home_of(id := f"r{n}", 4) == home) for home in range(4)]
    runs = [await engine.start(suspect, run_id=id, delay="1h") for id in ids]
    with redis.Redis.from_url(redis_url) as client:
        for home, id in enumerate(ids):
            start = prefix_of(internals(engine).settings, home)
            record = json.loads(client.get(f"{start}run:{id}"))
            client.set(f"{start}run:{id}", json.dumps({**record, "suspect": True, "crashes": 2}))
            client.zadd(f"{start}timers", {f"t|{id}": 0})
    await resources.enter_async_context(engine.worker())
    await asyncio.gather(*(run.result("20s") for run in runs))
    assert MOST == [1, 1, 1, 1]
