"""The routes that need no token: webhooks and approval links, which are secrets themselves, and probes."""

import asyncio
from base64 import b64encode
from contextlib import suppress
from email.message import Message
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from ..client import admin
from ..model import codec, errors
from .api import Key
from .render import TheEngine, link, page, problems

router = APIRouter()

_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")
_READY_SECONDS = 2
_WEBHOOK_BODIES = {
    "application/json": {"schema": {}},
    "application/x-www-form-urlencoded": {"schema": {"type": "object"}},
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
    if not admin.is_webhook(token):
        raise errors.WaitNotFoundError("that webhook does not exist, or its run has ended.")
    return Status(status=(await engine.signal(token, await _payload(request), key)).status)


async def _payload(request: Request) -> Any:
    header = Message()
    header["content-type"] = request.headers.get("content-type", "text/plain")
    kind, body = header.get_content_type(), await request.body()
    # No form starts with a bare brace, but that is how `curl -d '{...}'` sends JSON.
    is_json = kind.endswith(("/json", "+json")) or (kind in _FORMS and body.startswith((b"{", b"[")))
    if not body:
        return None
    if kind in _FORMS and not is_json:
        fields: dict[str, list[Any]] = {}
        async with request.form(max_part_size=len(body)) as form:
            for name, value in form.multi_items():
                fields.setdefault(name, []).append(
                    value
                    if isinstance(value, str)
                    else {"filename": value.filename, "base64": b64encode(await value.read()).decode()}
                )
        return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}
    try:
        text = body.decode(header.get_content_charset("utf-8")).removeprefix("\ufeff")
        return codec.decode(text) if is_json else text
    except (LookupError, ValueError, errors.PayloadError) as error:
        fix = "Send JSON, a form or text, with the Content-Type and charset that it has."
        raise HTTPException(400, f"the body cannot be read: {error}. {fix}") from None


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
) -> Response:
    with suppress(errors.RunStateError, errors.RunClosedError):
        await admin.decide_link(
            engine, secret, decision == "approve", by.strip() or None, note.strip() or None
        )
        return RedirectResponse(link(request, f"approvals/{secret}"), 303)
    return page(request, "approval", 409, approval=await admin.approval_link(engine, secret), late=True)
