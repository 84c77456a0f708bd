"""The dashboard's lists of runs, approvals and buffers, and signing in."""

import asyncio
import re
import time
from typing import Annotated, get_args

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from ..client import admin
from ..client.arguments import run_filter
from ..client.core import internals
from ..client.engine import Engine
from ..client.listing import list_runs
from ..model import minted
from ..model.durations import to_datetime
from ..store.admin import BufferKind
from .access import SESSION_SECONDS
from .render import TheEngine, link, page

router = APIRouter(include_in_schema=False)

Text = Annotated[str, Form()]
_LISTED = 200
_PULSE_SECONDS = 1
_REMEMBERED_PAGES = 100


@router.get("/runs")
async def runs(
    engine: TheEngine,
    request: Request,
    status: str = "",
    workflow: str = "",
    tag: Annotated[list[str] | None, Query()] = None,
    parent: str = "",
    within: str = "",
    ended: str = "",
    cause_type: str = "",
    failed_step: str = "",
    cursor: str = "",
    newer: str = "",
    archived: bool = False,
) -> Response:
    now, stats = await asyncio.gather(admin.now(engine), engine.stats())
    tags = list(dict.fromkeys(filter(None, [await _tag(engine, each, archived) for each in tag or ()])))
    given = {"status": status, "workflow": workflow, "tag": tags, "parent": parent, "cursor": cursor}
    wanted = run_filter(
        status or None,
        workflow or None,
        tag=tags or None,
        parent=parent or None,
        since=await admin.ago(engine, within, "within") if within else None,
        ended_since=await admin.ago(engine, ended, "ended") if ended else None,
        cause_type=cause_type.strip() or None,
        failed_step=failed_step.strip() or None,
    )
    found = await list_runs(
        internals(engine), wanted, cursor=cursor or None, payloads=False, archived=archived
    )
    times = {"within": within, "ended": ended}
    failure = {"cause_type": cause_type.strip(), "failed_step": failed_step.strip()}
    query = {**given, **times, **failure, "archived": "true" if archived else ""}
    return page(
        request,
        "runs",
        now=now,
        stats=stats,
        found=found,
        query=query,
        **_neighbours(newer, cursor, found.cursor),
    )


async def _tag(engine: Engine, typed: str, archived: bool) -> str:
    """Spaces around a tag are a slip, unless some run has the tag with them."""
    if typed == typed.strip():
        return typed
    found = await list_runs(internals(engine), run_filter(tag=typed), 1, payloads=False, archived=archived)
    return typed if found.runs else typed.strip()


def _neighbours(newer: str, cursor: str, older: str | None) -> dict[str, dict[str, str | None]]:
    """The queries of the pages on either side. A listing goes one way only, so `newer` has the way back."""
    trail = newer.split(".") if newer else []
    onward = [*trail, cursor][-_REMEMBERED_PAGES:] if cursor else []
    return {
        "newer": {"cursor": trail[-1] if trail else None, "newer": ".".join(trail[:-1])},
        "older": {"cursor": older, "newer": ".".join(onward)},
    }


@router.get("/approvals")
async def approvals(engine: TheEngine, request: Request) -> Response:
    now, pending = await asyncio.gather(admin.now(engine), admin.approvals(engine, _LISTED))
    return page(request, "approvals", now=now, pending=pending, most=_LISTED)


@router.get("/buffers")
async def buffers(engine: TheEngine, request: Request, q: str = "") -> Response:
    drawn_ms, text = await admin.ago(engine, 0), q.strip().casefold()
    listed = []
    for kind in get_args(BufferKind):
        # By the name as it is shown, or a search could spell out a webhook's secret.
        found = [
            each for each in await admin.buffers(engine, kind) if text in minted.hide(each.name).casefold()
        ]
        listed.append((kind, await admin.previews(engine, kind, found[:_LISTED]), len(found)))
    times = {"now": to_datetime(drawn_ms), "drawn_ms": drawn_ms}
    return page(request, "buffers", listed=listed, q=q, most=_LISTED, **times)


@router.get("/pulse", status_code=204)
async def pulse(engine: TheEngine) -> None:
    """Like /readyz, but quicker to give up, and it tells the cause."""
    await internals(engine).store().admin.check_pulse(_PULSE_SECONDS)


@router.get("/metrics")
async def metrics(engine: TheEngine) -> Response:
    from ..telemetry.metrics import exposition

    return Response(await exposition(engine), media_type="text/plain; version=0.0.4")


@router.get("/login")
async def login_form(request: Request) -> Response:
    if not request.app.state.access.has_secret:
        return RedirectResponse(link(request, ""), 303)
    return page(request, "login", wrong=False)


@router.post("/login")
async def login(request: Request, token: Text = "", next: str = "") -> Response:
    access = request.app.state.access
    if not access.is_secret(token.encode()):
        return page(request, "login", 401, wrong=True)
    response = RedirectResponse(link(request, next if re.fullmatch(r"[a-z]*(\?.*)?", next) else ""), 303)
    response.set_cookie(
        access.cookie,
        access.session(str(int(time.time()) + SESSION_SECONDS)),
        max_age=SESSION_SECONDS,
        path=None,  # the browser then keeps it to the prefix that it sees
        secure=request.headers.get("origin", request.url.scheme).startswith("https"),
        httponly=True,
    )
    return response


@router.post("/logout")
async def logout(request: Request) -> Response:
    response = RedirectResponse(link(request, "login"), 303)
    response.set_cookie(request.app.state.access.cookie, max_age=0, path=None)
    return response
