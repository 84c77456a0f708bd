"""The archive answers every filter as Redis does, for the client, the command line and the web app."""

import itertools
import json

import httpx
import pytest

from rdurable.archive import search
from rdurable.archive.database import Database
from rdurable.model.settings import load_settings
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
    monkeypatch.setattr(search, "_SAMPLE", 3)  # so that every kind of query is made
    monkeypatch.setattr(search, "_SORTED", 8)
    filters = [
        {"status": "failed"},
        {"status": ["failed", "cancelled"]},
        {"status": ["completed", "running"]},
        {"workflow": flows.fragile},
        {"version": 1},
        {"tag": "half0"},
        {"tag": ["half1", "quarter1"]},
        {"parent": "r2"},
        {"since": middle.created_at},
        {"ended_since": middle.updated_at},
        {"ended_since": 0},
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


def test_sqlite_does_not_walk_the_archive_for_a_page(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_SAMPLE", 20)
    monkeypatch.setattr(search, "_SORTED", 20)
    with Database(load_settings(archive=f"sqlite:///{tmp_path}/db")).writing() as (connection, _):
        connection.exec_driver_sql("""
            WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10000)
            INSERT INTO rdurable_runs (
                namespace, stamp, run_id, workflow, version, generation, status, parent,
                created_at, ended_at, record
            )
            SELECT 'default', n, n, 'w', 1, 1, iif(n = 7, 'failed', 'completed'), 'p' || n,
                '2020-01-01 00:00:00', '2020-01-01 00:00:00', ''
            FROM numbers
        """)
        connection.exec_driver_sql(
            "INSERT INTO rdurable_tags SELECT namespace, stamp, 't' FROM rdurable_runs"
        )
        steps = []
        connection.connection.driver_connection.set_progress_handler(lambda: steps.append(100), 100)
        for wanted, expected in [
            ({"tags": ["t"], "workflow": "w", "version": 1}, [10000, 9999]),
            ({"tags": ["t"], "statuses": ["failed"]}, [7]),
            ({"statuses": ["failed", "cancelled"]}, [7]),
            ({"parent": "p5"}, [5]),
            ({"ended_since": 0}, [10000, 9999]),
            ({"ended_since": 4 * 10**12, "workflow": "w"}, []),
        ]:
            steps.clear()
            assert search.Search(connection, "default", wanted, None).stamps(2) == expected
            assert sum(steps) < 5000, wanted


def test_postgresql_does_not_walk_a_common_tag_for_a_rare_status(postgres, monkeypatch):
    monkeypatch.setattr(search, "_SAMPLE", 100)
    with Database(load_settings(archive=postgres.new_database())).writing() as (connection, _):
        connection.exec_driver_sql("""
            INSERT INTO rdurable_runs (
                namespace, stamp, run_id, workflow, generation, status, created_at, ended_at, record
            )
            SELECT 'default', n, n, 'w', 1, CASE mod(n, 100) WHEN 0 THEN 'failed' ELSE 'completed' END,
                now(), now(), ''
            FROM generate_series(1, 20000) AS n;
            INSERT INTO rdurable_tags SELECT namespace, stamp, mod(stamp, 2) FROM rdurable_runs;
            ANALYZE
        """)
        odd_and_failed = {"tags": ["1"], "statuses": ["failed"]}
        assert search.Search(connection, "default", odd_and_failed, None).stamps(50) == []
        rows_read = connection.exec_driver_sql(
            "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables "
            "WHERE relname = 'rdurable_tags'"
        )
        assert rows_read.scalar_one() < 1000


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
    none = await cli("runs")
    assert "--archived looks in the archive" in none.out + none.err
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
