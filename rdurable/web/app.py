"""Puts the routes together, and gives each error its status."""

import logging
from importlib.metadata import version
from pathlib import Path
from types import EllipsisType

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ..client.core import internals
from ..client.engine import Engine
from ..model import errors, minted
from . import actions, api, failures, overview, pages, public, run_page, streams
from .access import Access, Guard, hide_in_log, is_open
from .render import Json, problem
from .repeats import refuse_repeats

# Room for what surrounds a payload: the rest of a start, or a form's boundaries.
_ENVELOPE = 64 * 1024
_STATUSES: dict[type[Exception], int] = {
    errors.RunNotFoundError: 404,
    errors.WaitNotFoundError: 404,
    errors.RunConflictError: 409,
    errors.RunClosedError: 409,
    errors.RunStateError: 409,
    errors.CursorExpiredError: 410,
    errors.UpdateRejectedError: 422,
    errors.RequestFailedError: 422,
    errors.PayloadError: 422,
    errors.SerializationError: 422,
    ValueError: 422,
    ClientDisconnect: 400,  # nobody reads it, but as a 500 it would fill the log
    errors.StoreUnavailableError: 503,
    errors.StoreFullError: 503,
    errors.PayloadUnavailableError: 503,
    errors.StoreFormatError: 503,
    TimeoutError: 503,
}


def create_app(engine: Engine, token: str | EllipsisType | None = ...) -> FastAPI:
    """The HTTP API and the dashboard, to serve or to mount under any prefix.

    `token=None` lets everyone in, and answers only to localhost and the host of `public_url`.
    """
    if token is ...:
        raise TypeError(
            "create_app needs token=, the secret that callers must show. "
            "If your own app checks who they are, pass token=None."
        )
    return build(engine, Access(token, internals(engine).settings.public_url))


def build(engine: Engine, access: Access) -> FastAPI:
    app = FastAPI(
        title="rdurable",
        version=version("rdurable"),
        openapi_url="/api/openapi.json",
        docs_url=None,  # both viewers load their code from the network
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(refuse_repeats)],
        default_response_class=Json,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"exclude": lambda scope: minted.PREFIX in scope.get("path", "")},
    )
    app.state.engine, app.state.access = engine, access
    app.state.open_streams = streams.OpenStreams()
    for module in (api, streams, public, overview, pages, failures, run_page, actions):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.add_middleware(
        Guard, access=access, max_body=internals(engine).settings.max_payload_bytes + _ENVELOPE
    )
    for kind in (*_STATUSES, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _explain)
    logging.getLogger("uvicorn.access").addFilter(hide_in_log)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(request, error.status_code, error.detail, headers=error.headers)
    if isinstance(error, RequestValidationError):
        first, *_ = found = error.errors()
        if first["type"] == "json_invalid":
            where = f"{first['ctx']['error']} at character {first['loc'][-1]}"
            return problem(request, 400, f"the body is not JSON: {where}. Text needs double quotes.")
        faults = (f"{'.'.join(map(str, each['loc']))[:200]}: {each['msg']}" for each in found[:10])
        return problem(request, 422, "; ".join(faults))
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), None)
    if status is None:
        return problem(request, 500, "the server failed. Its log has the cause.")
    message = str(error)
    if isinstance(error, errors.LimitExceededError) and "max_payload_bytes" in message:
        status = 413
    if status == 503 and is_open(request):
        message = "the service is unavailable. Try again shortly."  # strangers need not learn Redis's address
    return problem(request, status, message, error, {"Retry-After": "5"} if status == 503 else None)
