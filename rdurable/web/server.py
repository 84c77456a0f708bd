"""Runs the app on uvicorn, as one task of a larger program."""

import asyncio
import socket
from collections.abc import Generator
from contextlib import contextmanager

import uvicorn

from ..client.engine import Engine
from .access import Access, is_loopback
from .app import build


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield  # signals are the program's: it may have a worker to drain too


async def serve(engine: Engine, host: str = "127.0.0.1", port: int = 8000, token: str | None = None) -> None:
    """Serve until cancelled. Raises OSError if the address cannot be bound."""
    if token is None and not is_loopback(host):
        raise ValueError(
            f"other machines can reach {host!r}, so serving on it needs a token. "
            "Pass --token or set RDURABLE_TOKEN, or use 127.0.0.1."
        )
    # `public_url` is not trusted here: it may be a tunnel that was opened for webhooks alone.
    app = build(engine, Access(token, public_url=None))
    config = uvicorn.Config(
        app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_graceful_shutdown=3
    )
    server, family = _Server(config), socket.AF_INET6 if ":" in host else socket.AF_INET
    # Bound here because uvicorn exits the process when it cannot bind.
    with socket.create_server((host, port), family=family) as listener:
        # Accepted sockets inherit this; asyncio would not set it on those of a listener made this way.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            await asyncio.shield(serving)
        finally:
            server.should_exit = True
            app.state.open_streams.stop()
            await serving
