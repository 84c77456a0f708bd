"""How long it takes to find failed runs among many: `python -m bench.finding [RUNS]`."""

import asyncio
import logging
import sys
import time
from collections.abc import Awaitable
from datetime import UTC, datetime

import redis

import rdurable
from rdurable.testing import LocalRedis

_RARE = 20  # runs with another cause, which are the oldest, so that finding them reads every run
_AT_ONCE = 1000


def charge(number: int) -> None:
    raise (KeyError if number < _RARE else ConnectionError)(number)


@rdurable.workflow
async def checkout(ctx: rdurable.Context, number: int) -> None:
    charge(number)


async def timed(what: str, work: Awaitable[object]) -> None:
    began = time.perf_counter()
    await work
    print(f"{what:40} {time.perf_counter() - began:8.3f} s")


async def export(engine: rdurable.Engine, most: int) -> None:
    async for _ in engine.export_runs():
        if (most := most - 1) == 0:
            return


async def main(count: int) -> None:
    with LocalRedis() as server, redis.Redis.from_url(server.url) as admin:
        async with rdurable.Engine(server.url, [checkout]) as engine:
            async with engine.worker():
                for at in range(0, count, _AT_ONCE):
                    runs = (engine.run(checkout, n) for n in range(at, min(at + _AT_ONCE, count)))
                    await asyncio.gather(*runs, return_exceptions=True)
            assert [each.count for each in await engine.failures()] == [count - _RARE, _RARE]
            admin.config_set("slowlog-log-slower-than", 1000)
            admin.slowlog_reset()
            print(f"{count:,} failed runs")
            await timed("failures", engine.failures())
            await timed("a page of the common cause", engine.list_runs(cause_type="ConnectionError"))
            await timed("the rare cause", engine.list_runs(cause_type="KeyError"))
            await timed("ended_since, with no match", engine.list_runs(ended_since=datetime.now(UTC)))
            await timed("export of 1,000", export(engine, 1000))
            longest = max((each["duration"] for each in admin.slowlog_get(128)), default=1000)
            print(f"no script of the last 128 slow ones took over {longest / 1000:.1f} ms")


if __name__ == "__main__":
    logging.getLogger("rdurable").setLevel(logging.ERROR)  # a worker logs each failure
    asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000))
