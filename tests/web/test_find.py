import json

import pytest

from tests.finding.test_to_version import faulty
from tests.support import reaches


@pytest.fixture
async def engine(serve):
    return await serve(faulty)


async def test_failed_runs_are_found_exported_and_retried(http, engine):
    for id in ("a", "b"):
        await http.post("/api/runs", json={"workflow": "order", "run_id": id, "inherit_tags": True})
        await reaches(engine.handle(id), "failed")
    assert (await http.get("/api/failures?ended_since=2020-01-01T00:00:00Z")).json() == [
        {"workflow": "order", "step": "ship", "cause_type": "ConnectionError", "count": 2, "example": "b"}
    ]
    query = "?cause_type=ConnectionError&failed_step=ship&ended_since=1700000000000"
    assert [run["id"] for run in (await http.get("/api/runs" + query)).json()["runs"]] == ["b", "a"]
    exported = await http.get("/api/export" + query)
    assert exported.headers["content-type"] == "application/x-ndjson"
    histories = [json.loads(line) for line in exported.content.splitlines()]
    assert histories == [await engine.handle(id).export() for id in ("b", "a")]
    assert histories[0]["run"]["inherit_tags"]
    assert (await http.get("/api/export?cause_type=KeyError")).content == b""
    for wrong in ("ended_since=1700000000", "cause_type=A&cause_type=B"):
        assert (await http.get(f"/api/export?{wrong}")).status_code == 422

    assert (await http.post("/api/runs/a/retry", json={"to_version": 2})).status_code == 200
    assert (await engine.handle("a").info()).version == 2
