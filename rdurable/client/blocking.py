"""`engine.sync`: the engine's own coroutines, run on a background loop while the caller blocks."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from functools import wraps
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

from ..model.durations import Duration
from ..model.errors import OutsideStepError
from ..model.forms import NO_INPUT
from ..model.records import RunInfo
from ..runtime.definitions import NeedsNoInput, Workflow
from ..runtime.loop import PrivateLoop
from .base import INHERITED
from .engine import Engine, RunOptions, SignalOptions
from .handles import EntityHandle, RunHandle

P = ParamSpec("P")
R = TypeVar("R")
In = TypeVar("In")
Out = TypeVar("Out", covariant=True)
State = TypeVar("State")
Args = TypeVarTuple("Args")


class _Background:
    """One loop and thread for the whole process, started when first needed and again after a fork."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self._stop)

    def _forget(self) -> None:
        if self._loop:
            INHERITED.append((self._loop, asyncio.all_tasks(self._loop)))
        self._lock, self._loop = threading.Lock(), None

    def run(self, work: Coroutine[Any, Any, R]) -> R:
        if isinstance(asyncio._get_running_loop(), PrivateLoop):
            work.close()
            raise OutsideStepError("a workflow body used engine.sync. Use ctx, or move the call into a step.")
        with self._lock:
            if not self._loop:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="rdurable sync", daemon=True).start()
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            if (error := future.exception()) is not None:  # result() overlooks an exception that is falsy
                raise error
            return future.result()
        finally:
            future.cancel()  # if the caller was interrupted

    def _stop(self) -> None:
        async def cancel_all() -> None:
            if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=1)

        if self._loop:
            self.run(cancel_all())


_background = _Background()


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    name = method.__name__

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = _background.run(getattr(self._target, name)(*args, **kwargs))
        return result

    return call


class BlockingRunHandle(Generic[Out]):
    """A `RunHandle` that blocks."""

    def __init__(self, target: RunHandle[Out]) -> None:
        self._target = target
        self.id = target.id
        self.created = target.created

    def __repr__(self) -> str:
        return repr(self._target)

    def result(self, timeout: Duration | None = None) -> Out:
        return _background.run(self._target.result(timeout))

    info = _blocking(RunHandle.info)
    journal = _blocking(RunHandle.journal)
    logs = _blocking(RunHandle.logs)
    export = _blocking(RunHandle.export)

    def watch(self) -> Iterator[RunInfo]:
        changes = self._target.watch()

        async def step() -> RunInfo | None:
            return await anext(changes, None)

        while info := _background.run(step()):
            yield info


class BlockingEntityHandle(Generic[State]):
    """An `EntityHandle` that blocks."""

    def __init__(self, target: EntityHandle[State]) -> None:
        self._target = target

    if TYPE_CHECKING:
        # fmt: off
        @overload
        def call(self, method: Callable[[State, *Args], Awaitable[R]], /, *args: *Args, timeout: Duration | None = ...) -> R: ...  # noqa: E501
        @overload
        def call(self, method: Callable[[State, *Args], R], /, *args: *Args, timeout: Duration | None = ...) -> R: ...  # noqa: E501
        @overload
        def call(self, method: str, /, *args: Any, timeout: Duration | None = ...) -> Any: ...
        def call(self, /, *args: Any, **options: Any) -> Any: ...  # type: ignore[misc]
        def send(self, method: Callable[[State, *Args], object] | str, /, *args: *Args) -> None: ...
        # fmt: on
    else:
        call = _blocking(EntityHandle.call)
        send = _blocking(EntityHandle.send)

    def state(self) -> State:
        return _background.run(self._target.state())


class BlockingEngine:
    """An `Engine` that blocks, for Django, Flask and scripts."""

    def __init__(self, target: Engine) -> None:
        self._target = target

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @overload
    def start(
        self, workflow: Workflow[In, R], input: In, **options: Unpack[RunOptions]
    ) -> BlockingRunHandle[R]: ...
    @overload
    def start(
        self, workflow: NeedsNoInput[R], input: None = ..., **options: Unpack[RunOptions]
    ) -> BlockingRunHandle[R]: ...
    @overload
    def start(
        self, workflow: str, input: Any = None, **options: Unpack[RunOptions]
    ) -> BlockingRunHandle[Any]: ...
    def start(
        self, workflow: Any, input: Any = NO_INPUT, **options: Unpack[RunOptions]
    ) -> BlockingRunHandle[Any]:
        return BlockingRunHandle(_background.run(self._target.start(workflow, input, **options)))

    @overload
    def run(self, workflow: Workflow[In, R], input: In, **options: Unpack[RunOptions]) -> R: ...
    @overload
    def run(self, workflow: NeedsNoInput[R], input: None = ..., **options: Unpack[RunOptions]) -> R: ...
    @overload
    def run(self, workflow: str, input: Any = None, **options: Unpack[RunOptions]) -> Any: ...
    def run(self, workflow: Any, input: Any = NO_INPUT, **options: Unpack[RunOptions]) -> Any:
        return _background.run(self._target.run(workflow, input, **options))

    @overload
    def signal_with_start(
        self, workflow: Workflow[In, R], input: In, *, token: str, **options: Unpack[SignalOptions]
    ) -> BlockingRunHandle[R]: ...
    @overload
    def signal_with_start(
        self, workflow: NeedsNoInput[R], input: None = ..., *, token: str, **options: Unpack[SignalOptions]
    ) -> BlockingRunHandle[R]: ...
    @overload
    def signal_with_start(
        self, workflow: str, input: Any = None, *, token: str, **options: Unpack[SignalOptions]
    ) -> BlockingRunHandle[Any]: ...
    def signal_with_start(
        self, workflow: Any, input: Any = NO_INPUT, **options: Any
    ) -> BlockingRunHandle[Any]:
        return BlockingRunHandle(_background.run(self._target.signal_with_start(workflow, input, **options)))

    @overload
    def handle(self, run_id: str) -> BlockingRunHandle[Any]: ...
    @overload
    def handle(self, run_id: str, workflow: Workflow[Any, R]) -> BlockingRunHandle[R]: ...
    def handle(self, run_id: str, workflow: Any = None) -> BlockingRunHandle[Any]:
        return BlockingRunHandle(self._target.handle(run_id, workflow))

    def entity(self, cls: type[State] | str, key: str) -> BlockingEntityHandle[State]:
        return BlockingEntityHandle(self._target.entity(cls, key))

    signal = _blocking(Engine.signal)
    publish_event = _blocking(Engine.publish_event)
    get_event = _blocking(Engine.get_event)
    update = _blocking(Engine.update)
    approve = _blocking(Engine.approve)
    reject = _blocking(Engine.reject)
    answer = _blocking(Engine.answer)
    cancel = _blocking(Engine.cancel)
    pause = _blocking(Engine.pause)
    resume = _blocking(Engine.resume)
    retry = _blocking(Engine.retry)
    preview_retry = _blocking(Engine.preview_retry)
    delete = _blocking(Engine.delete)
    list_runs = _blocking(Engine.list_runs)
    stats = _blocking(Engine.stats)
    close = _blocking(Engine.close)
