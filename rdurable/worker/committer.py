"""Sends what an owned run has to write, a bounded commit at a time."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from ..model.errors import RDurableError
from ..payloads.layer import Payloads, Upload
from ..payloads.outgoing import seal_command
from ..protocol import commands, commit
from ..protocol.commands import Command
from ..protocol.commit import Standing
from ..protocol.records import Entry
from ..store.worker import WorkerStore

_MOST_COMMANDS = 100
_MOST_BYTES = 32 * 1024
_WRITE_BEHIND = 0.05  # seconds; a quicker step costs one write instead of two


class Committing(Protocol):
    """What a committer asks of its run, at the moment when a commit is sent."""

    id: str
    claim: str
    arrived: int
    proof: Entry | None  # it goes with one commit

    @property
    def seen(self) -> int | None: ...

    def take_log_lines(self) -> commands.Log | None: ...

    def take_unreported_attempts(self) -> list[commands.RecordAttempt]: ...

    def standing(self) -> Standing: ...

    def on_error(self, error: Exception) -> None: ...


class Outlet(Protocol):
    """What a committer needs of its session."""

    store: WorkerStore
    payloads: Payloads

    @property
    def spawn(self) -> Callable[[Coroutine[Any, Any, None]], None]: ...


class Committer:
    """Sits in the batcher's queue as an operation, and is built as late as can be, to carry the most."""

    __slots__ = (
        "_answered", "_outbox", "_outlet", "_queued", "_run", "_sendable", "_sent", "_uploading", "_waiters",
        "newest", "on_confirmed",
    )  # fmt: skip

    deadline: float | None = None

    def __init__(self, run: Committing, outlet: Outlet, commits: int) -> None:
        self._run: Committing | None = run
        self._outlet = outlet
        self._sent = self._answered = commits  # counts of this claim's commits
        self._outbox: deque[bytes] | None = None  # an empty deque takes 600 bytes
        self._queued = False
        self._uploading = 0  # blobs that the outbox refers to, which hold back the commands from there on
        self._sendable = 0  # while there are any: how many commands are before them
        # Each waits for the commit with its count, which is None until that commit is built.
        self._waiters: list[tuple[int | None, asyncio.Future[None]]] | None = None
        self.newest: Command | None = None  # the last command added, until it is sent
        self.on_confirmed: Callable[[int], None] | None = None  # hears the time of a result that went ahead

    def add(self, command: Command) -> None:
        if self._outbox is None:
            self._outbox = deque()
        if not self._uploading:
            self._sendable = len(self._outbox)
        self._outbox.append(self._encode(command))
        self.newest = command

    def go_ahead(self, number: int, seen_before: int, ended: int | None) -> None:
        """The code has been given the result that is the newest command."""
        assert self._outbox
        self._outbox[-1] = commands.encode(commands.GoAhead(number, seen_before, ended, self._outbox[-1]))

    def _encode(self, command: Command) -> bytes:
        if self._outlet.payloads.seals:
            uploads: list[Upload] = []
            command = seal_command(self._outlet.payloads, command, uploads)
            for upload in uploads:
                self._uploading += 1
                self._outlet.spawn(self._upload(upload))
        return commands.encode(command)

    async def _upload(self, upload: Upload) -> None:
        await self._outlet.payloads.upload(upload)
        self._uploading -= 1
        self.commit_soon()

    def commit_soon(self) -> None:
        if not self._queued:
            self._queued = True
            self._outlet.store.commit_soon(self)

    def committed(self) -> asyncio.Future[None]:
        """Done once Redis has every command so far. It is never done if the claim ends first."""
        future = asyncio.get_running_loop().create_future()
        self._waiters = [*(self._waiters or ()), (None, future)]
        self.commit_soon()
        return future

    def close(self) -> None:
        self._run = self._outbox = self.newest = None

    def build(self) -> bytes | None:
        self._queued = False
        if (run := self._run) is None or (self._uploading and not self._sendable):
            return None
        self._sent += 1
        texts = [self._encode(lines)] if (lines := run.take_log_lines()) else []
        size = 0
        while self._outbox and len(texts) < _MOST_COMMANDS and size < _MOST_BYTES:
            if self._uploading:
                if not self._sendable:
                    break
                self._sendable -= 1
            texts.append(self._outbox.popleft())
            size += len(texts[-1])
        standing: Standing
        if self._outbox:
            standing, seen = "busy", None  # `seen` goes with the last of the commands that it covers
            self.commit_soon()
        else:
            self._outbox = self.newest = None
            standing, seen = run.standing(), run.seen
            for attempt in run.take_unreported_attempts():
                texts.append(commands.encode(attempt))
            if self._waiters:
                self._waiters = [(count or self._sent, future) for count, future in self._waiters]
        proof, run.proof = run.proof, None
        return commit.encode(run.id, run.claim, self._sent, run.arrived, proof, seen, standing, texts)

    def done(self, value: Any, error: RDurableError | None) -> None:
        self._answered += 1
        if (on_confirmed := self.on_confirmed) and type(value) is int:
            self.on_confirmed = None
            on_confirmed(value)
        elif value is False:  # the claim has ended, and this would keep the run in memory
            self.on_confirmed = None
        if error and self._run:
            self._run.on_error(error)
        elif value and self._waiters:
            for count, future in self._waiters:
                if count is not None and count <= self._answered and not future.done():
                    future.set_result(None)
            self._waiters = [(count, future) for count, future in self._waiters if not future.done()]


class WriteBehind:
    """Commits a moment later what need not go at once, unless something more urgent has taken it along."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._committers: set[Committer] = set()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, committer: Committer) -> None:
        self._committers.add(committer)
        if not self._timer:
            self._timer = self._loop.call_later(_WRITE_BEHIND, self._commit)

    def discard(self, committer: Committer) -> None:
        self._committers.discard(committer)

    def _commit(self) -> None:
        self._timer = None
        while self._committers:
            self._committers.pop().commit_soon()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
