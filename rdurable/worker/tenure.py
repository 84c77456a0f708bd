"""A worker under one lease: its connections, the runs that it owns, and whose turn it is to execute."""

import asyncio
import contextvars
import logging
import os
import secrets
import socket
import time
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..model.errors import RDurableError, StoreFormatError, StoreUnavailableError
from ..store.inbox import Inbox
from ..store.lane import Lane
from ..store.link import Link
from ..store.refusals import unavailable
from ..store.trouble import Trouble
from .fetcher import Fetcher
from .ingest import ingest
from .lease import Lease
from .owned import OwnedRun
from .schedules import plan
from .ticker import Ticker
from .warm import WarmRuns

if TYPE_CHECKING:
    from .worker import Worker

log = logging.getLogger("rdurable.worker")

_WRITE_BEHIND = 0.05  # seconds; a quicker step costs one write instead of two
_TURN = 32  # runs; the commits of each turn keep Redis busy during the next
_ACKNOWLEDGE_EVERY = 512 * 1024  # bytes of messages; lua/lib/workers.lua lets 4 MiB go unread
_UNWIND = 2  # seconds
_OFFER_EVERY = 60  # seconds; lua/lib/registry.lua takes five minutes of silence for a rollback


class Tenure:
    """Ends when the worker stops or is reaped. A reaped worker starts another, under a new id."""

    def __init__(self, worker: "Worker", task: asyncio.Task[Any]) -> None:
        settings = self.settings = worker._settings
        self.worker = worker
        self.id = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
        self.loop = asyncio.get_running_loop()
        self.task = task
        self.unwinding: set[asyncio.Task[None]] = set()  # attempts that were stopped and have yet to end
        self.context = contextvars.copy_context()  # steps see the context variables that the lifespan set
        self.workflows = worker._workflows
        self.threads, self.step_places = worker._threads, worker._step_places
        self.keeps_warm = bool(settings.keep_warm and settings.max_warm_runs)
        self.runs: dict[str, OwnedRun] = {}
        self.warm = WarmRuns(settings)
        self.draining = False
        self.lost: asyncio.Future[RDurableError | None] = self.loop.create_future()
        self._ticker = Ticker(worker._interval, self.on_error)
        self._link = Link(settings, admits=False, writes=True, worker=self.id)
        self.lane = Lane(self._link, None, self._ticker.notice)
        self._reader_link = Link(settings, admits=False, writes=False, worker=self.id)
        self._reader = Lane(self._reader_link, None)
        self._fetcher = Fetcher(self, self._reader)
        self._errors = Trouble("getting errors")
        self._ingest = Trouble("failing to drain the ingest stream")
        self._inbox = Inbox(settings, [f"inbox:{self.id}", "clock"], self._on_message, self._reconcile)
        self.lease = Lease(
            settings, self.id, self._ticker.notice, self._inbox.reconnect, self._lose, self._trouble
        )
        self._received = 0
        self._acknowledged = 0  # bytes of messages
        self._woken: deque[OwnedRun] = deque()
        self._stalled: deque[OwnedRun] = deque()  # woken while every place was taken
        self._dropped: list[OwnedRun] = []
        self._executing: set[OwnedRun] = set()
        self._turn: asyncio.Handle | None = None
        self.later: set[OwnedRun] = set()  # those with something to write behind
        self._later_timer: asyncio.TimerHandle | None = None
        self._asked: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._emptied = asyncio.Event()

    @property
    def joined(self) -> bool:
        """Whether Redis may be giving it runs. The first can arrive ahead of the reply to `join`."""
        return bool(self.lease.valid_until or self.runs) and not self.lost.done()

    async def begin(self) -> None:
        await self._inbox.listening()
        began = time.monotonic()
        try:
            async with asyncio.timeout(self.settings.request_timeout / 1000):
                await self.join()
        except TimeoutError:
            raise unavailable(self.settings, self._link.problem) from None
        self.lease.start(began)
        self._ticker.start(self.lane)
        self.spawn(self._keep_offering())
        self.spawn(ingest(self.settings, self._ingest))

    async def join(self) -> None:
        worker = self.worker
        info = {
            "concurrency": worker._concurrency,
            "lease": self.settings.lease,
            "serves": list(self.workflows),
        }
        await self.lane.call("join", self.id, info, worker._definitions())

    async def _keep_offering(self) -> None:
        while True:
            await asyncio.sleep(_OFFER_EVERY)
            await self.lane.call("offer", self.worker._definitions())

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run upkeep in the background for as long as the tenure lasts."""
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap_task)

    def _reap_task(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self.on_error(error)

    def on_error(self, error: BaseException, run: OwnedRun | None = None) -> None:
        if isinstance(error, StoreFormatError):
            self._lose(error)
        elif not self.lost.done() and not isinstance(error, StoreUnavailableError):
            log.error("worker %s: %s", self.id, error, exc_info=error)
            self._errors.note(str(error)[:500])
            if run:
                self.loop.call_later(1, run.hand_back)

    def _trouble(self) -> str | None:
        """What `doctor` should say of this worker. The lease's thread asks, and has its own connection."""
        troubles = (
            self._link.trouble,
            self._reader_link.trouble,
            self._inbox.trouble,
            self._ingest,
            self._errors,
        )
        return " It also ".join(filter(None, (trouble.report() for trouble in troubles))) or None

    def _lose(self, error: RDurableError | None = None) -> None:
        if not self.lost.done():
            self.lost.set_result(error)

    # Messages

    def _on_message(self, message: Any) -> None:
        if not isinstance(message, list):
            return self._ticker.notice(time.monotonic() + message / 1000)
        number, items = message
        if number != self._received + 1:
            self._reconcile()
        self._received = number
        if (unacknowledged := self._inbox.bytes_read - self._acknowledged) >= _ACKNOWLEDGE_EVERY:
            self.spawn(self._acknowledge(unacknowledged))
            self._acknowledged += unacknowledged
        for item in items:
            kind = item[0]
            if kind == "schedule":
                self.spawn(plan(self.lane, *item[1:]))
                continue
            id, token = (item[1]["id"], item[1]["token"]) if kind == "snapshot" else item[1:3]
            run = self.runs.get(id)
            if kind == "drop":
                if run and run.token == token:
                    self._drop(run)
                continue
            if kind == "snapshot":
                self._asked.discard(id)
            if not run or run.token != token:
                if kind != "snapshot":
                    self.ask_for_snapshot(id, token)
                    continue
                if run:
                    self._drop(run)
                run = self.runs[id] = OwnedRun(self, item[1])
            self._fetcher.deliver(run, item)
        if len(self._woken) > 1:
            self.take_turns_soon()  # the lane goes first, so that Redis has a batch to work on meanwhile
        elif not self._turn:
            self._take_turns()

    async def _acknowledge(self, count: int) -> None:
        await self.lane.call("acknowledge", self.id, count)

    def ask_for_snapshot(self, id: str, token: str) -> None:
        if id not in self._asked:
            self._asked.add(id)
            self.spawn(self._ask_for_snapshot(id, token))

    async def _ask_for_snapshot(self, id: str, token: str) -> None:
        if not await self.lane.call("snapshot", id, token):
            self._asked.discard(id)

    def _reconcile(self) -> None:
        """Messages may have been lost. A commit tests each claim, and Redis lists any that were missed."""
        self._asked.clear()
        for run in self.runs.values():
            run.commit_soon()
        self.spawn(self._list_owned())
        self._ticker.notice(0)

    async def _list_owned(self) -> None:
        await self.lane.call("acknowledge", self.id, False)
        cursor = "0"
        while (cursor := await self.lane.call("owned", self.id, cursor)) != "0":
            pass

    # Turns

    def wake(self, run: OwnedRun) -> None:
        run.undriven = True
        self.warm.discard(run)
        self._woken.append(run)

    def _drop(self, run: OwnedRun) -> None:
        del self.runs[run.id]
        self._asked.discard(run.id)
        self._dropped.append(run)

    def note_activity(self, run: OwnedRun) -> None:
        """A run takes one of the worker's places until it waits for something other than its steps."""
        if run.attempts or run.expecting:
            self._executing.add(run)
        elif run in self._executing:
            self._executing.remove(run)
            if self._stalled:
                self.take_turns_soon()

    def take_turns_soon(self) -> None:
        if not self._turn:
            self._turn = self.loop.call_soon(self._take_turns)

    def _take_turns(self) -> None:
        self._turn = None
        while self._dropped:
            run = self._dropped.pop()
            run.close()
            self.warm.discard(run)
            self.later.discard(run)
            self._executing.discard(run)
        places = self.worker._concurrency
        while self._stalled and len(self._executing) < places:
            self._drive(self._stalled.popleft())
        for _ in range(min(len(self._woken), _TURN)):
            run = self._woken.popleft()
            if len(self._executing) < places or run in self._executing or self.draining:
                self._drive(run)
            else:
                self._stalled.append(run)
        if self._woken:
            self.take_turns_soon()
        elif not self.runs:
            self._emptied.set()

    def _drive(self, run: OwnedRun) -> None:
        if run.undriven:
            try:
                run.drive()
            except Exception as error:
                self.on_error(error, run)
            self.note_activity(run)

    def commit_later(self, run: OwnedRun) -> None:
        self.later.add(run)
        if not self._later_timer:
            self._later_timer = self.loop.call_later(_WRITE_BEHIND, self._commit_now)

    def _commit_now(self) -> None:
        self._later_timer = None
        while self.later:
            self.later.pop().commit_soon()

    # Ending

    async def drain(self, timeout: float) -> None:
        """Take no more runs, give attempts `timeout` seconds to finish, and hand every run back."""
        self.draining = True
        retired = self.lane.call("retire", self.id)
        try:
            for run in self.runs.values():
                run.stop_attempts(lambda attempt: not attempt.began)
            await self._hand_back(timeout)
            for run in self.runs.values():
                run.stop_attempts(lambda attempt: True)
            await self._let_unwind()
            with suppress(TimeoutError, RDurableError):
                async with asyncio.timeout(self.settings.request_timeout / 1000):
                    await retired
                    await self._hand_back(None)
                    await self.lane.call("leave", self.id)
        finally:
            retired.cancel()

    async def _let_unwind(self) -> None:
        """A cancelled step may need the lifespan's resources to clean up."""
        if self.unwinding:
            await asyncio.wait(self.unwinding, timeout=_UNWIND)
            self.unwinding.clear()

    async def _hand_back(self, timeout: float | None) -> None:
        self._emptied.clear()
        for run in self.runs.values():
            run.commit_soon()
        if self.runs:
            emptied: asyncio.Future[Any] = self.loop.create_task(self._emptied.wait())
            try:
                await asyncio.wait([emptied, self.lost], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            finally:
                emptied.cancel()

    async def close(self) -> None:
        self._lose()
        self._ticker.close()
        await self._inbox.close()
        for run in list(self.runs.values()):
            self._drop(run)
        self._woken.clear()
        self.take_turns_soon()
        await asyncio.sleep(0)  # they are closed in their turn
        for timer in (self._later_timer, *self._tasks):
            if timer:
                timer.cancel()
        self.warm.close()
        await self._let_unwind()
        await self.lane.close()
        await self._reader.close()
        await self.lease.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)  # some have connections to close
