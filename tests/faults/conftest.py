import pytest

from tests.faults.flows import Effects
from tests.proxy import Proxy
from tests.servers import Server


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def redis_url(server):
    """Each test has a server of its own to mistreat, which the audit then checks."""
    return server.url


@pytest.fixture
def proxy(server):
    with Proxy(server.url) as proxy:
        yield proxy


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
def effects():
    return Effects()
