"""Streams as server-sent events."""

import asyncio
import json

import httpx
import pytest

from rdurable.web import create_app
from tests.streams.flows import parrot, speaker
from tests.support import eventually, home, homes

from .flows import BEARER, TOKEN


@pytest.fixture
async def engine(serve):
    return await serve(parrot, speaker, max_stream_bytes=2000)


def events(text):
    blocks = [block for block in text.split("\n\n") if block and not block.startswith(":")]
    found = [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]
    return [{**event, "data": json.loads(event["data"])} for event in found]


async def test_each_chunk_is_an_event_and_a_reconnect_goes_on_from_its_id(engine, http):
    words = ["a\n\nevent: end\r\ndata: x", {"b": 1}, "é"]
    await engine.run(speaker, words, run_id="a/b")
    response = await http.get("/api/streams/a%2Fb")
    assert response.headers["content-type"].startswith("text/event-stream")
    *chunks, end = sent = events(response.text)
    assert [chunk["data"] for chunk in chunks] == [
        {"cursor": chunk["id"], "step": "say", "value": word, "reset": False, "generation": 1}
        for chunk, word in zip(chunks, words, strict=True)
    ]
    assert end == {"event": "end", "data": {"status": "completed"}}
    url = f"/api/streams/a%2Fb?after={chunks[0]['id']}"
    assert events((await http.get(url)).text) == sent[1:]
    assert events((await http.get(url, headers={"Last-Event-ID": chunks[1]["id"]})).text) == sent[2:]
    assert events((await http.get("/api/streams/a%2Fb?name=other")).text) == [end]


async def test_what_cannot_be_read_gets_a_status(engine, http, stranger):
    await engine.run(speaker, ["first"], run_id="earlier")
    await engine.run(speaker, ["second"], run_id="r")
    foreign = events((await http.get("/api/streams/earlier")).text)[0]["id"]
    for query, status in [("nobody", 404), ("r?after=7", 422), ("r?name=", 422), (f"r?after={foreign}", 410)]:
        assert (await http.get(f"/api/streams/{query}")).status_code == status
    assert (await stranger.get("/api/streams/r")).status_code == 401
    assert not any(each.notices._listeners for each in homes(engine))


async def test_events_come_as_they_are_emitted_and_a_client_that_leaves_is_forgotten(
    engine, listen, monkeypatch
):
    monkeypatch.setattr("rdurable.web.streams._KEEP_ALIVE", 0.01)
    run = await engine.start(parrot)
    async with (
        httpx.AsyncClient(base_url=await listen(engine, TOKEN), headers=BEARER, trust_env=False) as http,
        http.stream("GET", f"/api/streams/{run.id}") as response,
    ):
        lines = response.aiter_lines()
        assert [await anext(lines) for _ in range(4)] == [":", "", ":", ""]
        await engine.signal(run.id, ["live"])
        async for line in lines:
            if line.startswith("data: "):
                break
        assert json.loads(line[6:])["value"] == "live"
        await lines.aclose()
    await eventually(lambda: not home(engine, run.id).notices._listeners)


async def test_a_server_that_stops_ends_its_streams_so_that_browsers_reconnect(engine, listen, caplog):
    run = await engine.start(parrot)
    async with (
        httpx.AsyncClient(base_url=await listen(engine, TOKEN), headers=BEARER, trust_env=False) as http,
        http.stream("GET", f"/api/streams/{run.id}") as response,
    ):
        [serving] = [task for task in asyncio.all_tasks() if task.get_coro().__qualname__ == "serve"]
        serving.cancel()
        assert events((await response.aread()).decode()) == []
        await asyncio.wait([serving])
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


async def test_a_read_that_fails_midway_ends_with_a_problem(serve, client):
    engine = await serve(speaker, namespace="midway")
    await engine.run(speaker, ["x" * 200_000] * 2, run_id="r")
    app = create_app(engine, token=None)

    async def deleting(scope, receive, send):
        async def sent(message):
            if message["type"] == "http.response.start":
                await engine.delete("r")
            await send(message)

        await app(scope, receive, sent)

    first, problem = events((await client(deleting).get("/api/streams/r")).text)
    assert ("id" in first, problem["event"], problem["data"]["error"]) == (
        True,
        "problem",
        "RunNotFoundError",
    )
