import gc
import logging
import os
import re
import secrets
import tempfile
from contextlib import AsyncExitStack
from itertools import groupby
from pathlib import Path

import pytest
import redis
from hypothesis import settings
from pytest_redis.executor import RedisExecutor

import rdurable
from rdurable.client.doctor import audit
from rdurable.store.connect import connect as connect_to
from rdurable.store.script import prefix
from rdurable.testing.local_redis import _free_port, _server_binary
from tests.support import PARTITIONS, internals, prefixes

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
# The shared server has no persistence, which every worker would warn about.
logging.getLogger("rdurable.health").setLevel(logging.ERROR)


def pytest_configure(config):
    config.addinivalue_line("markers", "corrupts: damages its store on purpose, so no audit follows it")
    config.addinivalue_line("markers", "one_partition(reason): has no meaning on several partitions")
    config.addinivalue_line("markers", "full_size: takes too long for `make test`, so it needs FULL_SIZE=1")


def _repeats_a_warm_test(item, ids):
    """What workflow code sees is always tested both warm and parked. The rest is so only at full size."""
    warm = re.sub(r"(?<=[\[-])parked(?=[\]-])", "warm", item.nodeid)
    return warm != item.nodeid and warm in ids and item.path.parent.name not in ("runtime", "compose")


def pytest_collection_modifyitems(items):
    ids = {item.nodeid for item in items}
    for item in items:
        is_slow = item.get_closest_marker("full_size") or _repeats_a_warm_test(item, ids)
        if is_slow and not os.environ.get("FULL_SIZE"):
            item.add_marker(pytest.mark.skip(reason="make test-full runs it"))
        if PARTITIONS > 1 and (marker := item.get_closest_marker("one_partition")):
            item.add_marker(pytest.mark.skip(reason=f"one partition only: {marker.args[0]}"))


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # or each full collection would walk every library that the tests import


@pytest.fixture(scope="session")
def redis_url():
    """One server without persistence for each xdist worker."""
    # Pytest's own temporary paths can be too long for the unix socket that the executor opens.
    with (
        tempfile.TemporaryDirectory(prefix="rdurable-") as directory,
        RedisExecutor(
            _server_binary(),
            databases=16,
            redis_timeout=0,
            loglevel="notice",
            host="127.0.0.1",
            port=_free_port(),
            datadir=Path(directory),
        ) as server,
    ):
        url = f"redis://127.0.0.1:{server.port}"
        with redis.Redis.from_url(url) as client:
            client.config_set("save", "")
        yield url


@pytest.fixture(scope="session")
def postgres():
    """One PostgreSQL for each xdist worker that needs one."""
    from tests.postgres import Postgres, programs

    if not programs():
        pytest.skip("PostgreSQL is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty database."""
    return postgres.new_database()


@pytest.fixture
def namespace():
    return f"test-{secrets.token_hex(6)}"


@pytest.fixture(params=["60s", 0], ids=["warm", "parked"])
def keep_warm(request):
    """Runs a test both ways. Override it in a module, or parametrize it, where only one applies."""
    return request.param


@pytest.fixture
async def audited(request, redis_url, namespace):
    """The namespaces of `redis_url` that are audited after the test, and then emptied."""
    namespaces = {namespace}
    yield namespaces
    broken = []
    for each in namespaces:
        if not request.node.get_closest_marker("corrupts"):
            async with rdurable.Engine(redis_url, namespace=each, partitions=None) as engine:
                broken += [finding.message for finding in await audit(engine)]
        _empty(redis_url, each)
    assert not broken, "the audit found broken invariants"


def _empty(url, namespace):
    """An audit scans the whole server, so keys that were left would slow every later one."""
    every_partition = prefix(namespace).removesuffix("}:") + "[}/]*"
    for start in prefixes(namespace):  # on a Cluster, each may be on another node
        connection, cursor = connect_to(url, start, 30), None
        try:
            while cursor != "0":
                connection.send_command("SCAN", cursor or 0, "MATCH", every_partition, "COUNT", 1000)
                cursor, keys = connection.read_response()
                for _, of_one_slot in groupby(sorted(keys), lambda key: key.partition("}")[0]):
                    connection.send_command("UNLINK", *of_one_slot)
                    connection.read_response()
        finally:
            connection.disconnect()


@pytest.fixture
async def resources(audited):
    """Whatever is entered here is closed after the test, latest first. The audit follows."""
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def connect(resources, audited, redis_url, namespace, keep_warm):
    """`connect(*workflows, **settings)` gives an engine in the test's namespace, with no worker."""

    def connect(*workflows, **settings):
        settings = {"url": redis_url, "namespace": namespace, "keep_warm": keep_warm, **settings}
        engine = rdurable.Engine(workflows=workflows, **settings)
        resources.push_async_callback(engine.close)
        if settings["url"] == redis_url:
            audited.add(internals(engine).settings.namespace)
        return engine

    return connect


@pytest.fixture
def serve(resources, connect):
    """`await serve(*workflows, worker={options}, **settings)` gives an engine whose worker is running."""

    async def serve(*workflows, worker=None, **settings):
        engine = connect(*workflows, **settings)
        await resources.enter_async_context(engine.worker(**{"drain_timeout": 0, **(worker or {})}))
        return engine

    return serve
