"""Gets one batch to Redis and its reply back, through reconnects and failovers."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable
from typing import Any

import redis
from pydantic_core import from_json, to_json

from ..model import errors
from ..model.settings import Settings
from .connect import connect
from .refusals import (
    FAULTS,
    ReplicasBehindError,
    UnlearnedPartitionsError,
    explain,
    is_hopeless,
    raise_if_final,
    refuses_writes,
    unavailable,
)
from .script import Script, Sender, script, vouched
from .shared_wires import SharedWires
from .trouble import Trouble
from .wire import Wire

log = logging.getLogger("rdurable.store")

_LATE = 0.2  # seconds; an idle Redis ends a blocking command up to 100 ms after its timeout
_LARGE = 64 * 1024  # bytes; a larger batch can sit in the network's buffers, where its progress is unseen


def patience(settings: Settings) -> float:
    """Seconds of silence after which a connection is replaced; a request has time for three."""
    return settings.request_timeout / 3000


def shared_wires(settings: Settings) -> SharedWires | None:
    """None for a single partition, whose links and inbox each have a connection of their own."""
    return SharedWires(settings, patience(settings)) if settings.partition_count > 1 else None


def pause(failures: int) -> float:
    """Seconds to wait before another try. The first is at once, as idle connections get closed."""
    return random.uniform(0.5, 1) * min(0.5, 0.01 * 2 ** min(failures, 10)) if failures else 0


def unwrap(result: list[Any]) -> Any:
    """Give an operation's value, or raise the error that Lua refused it with."""
    if len(result) == 1:
        return result[0]
    raise getattr(errors, result[0])(result[1])


class Link:
    """Has one batch in flight. Resending is safe, since Redis keeps the last reply.

    With `wires` it shares a connection with the links of its kind, and otherwise it has its own.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        admits: bool,
        writes: bool,
        worker: str | None = None,
        partition: int = 0,
        wires: SharedWires | None = None,
    ) -> None:
        self._partition, self._wires = partition, wires
        self.pace = wires.pace if wires else None
        self._settings = settings
        self._admits = admits
        self._replicas = settings.wait_for_replicas if writes else 0
        self._sender = Sender(settings, writes, worker, partition=partition, admits=admits)
        self._writes = writes
        self._wire: Wire | None = None
        self._silence = 0.0  # seconds of it that end the present try
        self.sent_at = 0.0
        self.problem: BaseException | None = None  # why the last try failed
        self.is_failing = False
        self.trouble = Trouble("failing to send a batch")

    async def send(self, ops: list[bytes], deadline: float | None) -> list[Any]:
        """Try until `deadline` on the monotonic clock, or for ever. Gives the script's decoded reply.

        A try is never cut short while its bytes are moving.
        """
        frame = self._sender.frame(ops)
        failures, silence = 0, patience(self._settings)
        while True:
            self._silence = min(silence, deadline - time.monotonic()) if deadline else silence
            try:
                reply = await self._try(frame, failures > 0)
            except FAULTS as problem:
                raise_if_final(problem, self._settings)
                if str(problem).startswith("RDVOUCH"):
                    await ask_first_partition(self._settings, self._writes, deadline, self._wires)
                    frame = vouched(frame)
                    continue
                timed_out = isinstance(problem, TimeoutError)
                # A try that the deadline cut short says less than the one before it.
                if not (failures and timed_out and self._silence < silence):
                    self.problem = problem
                if self._wires:
                    self._wires.note_failure(self._partition, self._wire, problem)
                await self.close()
                wait = pause(failures)
                if deadline and (
                    is_hopeless(problem, self._settings) or time.monotonic() + wait + 0.01 >= deadline
                ):
                    raise unavailable(self._settings, self.problem) from None
                failures, self.is_failing = failures + 1, True
                self.trouble.note(f"{len(frame[-1]):,} bytes: {explain(problem)}")
                if timed_out and len(frame[-1]) > _LARGE:
                    silence += patience(self._settings)
                if not deadline and failures % 100 == 2:
                    log.warning("%s Trying again.", unavailable(self._settings, problem))
                await asyncio.sleep(wait)
            else:
                self.is_failing = False
                if failures:
                    self.trouble.clear()
                if failures > 1 and not deadline:
                    log.warning("Redis is back")
                return reply

    async def _try(self, frame: tuple[Any, ...], resent: bool) -> list[Any]:
        if self._wire is None or (self._wires and self._wire.retired):
            self._wire = None
            async with asyncio.timeout(self._silence):
                if self._wires:
                    self._wire = await self._wires.get(self._partition, (self._admits, self._writes), Wire)
                else:
                    self._wire = await Wire.open(self._settings, frame[1], patience(self._settings))
        try:
            reply = await self._run(script(self._admits), frame)
        except redis.exceptions.OutOfMemoryError:
            # An earlier try may have been the one that filled it. An empty batch finds its reply.
            reply = await self._run(script(False), (*frame[:-1], b"[]")) if resent else [False, []]
            if not reply[1]:
                raise errors.StoreFullError(
                    "Redis is out of memory and takes no new work. Runs in flight go on. Raise maxmemory, "
                    "delete ended runs or shorten their retention, then send this again."
                ) from None
        except redis.ResponseError as problem:
            # Not the first choice, as a primary that has become a replica would answer it with stale data.
            if self._writes or not refuses_writes(problem):
                raise
            reply = await self._run(script(False, True), frame)
        if self._replicas:
            limit = max(1, int(self._silence * 800))
            # WAIT holds up its connection, so one serves all the batches ahead of it.
            copies = await self._wire.join(2, self._silence + _LATE, "WAIT", self._replicas, limit)
            if copies < self._replicas:
                raise ReplicasBehindError(
                    f"{copies} of {self._replicas} replicas have the write (wait_for_replicas)"
                )
        return reply

    async def _run(self, code: Script, frame: tuple[Any, ...]) -> list[Any]:
        self.sent_at = time.monotonic()
        try:
            text = await self._command("EVALSHA", code.sha, *frame)
        except redis.exceptions.NoScriptError:
            assert self._wire
            await self._wire.join(3, self._silence, "SCRIPT", "LOAD", code.source)
            text = await self._command("EVALSHA", code.sha, *frame)
        reply: list[Any] = from_json(text)
        return reply

    def _command(self, *args: Any) -> Awaitable[Any]:
        assert self._wire
        reply = self._wire.command(self._silence, *args)
        return self.pace.count(reply) if self.pace else reply

    async def close(self) -> None:
        wire, self._wire = self._wire, None
        if wire and not self._wires:
            await wire.close()


async def ask_first_partition(
    settings: Settings, writes: bool, deadline: float | None, wires: SharedWires | None = None
) -> None:
    """Raise unless the namespace has the partitions that `settings` say. A write fixes a new one's."""
    link = Link(settings, admits=False, writes=writes, wires=wires)
    try:
        await link.send([], deadline)
    finally:
        await link.close()


async def with_stored_partitions(settings: Settings) -> Settings:
    """The settings with `partitions` filled in, for a worker."""
    if settings.partitions:
        return settings
    try:
        await ask_first_partition(settings, True, time.monotonic() + settings.request_timeout / 1000)
    except UnlearnedPartitionsError as error:
        return settings.with_partitions(error.stored)
    return settings.with_partitions(1)


class BlockingLink:
    """One try of one operation from a thread, for operations that are safe to repeat."""

    def __init__(self, settings: Settings, timeout: float, worker: str, partition: int = 0) -> None:
        self._settings = settings
        self._timeout = timeout
        self._sender = Sender(settings, False, worker, partition=partition)
        self._connection: Any = None

    def call(self, *op: Any) -> tuple[Any, Any]:
        """Give the delay until the next timer, and the operation's value."""
        try:
            if self._connection is None:
                self._connection = connect(
                    self._settings.url, self._sender.meta, self._timeout, self._settings.credentials
                )
                self._connection.send_command("SCRIPT", "LOAD", script(False).source)
                self._connection.read_response()
            self._connection.send_command("EVALSHA", script(False).sha, *self._sender.frame([to_json(op)]))
            delay, (result,), *_ = from_json(self._connection.read_response())
        except FAULTS as problem:
            self.close()
            raise unavailable(self._settings, problem) from None
        return delay, unwrap(result)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.disconnect()
