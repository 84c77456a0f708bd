"""A model's tokens go to the run's stream."""

import asyncio
from contextlib import suppress

import pytest
from pydantic_ai import Agent, ModelHTTPError, ModelResponse, ModelRetry, TextPart, Tool
from pydantic_ai.capabilities import Hooks, ModelFallback
from pydantic_ai.exceptions import RetryModelRequest
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.models.wrapper import WrapperModel

import rdurable
from rdurable.contrib.pydantic_ai import RDurableDurability
from tests.streams.flows import read, shown


async def ignore(ctx, events):
    pass


streamed_or_not = pytest.mark.parametrize("handler", [None, ignore], ids=["plain", "with a handler"])


@pytest.fixture
def start(serve):
    async def start(model, *capabilities, tools=(), **options):
        capabilities = [RDurableDurability(**options), *capabilities]
        agent = Agent(model, name="bot", tools=tools, capabilities=capabilities)
        agent.output_validator(no_bad_output)

        @rdurable.workflow
        async def chat(ctx):
            output = (await agent.run("hello")).output
            await ctx.sleep("1ms")
            return output

        return await (await serve(chat)).start(chat)

    return start


@pytest.fixture
def keep_warm():
    return 0


@streamed_or_not
async def test_tokens_arrive_as_they_come_and_a_retry_voids_them(start, handler):
    heard = asyncio.Event()

    async def words(messages, info):
        yield "one "
        await heard.wait()
        if rdurable.current_step().attempt == 1:
            raise ModelHTTPError(500, "m")
        yield "two"

    retry = {"retries": 1, "backoff": "1ms"}
    run = await start(FunctionModel(stream_function=words), model_step=retry, event_stream_handler=handler)
    chunks = []
    async for chunk in run.stream():
        chunks.append(chunk)
        heard.set()
    assert shown(chunks) == ["one ", f"reset {chunks[0].step}", "one ", "two"]
    assert await run.result() == "one two"


@streamed_or_not
async def test_half_an_answer_is_void_once_a_fallback_takes_over(start, handler):
    async def broken(messages, info):
        yield "half"
        raise ModelHTTPError(500, "m")

    spare = TestModel(custom_output_text="whole")
    options = {"models": {"spare": spare}, "event_stream_handler": handler}
    run = await start(FunctionModel(stream_function=broken), ModelFallback(spare), **options)
    half, reset, *rest = await read(run)
    assert (half.value, reset.reset, reset.step) == ("half", True, half.step)
    assert "".join(shown(rest)) == await run.result() == "whole"


class Cached(WrapperModel):
    async def request(self, *args):
        return ModelResponse([TextPart("all at once")])


@pytest.mark.parametrize(
    "model", [FunctionModel(lambda *_: ModelResponse([TextPart("all at once")])), Cached(TestModel())]
)
async def test_a_model_that_cannot_stream_gives_one_chunk(start, model):
    run = await start(model, stream="answer")
    assert (shown(await read(run, "answer")), await read(run)) == (["all at once"], [])


async def test_the_stream_can_be_turned_off(start):
    run = await start(TestModel(custom_output_text="quiet"), stream=None)
    assert (await read(run), await run.result()) == ([], "quiet")


async def test_an_agent_in_a_tool_adds_nothing(start):
    inner = Agent(TestModel(custom_output_text="inner"), name="inner", capabilities=[RDurableDurability()])

    async def ask() -> str:
        return (await inner.run("hello")).output

    run = await start(TestModel(custom_output_text="outer"), tools=[ask])
    assert "".join(shown(await read(run))) == "outer"


def in_turn(*texts):
    """A model that gives each text in turn, and never finishes "slow"."""
    left = list(texts)

    async def words(messages, info):
        yield (text := left.pop(0))
        if text == "slow":
            await asyncio.Event().wait()

    return FunctionModel(stream_function=words)


def standing(chunks):
    kept = []
    for chunk in chunks:
        kept = [old for old in kept if old.step != chunk.step] if chunk.reset else [*kept, chunk]
    return "".join(chunk.value for chunk in kept)


def refusing(error):
    def after_model_request(ctx, *, request_context, response):
        if response.text == "bad":
            raise error
        return response

    return Hooks(after_model_request=after_model_request)


def no_bad_output(output: str) -> str:
    if output == "bad":
        raise ModelRetry("again")
    return output


@streamed_or_not
@pytest.mark.parametrize("by", ["validator", "hook", "another attempt"])
async def test_a_response_that_the_agent_turns_down_is_void(start, handler, by):
    hooks = {"hook": [refusing(ModelRetry("again"))], "another attempt": [refusing(RetryModelRequest())]}
    run = await start(in_turn("bad", "good"), *hooks.get(by, []), event_stream_handler=handler)
    chunks = await read(run)
    assert standing(chunks) == await run.result() == "good"
    assert [chunk.value for chunk in chunks] == ["bad", None, "good"]


async def test_so_is_the_one_that_uses_up_the_retries(start):
    run = await start(in_turn("bad", "bad"))
    chunks = await read(run)
    assert ([chunk.value for chunk in chunks], standing(chunks)) == (["bad", None, "bad", None], "")


@pytest.mark.parametrize("whose", ["step", "workflow"])
async def test_a_call_that_is_given_up_at_a_timeout_is_void(serve, whose):
    durability = RDurableDurability(model_step={"timeout": "200ms"} if whose == "step" else {})
    agent = Agent(in_turn("slow", "good"), name="bot", capabilities=[durability])

    @rdurable.workflow
    async def impatient(ctx):
        with suppress(TimeoutError, rdurable.StepError):
            await asyncio.wait_for(agent.run("hello"), 0.2 if whose == "workflow" else None)
        return (await agent.run("hello")).output

    run = await (await serve(impatient)).start(impatient)
    chunks = await read(run)
    assert (chunks[0].value, standing(chunks), await run.result()) == ("slow", "good", "good")


async def test_text_beside_a_tool_call_stands_when_the_next_response_is_turned_down(start):
    turns = [["looking ", {0: DeltaToolCall("look", "{}")}], ["bad"], ["good"]]

    async def words(messages, info):
        for piece in turns.pop(0):
            yield piece

    run = await start(FunctionModel(stream_function=words), tools=[Tool(lambda: "found", name="look")])
    assert standing(await read(run)) == "looking good"


async def test_a_response_that_run_stream_turns_down_is_void(serve):
    agent = Agent(in_turn("bad"), name="bot", capabilities=[RDurableDurability()])
    agent.output_validator(no_bad_output)

    @rdurable.workflow
    async def streaming(ctx):
        async with agent.run_stream("hello") as result:
            return await result.get_output()

    run = await (await serve(streaming)).start(streaming)
    assert [(chunk.value, chunk.reset) for chunk in await read(run)] == [("bad", False), (None, True)]
