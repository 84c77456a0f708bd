"""Lets partitions share connections, so that their number grows with Redis's nodes alone."""

import asyncio
import contextvars
import time
from collections.abc import Coroutine, Hashable
from typing import Any, TypeVar, cast

import redis
from redis.exceptions import AskError, ClusterDownError, TryAgainError

from ..model.settings import Settings
from .connect import Address, find_primaries, is_cluster
from .pace import Pace
from .script import prefix_of
from .subscriber import SlotMovedError, Subscriber
from .wire import Wire

W = TypeVar("W", bound=Wire)

# Seconds between two looks at the slot map. All who wait for one then share a try at connecting.
_LOOK_EVERY = 0.1
_ABOUT_ONE_SLOT = (AskError, TryAgainError, ClusterDownError, SlotMovedError)  # MOVED is an AskError


class SharedWires:
    """One wire of each kind to each primary, for one event loop. Without a Cluster there is one primary."""

    def __init__(self, settings: Settings, patience: float) -> None:
        self._settings = settings
        self._patience = patience  # seconds
        self.pace = Pace()
        self.is_cluster = is_cluster(settings.url)
        self._keys = [prefix_of(settings, partition) for partition in range(settings.partition_count)]
        self._addresses: list[Address | None] = [None] * len(self._keys)
        self._in_doubt = set(range(len(self._keys)))  # partitions that must wait for the next look
        self._looked_at = 0.0
        self._looking: asyncio.Task[None] | None = None
        self._wires: dict[tuple[Hashable, Address | None], Wire] = {}
        self._opening: dict[tuple[Hashable, Address | None], asyncio.Task[Wire]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def get(self, partition: int, kind: Hashable, cls: type[W]) -> W:
        """The wire that users of this `kind` share to the partition's node. It makes one try."""
        if partition in self._in_doubt:
            if self._looking is None or self._looking.done():
                self._looking = self._spawn(self._look())
            await _shared(self._looking)
        address = self._addresses[partition]
        if self.is_cluster and address is None:
            raise redis.ConnectionError(f"No node of the Cluster has the slot of partition {partition}.")
        wire = self._wires.get((kind, address))
        if wire is None or wire.retired:
            if (kind, address) not in self._opening:
                self._opening[kind, address] = self._spawn(self._open(kind, address, cls))
            wire = await _shared(self._opening[kind, address])
        return cast(W, wire)

    def note_failure(self, partition: int, wire: Wire | None, problem: BaseException) -> None:
        """The partition is looked for afresh. Unless only its slot is at fault, the wire is replaced too."""
        self._in_doubt.add(partition)
        if wire is None or isinstance(problem, _ABOUT_ONE_SLOT):
            return
        # A refusal of one subscription must not cost the others theirs.
        if not (isinstance(wire, Subscriber) and isinstance(problem, redis.ResponseError)):
            wire.retire()

    async def _look(self) -> None:
        await asyncio.sleep(self._looked_at + _LOOK_EVERY - time.monotonic())
        try:
            if self.is_cluster:
                settings = self._settings
                self._addresses = await asyncio.to_thread(
                    find_primaries, settings.url, self._keys, self._patience, settings.credentials
                )
        finally:
            self._looked_at = time.monotonic()
        self._in_doubt.clear()
        for kind, address in list(self._wires):
            if address not in self._addresses:
                self._wires.pop((kind, address)).retire()

    async def _open(self, kind: Hashable, address: Address | None, cls: type[Wire]) -> Wire:
        try:
            wire = await cls.open(self._settings, self._keys[0], self._patience, address)
        finally:
            del self._opening[kind, address]
        wire.gathers = True
        self._wires[kind, address] = wire
        self._spawn(_close_at_end(wire))
        return wire

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.Task(work, name="rdurable connection", context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # all who waited for it may have given up

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def close(self) -> None:
        self.stop()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._opening.clear()
        while self._wires:
            await self._wires.popitem()[1].close()


async def _shared(task: asyncio.Task[Any]) -> Any:
    """Give the outcome of a task that others await too, and that goes on if this caller is cancelled."""
    await asyncio.wait([task])
    if task.cancelled():
        raise redis.ConnectionError("the connection was closed")
    return task.result()


async def _close_at_end(wire: Wire) -> None:
    try:
        await asyncio.wait([wire.broken])
    finally:
        await wire.close()
