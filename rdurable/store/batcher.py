"""Group commit: what is submitted while one batch is in flight goes out as the next."""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import Callable
from itertools import zip_longest
from typing import Any, Protocol

from pydantic_core import to_json

from ..model.errors import RDurableError, StoreUnavailableError
from ..protocol.homes import Bundle
from .link import Link, unwrap

# These keep a script to a few milliseconds. A single larger operation still goes, alone or last.
MAX_OPS = 100
MAX_BYTES = 32 * 1024


class Operation(Protocol):
    deadline: float | None

    def build(self) -> bytes | None:
        """Give the operation as JSON at the moment it is sent, or None to send nothing."""

    def done(self, value: Any, error: RDurableError | None) -> None: ...


class _Call:
    __slots__ = ("deadline", "future", "text")

    def __init__(self, text: bytes, deadline: float | None) -> None:
        self.text = text
        self.deadline = deadline
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def build(self) -> bytes | None:
        return None if self.future.done() else self.text

    def done(self, value: Any, error: RDurableError | None) -> None:
        if self.future.done():
            return
        if error:
            self.future.set_exception(type(error)(*error.args))  # a batch's callers share no traceback
        else:
            self.future.set_result(value)


def _finish_after(arrivals: list[asyncio.Future[Any]], operation: Operation, value: Any) -> None:
    asyncio.gather(*arrivals).add_done_callback(lambda _: operation.done(value, None))


class Batcher:
    """Sends operations over one link, in order. With no `timeout` it waits out any outage.

    `on_bundle` is given the messages that a batch has for another partition. If it gives a future, the
    operations that posted them get their results only once that is done.
    """

    def __init__(
        self,
        link: Link,
        timeout: float | None,
        on_timer: Callable[[float], None] | None = None,
        *,
        on_bundle: Callable[[Bundle], asyncio.Future[Any] | None] | None = None,
    ) -> None:
        self._on_bundle = on_bundle
        self._link = link
        self._pace = link.pace
        self._timeout = timeout
        self._on_timer = on_timer
        self._queue: deque[Operation] = deque()
        self._moved_at = 0.0  # when Redis last answered, or the batcher began to work
        self._idle: asyncio.Future[None] | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def problem(self) -> BaseException | None:
        """Why the last try that failed did so."""
        return self._link.problem

    def call(self, *op: Any) -> asyncio.Future[Any]:
        """Give a future of the operation's value. Write False, not None, for an absent argument."""
        call = _Call(to_json(op), self._timeout and time.monotonic() + self._timeout)
        self.put(call)
        return call.future

    def put(self, operation: Operation) -> None:
        self._queue.append(operation)
        if self._task is None:
            self._task = asyncio.Task(self._run(), name="rdurable batcher", context=contextvars.Context())
        elif self._idle and not self._idle.done():
            self._idle.set_result(None)

    async def _run(self) -> None:
        batch: list[Operation] = []
        self._moved_at = time.monotonic()
        try:
            while True:
                if not self._queue:
                    self._idle = asyncio.get_running_loop().create_future()
                    await self._idle
                    self._moved_at = time.monotonic()
                if self._pace and len(self._queue) < MAX_OPS:
                    await self._pace.wait(self._queue)
                batch, texts, size = [], [], 0
                # An operation that queues itself again, with more to send, waits for the next batch.
                for _ in range(min(len(self._queue), MAX_OPS)):
                    if size >= MAX_BYTES:
                        break
                    operation = self._queue.popleft()
                    if text := operation.build():
                        batch.append(operation)
                        texts.append(text)
                        size += len(text)
                while batch:
                    again = await self._send(batch, texts)
                    if again:
                        batch, texts = [batch[i] for i in again], [texts[i] for i in again]
                    else:
                        batch, texts = [], []
        finally:
            self._task = None
            self._fail(
                [*batch, *self._queue], StoreUnavailableError("the engine was closed before Redis answered.")
            )
            self._queue.clear()
            await self._link.close()

    async def _send(self, batch: list[Operation], texts: list[bytes]) -> list[int]:
        """Gives the positions of the operations that Redis left for another batch, to keep this short."""
        try:
            # By the newest caller's deadline, so that none fails early.
            delay, results, *mail = await self._link.send(texts, self._deadline(batch[-1]))
        except RDurableError as error:
            self._fail(batch, error)
            if isinstance(error, StoreUnavailableError):
                now = time.monotonic() + 0.6
                while self._queue and (self._deadline(self._queue[0]) or now) < now:
                    self._queue.popleft().done(None, error)
            else:
                self._moved_at = time.monotonic()
            return []
        self._moved_at = time.monotonic()
        if delay is not False and self._on_timer:
            self._on_timer(self._link.sent_at + delay / 1000)
        arrivals = self._pass_on(mail[0]) if mail else None
        again = []
        for position, (operation, result) in enumerate(zip_longest(batch, results)):
            if not result:
                again.append(position)
                continue
            try:
                value = unwrap(result)
            except RDurableError as error:
                operation.done(None, error)
            else:
                if arrivals and position in arrivals:
                    _finish_after(arrivals[position], operation, value)
                else:
                    operation.done(value, None)
        return again

    def _pass_on(self, bundles: list[Any]) -> dict[int, list[asyncio.Future[Any]]]:
        """Gives what the operation at each position is to wait for."""
        arrivals: dict[int, list[asyncio.Future[Any]]] = {}
        for bundle in map(Bundle._make, bundles):
            if self._on_bundle and (arrival := self._on_bundle(bundle)):
                for position in bundle.positions:
                    arrivals.setdefault(position - 1, []).append(arrival)
        return arrivals

    def _deadline(self, operation: Operation) -> float | None:
        """A caller's clock does not run while the queue ahead of it is moving."""
        if operation.deadline is None or self._timeout is None:
            return None
        return max(operation.deadline, self._moved_at + self._timeout)

    @staticmethod
    def _fail(operations: list[Operation], error: RDurableError) -> None:
        for operation in operations:
            operation.done(None, error)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def close(self) -> None:
        self.stop()
        if self._task:
            await asyncio.wait([self._task])
