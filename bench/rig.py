"""One client and one worker process of an engine: what a workload drives."""

import asyncio
import json
import os
import signal
import sys
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import psutil

from bench.probe import FD_VARIABLE, Reports
from bench.processes import free_port, process


def new_key() -> str:
    return uuid.uuid4().hex[:16]


@dataclass(frozen=True)
class Setup:
    """What the client and its worker agree on."""

    address: str
    parked: bool = False  # A waiting run leaves the worker's memory at once.
    eager: bool = False  # An engine that polls should favour latency over throughput.
    namespace: str = field(default_factory=new_key)
    port: int = field(default_factory=free_port)  # For a worker that must listen.


class Rig:
    """An engine's `Client` fills in the methods that its workloads need."""

    stop_signal = signal.SIGKILL

    def __init__(self, setup: Setup, worker: psutil.Process, reports: Reports) -> None:
        self.setup, self.worker, self.reports = setup, worker, reports

    @classmethod
    @asynccontextmanager
    async def open(cls, setup: Setup) -> AsyncIterator[Self]:
        """Start a fresh worker process, and connect once it is up."""
        read, write = os.pipe()
        command = [sys.executable, "-m", "bench.worker", cls.__module__, json.dumps(asdict(setup))]
        env = os.environ | {FD_VARIABLE: str(write)}
        loop = asyncio.get_running_loop()
        pipe, reports = await loop.connect_read_pipe(Reports, os.fdopen(read, "rb"))
        try:
            with process(command, cls.stop_signal, env=env, pass_fds=[write], stdout=2) as worker:
                os.close(write)
                await reports.take("up")
                rig = cls(setup, psutil.Process(worker.pid), reports)
                async with rig.connect():
                    yield rig
        finally:
            pipe.close()

    def connect(self) -> AbstractAsyncContextManager[None]:
        raise NotImplementedError

    async def start(self, workflow: str, argument: object) -> Any:
        """Start a run and give a handle for `result` and `settle`."""
        raise NotImplementedError

    async def result(self, handle: Any) -> Any:
        raise NotImplementedError

    async def run(self, workflow: str, argument: object) -> Any:
        return await self.result(await self.start(workflow, argument))

    async def settle(self, handles: list[Any]) -> None:
        """Return once the engine itself says that these runs wait (parked, if so set up)."""
        raise NotImplementedError

    async def signal(self, token: str) -> None:
        raise NotImplementedError

    async def timed_signal(self, token: str) -> int:
        """Signal, and give the time just before the call."""
        sent = time.monotonic_ns()
        await self.signal(token)
        return sent

    async def stored_bytes(self) -> int:
        """The server's memory, less its buffers."""
        raise NotImplementedError
