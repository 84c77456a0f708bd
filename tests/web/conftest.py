import httpx
import pytest

from rdurable.web import create_app

from .flows import ALL, BEARER, TOKEN
from .serving import serving


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
async def engine(serve):
    return await serve(*ALL, max_payload_bytes=100_000)


@pytest.fixture
def client(resources):
    """`client(app)` calls an ASGI app in this process, as http://localhost."""

    def client(app, base_url="http://localhost", **options):
        made = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=base_url, **options)
        resources.push_async_callback(made.aclose)
        return made

    return client


@pytest.fixture
def app(engine):
    return create_app(engine, token=TOKEN)


@pytest.fixture
def http(client, app):
    return client(app, headers=BEARER)


@pytest.fixture
def stranger(client, app):
    return client(app)


@pytest.fixture
def listen(resources):
    """`await listen(engine, token)` serves on a loopback port, and gives the URL."""

    return lambda engine, token=None: resources.enter_async_context(serving(engine, token))
