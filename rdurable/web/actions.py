"""What the dashboard's buttons do. Each says what it did, or else leads to a page that shows it."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from ..client import admin, schedules
from ..client.arguments import check_id, check_step
from ..client.core import internals
from ..client.engine import Engine
from ..model import codec, errors
from ..store.admin import BufferKind
from .render import Json, TheEngine, link

router = APIRouter(include_in_schema=False)

Text = Annotated[str, Form()]
_DONE = {
    "answer": "Answered run",
    "approve": "Approved for run",
    "reject": "Rejected for run",
    "pause": "Paused run",
    "resume": "Resumed run",
    "retry": "Retrying run",
    "cancel": "Cancelled run",
}
_FATES = {
    "open": "Still open, but beyond what this page lists.",
    "answered": "Answered.",
    "timed out": "Timed out.",
    "withdrawn": "Withdrawn: the run stopped waiting for it.",
    "over": "Over.",
}


def done(request: Request, back: str, message: str, run_id: str | None = None) -> Response:
    """static/app.js shows the message, followed by a link to the run."""
    if "rdurable-script" in request.headers:
        return Json({"message": message, "run_id": run_id})
    return RedirectResponse(back, 303)


@router.post("/run/{action}")
async def act(
    engine: TheEngine,
    request: Request,
    action: Literal["answer", "approve", "reject", "pause", "resume", "retry", "cancel"],
    id: str,
    name: str | None = None,
    generation: int | None = None,
    stamp: str | None = None,
    ending: str | None = None,
    back: Literal["approvals"] | None = None,
    data: Text = "",
    by: Text = "",
    note: Text = "",
    force: Annotated[bool, Form()] = False,
) -> Response:
    await _check_unchanged(engine, id, stamp, generation)
    message = _DONE[action]
    match action:
        case "answer":
            await engine.answer(id, _typed_json(data), name)
        case "approve" | "reject":
            await getattr(engine, action)(id, name or "", by.strip() or None, note.strip() or None)
        case "pause" | "resume":
            await getattr(engine, action)(id)
        case "retry":
            await internals(engine).store().control.retry(check_id(id), check_step(name), None, ending=ending)
        case "cancel":
            await engine.cancel(id, note.strip(), force)
            message = message if force else "Cancelling run"
    return done(request, link(request, back) if back else link(request, "run", id=id), message, id)


async def _check_unchanged(engine: Engine, id: str, stamp: str | None, generation: int | None) -> None:
    """A later run may have this one's id, and a later generation a step of the same name."""
    if stamp is None and generation is None:
        return
    record = (await internals(engine).store().runs.outline(check_id(id)))["record"]
    if stamp not in (None, record["stamp"]):
        raise errors.RunStateError(
            f'the run "{id}" on this page has gone, and another run has its id. Reload it.'
        )
    if generation not in (None, record["generation"]):
        raise errors.RunStateError(f'run "{id}" has continued as new since this page was drawn. Reload it.')


def _typed_json(text: str) -> Any:
    try:
        return codec.decode(text.strip() or "null")
    except errors.PayloadError as error:
        raise ValueError(f'{error}. Text needs double quotes, like "yes" or {{"size": "large"}}.') from None


@router.get("/fate")
async def fate(engine: TheEngine, id: str, wait: str) -> Response:
    """What became of a wait that a page still shows."""
    how, decision = await admin.wait_fate(engine, id, wait)
    if decision:
        verdict = "Approved" if decision.approved else "Rejected"
        by, note = f" by {decision.by}" if decision.by else "", f": {decision.note}" if decision.note else "."
        return Json({"message": verdict + by + note})
    return Json({"message": _FATES.get(how or "", "No longer open.")})


@router.post("/schedule/{action}")
async def steer_schedule(
    engine: TheEngine, request: Request, action: Literal["pause", "resume", "trigger"], workflow: str
) -> Response:
    back = link(request, "")
    if action == "trigger":
        return done(request, back, "Started run", await schedules.trigger_schedule(engine, workflow))
    await getattr(schedules, f"{action}_schedule")(engine, workflow)
    return done(request, back, f"{action.capitalize()}d the schedule of {workflow}.")


@router.post("/buffers/drop")
async def drop(engine: TheEngine, request: Request, kind: BufferKind, name: str, before: int) -> Response:
    """`before` is when the page was drawn, so that nothing is dropped that it did not count."""
    dropped = await admin.drop_buffered(engine, kind, name, before)
    what = kind.removesuffix("s") if dropped == 1 else kind
    return done(request, link(request, "buffers"), f"Dropped {dropped:,} {what} of {name}.")
