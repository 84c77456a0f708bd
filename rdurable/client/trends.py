"""Completions, failures and durations over time, for the dashboard."""

import asyncio
from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate

from ..model.durations import to_datetime
from ..store.endings import Ending, Sample
from .core import internals
from .engine import Engine

SAMPLED = 1000


@dataclass(frozen=True)
class Bucket:
    """The runs that ended from `at` on. The durations are those of the completed ones, if there are any."""

    at: datetime
    completed: int
    failed: int
    median_ms: int | None
    p95_ms: int | None


@dataclass(frozen=True)
class Trend:
    buckets: list[Bucket]
    estimated: set[str]  # the statuses that had too many runs to read them all


async def trend(engine: Engine, width_ms: int, buckets: int, workflow: str | None = None) -> Trend:
    """The latest buckets, from the runs that Redis still has."""
    store = internals(engine).store()
    first = (await store.admin.now() // width_ms - buckets + 1) * width_ms
    completed, failed = await asyncio.gather(
        store.endings.sample("completed", workflow, first, SAMPLED),
        store.endings.sample("failed", workflow, first, SAMPLED),
    )

    def spread(sample: Sample) -> list[list[Ending]]:
        found: list[list[Ending]] = [[] for _ in range(buckets)]
        for ending in sample.endings:  # one may have ended since the time was read
            found[min((ending.at_ms - first) // width_ms, buckets - 1)].append(ending)
        return found

    return Trend(
        [
            Bucket(
                to_datetime(first + i * width_ms),
                completed=_count(good),
                failed=_count(bad),
                median_ms=_quantile(good, 0.5),
                p95_ms=_quantile(good, 0.95),
            )
            for i, (good, bad) in enumerate(zip(spread(completed), spread(failed), strict=True))
        ],
        {status for status, sample in [("completed", completed), ("failed", failed)] if not sample.is_whole},
    )


def _count(endings: list[Ending]) -> int:
    return round(sum(ending.weight for ending in endings))


def _quantile(endings: list[Ending], share: float) -> int | None:
    if not endings:
        return None
    ordered = sorted(endings, key=lambda ending: ending.took_ms)
    below = list(accumulate(ending.weight for ending in ordered))
    return ordered[bisect_left(below, share * below[-1])].took_ms
