"""Responses: JSON, pages and errors. Minted secrets are masked in each as it leaves."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, ByteSize
from pydantic_core import to_json

from ..client import tracebacks
from ..client.core import internals
from ..client.engine import Engine
from ..model.durations import format_duration
from ..model.errors import RDurableError
from ..model.minted import hide
from ..model.missing import left_out, missing_so_far
from ..model.records import RunStatus


async def _engine(request: Request) -> Any:
    return request.app.state.engine


TheEngine = Annotated[Engine, Depends(_engine)]


class Problem(BaseModel):
    """`error` names the kind, for programs; `message` says what happened and what to do."""

    error: str
    message: str


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem} for status in statuses}


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return hide(to_json(content).decode()).encode()


def route_path(request: Request) -> str:
    """The path below the prefix that the app is mounted at."""
    path: str = request.scope["path"]
    root = request.scope.get("root_path", "")
    return path[len(root) :] if f"{path}/".startswith(f"{root}/") else path


def wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "") and not route_path(request).startswith("/api/")


def link(request: Request, path: str, /, **query: Any) -> str:
    """A URL relative to this request's, so it holds under any prefix, even one that a proxy strips."""
    up = "../" * (route_path(request).count("/") - 1) or "./"
    given = urlencode({key: value for key, value in query.items() if value not in (None, "")}, doseq=True)
    return f"{up}{path}?{given}" if given else f"{up}{path}"


def page(request: Request, template: str, code: int = 200, /, **values: Any) -> Response:
    settings = internals(request.app.state.engine).settings
    html = _TEMPLATES.get_template(f"{template}.html").render(
        link=lambda path, /, **query: link(request, path, **query),
        here=route_path(request)[1:],
        namespace=settings.namespace,
        has_archive=bool(settings.archive),
        has_secret=request.app.state.access.has_secret,
        left_out=left_out(missing) if (missing := missing_so_far()) else None,
        **values,
    )
    return HTMLResponse(hide(html), code)


def problem(
    request: Request,
    status: int,
    message: str,
    error: Exception | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    # Python has renamed the phrases of 413 and 422 between releases.
    phrase = {413: "Too Large", 422: "Invalid Input"}.get(status) or HTTPStatus(status).phrase
    kind = type(error).__name__ if isinstance(error, RDurableError) else phrase.replace(" ", "")
    message = message.encode(errors="backslashreplace").decode()
    if wants_page(request):
        response = page(request, "error", status, phrase=phrase, message=message)
    else:
        response = Json(Problem(error=kind, message=message), status)
    response.headers.update(headers or {})
    return response


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(length: timedelta | float) -> str:
    """A length of time, or of milliseconds, to its two largest units."""
    ms = round(length / timedelta(milliseconds=1) if isinstance(length, timedelta) else length)
    if ms < 60_000:
        return f"{max(ms, 0)}ms" if ms < 1000 else f"{ms / 1000:.3g}s"
    unit = 1000 if ms < 3_600_000 else 60_000 if ms < 86_400_000 else 3_600_000
    return format_duration(round(ms / unit) * unit)


def relative(moment: datetime, now: datetime) -> str:
    seconds = int(abs(moment - now).total_seconds())
    text = span(1000 * (seconds if seconds < 60 else seconds - seconds % 60))
    return "now" if not seconds else f"in {text}" if moment > now else f"{text} ago"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["STATUSES"] = list(RunStatus)
_TEMPLATES.filters.update(
    span=span,
    relative=relative,
    commas="{:,}".format,
    counted=counted,
    stamp=lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
    without_engine=tracebacks.without_engine,
    last_frame=tracebacks.last_frame,
    compact=lambda value: json.dumps(value, ensure_ascii=False),
    size=lambda count: ByteSize(count).human_readable(separator=" "),
    pretty=lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    segment=lambda text: quote(text, safe=""),
)
