"""Works out a schedule's next ticks when Redis asks. lua/lib/schedules.lua does the rest."""

from itertools import islice

from ..model.cron import ticks
from ..model.durations import to_datetime
from ..protocol.messages import PlanSchedule
from ..store.worker import WorkerStore


async def plan(store: WorkerStore, asked: PlanSchedule) -> None:
    upcoming = [
        (tick, f"{asked.workflow}@{to_datetime(tick):%Y-%m-%dT%H:%M:%SZ}")
        for tick in islice(ticks(asked.rule, asked.after), asked.how_many)
    ]
    await store.plan_schedule(asked.workflow, asked.rule, upcoming)
