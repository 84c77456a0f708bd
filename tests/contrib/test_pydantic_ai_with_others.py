"""An agent behind requests and middleware, with large sealed values, retries and a replaced run."""

import base64
import os
from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from pydantic_ai import ModelHTTPError
from pydantic_ai.models.function import FunctionModel

import rdurable
from rdurable.contrib.pydantic_ai import RDurableDurability

from .agents import bot, once

TENANT = ContextVar("tenant")
LARGE = "secret" + "é" * 200_000


class Tenancy(rdurable.Middleware):
    def before_start(self, metadata):
        metadata["tenant"] = TENANT.get()

    @contextmanager
    def around_step(self, step):
        TENANT.set(step.metadata["tenant"])
        yield


async def flaky_model(messages, info):
    yield TENANT.get()
    if rdurable.current_step().attempt == 1:
        raise ModelHTTPError(500, "m")
    yield LARGE


@once
async def test_the_features_work_together(serve, tmp_path):
    durability = RDurableDurability(model_step={"retries": 1, "backoff": "1ms"})
    agent = bot(FunctionModel(stream_function=flaky_model), durability=durability)
    outages = [ConnectionError("down")]

    def save():
        if outages:
            raise outages.pop()

    @rdurable.workflow
    async def chat(ctx):
        request = await ctx.on_request("ask", type=str)
        answer = (await agent.run(request.value)).output
        await ctx.step(save)
        await request.reply(answer)
        if ctx.generation == 1:
            await ctx.continue_as_new()

    keys = f"k:{base64.b64encode(os.urandom(32)).decode()}"
    engine = await serve(chat, middleware=[Tenancy()], encryption_keys=keys, blob_store=tmp_path.as_uri())
    TENANT.set("acme")
    run = await engine.start(chat)
    TENANT.set("zenith")
    with pytest.raises(rdurable.RunClosedError):
        await engine.request(run.id, "ask", LARGE, id="first")
    await engine.retry(run.id)
    for id in ("first", "second"):
        assert await engine.request(run.id, "ask", "hello", id=id) == "acme" + LARGE
    chunks = [chunk async for chunk in run.stream()]
    assert [chunk.value for chunk in chunks] == ["acme", None, "acme", LARGE] * 2

    new = await engine.start(chat, run_id=run.id, if_exists="replace_ended")
    with pytest.raises(rdurable.CursorExpiredError):
        await anext(new.stream(after=chunks[-1].cursor))
    assert await engine.request(run.id, "ask", "hello", id="first") == "zenith" + LARGE
    blobs = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert blobs and not any(b"secret" in blob for blob in blobs)
