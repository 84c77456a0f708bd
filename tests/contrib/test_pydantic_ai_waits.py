"""An agent waits for approvals, and for answers from outside."""

import json
from datetime import timedelta

import pytest
from pydantic_ai import (
    DeferredToolRequests,
    Tool,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls

from rdurable.contrib.pydantic_ai import RDurableDurability

from ..support import eventually, reaches
from .agents import bot, calling, once, waiting_for


async def test_calls_wait_for_approvals_in_any_order(start):
    paid, links = [], []

    def refund(cents: int) -> str:
        paid.append(cents)
        return f"paid {cents}"

    model = calling([("refund", {"cents": 5}), ("refund", {"cents": 900})], [("refund", {"cents": 7})])
    durability = RDurableDurability(approval_notify=links.append)
    engine, run = await start(bot(model, tools=[Tool(refund, requires_approval=True)], durability=durability))
    await eventually(lambda: len(links) == 2)
    await waiting_for(run, "approve:refund#1", "approve:refund#2")
    assert 'refund({\\"cents\\":900})' in json.dumps(await run.export())
    await engine.reject(run.id, "approve:refund#2", note="too much")
    await waiting_for(run, "approve:refund#1")
    assert paid == []
    await engine.approve(run.id, "approve:refund#1", by="finance")
    await waiting_for(run, "approve:refund#3")
    await engine.approve(run.id, "approve:refund#3")
    assert (await run.result(), paid) == ("paid 5 | too much | paid 7", [5, 7])


@once
async def test_an_approval_of_large_arguments_that_times_out_denies_the_call(start):
    tool = Tool(lambda text: "sent", name="send", requires_approval=True)
    durability = RDurableDurability(approval_timeout="1ms")
    _, run = await start(
        bot(calling([("send", {"text": "é" * 50_000})]), tools=[tool], durability=durability)
    )
    assert await run.result() == "Nobody approved the tool call in time."
    assert "more characters are not shown" in json.dumps(await run.export())


@once
async def test_approvals_can_be_left_to_the_caller(start):
    tool = Tool(lambda: "sent", name="send", requires_approval=True)
    agent = bot(
        tools=[tool], output_type=[str, DeferredToolRequests], durability=RDurableDurability(approvals=False)
    )
    _, run = await start(agent, lambda result: [call.tool_name for call in result.output.approvals])
    assert await run.result() == ["send"]


@pytest.mark.parametrize("timeout", [None, timedelta(milliseconds=1)], ids=["answered", "late"])
async def test_a_handlers_resume_token_is_a_signal(start, timeout):
    tokens = []
    handler = HandleDeferredToolCalls(lambda ctx, requests, token: tokens.append(token), timeout=timeout)
    tool = Tool(lambda: "sent", name="send", requires_approval=True)
    engine, run = await start(bot(calling([("send", {})]), tools=[tool], capabilities=[handler]))
    if timeout:
        assert "No answer arrived" in await run.result()
    else:
        await reaches(run, "suspended")
        await engine.signal((await eventually(lambda: tokens))[0], {"approvals": {"call-0": True}})
        assert await run.result() == "sent"
    assert len(tokens) == 1
