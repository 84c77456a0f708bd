import asyncio
from contextlib import suppress

import httpx
import pytest

from rdurable.testing.local_redis import _free_port
from rdurable.web import create_app, server

from ..support import eventually
from .flows import ALL, BEARER, TOKEN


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

    async def listen(engine, token=None):
        port = _free_port()
        task = asyncio.create_task(server.serve(engine, port=port, token=token))
        resources.push_async_callback(asyncio.wait, [task])
        resources.callback(task.cancel)

        async def listening():
            assert not task.done(), task.result()
            with suppress(ConnectionError):
                _, writer = await asyncio.open_connection("127.0.0.1", port)
                writer.close()
                return True

        await eventually(listening)
        return f"http://127.0.0.1:{port}"

    return listen
