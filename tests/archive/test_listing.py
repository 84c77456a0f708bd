"""The archive answers every filter as Redis does, for the client, the command line and the web app."""

import itertools
import json

import httpx
import pytest

from rdurable.archive import reads
from rdurable.web import create_app
from tests.archive import flows
from tests.archive.flows import copied, ended, left_redis, on_both
from tests.cli.conftest import cli  # noqa: F401


@on_both
async def test_each_pair_of_filters_lists_what_redis_lists(archiving, monkeypatch):
    engine = await archiving()
    flows.MENDED.add(0)
    for index in range(9):
        workflow = (flows.simple, flows.fragile, flows.family)[index % 3]
        tags = [f"half{index % 2}", f"quarter{index % 4}"]
        await ended(engine, workflow, index % 2, run_id=f"r{index}", tags=tags)
    middle = await engine.handle("r4").info()
    await copied(engine)
    monkeypatch.setattr(reads, "_FEW", 3)  # so that both kinds of query are made
    filters = [
        {"status": "failed"},
        {"status": ["completed", "running"]},
        {"workflow": flows.fragile},
        {"version": 1},
        {"tag": "half0"},
        {"tag": ["half1", "quarter1"]},
        {"parent": "r2"},
        {"since": middle.created_at},
        {"ended_since": middle.updated_at},
        {"cause_type": "KeyError"},
        {"failed_step": "charge"},
    ]
    for one, other in itertools.combinations_with_replacement(filters, 2):
        wanted = one | other
        expected = [(run.id, run.output) for run in await engine.list_runs(**wanted)]
        assert expected or one != other
        page = await engine.list_runs(archived=True, **wanted)
        assert [(run.id, run.output) for run in page] == expected, wanted

    ids, cursor = [], None
    while cursor or not ids:
        page = await engine.list_runs(archived=True, tag="half0", limit=2, cursor=cursor)
        ids, cursor = ids + [run.id for run in page], page.cursor
    assert ids == ["r8", "r6", "r4", "r2", "r0"]


@pytest.fixture
async def engine(archiving):
    """Only the archive has its runs."""
    engine = await archiving(retention=0)
    flows.MENDED.add("<fine>")
    await ended(engine, flows.family, "<fine>", run_id="good")
    await ended(engine, flows.fragile, "card", run_id="bad")
    await left_redis(engine)
    return engine


@pytest.fixture
def in_environment(redis_url, namespace, archive, monkeypatch):
    for name, value in {"URL": redis_url, "NAMESPACE": namespace, "ARCHIVE": archive}.items():
        monkeypatch.setenv(f"RDURABLE_{name}", value)


async def test_a_filter_exports_and_deletes_only_the_runs_of_an_id_that_match(archiving, in_environment, cli):  # noqa: F811
    engine = await archiving()
    for night, tag in enumerate(["keep", "old", "keep", "old", "keep", "last"]):
        await ended(engine, flows.simple, night, run_id="nightly", tags=[tag], if_exists="replace_ended")
    await copied(engine)

    assert [each["output"] async for each in engine.export_runs(archived=True, tag="old")] == ["3", "1"]
    lines = (await cli("export", "--archived", "--tag", "keep")).out.splitlines()
    assert [json.loads(line)["output"] for line in lines] == ["4", "2", "0"]
    assert "Leave out --archived" in (await cli("retry", "--archived", "--tag", "old", status=2)).err

    assert "Deleted 2 runs" in (await cli("delete", "--archived", "--tag", "old")).out
    assert await engine.handle("nightly").result() == 5
    await cli("delete", "--tag", "last")
    await copied(engine)
    assert [run.output for run in await engine.list_runs(archived=True)] == [4, 2, 0]
    await cli("delete", "nightly")
    assert await flows.archived(engine) == []


async def test_the_command_line_reads_the_archive(engine, in_environment, cli):  # noqa: F811
    assert "good-child" in (await cli("show", "good")).out
    shown = (await cli("show", "bad")).out
    assert "KeyError" in shown and "rdurable retry" not in shown
    assert (await cli("result", "good")).json == "<fine>"
    assert "began" in (await cli("logs", "good-child", "--follow")).out
    assert (await cli("export", "bad")).json["run"]["id"] == "bad"
    assert "<fine>" in (await cli("runs", "--archived", "--workflow", "family")).out
    assert "only in the archive" in (await cli("retry", "bad", status=1)).err
    assert (await cli("archive", "--json")).json["waiting"] == 0
    assert "0 items" in (await cli("archive")).out
    await cli("delete", "--archived", "--status", "completed", "--yes")
    assert [run["id"] for run in (await cli("runs", "--archived", "--json")).json["runs"]] == ["bad"]


async def test_the_web_app_reads_the_archive(engine):
    transport = httpx.ASGITransport(create_app(engine, token="t" * 32))
    headers = {"authorization": "Bearer " + "t" * 32}
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as http:
        page = (await http.get("/run", params={"id": "good"})).text
        assert "good-child" in page and "&lt;fine&gt;" in page and "Archived" in page
        page = (await http.get("/run", params={"id": "bad"})).text
        assert "KeyError" in page and "run/retry" not in page
        page = (await http.get("/runs", params={"archived": "true", "status": "completed"})).text
        assert "good-child" in page and "run?id=bad" not in page
        assert (await http.get("/api/runs/good")).json()["output"] == "<fine>"
        listed = (await http.get("/api/runs", params={"archived": True, "status": "failed"})).json()
        assert [run["id"] for run in listed["runs"]] == ["bad"]
