"""Requests and replaced runs, with encryption and with a blob store."""

import pytest
import redis

import rdurable
from tests.compose.kit import suspended
from tests.support import prefix_at

from .flows import LARGE, NEW, blob_files, echo

SECRET = "MARKER" + LARGE


@rdurable.workflow
async def desk(ctx):
    while True:
        request = await ctx.on_request("ask", type=list[str])
        if ctx.generation == 1:
            await ctx.continue_as_new()
        verb, text = request.value
        await (request.reply(text + "!") if verb == "reply" else request.fail(text))


@rdurable.workflow
async def customer(ctx):
    with pytest.raises(rdurable.RequestFailedError) as failed:
        await ctx.request("desk", "ask", ["fail", SECRET])
    return [failed.value.reason, await ctx.request("desk", "ask", ["reply", SECRET], id="from a run")]


@pytest.mark.parametrize("sealing", ["encrypted", "blobs", "both"])
async def test_no_request_reply_or_reason_reaches_redis_in_clear(serve, in_folder, redis_url, sealing):
    settings = {} if sealing == "encrypted" else in_folder
    engine = await serve(desk, customer, encryption_keys=None if sealing == "blobs" else NEW, **settings)
    with redis.Redis.from_url(redis_url) as client, client.monitor() as monitor:
        await engine.start(desk, run_id="desk")
        for _ in range(2):
            assert await engine.request("desk", "ask", ["reply", SECRET], id="once") == SECRET + "!"
        with pytest.raises(rdurable.RequestFailedError, match=SECRET):
            await engine.request("desk", "ask", ["fail", SECRET])
        if sealing != "blobs":  # this error is too short for a blob
            with pytest.raises(rdurable.RequestFailedError, match="bad payload"):
                await engine.request("desk", "ask", SECRET)
        assert await engine.run(customer) == [SECRET, SECRET + "!"]
        client.echo("that is all")
        seen = ""
        while "that is all" not in (command := monitor.next_command()["command"]):
            seen += command
    assert "callers:desk" in seen and "MARKER" not in seen


async def test_gc_keeps_the_blobs_of_a_buffered_request_and_of_a_replaced_run(
    serve, in_folder, folder, shell, monkeypatch, redis_url, namespace
):
    monkeypatch.setenv("RDURABLE_BLOB_STORE", in_folder["blob_store"])
    engine = await serve(desk, echo, **in_folder)
    await suspended(engine, desk, run_id="desk")
    await engine.pause("desk")
    with pytest.raises(TimeoutError):
        await engine.request("desk", "ask", ["reply", SECRET], id="once", timeout=0)
    await engine.run(echo, SECRET, run_id="a")
    await engine.run(echo, "small", run_id="a", if_exists="replace_ended")
    await shell("blobs", "gc", "--grace", "0s")
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        output = client.hget(prefix_at(namespace, "a") + "replaced:0:a", "output")
    assert any(path.name in output for path in blob_files(folder))
    await engine.resume("desk")
    assert await engine.request("desk", "ask", id="once") == SECRET + "!"
