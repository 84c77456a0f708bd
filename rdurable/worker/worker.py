"""`Worker`: starts, and stops when it is told to."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, Self

from ..model.durations import Duration, to_ms
from ..model.options import check_count
from ..model.settings import Settings
from ..runtime.definitions import Workflow
from ..runtime.importable import refuse_while_loading_main
from ..store import health
from ..store.link import with_stored_partitions
from . import exits, forks
from .collector import imports_frozen
from .floor import Floor
from .hooks import Hooks
from .owned import OwnedRun
from .processes import Processes
from .session import Session
from .sessions import Sessions
from .setup import RUNNING, Setup
from .threads import Threads

Lifespan = Callable[[], AbstractAsyncContextManager[Any]]


class Worker:
    """Executes runs: in the background under `async with`, or until stopped under `await run()`."""

    def __init__(
        self,
        settings: Settings,
        workflows: Iterable[Workflow[Any, Any]],
        lifespan: Lifespan | None,
        hooks: Hooks,
        *,
        concurrency: int,
        threads: int | None,
        queues: Iterable[str] | None,
        interval: Duration,
        drain_timeout: Duration,
        process_pool: int | None,
    ) -> None:
        check_count(concurrency, "concurrency", 1)
        thread_count = min(concurrency, 64) if threads is None else check_count(threads, "threads", 1)
        seconds = to_ms(interval, "interval") / 1000
        if not 0 < seconds <= 60:
            raise ValueError('interval must be over 0 and at most "1m".')
        # `setup` and `sessions` are for rdurable's own packages, and are not public.
        self.setup = Setup(settings, hooks, concurrency, thread_count, seconds)
        self.sessions: dict[int, Session] = {}  # by partition
        self._lifespan = lifespan
        cores = os.cpu_count() or 1
        self._process_count = cores if process_pool is None else check_count(process_pool, "process_pool", 1)
        self._drain_timeout = to_ms(drain_timeout, "drain_timeout") / 1000
        workflows = list(workflows)
        known = {workflow.queue for workflow in workflows}
        wanted = known if queues is None else {queues} if isinstance(queues, str) else set(queues)
        if unknown := wanted - known:
            raise ValueError(
                f"no workflow here is on queue {min(unknown)!r}. Its queues are: {', '.join(sorted(known))}."
            )
        for workflow in workflows:
            if workflow.queue in wanted:
                self.setup.add(workflow)
        self._task: asyncio.Task[None] | None = None
        self._stopping = asyncio.Event()

    @property
    def session(self) -> Session | None:
        """That of the first partition."""
        return self.sessions.get(0)

    def owned_runs(self) -> list[OwnedRun]:
        return [run for session in self.sessions.values() for run in session.runs.values()]

    async def __aenter__(self) -> Self:
        refuse_while_loading_main()
        if self._task:
            raise RuntimeError("this worker is already running. Make another with engine.worker().")
        started = asyncio.get_running_loop().create_future()
        task = self._task = asyncio.Task(self._serve(started), name="rdurable worker")  # never eager
        try:
            await asyncio.wait([started, task], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            if any(session.joined for session in self.sessions.values()):  # so steps may be running already
                await self.__aexit__()
            else:
                task.cancel()
                await asyncio.wait([task])
                self._task, self._stopping = None, asyncio.Event()
            raise
        if task.done():
            await self.__aexit__()
        return self

    async def __aexit__(self, *_: object) -> None:
        if task := self._task:
            self.stop()
            try:
                await task
            finally:
                self._task, self._stopping = None, asyncio.Event()

    async def run(self) -> None:
        """Work until `stop`, cancellation or SIGTERM, and then drain."""
        loop = asyncio.get_running_loop()
        takes_signal = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        )
        if takes_signal:
            loop.add_signal_handler(signal.SIGTERM, self.stop)
        try:
            with imports_frozen():
                async with self:
                    await self.stopped()
        finally:
            if takes_signal:
                loop.remove_signal_handler(signal.SIGTERM)

    async def stopped(self) -> None:
        """Return once the worker is not running."""
        if self._task:
            await asyncio.wait([self._task])

    def stop(self) -> None:
        """Begin to drain: take no more runs, let steps finish for `drain_timeout`, and hand all runs back."""
        self._stopping.set()

    async def _serve(self, started: asyncio.Future[None]) -> None:
        async with AsyncExitStack() as stack:
            stack.enter_context(forks.kept_apart())
            stack.enter_context(exits.contained(asyncio.get_running_loop()))
            if self._lifespan:
                self.setup.deps = await stack.enter_async_context(self._lifespan())
            for warning in await health.restore_warnings(self.setup.settings):  # before anything is written
                logging.getLogger("rdurable.health").warning("%s", warning)
            self.setup.settings = await with_stored_partitions(self.setup.settings)
            if self.setup.settings.archive:
                from .archiver import archiving

                await stack.enter_async_context(archiving(self.setup.settings, self.setup.interval))
            threads = Threads(self.setup.thread_count)
            stack.callback(threads.close)
            processes = self.setup.processes = Processes(self._process_count)
            stack.push_async_callback(processes.close)
            assert self._task
            floor = Floor(self.setup, threads, self._task)
            stack.push_async_callback(floor.close)
            RUNNING.add(self.setup)
            stack.callback(RUNNING.discard, self.setup)
            await Sessions(floor, self.sessions, self._drain_timeout).hold(started, self._stopping)
