import tempfile
from pathlib import Path

import pytest
import redis
from hypothesis import settings
from pytest_redis.executor import RedisExecutor

from rdurable.testing.local_redis import _free_port, _server_binary

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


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
