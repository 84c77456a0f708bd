"""Redis's time for each step that gets through its limits, as the waiters and their keys grow.

Every step needs two shared limits, which fill up by turns, and its tenant's. The cost should be flat.
"""

import argparse
import asyncio
import time
from pathlib import Path

import redis

import rdurable
from bench import servers
from bench.processes import unwind_on_signals

API = rdurable.Limit("api", concurrency=8)
PACE = rdurable.Limit("pace", rate="8/10ms")
TENANT = rdurable.Limit("tenant", concurrency=4)
MEASURED = 500  # steps


class Flood:
    def __init__(self) -> None:
        self.begin, self.measured = asyncio.Event(), asyncio.Event()
        self.done = 0

    async def work(self) -> None:
        await self.begin.wait()
        self.done += 1
        if self.done == MEASURED:
            self.measured.set()


def _script_micros(client: redis.Redis) -> int:
    micros: int = client.info("commandstats")["cmdstat_evalsha"]["usec"]
    return micros


async def _measure(url: str, client: redis.Redis, waiters: int, keys: int) -> tuple[float, float]:
    """Gives Redis's microseconds for each step, and the steps per second."""
    flood = Flood()

    @rdurable.workflow
    async def call(ctx: rdurable.Context, tenant: str) -> None:
        await ctx.step(flood.work, limit=[API, PACE, TENANT.key(tenant)])

    async with rdurable.Engine(url, [call]) as engine, engine.worker():
        for first in range(0, waiters, 500):
            tenants = [str(number % keys) for number in range(first, min(first + 500, waiters))]
            await asyncio.gather(*(engine.start(call, tenant, fair_key=tenant) for tenant in tenants))
        while (await engine.stats()).by_status[rdurable.RunStatus.SUSPENDED] < waiters - 8:
            await asyncio.sleep(0.1)
        before, began = _script_micros(client), time.monotonic()
        flood.begin.set()
        await flood.measured.wait()
        return (_script_micros(client) - before) / flood.done, flood.done / (time.monotonic() - began)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.limits", description=__doc__)
    parser.add_argument("--waiters", type=int, default=10_000, help="the larger crowd; default 10,000")
    parser.add_argument("--data-dir", type=Path, default=Path("/var/tmp"), help="default /var/tmp")
    options = parser.parse_args()
    unwind_on_signals()
    few, many = 2 * MEASURED, max(options.waiters, 2 * MEASURED)
    with servers.redis(options.data_dir, "always") as url, redis.Redis.from_url(url) as client:
        for waiters, keys in ((few, 2), (few, few // 2), (many, 2), (many, many // 2)):
            micros, rate = asyncio.run(_measure(url, client, waiters, keys))
            print(
                f"{waiters:7,} waiters, {keys:6,} keys: {micros:5.0f} µs of Redis a step, {rate:4.0f} steps/s"
            )
            client.flushall()


if __name__ == "__main__":
    main()
