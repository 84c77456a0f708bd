"""A worker in one partition, under one lease: its connections, its upkeep and the runs that it owns."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from ..model.errors import RDurableError, StoreFormatError, StoreUnavailableError
from ..payloads.layer import Payloads
from ..protocol.messages import Backlog, Dropped, Message, PlanSchedule, RunMessage, SetAside, Snapshot
from ..store.trouble import Trouble
from ..store.worker import Listener, WorkerStore
from .committer import WriteBehind
from .fetcher import Fetcher
from .floor import Floor
from .ingest import ingest
from .lease import Lease
from .owned import OwnedRun
from .schedules import plan
from .services import Services
from .ticker import Ticker

log = logging.getLogger("rdurable.worker")

_UNWIND = 2  # seconds
_OFFER_EVERY = 60  # seconds; the first release takes five minutes of silence for a rollback


class Session:
    """Ends when the worker stops or is reaped. A reaped worker starts another, under a new id."""

    def __init__(self, floor: Floor, partition: int, number: int) -> None:
        """`number` counts the worker's sessions in this partition, from 1."""
        setup, settings = floor.setup, floor.setup.settings
        self.id = floor.name if number == 1 else f"{floor.name}+{number}"
        self.partition = partition
        self._floor = floor
        self.runs: dict[str, OwnedRun] = {}
        self._setup = setup
        self._loop = asyncio.get_running_loop()
        self.lost: asyncio.Future[RDurableError | None] = self._loop.create_future()
        self._ticker = Ticker(
            setup.interval, self._report, floor.began if settings.partition_count > 1 else None
        )
        listener = Listener(self._on_messages, self._reconcile, self._ticker.notice)
        self._store = WorkerStore(settings, partition, self.id, listener, floor.carrier)
        self._turns, self._room = floor.turns, floor.room
        self._room.add(self._store)
        self.services = Services(
            worker_id=self.id,
            setup=setup,
            store=self._store,
            payloads=Payloads(settings, self._on_blob_outage),
            lease=Lease(
                settings,
                partition,
                self.id,
                floor.pulse,
                floor.lease_thread,
                on_timer=self._ticker.notice,
                on_deaf=self._store.inbox.reconnect,
                on_lost=self._lose,
                on_unblocked=lambda: self._room.tell_again(self._store),
                trouble=self._trouble,
            ),
            turns=self._turns,
            warm=floor.warm,
            write_behind=WriteBehind(),
            threads=floor.threads,
            step_slots=floor.step_slots,
            room=self._room,
            loop=self._loop,
            task=floor.task,
            context=contextvars.copy_context(),
            ask_for_snapshot=self._ask_for_snapshot,
            report=self._report,
            spawn=self.spawn,
            keeps_warm=bool(settings.keep_warm and settings.max_warm_runs),
        )
        self._fetcher = Fetcher(self.services)
        self._errors = Trouble("getting errors")
        self._ingest_trouble = Trouble("failing to drain the ingest stream")
        self._blob_trouble = Trouble("failing to use the blob store")
        self._snapshots_asked_for: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._emptied = asyncio.Event()

    @property
    def joined(self) -> bool:
        """Whether Redis may be giving it runs. The first can arrive ahead of the reply to `join`."""
        return bool(self.services.lease.valid_until or self.runs) and not self.lost.done()

    @property
    def is_cut_off(self) -> bool:
        return self._store.is_cut_off or self._store.inbox.is_failing

    async def begin(self) -> None:
        settings = self._setup.settings
        await self._store.inbox.listening()
        began = time.monotonic()
        try:
            async with asyncio.timeout(settings.request_timeout / 1000):
                await self.join()
        except TimeoutError:
            raise self._store.why_unavailable() from None
        self._room.tell_again(self._store)
        self.services.lease.start(began)
        self._ticker.start(self._store)
        self.spawn(self._keep_offering())
        if self.partition == 0:
            self.spawn(ingest(settings, self.services.payloads, self._floor.carrier, self._ingest_trouble))

    async def join(self) -> None:
        setup = self._setup
        await self._store.join(setup.concurrency, list(setup.workflows), setup.definitions())

    async def _keep_offering(self) -> None:
        while True:
            await asyncio.sleep(_OFFER_EVERY)
            await self._store.offer(self._setup.definitions())

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run upkeep in the background for as long as the session lasts."""
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap_task)

    def _reap_task(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self._report(error)

    def _report(self, error: BaseException) -> bool:
        """Log an error. Gives False if the session is ending anyway."""
        if isinstance(error, StoreFormatError):
            self._lose(error)
        if self.lost.done() or isinstance(error, StoreUnavailableError):
            return False
        log.error("worker %s: %s", self.id, error, exc_info=error)
        self._errors.note(str(error)[:500])
        return True

    def _on_blob_outage(self, cause: str | None) -> None:
        if cause is None:
            self._blob_trouble.clear()
        elif self._blob_trouble.note(cause):
            log.warning("worker %s is waiting for the blob store %s", self.id, cause)

    def _trouble(self) -> str | None:
        """What `doctor` should say of this worker. The lease's thread asks, and has its own connection."""
        troubles = [*self._store.troubles, self._ingest_trouble, self._blob_trouble, self._errors]
        return " It also ".join(filter(None, (trouble.report() for trouble in troubles))) or None

    def _lose(self, error: RDurableError | None = None) -> None:
        if not self.lost.done():
            self.lost.set_result(error)

    # Messages

    def _on_messages(self, messages: list[Message]) -> None:
        has_work = False
        for message in messages:
            has_work = has_work or type(message) is not Backlog
            if type(message) is PlanSchedule:
                self.spawn(plan(self._store, message))
            elif type(message) is Backlog:
                self._room.on_backlog(self._store, message.priorities)
            elif type(message) is SetAside:
                log.warning("ingest entry %s is set aside: %s", *message)
            elif type(message) is not Dropped:
                self._deliver(message)
            elif (run := self.runs.get(message.run_id)) and run.claim == message.claim:
                self._drop(run)
        self._turns.take_now_or_soon()
        if has_work:
            self._room.on_work(self._store)

    def _deliver(self, message: RunMessage) -> None:
        run_id, claim = message.run_id, message.claim
        run = self.runs.get(run_id)
        if type(message) is Snapshot:
            if run and run.claim != claim:
                self._drop(run)
            if not run or run.claim != claim:
                run = self.runs[run_id] = OwnedRun(self.services, message.record)
                if run.queued_for:
                    self._room.expect(run, self._store)
            self._snapshots_asked_for.discard(run_id)
        elif not run or run.claim != claim:
            return self._ask_for_snapshot(run_id, claim)
        self._fetcher.deliver(run, message)

    def _ask_for_snapshot(self, run_id: str, claim: str) -> None:
        async def ask() -> None:
            if not await self._store.ask_for_snapshot(run_id, claim):
                self._snapshots_asked_for.discard(run_id)

        if run_id not in self._snapshots_asked_for:
            self._snapshots_asked_for.add(run_id)
            self.spawn(ask())

    def _reconcile(self) -> None:
        """Messages may have been lost. A commit tests each claim, and Redis lists any that were missed."""
        self._snapshots_asked_for.clear()
        for run in self.runs.values():
            run.commit_soon()
        self.spawn(self._store.ask_what_is_owned())
        self._ticker.notice(0)
        self._room.tell_again(self._store)

    def _drop(self, run: OwnedRun) -> None:
        del self.runs[run.id]
        self._snapshots_asked_for.discard(run.id)
        run.drop()

    def _on_quiet(self) -> None:
        if not self.runs:
            self._emptied.set()

    # Ending

    async def drain(self, timeout: float) -> None:
        """Take no more runs, give attempts `timeout` seconds to finish, and hand every run back."""
        self.services.draining = True
        self._turns.stall_no_more()
        self._floor.when_quiet.append(self._on_quiet)
        retired = self._store.retire()
        try:
            for run in self.runs.values():
                run.stop_attempts(lambda attempt: not attempt.began)
            await self._hand_back(timeout)
            for run in self.runs.values():
                run.stop_attempts(lambda attempt: True)
            await self._let_unwind()
            with suppress(TimeoutError, RDurableError):
                async with asyncio.timeout(self._setup.settings.request_timeout / 1000):
                    await retired
                    await self._hand_back(None)
                    await self._store.leave()
        finally:
            retired.cancel()

    async def _let_unwind(self) -> None:
        """A cancelled step may need the lifespan's resources to clean up."""
        if unwinding := self.services.unwinding:
            await asyncio.wait(unwinding, timeout=_UNWIND)
            unwinding.clear()

    async def _hand_back(self, timeout: float | None) -> None:
        self._emptied.clear()
        for run in self.runs.values():
            run.commit_soon()
        if self.runs:
            emptied: asyncio.Future[Any] = self._loop.create_task(self._emptied.wait())
            try:
                await asyncio.wait([emptied, self.lost], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            finally:
                emptied.cancel()

    async def close(self) -> None:
        self._lose()
        self._ticker.close()
        self._room.remove(self._store)
        await self._store.inbox.close()
        for run in list(self.runs.values()):
            self._drop(run)
        self._turns.take_soon()
        await asyncio.sleep(0)  # they are closed in their turn
        for task in self._tasks:
            task.cancel()
        self.services.write_behind.close()
        await self._let_unwind()
        await self._store.close()
        await self.services.lease.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)  # some have connections to close
