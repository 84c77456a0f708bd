"""pydantic-ai agents in workflows, on that library's test models."""

import asyncio
import json
import os
import threading
from contextvars import ContextVar
from dataclasses import dataclass

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    BinaryContent,
    CustomEvent,
    FunctionToolset,
    ModelHTTPError,
    ModelMessage,
    ModelRateLimitError,
    ModelResponse,
    ModelRetry,
    PartDeltaEvent,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    UserError,
)
from pydantic_ai.capabilities import Hooks, ModelFallback
from pydantic_ai.exceptions import ModelAuthenticationError
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.toolsets import DynamicToolset

import rdurable
from rdurable.contrib.pydantic_ai import RDurableDurability

from ..processes import notes, worker_process
from ..support import eventually, reaches, statuses
from . import flows
from .agents import TOOL, bot, calling, failing, once, waiting_for


@dataclass(kw_only=True)
class Progress(CustomEvent, name="rdurable_test_progress"):
    text: str


async def test_model_calls_and_tools_are_steps_that_run_once(start):
    threads = []

    def add(a: int, b: int) -> int:
        threads.append(threading.current_thread())
        return a + b

    async def where() -> str:
        assert rdurable.current_context() is None
        return rdurable.current_step().name

    model = calling([("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})], [("where", {})])
    _, run = await start(bot(model, tools=[add, where]))
    assert await run.result() == f"3 | 7 | {TOOL}where#1"
    assert len(threads) == 2 and threading.current_thread() not in threads
    # Runs in flight find their results by these names.
    assert sorted(entry.name for entry in await run.journal() if entry.kind == "step") == [
        f"{TOOL}add#1",
        f"{TOOL}add#2",
        f"{TOOL}where#1",
        *(f"bot__model.request#{n}" for n in (1, 2, 3)),
    ]


async def test_outside_a_workflow_and_inside_a_step_the_agent_runs_as_usual(serve):
    agent = bot(TestModel(custom_output_text="plain"))

    async def ask() -> str:
        return (await agent.run("hello")).output

    @rdurable.workflow
    async def whole(ctx: rdurable.Context) -> str:
        return await ctx.step(ask)

    assert await ask() == "plain"
    run = await (await serve(whole)).start(whole)
    assert (await run.result(), await statuses(run)) == ("plain", {"ask#1": "COMPLETED"})


async def test_sync_instructions_and_validators_and_a_typed_output(start):
    class City(BaseModel):
        name: str

    agent = bot(TestModel(custom_output_args={"name": "oslo"}), output_type=City)
    agent.instructions(lambda: "be brief")
    agent.output_validator(lambda city: City(name=city.name.title()))
    _, run = await start(agent, lambda result: [result.output.name, result.all_messages()[0].instructions])
    assert await run.result() == ["Oslo", "be brief"]


@once
async def test_a_replay_has_the_same_ids_and_the_usage_of_an_agent_in_a_tool(start):
    async def delegate(ctx: RunContext) -> str:
        return (await Agent(TestModel()).run("help", usage=ctx.usage)).output

    passes = []
    hooks = Hooks()

    @hooks.on.after_run
    async def record(ctx, *, result):
        passes.append((ctx.run_id, ctx.conversation_id, ctx.usage.requests, ctx.usage.total_tokens))
        return result

    _, run = await start(bot(tools=[delegate], capabilities=[hooks]))
    await run.result()
    assert len(passes) == 2 and passes[0] == passes[1] and passes[0][2] == 3


@once
async def test_a_tools_events_arrive_in_the_same_order_on_replay(start):
    seen, quick_is_recorded = [], asyncio.Event()

    async def slow(ctx: RunContext) -> None:
        await ctx.emit(Progress(text="slow"))
        await quick_is_recorded.wait()

    async def quick(ctx: RunContext) -> None:
        await ctx.emit(Progress(text="quick"))

    hooks = Hooks()

    @hooks.on.event(Progress)
    async def record(ctx, event):
        seen.append(event.text)

    _, run = await start(bot(tools=[slow, quick], capabilities=[hooks]))
    await eventually(lambda: seen)
    quick_is_recorded.set()
    await run.result()
    assert seen == ["quick", "slow"] * 2


async def test_a_tool_sees_context_variables_and_the_runs_deadline(serve):
    tenant = ContextVar("tenant")

    def who(ctx: RunContext) -> str:
        assert 0 < ctx.remaining_time() <= 3600
        return tenant.get()

    agent = bot(calling([("who", {})]), tools=[who])

    @rdurable.workflow
    async def chat(ctx: rdurable.Context) -> str:
        tenant.set("acme")
        return (await agent.run("hello", timeout=3600)).output

    assert await (await serve(chat)).run(chat) == "acme"


async def test_a_handler_gets_the_tokens_once_and_inside_the_step(start):
    steps = []

    async def handler(ctx, events):
        steps.extend([rdurable.current_step().name async for e in events if isinstance(e, PartDeltaEvent)])

    durability = RDurableDurability(event_stream_handler=handler)
    _, run = await start(bot(TestModel(custom_output_text="one two three"), durability=durability))
    assert await run.result() == "one two three"
    assert steps == ["bot__model.request_stream#1"] * 3


async def test_a_dynamic_toolset_is_opened_and_closed_in_steps(start):
    events = []

    class Connected(FunctionToolset):
        async def __aenter__(self):
            events.append(("open", rdurable.current_step().name))
            return self

        async def __aexit__(self, *_):
            events.append(("close", rdurable.current_step().name))

    def ping() -> str:
        return "pong"

    toolset = DynamicToolset(lambda ctx: Connected([ping]), id="remote", per_run_step=False)
    _, run = await start(bot(calling([("ping", {})]), toolsets=[toolset]))
    assert await run.result() == "pong"
    assert events and events[1::2] == [("close", name) for _, name in events[::2]]


@pytest.mark.parametrize("option", [{"durable": False}, {"metadata": {"rdurable": False}}], ids=str)
@once
async def test_only_an_async_tool_may_run_in_the_workflow_and_use_ctx(start, namespace, option):
    async def ask() -> str:
        return await rdurable.current_context().wait_for_signal("answer")

    engine, run = await start(bot(calling([("ask", {})]), tools=[Tool(ask, **option)]))
    await reaches(run, "suspended")
    await engine.signal("answer", "yes")
    assert await run.result() == "yes"

    blocking = bot(tools=[Tool(lambda: "no", name="ask", **option)])
    _, run = await start(blocking, settings={"namespace": f"{namespace}-sync"})
    with pytest.raises(rdurable.RunFailedError, match=r"UserError.*only (an )?async"):
        await run.result()


async def test_steps_retry_by_their_options_and_the_providers_delay(start):
    def flaky() -> int:
        if (attempt := rdurable.current_step().attempt) < 3:
            raise ConnectionError("busy")
        return attempt

    durability = RDurableDurability(tool_step={"retries": 1, "backoff": "1ms"})
    tool = Tool(flaky, metadata={"rdurable": {"retries": 2}})
    _, run = await start(bot(calling([("flaky", {})]), tools=[tool], durability=durability))
    assert await run.result() == "3"


@once
async def test_a_model_call_waits_as_long_as_the_provider_asks(start):
    busy = ModelHTTPError(429, "m", headers={"retry-after-ms": "1"})
    durability = RDurableDurability(model_step={"retries": 1, "backoff": "1h"})
    _, run = await start(bot(failing(busy), durability=durability))
    assert await run.result() == "answered"


@once
async def test_a_refused_model_call_is_not_retried(start):
    durability = RDurableDurability(model_step={"retries": 3, "backoff": "1ms"})
    _, run = await start(bot(failing(ModelAuthenticationError("m", "bad key")), durability=durability))
    with pytest.raises(rdurable.RunFailedError, match="ModelAuthenticationError: bad key"):
        await run.result()
    (step,) = [entry for entry in await run.journal() if entry.kind == "step"]
    assert (step.attempts, step.error.error_type) == (1, "ModelAuthenticationError")


@pytest.mark.parametrize("body", [{"why": "busy"}, "é" * 100_000, b"\xff"], ids=["json", "large", "binary"])
@once
async def test_a_models_error_keeps_its_class_and_fields(start, body):
    busy = ModelHTTPError.for_category(ModelRateLimitError, status_code=429, model_name="m", body=body)
    seen, spare = [], TestModel(custom_output_text="from the spare")

    def fallback_on(error: Exception) -> bool:
        seen.append((type(error), error.status_code, isinstance(body, dict) and error.body))
        return True

    durability = RDurableDurability(models={"spare": spare}, model_step={"retries": 1, "backoff": "1ms"})
    fallback = ModelFallback(spare, fallback_on=fallback_on)
    _, run = await start(bot(failing(busy, busy), durability=durability, capabilities=[fallback]))
    assert await run.result() == "from the spare"
    assert seen == [(type(busy), 429, isinstance(body, dict) and body)] * 2


async def test_retrying_a_failed_run_repeats_only_the_failed_tool(start):
    calls = []

    def search(query: str) -> str:
        calls.append(query)
        if query == "vague":
            raise ModelRetry("be exact")
        if calls.count("exact") == 1:
            raise ConnectionError("down")
        return "found"

    model = calling([("search", {"query": "vague"})], [("search", {"query": "exact"})])
    engine, run = await start(bot(model, tools=[search]))
    with pytest.raises(rdurable.RunFailedError, match="ConnectionError: down"):
        await run.result()
    assert await engine.preview_retry(run.id) == []
    await engine.retry(run.id)
    assert (await run.result(), calls) == ("be exact | found", ["vague", "exact", "exact"])


async def test_a_run_cancelled_at_an_approval_asks_again_when_retried(start):
    tool = Tool(lambda: "sent", name="send", requires_approval=True)
    engine, run = await start(bot(calling([("send", {})]), tools=[tool]))
    await waiting_for(run, "approve:send#1")
    await engine.cancel(run.id)
    await reaches(run, "cancelled")
    await engine.retry(run.id)
    await waiting_for(run, "approve:send#1")
    await engine.approve(run.id, "approve:send#1")
    assert await run.result() == "sent"


@once
async def test_a_conversation_goes_on_through_continue_as_new(serve):
    agent = bot(TestModel(custom_output_text="yes"))

    @rdurable.workflow
    async def chat(ctx: rdurable.Context, history: list[ModelMessage]) -> list[str]:
        result = await agent.run(f"turn {ctx.generation}", message_history=history)
        if ctx.generation == 1:
            await ctx.continue_as_new(result.all_messages())
        return [message.parts[0].content for message in result.all_messages()]

    assert await (await serve(chat)).run(chat, []) == ["turn 1", "yes", "turn 2", "yes"]


async def test_cancelling_a_run_stops_its_model_call(start):
    began, stopped = asyncio.Event(), asyncio.Event()

    async def respond(messages, info):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    engine, run = await start(bot(FunctionModel(respond)))
    await began.wait()
    await engine.cancel(run.id)
    await stopped.wait()
    await reaches(run, "cancelled")


@once
async def test_large_and_binary_results_come_back_whole(start):
    image = BinaryContent(os.urandom(500_000), media_type="image/png")

    def respond(messages, info):
        if len(messages) == 1:
            return ModelResponse([TextPart("é" * 500_000), ToolCallPart("photo", {})])
        return ModelResponse([TextPart("done")])

    def report(result):
        _, reply, returned, _ = result.all_messages()
        return [len(reply.text), returned.parts[0].content.data == image.data]

    _, run = await start(bot(FunctionModel(respond), tools=[Tool(lambda: image, name="photo")]), report)
    assert await run.result() == [500_000, True]


@pytest.mark.parametrize(
    ("result", "error"),
    [("x" * 20_000, "max_payload_bytes"), (threading.Lock(), "cannot be stored as JSON")],
    ids=["large", "not-json"],
)
@once
async def test_a_result_that_cannot_be_stored_fails_its_step_at_once(start, result, error):
    durability = RDurableDurability(tool_step={"retries": 3, "backoff": "1h"})
    agent = bot(tools=[Tool(lambda: result, name="read")], durability=durability)
    _, run = await start(agent, settings={"max_payload_bytes": 10_000})
    with pytest.raises(rdurable.RunFailedError, match=f"call_tool:read#1.*{error}"):
        await run.result()


@once
async def test_bad_options_say_what_is_wrong(start):
    with pytest.raises(UserError, match="model_step cannot set 'name'"):
        RDurableDurability(model_step={"name": "ask"})
    with pytest.raises(UserError, match="tool_step must be a dict"):
        RDurableDurability(tool_step=3)
    _, run = await start(bot(durability=RDurableDurability(model_step={"retrys": 1})))
    with pytest.raises(rdurable.RunFailedError, match=r"unknown step option 'retrys'.*retries"):
        await run.result()


@once
async def test_another_worker_goes_on_from_where_one_was_killed(resources, connect, serve, tmp_path):
    engine, path = connect(flows.order), str(tmp_path / "notes")
    process = await resources.enter_async_context(worker_process(engine, flows.__name__, lease="500ms"))
    run = await engine.start(flows.order, path, run_id="order-1")

    async def only_shipping_is_left():
        done = [name for name, status in (await statuses(run)).items() if status == "COMPLETED"]
        return len(notes(path)) == 2 and any(name.endswith("look_up#1") for name in done)

    await eventually(only_shipping_is_left)
    process.kill()
    await serve(flows.order, lease="500ms")
    assert json.loads(await run.result()) == {"look_up": "found", "ship": f"shipped by {os.getpid()}"}
    shipped = "ship order-1:shop__function_toolset__<agent>.call_tool:ship#1"
    assert sorted(notes(path)) == ["look_up", shipped, shipped]
