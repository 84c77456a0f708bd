"""A pipe on which workflow code tells the client what it saw, outside the engine under test.

Times are `time.monotonic_ns()`, one clock for all processes of a machine. A time is taken
before anything is written, so the pipe is no part of a latency.
"""

import asyncio
import json
import os
import time
from typing import Any

from bench.processes import BenchError

FD_VARIABLE = "BENCH_PROBE_FD"

_began: dict[str, int] = {}
_passes: dict[str, int] = {}


def report(topic: str, value: object = None) -> None:
    os.write(int(os.environ[FD_VARIABLE]), json.dumps([topic, value]).encode() + b"\n")


def waiting(key: str, token: str | None = None) -> None:
    """Call just before a wait. Only the first pass reports; replays are counted."""
    _passes[key] = _passes.get(key, 0) + 1
    if _passes[key] == 1:
        if token is not None:
            report(f"waiting {key}", token)
        _began[key] = time.monotonic_ns()


def woke(key: str) -> None:
    """Call on the first line after the wait."""
    now = time.monotonic_ns()
    report(f"woke {key}", {"at": now, "began": _began.pop(key), "passes": _passes.pop(key)})


class Reports(asyncio.Protocol):
    """The client's end of the pipe."""

    def __init__(self) -> None:
        self._partial = b""
        self._early: dict[str, Any] = {}
        self._wanted: dict[str, asyncio.Future[Any]] = {}

    def data_received(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            self.deliver(*json.loads(line))

    def deliver(self, topic: str, value: object) -> None:
        future = self._wanted.pop(topic, None)
        if future is None:
            self._early[topic] = value
        elif not future.done():
            future.set_result(value)

    def connection_lost(self, exc: Exception | None) -> None:
        for topic, future in self._wanted.items():
            if not future.done():
                future.set_exception(BenchError(f"the worker ended before reporting {topic!r}"))

    async def take(self, topic: str) -> Any:
        if topic in self._early:
            return self._early.pop(topic)
        self._wanted[topic] = asyncio.get_running_loop().create_future()
        return await self._wanted[topic]
