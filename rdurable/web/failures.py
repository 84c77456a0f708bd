"""Failed runs by their cause, and a retry of one group of them."""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from ..client import admin, failure_groups
from ..client.engine import Engine
from ..client.failure_groups import Group
from ..model.durations import to_datetime
from ..model.errors import RunNotFoundError
from ..model.missing import left_out, missing_so_far
from ..model.records import FailureGroup, RunInfo, RunStatus
from .actions import Text, done
from .render import TheEngine, counted, link, page

router = APIRouter(include_in_schema=False)

_GROUPS = 100
_RETRIED_AT_ONCE = 1000  # their endings fill half of what a request may hold besides a payload

Moment = Annotated[int, Query(ge=0, le=10**14)]


@router.get("/failures")
async def failures(engine: TheEngine, request: Request, workflow: str = "", ended: str = "") -> Response:
    since = await admin.ago(engine, ended, "ended") if ended else 0
    groups, stats = await asyncio.gather(engine.failures(workflow or None, since), engine.stats())
    until, shown = await admin.ago(engine, 0), groups[:_GROUPS]
    examples = await asyncio.gather(*(_example(engine, group) for group in shown))
    return page(
        request,
        "failures",
        now=to_datetime(until),
        groups=groups,
        shown=list(zip(shown, examples, strict=True)),
        workflows=[name for name, counts in stats.by_workflow.items() if counts[RunStatus.FAILED]],
        query={"workflow": workflow, "ended": ended},
        times={"since": since, "until": until},
    )


async def _example(engine: Engine, group: FailureGroup) -> RunInfo | None:
    with suppress(RunNotFoundError):
        return await admin.outline(engine, group.example)
    return None


async def _group(
    workflow: str, cause_type: str, until: Moment, step: str | None = None, since: Moment = 0
) -> Group:
    """`until` is when the group was counted, so that no run joins it while it is being looked at."""
    return Group(workflow, cause_type, step or None, since, until)


TheGroup = Annotated[Group, Depends(_group)]


@router.get("/failure")
async def failure(engine: TheEngine, request: Request, group: TheGroup) -> Response:
    now, preview = await asyncio.gather(
        admin.now(engine), failure_groups.preview(engine, group, _RETRIED_AT_ONCE)
    )
    times = {"now": now, "since": to_datetime(group.since), "until": to_datetime(group.until)}
    return page(request, "failure", group=asdict(group), preview=preview, **times)


@router.post("/failure/retry")
async def retry(engine: TheEngine, request: Request, group: TheGroup, endings: Text = "") -> Response:
    previewed = set(endings.split())
    retried = await failure_groups.retry(engine, group, previewed)
    message = f"Retrying {counted(retried, 'run')} of {group.workflow}."
    if missing := missing_so_far():
        message += f" {left_out(missing)}"
    elif retried < len(previewed):
        message += f" {len(previewed) - retried:,} had been retried or removed since the preview."
    return done(request, link(request, "failure", **asdict(group)), message)
