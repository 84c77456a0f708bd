"""A worker's slots and threads are one number over all partitions."""

import asyncio
import threading
from collections import Counter
from itertools import count, islice

import pytest

import rdurable
from rdurable.protocol.homes import home_of
from rdurable.worker.shares import Claim, divide
from tests.support import eventually

PARTITIONS = 8


@pytest.fixture
def keep_warm():
    return "60s"


def ids(partition, how_many, name="run"):
    names = (f"{name}-{number}" for number in count())
    return list(islice((each for each in names if home_of(each, PARTITIONS) == partition), how_many))


def spread(each, name="run"):
    return [run_id for partition in range(PARTITIONS) for run_id in ids(partition, each, name)]


class Desk:
    """Each run keeps a slot, or a thread, until it is let go."""

    def __init__(self):
        self.served, self.passes = [], Counter()
        self.exits, self.thread_exits = asyncio.Semaphore(0), threading.Semaphore(0)
        self.hold = rdurable.workflow(name="hold")(self._hold)

    async def _hold(self, ctx, threaded: bool = False):
        self.passes[ctx.run_id] += 1
        await ctx.step("stay", self._stay_in_thread if threaded else self._stay, ctx.run_id)

    async def _stay(self, run_id):
        self.served.append(run_id)
        await self.exits.acquire()

    def _stay_in_thread(self, run_id):
        self.served.append(run_id)
        assert self.thread_exits.acquire(timeout=30)

    async def start(self, engine, run_ids, threaded=False, **options):
        starts = (engine.start(self.hold, threaded, run_id=run_id, **options) for run_id in run_ids)
        return await asyncio.gather(*starts)

    async def let_go(self, how_many):
        """One at a time, each time waiting for the run that takes the slot."""
        for _ in range(how_many):
            before = len(self.served)
            self.exits.release()
            await eventually(lambda before=before: len(self.served) > before)

    async def finish(self, runs):
        for _ in runs:
            self.exits.release()
            self.thread_exits.release()
        await asyncio.gather(*(run.result() for run in runs))


async def held(runs):
    return sum(info.worker is not None for info in await asyncio.gather(*(run.info() for run in runs)))


@pytest.mark.parametrize(
    ("total", "claims", "parts"),
    [
        (7, [(0, 9), (0, 9), (0, 9)], [3, 2, 2]),
        (1, [(0, 9), (0, 9)], [1, 0]),
        (9, [(0, 1), (0, 9), (0, 9)], [1, 4, 4]),
        (5, [(0, 9), (2, 3), (1, 1)], [1, 3, 1]),
        (9, [(0, 2), (0, -1)], [2, 0]),
        (-3, [(0, 2)], [0]),
    ],
)
def test_division(total, claims, parts):
    assert divide(total, [Claim(*claim) for claim in claims]) == parts


@pytest.mark.parametrize("concurrency", [1, 3, 20])
async def test_a_backlog_stays_in_redis(connect, serve, concurrency):
    desk = Desk()
    runs = await desk.start(connect(desk.hold, partitions=PARTITIONS), spread(6))
    await serve(desk.hold, partitions=PARTITIONS, worker={"concurrency": concurrency})
    await eventually(lambda: len(desk.served) == concurrency)
    assert await held(runs) == concurrency
    await desk.finish(runs)
    assert set(desk.passes.values()) == {1}


async def test_one_partition_can_use_every_slot_and_then_makes_way(serve):
    desk = Desk()
    engine = await serve(desk.hold, partitions=PARTITIONS, worker={"concurrency": 16})
    runs = await desk.start(engine, ids(3, 60))
    await eventually(lambda: len(desk.served) == 16)
    assert await held(runs) == 16
    others = ids(5, 4)
    runs += await desk.start(engine, others)
    await desk.let_go(20)
    assert set(others) <= set(desk.served)
    await desk.finish(runs)


async def test_partitions_take_turns_at_a_single_slot(connect, serve):
    desk = Desk()
    runs = await desk.start(connect(desk.hold, partitions=PARTITIONS), spread(5))
    await serve(desk.hold, partitions=PARTITIONS, worker={"concurrency": 1})
    await eventually(lambda: desk.served)
    await desk.let_go(3 * PARTITIONS)
    assert {home_of(run_id, PARTITIONS) for run_id in desk.served} == set(range(PARTITIONS))
    await desk.finish(runs)


async def test_priority_holds_across_partitions(connect, serve):
    desk = Desk()
    client = connect(desk.hold, partitions=PARTITIONS)
    urgent = ids(6, 10, "urgent")
    runs = [*await desk.start(client, spread(4)), *await desk.start(client, urgent, priority=3)]
    await serve(desk.hold, partitions=PARTITIONS, worker={"concurrency": 2})
    await eventually(lambda: len(desk.served) == 2)
    await desk.let_go(12)
    assert set(urgent) <= set(desk.served)
    await desk.finish(runs)


async def test_spare_threads_are_offered_once(serve):
    desk = Desk()
    engine = await serve(desk.hold, partitions=PARTITIONS, worker={"threads": 2})
    runs = await desk.start(engine, spread(3), threaded=True)

    async def settled():
        return await held(runs) == 2

    await eventually(settled)
    desk.thread_exits.release()
    await eventually(lambda: len(desk.served) == 3)
    assert await held(runs) <= 3
    await desk.finish(runs)
