"""A run's stream as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Security
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from ..client.core import internals
from ..client.streams import Reader, decoded
from ..model.errors import RDurableError, StoreUnavailableError
from ..model.minted import hide
from ..model.records import Chunk
from .api import Segment
from .render import Problem, TheEngine, problems

router = APIRouter(
    prefix="/api",
    dependencies=[Security(HTTPBearer(auto_error=False))],
    responses=problems(400, 401, 403, 404, 410, 422, 503),
)

_KEEP_ALIVE = 15  # seconds; proxies close a connection that stays silent


class OpenStreams:
    """Lets a server that is stopping end its responses, which would otherwise last as long as their runs."""

    def __init__(self) -> None:
        self._stopping = False
        self._reads: set[asyncio.Timeout] = set()

    async def read(self, reader: Reader) -> list[Chunk[str]] | None:
        """Gives None once the server is stopping."""
        if not self._stopping:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as limit:
                    self._reads.add(limit)
                    try:
                        return await reader.read(_KEEP_ALIVE)
                    finally:
                        self._reads.remove(limit)
        return None

    def stop(self) -> None:
        self._stopping = True
        for limit in self._reads:
            limit.reschedule(0)


class _Events(StreamingResponse):
    def __init__(self, reader: Reader, first: list[Chunk[str]], streams: OpenStreams) -> None:
        self._reader = reader
        headers = {"X-Accel-Buffering": "no"}  # or nginx would hold the events back
        super().__init__(_events(reader, first, streams), media_type="text/event-stream", headers=headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with closing(self._reader):
            await super().__call__(scope, receive, send)


def _event(field: str, data: object) -> str:
    """JSON is one line, so no value can begin an event of its own."""
    return f"{field}\ndata: {hide(to_json(data).decode())}\n\n"


async def _events(reader: Reader, chunks: list[Chunk[str]], streams: OpenStreams) -> AsyncIterator[str]:
    try:
        while True:
            yield "".join(_event(f"id: {chunk.cursor}", decoded(chunk, None)) for chunk in chunks) or ":\n\n"
            if reader.ended:
                break
            if (following := await streams.read(reader)) is None:
                return  # the browser reconnects
            chunks = following
    except StoreUnavailableError:
        return  # likewise
    except RDurableError as error:
        yield _event("event: problem", Problem(error=type(error).__name__, message=str(error)))
    else:
        yield _event("event: end", {"status": reader.ended})


@router.get(
    "/streams/{id:path}",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
)
async def stream_run(
    request: Request,
    engine: TheEngine,
    id: Segment,
    name: str = "default",
    after: Annotated[str | None, Query(description="A cursor. Last-Event-ID overrides it.")] = None,
    last_event_id: Annotated[str | None, Header(alias="Last-Event-ID")] = None,
) -> StreamingResponse:
    """Send each chunk as an event whose id is its cursor, and then an `end` event once the run has ended."""
    reader = Reader(internals(engine), engine.handle(id).id, name, last_event_id or after or None)
    try:
        first = await reader.read()  # so that a missing run or a bad cursor gets its status
        return _Events(reader, first, request.app.state.open_streams)
    except BaseException:
        reader.close()
        raise
