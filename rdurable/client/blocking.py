"""What `engine.sync` is made of: coroutines run on a background loop while the caller blocks."""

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
    TypeVar,
    TypeVarTuple,
    overload,
)

from ..model.durations import Duration
from ..model.errors import OutsideStepError
from ..model.records import Chunk, RunInfo
from ..runtime.loop import PrivateLoop
from .core import INHERITED
from .handles import EntityHandle, RunHandle
from .streams import decoded, read_batches

P = ParamSpec("P")
R = TypeVar("R")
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
        if isinstance(asyncio._get_running_loop(), PrivateLoop):  # noqa: SLF001  (gives None off a loop)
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


background = _Background()


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    name = method.__name__

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = background.run(getattr(self._target, name)(*args, **kwargs))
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
        return background.run(self._target.result(timeout))

    info = blocking(RunHandle.info)
    journal = blocking(RunHandle.journal)
    logs = blocking(RunHandle.logs)
    export = blocking(RunHandle.export)

    def watch(self) -> Iterator[RunInfo]:
        changes = self._target.watch()

        async def step() -> RunInfo | None:
            return await anext(changes, None)

        while info := background.run(step()):
            yield info

    def stream(
        self, name: str = "default", after: str | None = None, type: Any = None
    ) -> Iterator[Chunk[Any]]:
        # A batch at a time, as each crossing to the loop's thread takes far longer than a chunk does.
        batches = read_batches(self._target._client, self.id, name, after)  # noqa: SLF001

        async def step() -> list[Chunk[str]] | None:
            return await anext(batches, None)

        while batch := background.run(step()):
            for chunk in batch:
                yield decoded(chunk, type)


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
        call = blocking(EntityHandle.call)
        send = blocking(EntityHandle.send)

    def state(self) -> State:
        return background.run(self._target.state())
