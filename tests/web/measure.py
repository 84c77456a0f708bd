"""Times the dashboard on a large namespace: `python -m tests.web.measure`. The suite does not run it."""

import asyncio
import logging
import os
import shutil
import statistics
import time

import httpx
from playwright.async_api import async_playwright

import rdurable
from rdurable.testing.local_redis import LocalRedis, _free_port
from rdurable.web.server import serve

RUNS, ENTRIES = 100_000, 10_000
PATHS = [
    "/",
    "/failures",
    f"/failure?workflow=short&cause_type=ValueError&until={10**13}",
    "/runs",
    "/runs?status=failed",
    "/runs?tag=rare",
    "/runs?tag=common&status=failed",
    "/run?id=long",
    "/api/runs/long",
]


@rdurable.workflow
async def short(ctx, n):
    if n % 100 == 0:
        raise ValueError("one in a hundred fails")


@rdurable.workflow
async def long(ctx):
    async def item(n):
        return {"item": n}

    await ctx.map(item, range(ENTRIES), concurrency=100)


async def fill(engine):
    async with engine.worker():
        await engine.run(long, run_id="long")
        for first in range(0, RUNS, 500):
            await asyncio.gather(
                *(
                    engine.run(short, n, tags=["common" if n % 999 else "rare"])
                    for n in range(first, first + 500)
                ),
                return_exceptions=True,
            )
    assert sum((await engine.stats()).by_status.values()) == RUNS + 1


async def median_ms(load, path):
    times = []
    for _ in range(7):
        began = time.perf_counter()
        await load(path)
        times.append(1000 * (time.perf_counter() - began))
    return round(statistics.median(times))


async def main(url):
    port = _free_port()
    site = f"http://127.0.0.1:{port}"
    async with rdurable.Engine(url, [short, long]) as engine, httpx.AsyncClient(base_url=site) as http:
        server = asyncio.create_task(serve(engine, port=port))
        await fill(engine)
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
            for path in PATHS:
                (await http.get(path)).raise_for_status()
                answered = await median_ms(http.get, path)
                async with await browser.new_page(base_url=site) as page:
                    loaded = await median_ms(page.goto, path)
                print(f"{path}: response {answered} ms, browser {loaded} ms, load {os.getloadavg()[0]:.1f}")
        server.cancel()
        await asyncio.wait([server])


if __name__ == "__main__":
    logging.getLogger("rdurable").setLevel(logging.CRITICAL)
    with LocalRedis() as redis:
        asyncio.run(main(redis.url))
