"""Reads how many runs each fair key has waiting for a worker."""

from collections import Counter
from collections.abc import AsyncIterator
from typing import NamedTuple

from .homes import Home, Topic


class Queued(NamedTuple):
    runs: Counter[tuple[str, str]]  # by fair key and workflow
    is_whole: bool


class Tenants(Topic):
    async def queued(self, enough: int) -> Queued:
        """Scan each partition, in no order, until `enough` counts are found there or there are no more."""
        found = (await self._homes.ask_each(lambda home: _queued(home, enough))).values()
        return Queued(sum((each.runs for each in found), Counter()), all(each.is_whole for each in found))


async def _queued(home: Home, enough: int) -> Queued:
    counts: dict[tuple[str, str, int], int] = {}  # a scan may give one twice
    is_whole = True
    async for queue, key, priority, count in _counts(home):
        if len(counts) >= enough:
            is_whole = False
            break
        counts[queue, key, priority] = count
    runs = Counter[tuple[str, str]]()
    for (queue, key, _), count in counts.items():
        _need, _version, workflow = queue.split("|", 2)
        runs[key, workflow] += count
    return Queued(runs, is_whole)


async def _counts(home: Home) -> AsyncIterator[tuple[str, str, int, int]]:
    """Each is a queue, a key, a priority and a number of runs."""
    async for queue in _queues(home):
        cursor = "0"
        while True:
            cursor, page = await home.read.call("fair_keys", queue, cursor)
            for key, priority, count in page:
                yield queue, key, priority, count
            if cursor == "0":
                break


async def _queues(home: Home) -> AsyncIterator[str]:
    cursor = "0"
    while True:
        cursor, page = await home.read.call("fair_queues", cursor)
        for queue in page:
            yield queue
        if cursor == "0":
            return
