"""Counts what the whole namespace holds, a page at a time, so that no script is long and no reply large."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

from pydantic_core import from_json

from ..model.errors import PayloadUnavailableError
from ..model.missing import noting_missing
from ..model.settings import Settings
from ..protocol.replies import IngestStatus, StoredStats
from .homes import Home, Homes, Topic
from .link import BlockingLink


class NamespaceStats(NamedTuple):
    by_partition: dict[int, StoredStats]
    missing: list[int]  # the partitions that are down


class Scraped(NamedTuple):
    stats: NamespaceStats
    ingest: IngestStatus | None  # None while the first partition, which has the stream, is down


class Counting(Topic):
    async def stats(self) -> NamespaceStats:
        with noting_missing() as missing:
            return NamespaceStats(await self._homes.ask_each(_stats), sorted(missing))

    async def started(self, start_ms: int, width_ms: int) -> Counter[str]:
        """The runs created in this span, counted by the status that they have now."""
        found = await self._homes.ask_each(lambda home: _started(home, start_ms, width_ms))
        return sum(found.values(), Counter())

    async def scrape(self) -> Scraped:
        stats = await self.stats()
        return Scraped(stats, None if 0 in stats.missing else await self.ingest_status(1))

    async def ingest_status(self, examples: int) -> IngestStatus:
        """`examples` is how many of the latest rejected entries to give."""
        status: IngestStatus = await self._homes.all[0].read.call("ingest_status", examples)
        for rejected in status["latest"]:
            stored: Any = rejected["fields"]
            if isinstance(stored, list):
                try:
                    rejected["fields"] = from_json(self._payloads.open_words(stored))
                except PayloadUnavailableError:
                    rejected["fields"] = {}
        return status


async def _stats(home: Home) -> StoredStats:
    stats: StoredStats = await home.read.call("stats")
    while stats["more"]:
        _add_page(stats, await home.read.call("stats", *stats["more"]))
    return stats


async def _started(home: Home, start_ms: int, width_ms: int) -> Counter[str]:
    cursor = "0"
    by_workflow: dict[str, dict[str, int]] = {}  # a scan may give a name twice
    while True:
        cursor, page = await home.read.call("started_page", start_ms, width_ms, cursor)
        by_workflow.update(page)
        if cursor == "0":
            return sum(map(Counter, by_workflow.values()), Counter[str]())


def scrape(settings: Settings, timeout: float) -> Scraped:
    """Read the whole namespace's counts on connections of its own, and without the caller's event loop."""
    if settings.partition_count > 1:
        hurried = settings.model_copy(update={"request_timeout": int(timeout * 1000)})
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, _scrape_partitions(hurried)).result()
    with closing(BlockingLink(settings, timeout, "")) as link:
        _, stats = link.call("stats")
        while stats["more"]:
            _add_page(stats, link.call("stats", *stats["more"])[1])
        return Scraped(NamespaceStats({0: stats}, []), link.call("ingest_status", 1)[1])


async def _scrape_partitions(settings: Settings) -> Scraped:
    homes = Homes(settings)
    try:
        return await Counting(homes).scrape()
    finally:
        await homes.close()


def _add_page(stats: StoredStats, page: StoredStats) -> None:
    stats["counts"].update(page["counts"])
    stats["queues"].update(page["queues"])
    stats["workers"].update(page["workers"])
    stats["outboxes"].update(page["outboxes"])
    stats["more"] = page["more"]
