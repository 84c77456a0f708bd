"""DjangoMiddleware, in a real worker on a real PostgreSQL."""

import asyncio
import os
import secrets
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

import rdurable
from tests.support import eventually


@pytest.fixture(scope="module")
def database(postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE shop_order (id integer PRIMARY KEY, item text)")
        yield url, connection


@pytest.fixture(scope="module")
def worker(database, redis_url):
    """Gives its namespace."""
    namespace = f"test-{secrets.token_hex(6)}"
    env = {
        "DJANGO_SETTINGS_MODULE": "tests.contrib.shop.settings",
        "SHOP_DATABASE": database[0],
        "RDURABLE_URL": redis_url,
        "RDURABLE_NAMESPACE": namespace,
    }
    command = [sys.executable, "-m", "rdurable", "worker", "tests.contrib.shop.flows", "--process-pool", "1"]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], env=os.environ | env) as process:
        yield namespace
        process.terminate()


@pytest.fixture
async def engine(worker, redis_url):
    async with rdurable.Engine(redis_url, namespace=worker) as engine:
        yield engine


@pytest.fixture
def backends(database):
    """`backends(alias)` counts the worker's connections, and with `end=True` has PostgreSQL end them."""

    def backends(alias, end=False):
        what = "pg_terminate_backend(pid, 5000)" if end else "pid"
        ours = "application_name = %s AND datname = current_database()"
        query = f"SELECT {what} FROM pg_stat_activity WHERE {ours}"
        return len(database[1].execute(query, [alias]).fetchall())

    return backends


PLACES = ["thread", "async", "process", "async process"]


@pytest.mark.parametrize("place", PLACES)
async def test_a_connection_that_died_does_not_fail_the_retry(engine, backends, place):
    await engine.run("count", [place, "kept"])
    assert backends("kept", end=True) >= 1
    assert await engine.run("count", [place, "kept"]) == 2


@pytest.mark.parametrize("place", PLACES)
async def test_with_health_checks_it_fails_no_attempt(engine, backends, place):
    await engine.run("count", [place, "checked"])
    assert backends("checked", end=True) >= 1
    assert await engine.run("count", [place, "checked"]) == 1


@pytest.mark.parametrize("place", PLACES)
async def test_by_default_no_connection_is_kept(engine, backends, place):
    assert await engine.run("count", [place, "default"]) == 1
    await eventually(lambda: backends("default") == 0)


async def test_few_threads_keep_a_connection(engine, backends):
    backends("checked", end=True)
    await asyncio.gather(*(engine.run("crowd", "checked", metadata={"id": str(100 + i)}) for i in range(6)))
    await eventually(lambda: backends("checked") == 1)


async def test_a_run_starts_only_if_the_transaction_commits(engine):
    await engine.run("checkout", 1)
    await engine.run("checkout", 2, metadata={"abandoned": ""})
    assert await engine.handle("order-1").result() == "kettle"
    assert [run.id for run in await engine.list_runs(workflow="fulfil")] == ["order-1"]
