"""Requests and `if_exists` over HTTP."""

import pytest

from tests.compose.kit import echo, suspended
from tests.compose.test_requests import tally


@pytest.fixture
async def engine(serve):
    return await serve(tally, echo, max_payload_bytes=1000)


async def test_each_way_that_a_request_ends_has_its_status(engine, http, stranger):
    await suspended(engine, tally, run_id="shop/7")

    async def post(value, path="shop/7?name=add", **headers):
        response = await http.post(f"/api/requests/{path}", json=value, headers=headers)
        return response.status_code, response.json()

    assert "waiting for request add" in (await http.get("/run?id=shop/7")).text
    for value in ("a", "a repeat"):
        assert await post(value, **{"Idempotency-Key": "once"}) == (200, ["a"])
    for value, path, status, words in [
        ("refuse", "shop/7?name=add", 422, "sold out"),
        ("x" * 1000, "shop/7?name=add", 413, "max_payload_bytes"),
        (1, "shop/7", 422, "name"),
        (1, "shop/7?name=add&timeout=soon", 422, "timeout"),
        (1, "nobody?name=add", 404, "nobody"),
        (1, "shop/7?name=other&timeout=10ms", 504, "not been withdrawn"),
        ("end", "shop/7?name=add", 409, "without replying"),
    ]:
        code, body = await post(value, path)
        assert code == status and words in body["message"], (path, code, body)
    assert await engine.handle("shop/7").result() == ["a"]
    assert (await stranger.post("/api/requests/shop/7?name=add")).status_code == 401


async def test_a_start_takes_if_exists(engine, http):
    await engine.run(echo, "old", run_id="a")
    for if_exists, status in [("keep", 200), ("error", 409), ("replace", 422), ("replace_ended", 201)]:
        body = {"workflow": "echo", "input": if_exists, "run_id": "a", "if_exists": if_exists}
        assert (await http.post("/api/runs", json=body)).status_code == status
    assert await engine.handle("a").result() == "replace_ended"
