import asyncio

import pytest
from agent import MOST_TURNS, Message, Model, ToolCall, agent, ask_model, search_docs, search_tickets

import rdurable


@pytest.fixture(autouse=True)
def model(durable):
    durable.deps = Model()
    durable.always_replay()


async def test_tools_run_side_by_side(durable):
    both = asyncio.Barrier(2)

    async def meet(query):
        await both.wait()
        return "found"

    durable.mock_step(search_docs, side_effect=meet)
    durable.mock_step(search_tickets, side_effect=meet)
    durable.skip_time()
    assert await durable.run(agent, "refunds") == "found; found"


async def test_a_message_interrupts_a_slow_tool(durable):
    began, stopped = asyncio.Event(), asyncio.Event()

    async def search(query):
        if query == "refunds":
            began.set()
            try:
                await asyncio.Event().wait()
            finally:
                stopped.set()
        return "found"

    durable.mock_step(search_docs, side_effect=search)
    run = await durable.start(agent, "refunds")
    await began.wait()
    await durable.update(run.id, "message", "no, returns")
    await durable.advance("1h")
    assert await run.result() == "found; the tickets on 'no, returns'"
    assert stopped.is_set()


async def test_a_follow_up_carries_on_and_the_model_hears_of_a_failed_tool(durable):
    durable.mock_step(search_docs, side_effect=["found", *[ConnectionError("offline")] * 3])
    run = await durable.start(agent, "refunds")
    await durable.advance("59m")
    await durable.update(run.id, "message", "gift cards")
    await durable.advance("2h")
    assert await run.result() == "search_docs failed: offline; the tickets on 'gift cards'"
    transcript = await durable.get_event(run.id, "transcript", type=list[Message])
    assert [each.text for each in transcript if each.role == "user"] == ["refunds", "gift cards"]


async def test_a_model_that_never_answers_is_stopped(durable):
    confused = Message(role="assistant", calls=[ToolCall(tool="made_up", argument="")])
    model = durable.mock_step(ask_model, returns=confused)
    with pytest.raises(rdurable.RunFailedError, match="went past"):
        await durable.run(agent, "refunds")
    assert model.call_count == MOST_TURNS
