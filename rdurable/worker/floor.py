"""What a worker has only one of, however many partitions it serves."""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import Callable
from typing import Any

from ..store.carrier import Carrier
from ..store.link import shared_wires
from .gate import Gate
from .lease import Pulse
from .lease_thread import LeaseThread
from .room import Room
from .setup import Setup
from .shares import SharedRoom
from .threads import Threads
from .turns import Turns
from .warm import WarmRuns


class Floor:
    """The worker's sessions share it, so `concurrency` is one number over all of them."""

    def __init__(self, setup: Setup, threads: Threads, task: asyncio.Task[Any]) -> None:
        self.setup = setup
        self.threads = threads
        self.task = task  # the worker's own
        self.name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
        self.step_slots = Gate(setup.concurrency, "n", "step slots")
        self.turns = Turns(setup.concurrency, self._on_quiet)
        pools, partitions = [threads.gate, setup.processes.gate], setup.settings.partition_count
        if partitions == 1:
            self.room = Room(self.turns, self.step_slots, pools)
        else:
            self.room = SharedRoom(self.turns, self.step_slots, pools, partitions)
        self.pulse = Pulse()
        lease_wires = shared_wires(setup.settings)
        self.lease_thread = LeaseThread(lease_wires) if lease_wires else None
        self.began = time.monotonic()
        self.warm = WarmRuns(setup.settings)
        self._wires = shared_wires(setup.settings)
        self.carrier = Carrier(setup.settings, self._wires)
        self.when_quiet: list[Callable[[], None]] = []  # called whenever no run is waiting for its turn

    def _on_quiet(self) -> None:
        self.room.tell()
        for callback in self.when_quiet:
            callback()

    async def close(self) -> None:
        self.room.close()
        self.warm.close()
        await self.carrier.close()
        if self._wires:
            await self._wires.close()
        if self.lease_thread:
            await self.lease_thread.close()
