"""`Worker`: starts, keeps going through lost leases, and drains."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from hashlib import blake2b
from typing import Any, Self

from pydantic_core import to_json

from ..model.durations import Duration, to_ms
from ..model.errors import StoreUnavailableError
from ..model.options import check_count
from ..model.settings import Settings
from ..runtime.definitions import Workflow, stored_expiry
from ..runtime.steps import Step
from ..runtime.updates import PREFIX, validator_for
from ..store import health
from . import exits, forks, observers
from .attempts import Threads
from .tenure import Tenure

log = logging.getLogger("rdurable.worker")

Lifespan = Callable[[], AbstractAsyncContextManager[Any]]


class Worker:
    """Executes runs: in the background under `async with`, or until stopped under `await run()`."""

    def __init__(
        self,
        settings: Settings,
        workflows: Iterable[Workflow[Any, Any]],
        lifespan: Lifespan | None,
        *,
        concurrency: int,
        threads: int | None,
        queues: Iterable[str] | None,
        interval: Duration,
        drain_timeout: Duration,
    ) -> None:
        self._settings = settings
        self._lifespan = lifespan
        self._concurrency = check_count(concurrency, "concurrency", 1)
        self._thread_count = min(concurrency, 64) if threads is None else check_count(threads, "threads", 1)
        self._interval = to_ms(interval, "interval") / 1000
        if not 0 < self._interval <= 60:
            raise ValueError('interval must be over 0 and at most "1m".')
        self._drain_timeout = to_ms(drain_timeout, "drain_timeout") / 1000
        self._workflows: dict[tuple[str, int], Workflow[Any, Any]] = {}
        workflows = list(workflows)
        known = {workflow.queue for workflow in workflows}
        wanted = known if queues is None else {queues} if isinstance(queues, str) else set(queues)
        if unknown := wanted - known:
            raise ValueError(
                f"no workflow here is on queue {min(unknown)!r}. Its queues are: {', '.join(sorted(known))}."
            )
        for workflow in workflows:
            if workflow.queue in wanted:
                self._add(workflow)
        self._deps: Any = None
        # The testing kit serves the workflows that a run meets, and stands in for steps.
        self._on_workflow: Callable[[Workflow[Any, Any]], None] | None = None
        self._on_step: Callable[[str, Step], Step] | None = None
        self._tenure: Tenure | None = None
        self._task: asyncio.Task[None] | None = None
        self._stopping = asyncio.Event()
        self._threads: Threads
        self._step_places: asyncio.Semaphore

    def _add(self, workflow: Workflow[Any, Any]) -> None:
        for each in (workflow, validator_for(workflow)):
            self._workflows[each.name, each.version] = each

    def _definitions(self) -> dict[str, dict[str, Any]]:
        """What Redis is told of the highest version of each workflow."""
        definitions = {}
        for (name, _), workflow in sorted(self._workflows.items()):
            if not name.startswith(PREFIX):
                definition = {"retention": stored_expiry(self._settings.retention), **workflow._definition}
                definitions[name] = {
                    **definition,
                    "digest": blake2b(to_json(definition), digest_size=8).hexdigest(),
                }
        return definitions

    async def __aenter__(self) -> Self:
        if self._task:
            raise RuntimeError("this worker is already running. Make another with engine.worker().")
        started = asyncio.get_running_loop().create_future()
        task = self._task = asyncio.Task(self._serve(started), name="rdurable worker")  # never eager
        try:
            await asyncio.wait([started, task], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            if self._tenure and self._tenure.joined:  # so steps may be running already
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
            async with self:
                if self._task:
                    await asyncio.wait([self._task])
        finally:
            if takes_signal:
                loop.remove_signal_handler(signal.SIGTERM)

    def stop(self) -> None:
        """Begin to drain: take no more runs, let steps finish for `drain_timeout`, and hand all runs back."""
        self._stopping.set()

    async def _serve(self, started: asyncio.Future[None]) -> None:
        async with AsyncExitStack() as stack:
            stack.enter_context(forks.kept_apart())
            stack.enter_context(exits.contained(asyncio.get_running_loop()))
            if self._lifespan:
                self._deps = await stack.enter_async_context(self._lifespan())
            self._threads = Threads(self._thread_count)
            self._step_places = asyncio.Semaphore(self._concurrency)
            stack.callback(self._threads.close)
            observers.workers.add(self)
            stack.callback(observers.workers.discard, self)
            stopping = asyncio.create_task(self._stopping.wait())
            stack.callback(stopping.cancel)
            while not self._stopping.is_set():
                assert self._task
                tenure = self._tenure = Tenure(self, self._task)
                try:
                    await self._hold(tenure, started, stopping)
                except StoreUnavailableError:
                    if not started.done():
                        raise
                finally:
                    await tenure.close()

    async def _hold(self, tenure: Tenure, started: asyncio.Future[None], stopping: asyncio.Task[Any]) -> None:
        await tenure.begin()
        if not started.done():
            for warning in await health.warnings(self._settings):
                logging.getLogger("rdurable.health").warning("%s", warning)
            started.set_result(None)
        await asyncio.wait([stopping, tenure.lost], return_when=asyncio.FIRST_COMPLETED)
        if not tenure.lost.done():
            await tenure.drain(self._drain_timeout)
        elif error := tenure.lost.result():
            raise error
        else:
            log.warning(
                "worker %s was silent for a whole lease and its runs were taken over. Joining again.",
                tenure.id,
            )
