"""The JSON routes that need the server's secret."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, fields
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Body, Depends, Header, HTTPException, Query, Response, Security
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, StrictBool, StrictInt
from pydantic_core import to_json

from ..model.bounds import MAX_ID, MAX_NAME, MAX_PRIORITY
from ..model.options import Budget
from ..model.records import Delivery, FailureGroup, JournalEntry, RunInfo, RunPage, RunStatus, Stats
from ..protocol.records import IfExists
from .render import TheEngine, problems

router = APIRouter(
    prefix="/api",
    dependencies=[Security(HTTPBearer(auto_error=False))],  # for the OpenAPI document; the guard checks it
    responses=problems(400, 401, 403, 404, 409, 413, 422, 503),
)

_JSON_LINES = "application/x-ndjson"

Segment = Annotated[str, AfterValidator(unquote)]  # the guard leaves a part of the escaping in place
Payload = Annotated[Any, Body(description="Any JSON. No body is null.")]
Key = Annotated[str | None, Header(alias="Idempotency-Key", description="A repeat does nothing.")]
Duration = Annotated[str, Field(examples=["30s", "7 days"])]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class RunBudget(_Body):
    wall: Duration | None = None
    children: Annotated[StrictInt, Field(ge=0)] | None = None
    depth: Annotated[StrictInt, Field(ge=0)] | None = None


class Start(_Body):
    workflow: str = Field(min_length=1, max_length=MAX_NAME)
    input: Any = None
    run_id: str | None = Field(None, min_length=1, max_length=MAX_ID)
    if_exists: IfExists = "keep"
    start_at: StrictInt | AwareDatetime | None = Field(None, description="Epoch milliseconds or RFC 3339.")
    delay: Duration | None = None
    tags: list[str] | None = None
    inherit_tags: StrictBool = False
    priority: StrictInt = Field(0, ge=-MAX_PRIORITY, le=MAX_PRIORITY)
    fair_key: str | None = None
    metadata: dict[str, str] | None = None
    budget: RunBudget | None = None


class Cancel(_Body):
    reason: str | None = None
    force: StrictBool = False


class Retry(_Body):
    from_step: str | None = None
    to_version: Annotated[StrictInt, Field(ge=1)] | None = None


class Answer(_Body):
    payload: Any = None
    wait: str | None = Field(None, description="The wait's id, or else its name.")


class Done(BaseModel):
    id: str


class Started(Done):
    created: bool


class RetryPreview(Done):
    steps: list[str]


class Published(BaseModel):
    reached: int


@dataclass(frozen=True, slots=True)
class Run(RunInfo):
    """A run, with the journal of its current generation."""

    journal: list[JournalEntry]


@router.post("/runs", status_code=201, responses={200: {"model": Started, "description": "It existed."}})
async def start_run(engine: TheEngine, start: Start, response: Response, key: Key = None) -> Started:
    """Start a run. Its id is `run_id`, else the Idempotency-Key, else a new one."""
    budget = start.budget and Budget(**dict(start.budget))
    options: dict[str, Any] = dict(start, run_id=start.run_id or key, budget=budget)
    if "input" not in start.model_fields_set:
        del options["input"]  # so that the workflow's default applies, where null would be None
    run = await engine.start(**options)
    response.status_code = 201 if run.created else 200
    return Started(id=run.id, created=run.created)


@dataclass(frozen=True)
class Filters:
    status: Annotated[list[RunStatus] | None, Query()] = None
    workflow: str | None = None
    version: Annotated[int | None, Query(ge=1)] = None
    tag: Annotated[list[str] | None, Query(description="A run must have them all.")] = None
    parent: str | None = None
    since: Annotated[int | AwareDatetime | None, Query(description="Created since.")] = None
    ended_since: int | AwareDatetime | None = None
    cause_type: Annotated[str | None, Query(description="The class of a failure's root cause.")] = None
    failed_step: str | None = None
    archived: Annotated[bool, Query(description="Look in the archive instead of Redis.")] = False


@router.get("/runs")
async def list_runs(
    engine: TheEngine,
    filters: Annotated[Filters, Depends()],
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    cursor: str | None = None,
) -> RunPage:
    """A page of the runs that match every filter, newest first."""
    return await engine.list_runs(**vars(filters), limit=limit, cursor=cursor)


@router.get("/failures")
async def list_failures(
    engine: TheEngine, workflow: str | None = None, ended_since: int | AwareDatetime | None = None
) -> list[FailureGroup]:
    """Failed runs by workflow, step and root cause, largest group first."""
    return await engine.failures(workflow, ended_since)


@router.get("/export", response_class=StreamingResponse, responses={200: {"content": {_JSON_LINES: {}}}})
async def export_runs(engine: TheEngine, filters: Annotated[Filters, Depends()]) -> StreamingResponse:
    """The history of every run that matches, one on each line. An error midway breaks the connection."""
    histories = engine.export_runs(**vars(filters))
    first = await anext(histories, None)  # while an error can still set the status

    async def lines() -> AsyncIterator[bytes]:
        history = first
        while history is not None:
            yield to_json(history) + b"\n"
            history = await anext(histories, None)

    return StreamingResponse(lines(), media_type=_JSON_LINES)


@router.get("/runs/{id:path}")
async def get_run(engine: TheEngine, id: Segment) -> Run:
    run = engine.handle(id)
    info = await run.info()
    parts = {field.name: getattr(info, field.name) for field in fields(info)}
    return Run(**parts, journal=await run.journal(info.generation))


# Before the routes below, or an update named "cancel" would cancel the run "<id>/updates".
@router.post("/runs/{id:path}/updates/{name:path}")
async def update_run(engine: TheEngine, id: Segment, name: Segment, value: Payload = None) -> Done:
    """Send an update. If the workflow's validator refuses it, the answer is 422 with the reason."""
    await engine.update(id, name, value)
    return Done(id=id)


@router.post("/runs/{id:path}/cancel")
async def cancel_run(engine: TheEngine, id: Segment, body: Cancel | None = None) -> Done:
    await engine.cancel(id, **dict(body or {}))
    return Done(id=id)


@router.post("/runs/{id:path}/pause")
async def pause_run(engine: TheEngine, id: Segment) -> Done:
    await engine.pause(id)
    return Done(id=id)


@router.post("/runs/{id:path}/resume")
async def resume_run(engine: TheEngine, id: Segment) -> Done:
    await engine.resume(id)
    return Done(id=id)


@router.post("/runs/{id:path}/retry")
async def retry_run(engine: TheEngine, id: Segment, body: Retry | None = None) -> Done:
    await engine.retry(id, **(body.model_dump(exclude_unset=True) if body else {}))
    return Done(id=id)


@router.post("/runs/{id:path}/preview_retry")
async def preview_retry(engine: TheEngine, id: Segment, body: Retry | None = None) -> RetryPreview:
    """The completed steps that a retry would run again. Changes nothing."""
    return RetryPreview(id=id, steps=await engine.preview_retry(id, body.from_step if body else None))


@router.post("/runs/{id:path}/answer")
async def answer_run(engine: TheEngine, id: Segment, body: Answer | None = None) -> Done:
    """End one open wait. An approval takes true, false or {"approved", "by", "note"} as its payload."""
    await engine.answer(id, **dict(body or {}))
    return Done(id=id)


@router.post("/signals/{token:path}")
async def send_signal(
    engine: TheEngine, token: Segment, payload: Payload = None, key: Key = None, ttl: Duration | None = None
) -> Delivery:
    """Send to the token's longest waiter, or else buffer."""
    return await engine.signal(token, payload, key, ttl)


@router.post("/requests/{id:path}", responses=problems(504))
async def send_request(
    engine: TheEngine,
    id: Segment,
    name: str,
    value: Payload = None,
    key: Key = None,
    timeout: Duration = "30s",
) -> Any:
    """Call a live run and give its reply. If the run fails the request, the answer is 422 with the reason."""
    try:
        return await engine.request(id, name, value, timeout=timeout, id=key)
    except TimeoutError as late:  # not 503, which invites a repeat: the request is still on its way
        raise HTTPException(504, str(late)) from None


@router.post("/events/{name:path}")
async def publish_event(
    engine: TheEngine, name: Segment, payload: Payload = None, key: Key = None, buffer: bool = True
) -> Published:
    """Wake every matching wait and start every triggered workflow."""
    return Published(reached=await engine.publish_event(name, payload, key, buffer))


@router.get("/stats")
async def get_stats(engine: TheEngine) -> Stats:
    return await engine.stats()
