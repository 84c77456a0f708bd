"""Reads that Redis gives a page at a time, so that no script is long and no reply large."""

from collections import Counter
from typing import Any

from .batcher import Batcher


async def read_logs(batcher: Batcher, run_id: str) -> list[list[Any]]:
    """The lines that the run had when the read began, less any that newer ones have pushed out since."""
    lines, position, end = await batcher.call("log_page", run_id, 0, False)
    while position < end:
        page, position, end = await batcher.call("log_page", run_id, position, end)
        lines += page
    return list(lines)


async def read_stats(batcher: Batcher) -> dict[str, Any]:
    stats: dict[str, Any] = await batcher.call("stats")
    while stats["more"]:
        add_stats_page(stats, await batcher.call("stats", *stats["more"]))
    return stats


def add_stats_page(stats: dict[str, Any], page: dict[str, Any]) -> None:
    for part in ("counts", "queues", "workers"):
        stats[part].update(page[part])
    stats["more"] = page["more"]


async def read_workflows(batcher: Batcher) -> dict[str, Any]:
    """Each workflow's definition, and its number of workers."""
    return await _by_name(batcher, "workflow_page")


async def read_started(batcher: Batcher, start_ms: int, width_ms: int) -> Counter[str]:
    """The runs created in this span, counted by the status that they have now."""
    total: Counter[str] = Counter()
    for counts in (await _by_name(batcher, "started_page", start_ms, width_ms)).values():
        total.update(counts)
    return total


async def _by_name(batcher: Batcher, *op: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}  # a scan may give a name twice
    cursor = "0"
    while True:
        cursor, page = await batcher.call(*op, cursor)
        found.update(page)
        if cursor == "0":
            return found
