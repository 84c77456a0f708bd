"""The engine behind the `durable` fixture."""

import asyncio
import contextvars
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar
from unittest.mock import Mock

from ..client.blocking import blocking
from ..client.engine import BlockingEngine, Engine
from ..client.handles import EntityHandle
from ..model.durations import Duration, to_ms
from ..model.errors import ReplayMismatchError
from ..runtime.calls import Output
from ..runtime.definitions import Workflow, code_of
from ..runtime.entities import workflow_of
from ..runtime.steps import Step
from ..worker.hooks import Hook, PassHook, PassStart
from ..worker.middleware import Middleware
from . import histories
from .clock import Clock
from .mocks import Mocks

State = TypeVar("State")


def _registering(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    async def call(self: "Kit", workflow: Any, *args: Any, **options: Any) -> Any:
        if code := code_of(workflow):
            await self.register(code)
        return await method(self, workflow, *args, **options)

    return call


class _StandIns(Hook, PassHook):
    """Serves the workflows that a run meets, and runs mocks in place of steps."""

    def __init__(self, meet: Callable[[Workflow[Any, Any]], None], mocks: Mocks) -> None:
        self._meet, self._mocks = meet, mocks

    def follow(self, start: PassStart) -> PassHook:
        return self

    def advanced(self, output: Output) -> None:
        for workflow in output.workflows:
            self._meet(workflow)

    def choose_step(self, name: str, step: Step) -> Step:
        return self._mocks.stand_in(name, step)


class Kit(Engine):
    """An engine with its own worker, namespace and clock, which runs any workflow handed to it."""

    def __init__(self, url: str) -> None:
        # RDURABLE_ARCHIVE may name a real archive, which is no place for a test's runs.
        super().__init__(url, namespace=f"test-{secrets.token_hex(8)}", retention="forever", archive=None)
        self._mocks = Mocks()
        self._worker = self.worker(drain_timeout=0)
        self._internals.hooks.own.append(_StandIns(self._meet, self._mocks))
        self._clock = Clock(self._internals.settings, self._worker, self._internals.awaited)
        self._replays = False
        self._redefined: set[str] = set()
        self._loop: asyncio.AbstractEventLoop

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[Self]:
        self._loop = asyncio.get_running_loop()
        try:
            async with self._worker:
                try:
                    yield self
                finally:
                    await self._clock.close()
            if self._replays:
                await self._check_histories()
        finally:
            await self.close()
            # A call through `sync` has left connections on the background loop.
            if "sync" in vars(self):
                await asyncio.to_thread(self.sync.close)

    if not TYPE_CHECKING:
        start = _registering(Engine.start)
        run = _registering(Engine.run)
        signal_with_start = _registering(Engine.signal_with_start)

    def entity(self, cls: type[State] | str, key: str) -> EntityHandle[State]:
        """Refer to an entity. One that is given by its class is served from now on."""
        if not isinstance(cls, str):
            self._meet(workflow_of(cls))
        return super().entity(cls, key)

    def use_middleware(self, *middleware: Middleware) -> None:
        """Apply these from now on, as `Engine(middleware=...)` would."""
        self._internals.hooks.add_middleware(middleware)

    async def register(self, *workflows: Workflow[Any, Any] | type[Any]) -> None:
        """Serve workflows that a schedule, an event or a name starts. A known one's code is replaced."""
        for workflow in map(workflow_of, workflows):
            if self._internals.workflows.get((workflow.name, workflow.version), workflow) is not workflow:
                del self._internals.workflows[workflow.name, workflow.version]
                self._redefined.add(workflow.name)
            self._meet(workflow)
        # From another loop the worker's may be blocked, by a call to `sync` that led here.
        if asyncio.get_running_loop() is self._loop:
            while self._evict_old_code() or self._clock.joined < self._clock.met:
                await asyncio.sleep(0.001)

    def _evict_old_code(self) -> bool:
        """Do what a draining worker does to the runs of replaced code. Tells whether any is yet to park."""
        parking = False
        for run in self._worker.owned_runs() if self._redefined else ():
            code = run.current_pass and run.current_pass.workflow
            if code and self._internals.workflows.get((code.name, code.version), code) is not code:
                if run.attempts:
                    run.hand_back()
                else:
                    run.park()
                    parking = True
        return parking

    def _meet(self, workflow: Workflow[Any, Any]) -> None:
        """Serve a workflow unless one of its name and version is known. Workflow code calls this too."""
        if (workflow.name, workflow.version) not in self._internals.workflows:
            self._internals.workflows[workflow.name, workflow.version] = workflow
            self._worker.setup.add(workflow)
            self._clock.met += 1
            self._loop.call_soon_threadsafe(self._join_soon, context=contextvars.Context())

    def _join_soon(self) -> None:
        sessions = list(self._worker.sessions.values())

        async def join() -> None:
            try:
                await asyncio.gather(*(session.join() for session in sessions))
            finally:
                self._clock.joined += 1

        sessions[0].spawn(join())

    def _park_all(self) -> None:
        for run in self._worker.owned_runs():
            run.park()

    async def _at_home(self, work: Coroutine[Any, Any, None]) -> None:
        if asyncio.get_running_loop() is self._loop:
            await work
        else:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def settle(self) -> None:
        """Return once every run has ended, or waits for a timer or for something from outside."""
        await self._at_home(self._clock.settle())

    async def advance(self, duration: Duration) -> None:
        """Move the clock forward, firing timers in order and settling before and after each."""
        await self._at_home(self._clock.advance(to_ms(duration, "advance")))

    def skip_time(self) -> None:
        """From now on jump over sleeps and backoffs, and to any timer while the test awaits a result."""
        if asyncio._get_running_loop() is self._loop:  # noqa: SLF001  (gives None off a loop)
            self._clock.skip()
        else:
            self._loop.call_soon_threadsafe(self._clock.skip)

    def mock_step(
        self, name_or_fn: Callable[..., Any] | str, returns: Any = None, side_effect: Any = None
    ) -> Mock:
        """Run a `unittest.mock.Mock`, which is returned, in place of a step's body."""
        return self._mocks.add(name_or_fn, returns, side_effect)

    @property
    def deps(self) -> Any:
        """What steps get as `current_step().deps`."""
        return self._worker.setup.deps

    @deps.setter
    def deps(self, deps: Any) -> None:
        self._worker.setup.deps = deps

    def always_replay(self) -> None:
        """Replay each run from the top after every wait, and check every history when the test ends."""
        self._replays = True
        for session in self._worker.sessions.values():
            session.services.keeps_warm = False
        self._loop.call_soon_threadsafe(self._park_all)

    async def _check_histories(self) -> None:
        """A run survives most nondeterminism by doing work again, so only a comparison shows it."""
        for info in await self.list_runs(limit=10**9):
            workflow = self._internals.workflows.get((info.workflow, info.version or 0))
            if workflow and workflow.name not in self._redefined:
                exported = await self.handle(info.id).export()
                for difference in histories.differences(workflow, exported, self._internals.settings):
                    run = f"run {info.id} takes another path on replay, though its code is unchanged"
                    raise ReplayMismatchError(
                        f"{run}: {difference.message}\nLook for clocks, randomness, sets or shared state in "
                        "the workflow body; `rdurable check` finds most."
                    ) from difference.cause

    @cached_property
    def sync(self) -> "BlockingKit":
        """The same operations, blocking."""
        return BlockingKit(self)


def running_kit(url: str) -> AbstractAsyncContextManager[Kit]:
    return Kit(url)._running()  # noqa: SLF001  (every public name of a Kit is offered to users' tests)


class BlockingKit(BlockingEngine):
    register = blocking(Kit.register)
    settle = blocking(Kit.settle)
    advance = blocking(Kit.advance)
