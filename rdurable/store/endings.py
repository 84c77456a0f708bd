"""Samples the runs that have ended lately, so that the cost stays the same however many there are."""

import asyncio
from math import ceil
from typing import Literal, NamedTuple

from .homes import Home, Topic

Status = Literal["completed", "failed"]


class Ending(NamedTuple):
    at_ms: int
    took_ms: int
    weight: float  # how many runs it stands for


class Sample(NamedTuple):
    endings: list[Ending]
    is_whole: bool  # every run was read


class Endings(Topic):
    async def sample(self, status: Status, workflow: str | None, since_ms: int, most: int) -> Sample:
        """Reads about `most` of the runs created since then, and as many of the older ones."""

        async def ask(home: Home) -> list[Sample]:
            share = ceil(most / len(self._homes.all))
            older, newer = await _ranks(home, status, workflow, since_ms)
            return [await _sample(home, status, since_ms, ranks, share) for ranks in (older, newer)]

        return _joined([each for some in (await self._homes.ask_each(ask)).values() for each in some])


def _joined(samples: list[Sample]) -> Sample:
    endings = [ending for sample in samples for ending in sample.endings]
    return Sample(endings, all(sample.is_whole for sample in samples))


async def _ranks(
    home: Home, status: Status, workflow: str | None, since_ms: int
) -> tuple[dict[str, range], dict[str, range]]:
    """Where each workflow's index has the runs created before that time, and those created since."""
    older, newer, cursor = {}, {}, "0"
    while True:
        cursor, page = await home.read.call("ended_counts", status, since_ms, cursor)
        for name, (before, total) in page.items():
            if workflow in (None, name):
                older[name], newer[name] = range(before), range(before, total)
        if cursor == "0":
            return older, newer


async def _sample(home: Home, status: Status, since_ms: int, ranks: dict[str, range], most: int) -> Sample:
    """Evenly spaced runs, and at least one of each workflow."""
    total = sum(map(len, ranks.values()))

    async def read(workflow: str, among: range) -> Sample:
        count = min(len(among), ceil(most * len(among) / total))
        weight = len(among) / count
        unread = [among[int((i + 0.5) * weight)] for i in range(count)]
        endings = []
        while unread:
            done, page = await home.read.call("ended_sample", status, workflow, since_ms, unread)
            endings += [Ending(at, took, weight) for at, took in page]
            del unread[:done]
        return Sample(endings, count == len(among))

    return _joined(await asyncio.gather(*(read(name, among) for name, among in ranks.items() if among)))
