"""Lists and steers schedules, for the command line and the dashboard."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from ..model.cron import ticks, zone
from ..model.durations import to_datetime
from ..model.records import ENDED, RunStatus
from ..protocol.replies import StoredSchedule
from ..runtime.definitions import name_of
from . import admin, views
from .core import internals
from .engine import Engine

_SHOWN = 3


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    """`next_ticks` are in the schedule's zone; a paused one has none. `last_run` is a run id.

    `held_up` says why a tick would start nothing as things stand, though the schedule is not paused.
    """

    workflow: str
    expression: str
    tz: str
    overlap: str
    paused: bool
    next_ticks: list[datetime]
    last_run: str | None
    last_status: RunStatus | None  # None once that run is removed
    last_at: datetime | None
    held_up: str | None


async def schedules(engine: Engine) -> list[ScheduleInfo]:
    """Every registered schedule, by workflow name. Costs Redis a read for each one's last run."""
    now, stored = await internals(engine).store().schedules.all()
    served = {each.name for each in await admin.workflows(engine) if each.workers} if stored else set()
    return await asyncio.gather(
        *(_describe(engine, name, state, now, name in served) for name, state in sorted(stored.items()))
    )


async def _describe(
    engine: Engine, workflow: str, state: StoredSchedule, now: int, served: bool
) -> ScheduleInfo:
    rule, paused = state["rule"], "paused" in state
    upcoming = [
        to_datetime(tick).astimezone(zone(rule["tz"]))
        for tick in islice(ticks(rule, now), 0 if paused else _SHOWN)
    ]
    found = await internals(engine).store().schedules.last_run(state["last"]) if "last" in state else None
    last = views.run_info(found) if found else None
    held_up = None
    if not paused and not served:
        held_up = "No live worker runs this workflow, so its ticks start nothing."
    elif not paused and rule["overlap"] == "skip" and last and last.status not in ENDED:
        held_up = f"Its ticks are skipped until the last run ends, which is {last.status}."
    return ScheduleInfo(
        workflow,
        rule["expression"],
        rule["tz"],
        rule["overlap"],
        paused,
        upcoming,
        last_run=state.get("last"),
        last_status=last.status if last else None,
        last_at=last.created_at if last else None,
        held_up=held_up,
    )


async def pause_schedule(engine: Engine, workflow: str) -> None:
    """Start no more runs until resumed, whatever is deployed meanwhile."""
    await internals(engine).store().schedules.set_paused(name_of(workflow), True)


async def resume_schedule(engine: Engine, workflow: str) -> None:
    """Go on from the next tick."""
    await internals(engine).store().schedules.set_paused(name_of(workflow), False)


async def trigger_schedule(engine: Engine, workflow: str) -> str:
    """Start a run now, even if paused, and give its id. RunStateError if it would overlap and may not."""
    return await internals(engine).store().schedules.trigger(name_of(workflow))
