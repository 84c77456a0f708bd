"""Counts what the whole namespace holds, a page at a time, so that no script is long and no reply large."""

from collections import Counter
from contextlib import closing
from typing import Any

from pydantic_core import from_json

from ..model.errors import PayloadUnavailableError
from ..model.settings import Settings
from ..protocol.replies import IngestStatus, StoredStats
from .homes import Topic
from .link import BlockingLink


class Counting(Topic):
    async def stats(self) -> StoredStats:
        batcher = self._homes.whole_namespace().read
        stats: StoredStats = await batcher.call("stats")
        while stats["more"]:
            _add_page(stats, await batcher.call("stats", *stats["more"]))
        return stats

    async def started(self, start_ms: int, width_ms: int) -> Counter[str]:
        """The runs created in this span, counted by the status that they have now."""
        batcher, cursor = self._homes.whole_namespace().read, "0"
        by_workflow: dict[str, dict[str, int]] = {}  # a scan may give a name twice
        while True:
            cursor, page = await batcher.call("started_page", start_ms, width_ms, cursor)
            by_workflow.update(page)
            if cursor == "0":
                break
        total: Counter[str] = Counter()
        for counts in by_workflow.values():
            total.update(counts)
        return total

    async def ingest_status(self, examples: int) -> IngestStatus:
        """`examples` is how many of the latest rejected entries to give."""
        status: IngestStatus = await self._homes.whole_namespace().read.call("ingest_status", examples)
        for rejected in status["latest"]:
            stored: Any = rejected["fields"]
            if isinstance(stored, list):
                try:
                    rejected["fields"] = from_json(self._payloads.open_words(stored))
                except PayloadUnavailableError:
                    rejected["fields"] = {}
        return status


def scrape(settings: Settings, timeout: float) -> tuple[StoredStats, IngestStatus]:
    """Read the whole namespace's counts on a connection of its own, with one try and no event loop."""
    with closing(BlockingLink(settings, timeout, "")) as link:
        _, stats = link.call("stats")
        while stats["more"]:
            _add_page(stats, link.call("stats", *stats["more"])[1])
        return stats, link.call("ingest_status", 1)[1]


def _add_page(stats: StoredStats, page: StoredStats) -> None:
    stats["counts"].update(page["counts"])
    stats["queues"].update(page["queues"])
    stats["workers"].update(page["workers"])
    stats["more"] = page["more"]
