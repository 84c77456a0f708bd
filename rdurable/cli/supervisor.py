"""Worker processes under this one: several that restart, or one that reloads."""

import asyncio
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..client.engine import Engine
from .base import short_path
from .output import to_json
from .process import announce_wait
from .worker_options import WorkerOptions

log = logging.getLogger("rdurable.cli")

_LONGEST_PAUSE = 30  # seconds; a process that lasts this long is restarted at once the next time


class Supervisor:
    def __init__(self, app: str, options: WorkerOptions) -> None:
        self._app, self._options = app, options
        self._live: set[asyncio.subprocess.Process] = set()

    @asynccontextmanager
    async def process(self, index: int = 0, **how: Any) -> AsyncIterator[asyncio.subprocess.Process]:
        """Run a worker process for the length of the block, and then let it drain."""
        port = self._options.metrics_port
        options = replace(self._options, metrics_port=port and port + index)
        # Its own session keeps the terminal's Ctrl-C from it, and the pipe keeps a password out of `ps`.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "rdurable.cli.process"),
            stdin=asyncio.subprocess.PIPE,
            start_new_session=True,
            **how,
        )
        assert process.stdin
        self._live.add(process)
        try:
            process.stdin.write(to_json([self._app, options], ascii=True).encode() + b"\n")
            yield process
        finally:
            process.stdin.close()
            await process.wait()
            self._live.discard(process)

    def kill(self) -> None:
        for process in list(self._live):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    async def keep(self, count: int, engine: Engine) -> None:
        async with engine:
            slow = announce_wait(engine)
            await engine.stats()  # a wrong URL is an error now, not a loop of restarts
            slow.cancel()
        async with asyncio.TaskGroup() as group:
            for index in range(count):
                group.create_task(self._restart(index))

    async def _restart(self, index: int) -> None:
        pause = 0
        while True:
            began = time.monotonic()
            async with self.process(index) as process:
                ending = _ending(await process.wait())
            pause = 0 if time.monotonic() - began > _LONGEST_PAUSE else pause
            log.warning(
                "Worker %d %s. Starting another%s.", process.pid, ending, f" in {pause}s" * bool(pause)
            )
            await asyncio.sleep(pause)
            pause = min(2 * pause or 1, _LONGEST_PAUSE)

    async def reload(self, folders: set[Path], env: dict[str, str]) -> None:
        import watchfiles

        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        task = asyncio.create_task(self._once(env))
        try:
            async for changes in watchfiles.awatch(
                *folders, watch_filter=watchfiles.PythonFilter(), ignore_permission_denied=True
            ):
                log.info("%s changed. Reloading.", short_path(min(path for _, path in changes)))
                task.cancel()
                await asyncio.wait([task])
                task = asyncio.create_task(self._once(env))
        finally:
            if not task.cancelling():
                task.cancel()
            await asyncio.wait([task])

    async def _once(self, env: dict[str, str]) -> None:
        async with self.process(env=env) as process:
            log.error("The worker %s. It starts again when a file changes.", _ending(await process.wait()))


def _ending(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"


@contextmanager
def redis_unless_listening(url: str, folder: Path) -> Iterator[None]:
    """Start Redis if `url` is a plain one on this machine where nothing listens. No other is probed."""
    from ..testing.local_redis import LocalRedis

    parts = urlsplit(url)
    plain = parts.scheme == "redis" and not parts.password and not parts.query
    if (
        not plain
        or parts.hostname not in ("localhost", "127.0.0.1")
        or _listening(parts.hostname, parts.port)
    ):
        yield
        return
    with LocalRedis(folder, _port=parts.port or 6379) as server:
        (folder / ".gitignore").write_text("*\n")
        log.info("Started Redis at %s, with its data in %s/", server.url, folder)
        yield


def _listening(host: str, port: int | None) -> bool:
    with suppress(OSError), socket.create_connection((host, port or 6379), timeout=2):
        return True
    return False
