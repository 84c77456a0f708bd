"""An agent loop that runs its tools in parallel, and that a person can interrupt at any moment.

Every reply of the model and every tool result is a step, so a restart pays for none of them again.

    rdurable dev examples/agent.py
    rdurable start agent '"What is our refund policy?"' --id chat-1
    rdurable update chat-1 message '"And for gift cards?"'
    rdurable get chat-1 transcript
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from pydantic import BaseModel

import rdurable

MOST_TURNS = 50
MODEL_QUOTA = rdurable.Limit("model", concurrency=20, rate="500/1m")  # across all workers


class ToolCall(BaseModel):
    tool: str
    argument: str


class Message(BaseModel):
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: list[ToolCall] = []


@rdurable.workflow
async def agent(ctx: rdurable.Context, task: str) -> str:
    transcript = [Message(role="user", text=task)]
    for _ in range(MOST_TURNS):
        turn = asyncio.create_task(take_turn(ctx, transcript))
        interruption = asyncio.create_task(ctx.on_update("message", type=str))
        await asyncio.wait([turn, interruption], return_when=asyncio.FIRST_COMPLETED)
        # Cancelling the turn stops its steps. Cancelling the wait consumes no message.
        turn.cancel()
        interruption.cancel()

        if turn.done():
            transcript += turn.result()
        if interruption.done():
            transcript.append(Message(role="user", text=interruption.result()))
        await ctx.set_event("transcript", transcript)

        if transcript[-1].role == "assistant":
            follow_up = await ctx.on_update("message", type=str, timeout="1h", default=None)
            if follow_up is None:
                return transcript[-1].text
            transcript.append(Message(role="user", text=follow_up))
    raise RuntimeError(f"the conversation went past {MOST_TURNS} turns")


async def take_turn(ctx: rdurable.Context, transcript: list[Message]) -> list[Message]:
    reply = await ctx.step(ask_model, transcript, retries=5, timeout="2m", limit=MODEL_QUOTA)
    return [reply, *await asyncio.gather(*[use_tool(ctx, call) for call in reply.calls])]


async def use_tool(ctx: rdurable.Context, call: ToolCall) -> Message:
    """A failure goes back to the model, which may try something else."""
    if call.tool not in TOOLS:
        return Message(role="tool", text=f"there is no tool {call.tool}")
    try:
        text = await ctx.step(TOOLS[call.tool], call.argument, retries=2, timeout="1m")
    except rdurable.StepError as error:
        text = f"{call.tool} failed: {error.message}"
    return Message(role="tool", text=text)


async def ask_model(transcript: list[Message]) -> Message:
    model: Model = rdurable.current_step().deps
    return await model.reply(transcript)


# What follows stands in for your tools and your model's client.


async def search_docs(query: str) -> str:
    return f"the docs on {query!r}"


async def search_tickets(query: str) -> str:
    return f"the tickets on {query!r}"


TOOLS = {"search_docs": search_docs, "search_tickets": search_tickets}


class Model:
    """Asks every tool about the latest question, and then repeats what they said."""

    async def reply(self, transcript: list[Message]) -> Message:
        if transcript[-1].role == "user":
            calls = [ToolCall(tool=tool, argument=transcript[-1].text) for tool in TOOLS]
            return Message(role="assistant", calls=calls)
        return Message(role="assistant", text="; ".join(each.text for each in transcript[-len(TOOLS) :]))


@asynccontextmanager
async def lifespan() -> AsyncIterator[Model]:
    """Entered once per worker: open the client here, and close it after the yield."""
    yield Model()


engine = rdurable.Engine(workflows=[agent], lifespan=lifespan)
