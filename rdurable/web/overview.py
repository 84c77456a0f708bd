"""The dashboard's first page."""

import asyncio
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from ..client import admin, schedules, trends
from ..client.engine import Engine
from ..client.limits import limits_in_use
from ..client.tenants import tenant_queues
from ..model.durations import to_ms
from ..model.records import RunStatus
from . import charts
from .render import TheEngine, page

router = APIRouter(include_in_schema=False)

Period = Literal["1h", "24h", "7d"]
_BUCKETS = {"1h": 60, "24h": 48, "7d": 56}
_SCANNED = 2000  # limits, and fair keys, in each partition
_LISTED = 10


@router.get("/")
async def overview(
    engine: TheEngine, request: Request, period: Period = "1h", workflow: str = ""
) -> Response:
    now, stats, workflows, crons, drawn, sharing = await asyncio.gather(
        admin.now(engine),
        engine.stats(),
        admin.workflows(engine),
        schedules.schedules(engine),
        _charts(engine, period, workflow),
        _sharing(engine),
    )
    known = {each.name: each for each in sorted(workflows, key=lambda each: each.version)}
    names = sorted({*known, *stats.by_workflow})
    return page(
        request, "overview", now=now, stats=stats, names=names, known=known, crons=crons, **drawn, **sharing
    )


async def _charts(engine: Engine, period: Period, workflow: str) -> dict[str, Any]:
    count = _BUCKETS[period]
    width = to_ms(period, "period") // count
    started, trend = await asyncio.gather(
        admin.started(engine, width, count), trends.trend(engine, width, count, workflow or None)
    )
    return {
        "period": period,
        "periods": _BUCKETS,
        "width": width,
        "workflow": workflow,
        "started": charts.stacks(started),
        "completed": charts.stacks(
            [(each.at, {RunStatus.COMPLETED: each.completed}) for each in trend.buckets]
        ),
        "failed": charts.stacks([(each.at, {RunStatus.FAILED: each.failed}) for each in trend.buckets]),
        "durations": charts.durations(trend.buckets),
        "estimated": trend.estimated,
    }


async def _sharing(engine: Engine) -> dict[str, Any]:
    limits, (tenants, has_all_tenants) = await asyncio.gather(
        limits_in_use(engine, _SCANNED), tenant_queues(engine, _SCANNED)
    )
    return {
        "listed": _LISTED,
        "limits": limits,
        "has_all_limits": len(limits) < _SCANNED,
        "tenants": tenants,
        "has_all_tenants": has_all_tenants,
    }
