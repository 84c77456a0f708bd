"""Works out a schedule's next ticks when Redis asks. lua/ops/schedules.lua does the rest."""

from itertools import islice
from typing import Any

from ..model.cron import ticks
from ..model.durations import to_datetime
from ..store.lane import Lane


async def plan(lane: Lane, workflow: str, rule: dict[str, Any], after: int, count: int) -> None:
    upcoming = [
        (tick, f"{workflow}@{to_datetime(tick):%Y-%m-%dT%H:%M:%SZ}")
        for tick in islice(ticks(rule, after), count)
    ]
    await lane.call("plan", workflow, rule, upcoming)
