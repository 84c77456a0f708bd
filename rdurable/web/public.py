"""The routes that are open to all: webhooks and approval links, which are secrets themselves, and probes."""

import asyncio
from base64 import b64encode
from contextlib import suppress
from email.message import Message
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel
from starlette.datastructures import UploadFile

from ..client import admin
from ..model import codec, errors
from .api import Key
from .render import TheEngine, link, page, problems

router = APIRouter()

_FORM = "application/x-www-form-urlencoded"
_READY_SECONDS = 2
_WEBHOOK_BODIES = {
    "application/json": {"schema": {}},
    _FORM: {"schema": {"type": "object"}},
    "text/plain": {"schema": {"type": "string"}},
}


class Status(BaseModel):
    status: str


@router.get("/healthz")
async def health() -> Status:
    """The process is serving."""
    return Status(status="ok")


@router.get("/readyz", responses=problems(503))
async def readiness(engine: TheEngine) -> Status:
    """Redis answers too."""
    await asyncio.wait_for(admin.now(engine), _READY_SECONDS)
    return Status(status="ok")


@router.post(
    "/api/webhooks/{token}",
    responses=problems(400, 404, 413, 422, 503),
    openapi_extra={"requestBody": {"content": _WEBHOOK_BODIES}},
)
async def post_webhook(engine: TheEngine, request: Request, token: str, key: Key = None) -> Status:
    """Hand the body to the run that made this URL with `ctx.webhook()`."""
    await admin.check_webhook(engine, token)  # first, so that a stranger's body is never parsed
    return Status(status=(await engine.signal(token, await _payload(request), key)).status)


async def _payload(request: Request) -> Any:
    header = Message()
    header["content-type"] = request.headers.get("content-type", "text/plain")
    kind, charset, body = header.get_content_type(), header.get_content_charset("utf-8"), await request.body()
    if not body:
        return None
    if kind == "multipart/form-data":
        async with request.form(max_part_size=len(body)) as form:
            return _fields([(name, await _part(value)) for name, value in form.multi_items()])
    try:
        text = body.decode(charset).removeprefix("\ufeff")
        # No form starts with a bare brace, but that is how `curl -d '{...}'` sends JSON.
        if kind == _FORM and not text.startswith(("{", "[")):
            return _fields(parse_qsl(text, keep_blank_values=True, encoding=charset, errors="strict"))
        return codec.decode(text) if kind == _FORM or kind.endswith(("/json", "+json")) else text
    except (LookupError, ValueError, errors.PayloadError) as error:
        fix = "Send JSON, a form or text, with the Content-Type and charset that it has."
        raise HTTPException(400, f"the body cannot be read: {error}. {fix}") from None


async def _part(value: str | UploadFile) -> Any:
    if isinstance(value, str):
        return value
    return {"filename": value.filename, "base64": b64encode(await value.read()).decode()}


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, list[Any]] = {}
    for name, value in pairs:
        fields.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}


@router.get("/approvals/{secret}", include_in_schema=False)
async def show_approval(engine: TheEngine, request: Request, secret: str) -> Response:
    """Only shows: mail scanners and chat previews fetch links."""
    return page(request, "approval", approval=await admin.approval_link(engine, secret), late=False)


@router.post("/approvals/{secret}", include_in_schema=False)
async def decide_approval(
    engine: TheEngine,
    request: Request,
    secret: str,
    decision: Annotated[Literal["approve", "reject"], Form()],
    by: Annotated[str, Form()] = "",
    note: Annotated[str, Form()] = "",
    wait: Annotated[str | None, Form()] = None,
) -> Response:
    given = decision == "approve", by.strip() or None, note.strip() or None
    with suppress(errors.RunStateError, errors.RunClosedError):
        await admin.decide_link(engine, secret, *given, wait)
        return RedirectResponse(link(request, f"approvals/{secret}"), 303)
    approval = await admin.approval_link(engine, secret, wait)
    # The second half of a double click finds the very decision that it carries.
    if (made := approval.decision) and (made.approved, made.by, made.note) == given:
        return page(request, "approval", approval=approval, late=False)
    return page(request, "approval", 409, approval=approval, late=True)
