"""Lists and steers schedules, for the command line and the dashboard."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from ..model.cron import ticks, zone
from ..model.durations import to_datetime
from ..runtime.definitions import name_of
from .core import internals
from .engine import Engine

_SHOWN = 3


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    """`next_ticks` are in the schedule's zone; a paused one has none. `last_run` is a run id."""

    workflow: str
    expression: str
    tz: str
    overlap: str
    paused: bool
    next_ticks: list[datetime]
    last_run: str | None


async def schedules(engine: Engine) -> list[ScheduleInfo]:
    """Every registered schedule, by workflow name. One read."""
    now, stored = await internals(engine).store().schedules.all()
    found = []
    for workflow, state in sorted(stored.items()):
        rule, paused = state["rule"], "paused" in state
        upcoming = [
            to_datetime(tick).astimezone(zone(rule["tz"]))
            for tick in islice(ticks(rule, now), 0 if paused else _SHOWN)
        ]
        found.append(
            ScheduleInfo(
                workflow, rule["expression"], rule["tz"], rule["overlap"], paused, upcoming, state.get("last")
            )
        )
    return found


async def pause_schedule(engine: Engine, workflow: str) -> None:
    """Start no more runs until resumed, whatever is deployed meanwhile."""
    await internals(engine).store().schedules.set_paused(name_of(workflow), True)


async def resume_schedule(engine: Engine, workflow: str) -> None:
    """Go on from the next tick."""
    await internals(engine).store().schedules.set_paused(name_of(workflow), False)


async def trigger_schedule(engine: Engine, workflow: str) -> str:
    """Start a run now, even if paused, and give its id. RunStateError if it would overlap and may not."""
    return await internals(engine).store().schedules.trigger(name_of(workflow))
