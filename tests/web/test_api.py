from urllib.parse import quote

import httpx
import pytest
from fastapi import FastAPI

from rdurable.web import create_app

from ..proxy import Proxy
from ..support import eventually, reaches
from . import flows
from .flows import BEARER, TOKEN, refused, suspended


async def test_a_start_takes_a_fair_key(engine, http):
    await http.post("/api/runs", json={"workflow": "echo", "input": 1, "run_id": "a", "fair_key": "acme"})
    assert (await engine.handle("a").export())["run"]["fair_key"] == "acme"
    response = await http.post("/api/runs", json={"workflow": "echo", "fair_key": ""})
    assert response.is_client_error and "fair_key" in response.text


async def test_start_read_and_list(engine, http):
    value = {"big": 10**30, "empty": [], "text": "żółć"}
    body = {"workflow": "echo", "input": value, "tags": ["eu"], "priority": 3, "budget": {"wall": "1h"}}
    first, again = [await http.post("/api/runs", json=body, headers={"Idempotency-Key": "a"}) for _ in "12"]
    assert (first.status_code, first.json()) == (201, {"id": "a", "created": True})
    assert (again.status_code, again.json()) == (200, {"id": "a", "created": False})
    refused(await http.post("/api/runs", json={"workflow": "other", "run_id": "a"}), 409, "RunConflictError")
    assert await engine.handle("a").result() == value

    run = (await http.get("/api/runs/a")).json()
    assert (run["status"], run["input"], run["output"], run["tags"]) == ("completed", value, value, ["eu"])
    assert [(e["name"], e["status"], e["output"]) for e in run["journal"]] == [("echo", "COMPLETED", value)]

    await http.post("/api/runs", json={"workflow": "sleeper", "run_id": "b", "delay": "1h"})
    await http.post("/api/runs", json={"workflow": "echo", "run_id": "c", "start_at": "2100-01-01T00:00:00Z"})

    async def listed(**params):
        page = (await http.get("/api/runs", params=params)).json()
        return "".join(run["id"] for run in page["runs"]), page["cursor"]

    ids, cursor = await listed(limit=2)
    assert (ids, await listed(cursor=cursor)) == ("cb", ("a", None))
    assert await listed(status=["completed", "failed"]) == await listed(tag="eu") == ("a", None)
    assert await listed(workflow="echo") == await listed(workflow="echo", since="2020-01-01T00:00Z")
    assert await listed(workflow="echo") == ("ca", None)
    assert await listed(since=4_000_000_000_000) == await listed(parent="a") == ("", None)
    assert await listed(version=1) == ("a", None)
    stats = (await http.get("/api/stats")).json()
    assert (stats["by_status"]["pending"], stats["by_workflow"]["echo"]["completed"]) == (2, 1)


async def test_steering(engine, http):
    run = await suspended(engine, flows.waiter, ["a", "b"], run_id="r")
    refused(await http.post("/api/runs/r/resume"), 409, "RunStateError", "not paused")
    refused(await http.post("/api/runs/r/retry"), 409, "RunStateError")
    assert (await http.post("/api/runs/r/pause")).json() == {"id": "r"}
    await reaches(run, "paused")
    assert (await http.post("/api/runs/r/resume")).status_code == 200
    refused(await http.post("/api/runs/r/answer"), 409, saying="several open waits")
    refused(await http.post("/api/runs/r/answer", json={"wait": "c"}), 404, "WaitNotFoundError")
    assert (await http.post("/api/runs/r/answer", json={"wait": "a", "payload": 1})).status_code == 200
    assert (await http.post("/api/runs/r/cancel", json={"reason": "enough"})).status_code == 200
    await reaches(run, "cancelled", "enough")
    refused(await http.post("/api/runs/r/pause"), 409, "RunClosedError")
    refused(await http.post("/api/runs/r/retry", json={"from_step": "c"}), 404, "WaitNotFoundError")
    assert (await http.post("/api/runs/r/retry")).status_code == 200
    await reaches(run, "suspended", "signal b")
    assert (await http.post("/api/runs/r/answer")).status_code == 200
    assert await run.result() == [1, None]

    refused(await http.get("/api/runs/nobody"), 404, "RunNotFoundError")
    for action in ("cancel", "pause", "resume", "retry", "answer", "updates/x"):
        refused(await http.post(f"/api/runs/nobody/{action}"), 404, "RunNotFoundError")


async def test_signals_events_and_updates(engine, http):
    async def post(path, payload, key=None):
        response = await http.post(path, json=payload, headers={"Idempotency-Key": key} if key else {})
        assert response.status_code == 200, response.text
        return response.json()

    assert (await post("/api/signals/early?ttl=1h", 0, "k"))["status"] == "buffered"
    assert (await post("/api/signals/early", 0, "k"))["status"] == "duplicate"
    run = await suspended(engine, flows.waiter, ["early", "late", "curl"])
    assert await post("/api/signals/late", False) == {"status": "delivered", "run_id": run.id}
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # what `curl -d` says
    await http.post("/api/signals/curl", content='{"a": 1}', headers=form)
    assert await run.result() == [0, False, {"a": 1}]

    run = await suspended(engine, flows.listener, "sale")
    assert await post("/api/events/sale?buffer=false", {"kind": "other"}, "seen") == {"reached": 0}
    assert await post("/api/events/sale", {"kind": "wanted"}, "seen") == {"reached": 0}
    assert await post("/api/events/sale", {"kind": "wanted"}) == {"reached": 1}
    assert await run.result() == {"kind": "wanted"}
    assert (await engine.stats()).buffered_event_names == 0

    run = await suspended(engine, flows.updated)
    path = f"/api/runs/{run.id}/updates/cancel"
    refused(await http.post(path, json=-1), 422, "UpdateRejectedError", "must be positive")
    refused(await http.post(path, json="many"), 422, "UpdateRejectedError")
    await post(path, 5)
    assert await run.result() == 5


@pytest.mark.parametrize("prefix", ["", "/api", "/ops/wörk flows"])
async def test_awkward_ids_work_under_any_prefix(engine, app, client, prefix):
    outer = FastAPI()
    outer.mount(prefix, app)
    http = client(outer, f"http://localhost{prefix}", headers=BEARER)
    plain = ["order:42/line/7", "a//b/"]
    for id in [*plain, "x/cancel", "a/updates/b", "100%2F", "../a", "é ?#&+"]:
        path = id if id in plain else quote(id, safe="")
        run = await suspended(engine, flows.waiter, [id], run_id=id)
        assert (await http.get(f"/api/runs/{path}")).json()["id"] == id
        for action in ("pause", "resume"):
            assert (await http.post(f"/api/runs/{path}/{action}")).json() == {"id": id}
        assert (await http.post(f"/api/signals/{path}", json=1)).json()["run_id"] == id
        assert await run.result() == [1]
    spec = (await http.get("/api/openapi.json")).json()
    assert [server["url"] for server in spec.get("servers", [])] == ([prefix] if prefix else [])


async def test_bad_input_is_explained(engine, http):
    for body, status, saying in [
        ('{"workflow": ', 400, "not JSON"),
        (b"\xff", 400, ""),
        ("[" * 50_000, 400, ""),
        ("", 422, "required"),
        ('{"workflow": "echo", "runid": "x"}', 422, "runid"),
        ('{"workflow": "echo", "delay": "soon"}', 422, "invalid duration"),
        ('{"workflow": "echo", "delay": 5}', 422, "delay"),
        ('{"workflow": "echo", "start_at": 1800000000}', 422, "seconds"),
        ('{"workflow": "echo", "delay": "1h", "start_at": 4000000000000}', 422, "delay"),
        ('{"workflow": "echo", "input": NaN}', 422, "nan"),
        ('{"workflow": "echo", "input": "\\ud800"}', 422, ""),
        ('{"workflow": "echo", "\\ud800": 1}', 422, ""),
        ('{"workflow": "echo", "tags": [""]}', 422, "tag"),
        ('{"workflow": "typed", "input": {"cents": "many"}}', 422, "cents"),
    ]:
        refused(await http.post("/api/runs", content=body), status, saying=saying)
    for query in ("status=asleep", "limit=0", "cursor=x", "since=2020-01-01T00:00"):
        refused(await http.get(f"/api/runs?{query}"), 422, saying=query.partition("=")[0])
    refused(await http.post(f"/api/signals/{'x' * 1001}"), 422, "LimitExceededError")
    refused(await http.get("/api/nothing"), 404)
    refused(await http.delete("/api/stats"), 405)
    assert not (await engine.list_runs()).runs


async def test_an_oversized_body_is_not_read(engine, http):
    sent = 0

    async def endless():
        nonlocal sent
        while True:
            sent += 1
            yield b" " * 50_000

    announced = await http.post("/api/signals/t", content=endless(), headers={"Content-Length": "9000000"})
    refused(announced, 413, saying="max_payload_bytes")
    assert sent == 0
    refused(await http.post("/api/signals/t", content=endless()), 413)
    assert sent == 4
    refused(await http.post("/api/signals/t", json="x" * 100_000), 413, "LimitExceededError")
    assert (await http.post("/api/signals/t", json="x" * 99_998)).status_code == 200


async def test_503_while_redis_is_away(connect, client, redis_url):
    with Proxy(redis_url) as proxy:
        async with connect(url=proxy.url, request_timeout="50ms") as engine:
            http = client(create_app(engine, token=TOKEN), headers=BEARER)
            with proxy.down():
                assert (await http.get("/healthz")).json() == {"status": "ok"}
                response = await http.post("/api/signals/t")
                refused(response, 503, "StoreUnavailableError", "127.0.0.1")
                assert response.headers["retry-after"] == "5"
                for public in (await http.get("/readyz"), await http.post("/api/webhooks/x")):
                    refused(public, 503)
                    assert "127.0.0.1" not in public.text

            async def ready():
                return (await http.get("/readyz")).status_code == 200

            await eventually(ready)


async def test_an_update_that_no_worker_validates_is_503(connect, client):
    engine = connect(request_timeout="500ms")
    await engine.start("unserved", run_id="r")
    response = await client(create_app(engine, token=None)).post("/api/runs/r/updates/x")
    refused(response, 503, saying="withdrawn")


async def test_a_fault_of_ours_is_json_too(engine, app, monkeypatch):
    monkeypatch.setattr(engine, "stats", None)
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    async with httpx.AsyncClient(transport=transport, headers=BEARER) as http:
        refused(await http.get("http://localhost/api/stats"), 500, saying="Its log has the cause")
