"""A chat backend: answers stream to a page, survive a crash, and wait for approval before they act.

    pip install 'rdurable[web,pydantic-ai]'
    rdurable worker examples/agent.py
    uvicorn --app-dir examples agent:app --timeout-graceful-shutdown 1

Open http://127.0.0.1:8000 and say "cancel order 42". docs/agent-backend.md explains each part.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated
from uuid import UUID

from fastapi import Cookie, Depends, FastAPI, Header, HTTPException
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import BaseModel, Field
from pydantic_ai import Agent, AgentRunError, ModelMessage, Tool, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

import rdurable
from rdurable.contrib.pydantic_ai import RDurableDurability

REMEMBERED_TURNS = 20
IDLE = "1d"  # then the chat ends
WORD_SECONDS = 0.1
MODEL_QUOTA = rdurable.Limit("model", concurrency=20, rate="500/1m")  # across all workers


# The agent


async def stand_in_model(messages: list[ModelMessage], _: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    """Needs no key. For a real model, give Agent its name in place of the FunctionModel."""
    last = messages[-1].parts[-1]
    assert isinstance(last, UserPromptPart | ToolReturnPart)
    if isinstance(last, ToolReturnPart):
        answer = str(last.content)
    elif order := re.search(r"cancel order (\d+)", str(last.content), re.IGNORECASE):
        yield {0: DeltaToolCall("cancel_order", json.dumps({"order": order[1]}))}
        return
    else:
        answer = f"You said: {last.content}"
    for word in answer.split():
        await asyncio.sleep(WORD_SECONDS)
        yield f"{word} "


def cancel_order(order: str) -> str:
    """Cancel one of the customer's orders."""
    # After a crash a tool can run again, so give your shop's API step.idempotency_key.
    step = rdurable.current_step()
    return f"Order {order} of {step.metadata['tenant']} is cancelled."


def announce_approval(link: str) -> None:
    """The page asks its own user. To ask someone else, send them the link."""
    rdurable.emit({"kind": "approval"})


assistant = Agent(
    FunctionModel(stream_function=stand_in_model),
    name="assistant",
    tools=[Tool(cancel_order, requires_approval=True)],
    capabilities=[
        RDurableDurability(
            model_step={"retries": 3, "timeout": "2m", "limit": MODEL_QUOTA},
            approval_notify=announce_approval,
            approval_timeout="1h",
        )
    ],
)


# The workflow


@rdurable.workflow
async def chat(ctx: rdurable.Context, turns: list[list[ModelMessage]]) -> None:
    """Each generation answers one message, so a replay stays short however long the chat is."""
    text = await ctx.wait_for_signal(ctx.run_id, type=str, timeout=IDLE, default=None)
    if text is None:
        return
    rdurable.emit({"kind": "question", "text": text})
    try:
        result = await assistant.run(text, message_history=[message for turn in turns for message in turn])
    except (AgentRunError, rdurable.StepError):
        rdurable.emit({"kind": "failed"})
    else:
        rdurable.emit({"kind": "answered"})
        turns = [*turns, result.new_messages()]
    await ctx.continue_as_new(turns[-REMEMBERED_TURNS:])


engine = rdurable.Engine(workflows=[chat])


# The web app


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with engine:
        yield


app = FastAPI(lifespan=lifespan)


async def current_tenant(tenant: Annotated[str, Cookie(pattern=r"^[a-z0-9-]{1,40}$")] = "acme") -> str:
    """Replace this with your login: as it stands, anyone can claim to be any tenant."""
    return tenant


Tenant = Annotated[str, Depends(current_tenant)]


async def run_id_of(chat_id: UUID, tenant: Tenant) -> str:
    """The id holds the tenant, so no route can reach another tenant's chat."""
    return f"chat:{tenant}:{chat_id}"


RunId = Annotated[str, Depends(run_id_of)]


class Message(BaseModel):
    id: UUID  # chosen by the page, so that sending it twice is safe
    text: str = Field(min_length=1, max_length=4000)


class Decision(BaseModel):
    id: str = Field(min_length=1, max_length=200)
    approved: bool


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_suffix(".html"))


@app.put("/chats/{chat_id}")
async def open_chat(run_id: RunId, tenant: Tenant) -> None:
    await engine.start(
        chat, [], run_id=run_id, if_exists="replace_ended", fair_key=tenant, metadata={"tenant": tenant}
    )


@app.post("/chats/{chat_id}/messages", status_code=202)
async def send(run_id: RunId, message: Message) -> None:
    await engine.signal(run_id, message.text, id=str(message.id), ttl=IDLE)


@app.get("/chats/{chat_id}/events")
async def events(run_id: RunId, last_event_id: Annotated[str | None, Header()] = None) -> StreamingResponse:
    """A browser that reconnects sends the last id that it got, which is a cursor."""

    async def lines() -> AsyncIterator[str]:
        yield "retry: 500\n\n"
        try:
            async for chunk in engine.handle(run_id).stream(after=last_event_id):
                yield f"id: {chunk.cursor}\ndata: {json.dumps(asdict(chunk))}\n\n"
        except (rdurable.CursorExpiredError, rdurable.RunNotFoundError, ValueError):
            yield "event: restart\ndata:\n\n"
        else:
            yield "event: end\ndata:\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


@app.get("/chats/{chat_id}/approvals")
async def approvals(run_id: RunId) -> list[dict[str, str | None]]:
    try:
        info = await engine.handle(run_id).info()
    except rdurable.RunNotFoundError:
        raise HTTPException(404, "There is no such chat.") from None
    return [{"id": wait.id, "message": wait.message} for wait in info.waits if wait.kind == "approval"]


@app.post("/chats/{chat_id}/approvals")
async def decide(run_id: RunId, tenant: Tenant, decision: Decision) -> None:
    """The wait's id names one asking, so a click on an old page cannot approve a later call."""
    try:
        await (engine.approve if decision.approved else engine.reject)(run_id, decision.id, by=tenant)
    except rdurable.RunNotFoundError:
        raise HTTPException(404, "There is no such chat.") from None
    except (rdurable.WaitNotFoundError, rdurable.RunStateError, rdurable.RunClosedError):
        raise HTTPException(409, "That approval is no longer open.") from None
