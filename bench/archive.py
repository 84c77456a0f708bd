"""The archive: whether it keeps up, whether Redis's memory stays flat, and how soon a page of it comes.

One worker process executes and archives three-step runs, which are started at a steady rate. The pages are
then read from the runs that this left in the archive. If those are fewer than --paged-runs, older copies of
their rows make up the number. Run as a module, this file is that worker.
"""

import asyncio
import json
import logging
import math
import statistics
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from typing import Any

import uvloop
from redis.asyncio import Redis
from sqlalchemy import Engine, NullPool, create_engine, func, literal, select

import rdurable
from bench import servers
from bench.processes import BenchError, process
from bench.results import Results, Target, markdown, number
from rdurable.archive import tables
from rdurable.client.core import internals

RATE = 1_000  # runs a second
BURST = 50
TRIES = 5  # of each page


async def increment(n: int) -> int:
    return n + 1


async def finish(n: int) -> int:
    if n % 100 == 0:
        raise rdurable.NonRetryableError("one run in a hundred fails")
    return n


@rdurable.workflow
async def order(ctx: rdurable.Context, n: int) -> int:
    return await ctx.step(finish, await ctx.step(increment, await ctx.step(increment, n)))


def _filters(began: datetime) -> dict[str, dict[str, Any]]:
    return {
        "no filter": {},
        "workflow and status": {"workflow": "order", "status": "failed"},
        "a rare tag": {"tag": "customer:7"},
        "a common and a rare tag": {"tag": ["region:1", "customer:7"]},
        "a common tag and status": {"tag": "region:0", "status": "failed"},
        "a status that no run has": {"workflow": "order", "status": "cancelled"},
        "a common tag and workflow": {"tag": "region:0", "workflow": "order"},
        "two filters that never meet": {"tag": "region:1", "status": "failed"},
        "a parent": {"parent": "order-7"},
        "an ending that every run has": {"ended_since": 0},
        "cause and step": {"cause_type": "NonRetryableError", "failed_step": "finish#1"},
        "a recent ending": {"ended_since": began},
        "a recent ending and status": {"ended_since": began, "status": "failed"},
    }


async def _start_steadily(engine: rdurable.Engine, count: int) -> None:
    began = time.monotonic()
    for first in range(0, count, BURST):
        await asyncio.sleep(began + first / RATE - time.monotonic())
        await asyncio.gather(
            *(
                engine.start(order, n, tags=[f"customer:{n % 10_000}", f"region:{n % 2}"])
                for n in range(first, min(first + BURST, count))
            )
        )


async def _load(engine: rdurable.Engine, url: str, count: int, retention: float) -> dict[str, float]:
    began, waits, memory = time.monotonic(), [0], []
    starting = asyncio.create_task(_start_steadily(engine, count))
    async with Redis.from_url(url) as redis, asyncio.timeout(120 + 5 * count / RATE):
        while True:
            all_started = starting.done() and starting.result() is None
            counts = (await engine.stats()).by_status
            status = await internals(engine).store().archive.status()
            if status and status["trouble"]:
                raise BenchError(status["trouble"])
            live = sum(counts[each] for each in counts if each not in ("completed", "failed"))
            if all_started and not live and status and not status["waiting"]:
                break
            waits.append(status["waited"] if status else 0)
            # Redis fills for one retention before any run leaves it.
            if not all_started and time.monotonic() - began > 1.5 * retention:
                info = await redis.info("memory")
                memory.append((info["used_memory"] - info["mem_aof_buffer"]) / 1e6)
            await asyncio.sleep(0.25)
    figures = {"rate": count / (time.monotonic() - began), "behind": max(waits) / 1000}
    if tenth := len(memory) // 10:
        figures |= {"early": statistics.median(memory[:tenth]), "late": statistics.median(memory[-tenth:])}
    return figures


def _database(archive: str) -> Engine:
    return create_engine(archive.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)


def _count(archive: str) -> int:
    with _database(archive).connect() as connection:
        return connection.execute(select(func.count()).select_from(tables.runs)).scalar_one()


def _fill(archive: str, times: int) -> None:
    """Repeat the rows that a page reads, each time further in the past."""
    stamp, long_ago = tables.runs.c.stamp, literal(datetime(2020, 1, 1, tzinfo=UTC), tables.Moment)
    with _database(archive).begin() as connection:
        first, last = connection.execute(select(func.min(stamp), func.max(stamp))).one()
        for copy in range(times - 1, 0, -1):
            for table in (tables.runs, tables.tags):
                changed = {"stamp": table.c.stamp - copy * (last - first + 1), "ended_at": long_ago}
                rows = select(*(changed.get(column.name, column) for column in table.c))
                connection.execute(
                    table.insert().from_select(table.c.keys(), rows.where(table.c.stamp >= first))
                )
        if connection.dialect.name == "postgresql":  # as autovacuum would have, had they come over time
            connection.exec_driver_sql("ANALYZE")


async def _page_ms(engine: rdurable.Engine, filters: dict[str, Any]) -> float:
    times = []
    for _ in range(TRIES):
        began = time.perf_counter()
        await engine.list_runs(archived=True, **filters)
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


async def measure(options: Namespace, results: Results) -> None:
    retention = 1 if options.quick else 60
    for kind in options.databases:
        with ExitStack() as stack:
            url = stack.enter_context(servers.redis(options.data_dir, options.fsync))
            if kind == "sqlite":
                archive = (
                    f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory(dir=options.data_dir))}/db"
                )
            else:
                archive = stack.enter_context(servers.postgres(options.data_dir))
            settings: dict[str, Any] = {"url": url, "archive": archive, "retention": f"{retention}s"}
            stack.enter_context(process([sys.executable, "-m", __name__, json.dumps(settings)]))
            async with rdurable.Engine(**settings) as engine:
                await engine.run(order, 1)  # the worker is up
                results.add(f"{kind}.load", await _load(engine, url, options.archived_runs, retention))
                held = _count(archive)
                if held != options.archived_runs + 1:
                    raise BenchError(f"the archive has {held} runs, not {options.archived_runs + 1}")
                pages = _filters(datetime.now(UTC) - timedelta(seconds=2))
                _fill(archive, math.ceil(options.paged_runs / held))
                results.add(
                    f"{kind}.page", {name: await _page_ms(engine, each) for name, each in pages.items()}
                )


def table(options: Namespace, results: Results) -> str:
    rows = []
    for kind in options.databases:
        flat = Target("≤", 1.25, f"{kind}.load.early", "above")
        figures = [
            # The last runs are still being copied when the starts stop, so this cannot quite reach RATE.
            (f"Runs archived a second, of {RATE:,} started", "load.rate", Target("≥", 0.99 * RATE)),
            ("Longest wait to be archived (s)", "load.behind", Target("≤", 5)),
            ("Redis's memory once retention has set in (MB)", "load.early", None),
            ("The same at the end", "load.late", flat),
            *(
                (f"A page by {name} (ms)", f"page.{name}", Target("<", 100))
                for name in _filters(datetime.now(UTC))
            ),
        ]
        for label, figure, target in figures:
            value = results.median(f"{kind}.{figure}")
            rows.append([kind, label, number(value), *(target.cells(value, results) if target else [""] * 3)])
    sizes = (
        f"{options.archived_runs:,} runs, and {max(options.archived_runs, options.paged_runs):,} for pages"
    )
    header = ["Archive", sizes, "rdurable", "Target", "Ratio", "Verdict"]
    return markdown(header, rows)


async def _serve(settings: dict[str, Any]) -> None:
    async with rdurable.Engine(workflows=[order], **settings) as engine:
        await engine.worker().run()


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # the runs that fail on purpose
    uvloop.run(_serve(json.loads(sys.argv[1])))
