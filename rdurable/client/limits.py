"""The limits that are in use, for the command line and the dashboard."""

import sys
from dataclasses import dataclass

from ..model.durations import format_duration
from ..runtime.limits import name_and_key
from ..store.limits import StoredLimit
from .core import internals
from .engine import Engine


@dataclass(frozen=True)
class LimitUse:
    """A step that waits for several limits is among the `waiters` of each."""

    name: str
    key: str | None
    concurrency: int | None
    rate: str | None
    holders: int
    waiters: int


async def limits_in_use(engine: Engine, enough: int = sys.maxsize) -> list[LimitUse]:
    """The limits that steps hold or wait for, most waiters first. It stops at about `enough`."""
    found = map(_use, await internals(engine).store().limits.in_use(enough))
    return sorted(found, key=lambda use: (-use.waiters, -use.holders, use.name, use.key or ""))


def _use(stored: StoredLimit) -> LimitUse:
    rule = stored.rule
    rate = f"{rule['count']}/{format_duration(rule['period'])}" if "count" in rule else None
    return LimitUse(*name_and_key(stored.key), rule.get("concurrency"), rate, stored.holders, stored.waiters)
