"""The web app on a loopback port."""

import asyncio
from contextlib import asynccontextmanager, suppress

from rdurable.testing.local_redis import _free_port
from rdurable.web import server

from ..support import eventually


@asynccontextmanager
async def serving(engine, token=None):
    """Gives the URL."""
    port = _free_port()
    task = asyncio.create_task(server.serve(engine, port=port, token=token))

    async def listening():
        assert not task.done(), task.result()
        with suppress(ConnectionError):
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.close()
            return True

    try:
        await eventually(listening)
        yield f"http://127.0.0.1:{port}"
    finally:
        task.cancel()
        await asyncio.wait([task])
