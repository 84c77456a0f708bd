"""The dashboard. A run's id travels in the query, where no browser or proxy tidies its `/` and `..` away."""

import asyncio
import re
import time
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from ..client import admin, schedules, views
from ..client.arguments import run_filter
from ..client.core import internals
from ..client.engine import Engine
from ..client.listing import children, list_runs
from ..model import codec, errors
from ..model.durations import to_ms
from ..model.records import ENDED, RunInfo, RunPage, Wait
from ..protocol.waits import TIMED
from . import charts
from .access import COOKIE, SESSION_SECONDS
from .render import TheEngine, link, page

router = APIRouter(include_in_schema=False)

Text = Annotated[str, Form()]
Period = Literal["1h", "24h", "7d"]
_BUCKETS = {"1h": 60, "24h": 48, "7d": 56}
_ENTRIES_PER_PAGE = 200
_LISTED = 200
_CHILDREN_PER_RUN, _TREE_READS = 20, 60
_SHOWN = {"": "", "open": "RUNNING|RETRYING|SLEEPING|WAITING", "failed": "FAILED|RETRYING|TIMED_OUT"}


@router.get("/")
async def overview(engine: TheEngine, request: Request, period: Period = "1h") -> Response:
    width = to_ms(period, "period") // _BUCKETS[period]
    now, stats, workflows, crons, started = await asyncio.gather(
        admin.now(engine),
        engine.stats(),
        admin.workflows(engine),
        schedules.schedules(engine),
        admin.started(engine, width, _BUCKETS[period]),
    )
    top, columns = charts.columns(started)
    chart = {"period": period, "periods": _BUCKETS, "width": width, "top": top, "columns": columns}
    known = {workflow.name: workflow for workflow in sorted(workflows, key=lambda workflow: workflow.version)}
    names = sorted({*known, *stats.by_workflow})
    return page(request, "overview", now=now, stats=stats, names=names, known=known, crons=crons, **chart)


@router.get("/runs")
async def runs(
    engine: TheEngine,
    request: Request,
    status: str = "",
    workflow: str = "",
    tag: Annotated[list[str] | None, Query()] = None,
    parent: str = "",
    within: str = "",
    cursor: str = "",
    archived: bool = False,
) -> Response:
    now, stats = await asyncio.gather(admin.now(engine), engine.stats())
    tags = list(dict.fromkeys(each.strip() for each in tag or () if each.strip()))
    given = {"status": status, "workflow": workflow, "tag": tags, "parent": parent, "cursor": cursor}
    since = now - timedelta(milliseconds=to_ms(within, "within")) if within else None
    wanted = run_filter(status or None, workflow or None, None, tags or None, parent or None, since)
    found = await list_runs(
        internals(engine), wanted, cursor=cursor or None, payloads=False, archived=archived
    )
    query = {**given, "within": within, "archived": "true" if archived else ""}
    has_archive = bool(internals(engine).settings.archive)
    return page(request, "runs", now=now, stats=stats, found=found, query=query, has_archive=has_archive)


@router.get("/run")
async def run(
    engine: TheEngine,
    request: Request,
    id: str,
    generation: Annotated[int | None, Query(ge=1, le=10**9)] = None,
    show: Literal["", "open", "failed"] = "",
    q: str = "",
    number: Annotated[int, Query(alias="page", ge=1)] = 1,
) -> Response:
    try:
        info = await engine.handle(id).info()
    except errors.RunNotFoundError:
        if id.strip() in (id, ""):
            raise
        return RedirectResponse(link(request, "run", id=id.strip()), 303)  # pasted with a space
    stored, logs, tree, now = await asyncio.gather(
        internals(engine).store().runs.journal(id, generation or info.generation),
        engine.handle(id).logs(),
        _tree(engine, info),
        admin.now(engine),
    )
    text, statuses = q.strip().casefold(), re.compile(_SHOWN[show])
    stored = [entry for entry in stored if entry["status"] != "CUT"]
    matching = [e for e in stored if text in e["name"].casefold() and statuses.match(e["status"])]
    # Sorted and cut while raw: only the entries shown are worth decoding.
    matching.sort(key=lambda entry: (entry["started"], entry.get("n", float("inf")), entry["name"]))
    pages = max(1, -(-len(matching) // _ENTRIES_PER_PAGE))
    number = min(number, pages)
    shown = matching[(number - 1) * _ENTRIES_PER_PAGE : number * _ENTRIES_PER_PAGE]
    entries, ended = views.journal_entries(shown), info.status in ENDED
    until = info.updated_at if ended else now
    return page(
        request,
        "run",
        now=now,
        run=info,
        ended=ended,
        until=until,
        waits=[wait for wait in info.waits if _answerable(wait, now) and text in wait.name.casefold()],
        entries=entries,
        children={entry["name"]: entry["about"] for entry in shown if entry["kind"] in ("child", "start")},
        timeline=charts.Timeline(entries, info.created_at, until),
        paging={"number": number, "pages": pages, "matching": len(matching), "total": len(stored)},
        query={"id": id, "generation": generation, "show": show, "q": q},
        tree=tree,
        logs=logs,
    )


def _answerable(wait: Wait, now: datetime) -> bool:
    if wait.kind in TIMED:
        return wait.reason == "timer"
    return bool(wait.answer_with) and not (wait.wake_at and wait.wake_at <= now)


async def _tree(engine: Engine, root: RunInfo) -> dict[str, RunPage]:
    """The newest children of each run, level by level, for a bounded number of runs."""
    tree: dict[str, RunPage] = {}
    client, level = internals(engine), [root]
    while level := level[: _TREE_READS - len(tree)]:
        found = await asyncio.gather(*(children(client, run, _CHILDREN_PER_RUN) for run in level))
        tree.update((run.id, each) for run, each in zip(level, found, strict=True))
        level = [child for each in found for child in each if child.id not in tree]
    return tree


@router.post("/run/{action}")
async def act(
    engine: TheEngine,
    request: Request,
    action: Literal["answer", "approve", "reject", "pause", "resume", "retry", "cancel"],
    id: str,
    name: str | None = None,
    generation: int | None = None,
    back: Literal["approvals"] | None = None,
    data: Text = "",
    by: Text = "",
    note: Text = "",
    force: Annotated[bool, Form()] = False,
) -> Response:
    # A wait is named by its id. A step has only its name, which a later generation may use too.
    if generation is not None and generation != (await admin.outline(engine, id)).generation:
        raise errors.RunStateError(f'run "{id}" has continued as new since this page was drawn. Reload it.')
    match action:
        case "answer":
            await engine.answer(id, _typed_json(data), name)
        case "approve" | "reject":
            await getattr(engine, action)(id, name or "", by.strip() or None, note.strip() or None)
        case "pause" | "resume":
            await getattr(engine, action)(id)
        case "retry":
            await engine.retry(id, name)
        case "cancel":
            await engine.cancel(id, note.strip(), force)
    return RedirectResponse(link(request, back) if back else link(request, "run", id=id), 303)


def _typed_json(text: str) -> Any:
    try:
        return codec.decode(text.strip() or "null")
    except errors.PayloadError as error:
        raise ValueError(f'{error}. Text needs double quotes, like "yes" or {{"size": "large"}}.') from None


@router.post("/schedule/{action}")
async def steer_schedule(
    engine: TheEngine, request: Request, action: Literal["pause", "resume", "trigger"], workflow: str
) -> Response:
    await getattr(schedules, f"{action}_schedule")(engine, workflow)
    return RedirectResponse(link(request, ""), 303)


@router.get("/approvals")
async def approvals(engine: TheEngine, request: Request) -> Response:
    now, pending = await asyncio.gather(admin.now(engine), admin.approvals(engine, _LISTED))
    return page(request, "approvals", now=now, pending=pending, most=_LISTED)


@router.get("/buffers")
async def buffers(engine: TheEngine, request: Request) -> Response:
    now, signals, events = await asyncio.gather(
        admin.now(engine), admin.signal_buffers(engine), admin.event_buffers(engine)
    )
    return page(request, "buffers", now=now, signals=signals[:_LISTED], events=events[:_LISTED], most=_LISTED)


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
        COOKIE,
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
    response.set_cookie(COOKIE, max_age=0, path=None)
    return response
