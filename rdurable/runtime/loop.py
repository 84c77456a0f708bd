"""The private event loop of one pass.

It has no selector and no clock of its own, so an empty ready queue means exactly that the workflow is
blocked, and the same outcomes in the same order always lead to the same decisions.
"""

import asyncio
import contextvars
import logging
import re
import sys
import warnings
from asyncio import _get_running_loop, _set_running_loop
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol, final
from weakref import WeakKeyDictionary

from ..model.errors import LimitExceededError, OutsideStepError
from .branches import Branch, TrackingLoop
from .generators import Generators
from .seen import NOTHING, Seen

log = logging.getLogger("rdurable.workflow")

_SUSPENDING = "rdurable: the run is leaving memory"
_UNWIND_ROUNDS = 20
_NEVER_AWAITED = ("ignore", re.compile("coroutine .* was never awaited"), RuntimeWarning, None, 0)
_CONTROLS = ("run_forever", "run_until_complete", "stop", "set_task_factory", "shutdown_asyncgens")
_MAX_CALLBACKS = 5_000_000  # between two outcomes; only a loop that never waits gets there


def is_suspend_signal(exc: BaseException) -> bool:
    """Tell the unwinding of a run that leaves memory from a real cancellation."""
    if not isinstance(exc, asyncio.CancelledError | GeneratorExit):
        return False
    loop = _get_running_loop()
    return _SUSPENDING in exc.args or (isinstance(loop, PrivateLoop) and loop.closed)


@final
class Callback:
    """Stands in for asyncio's Handle and TimerHandle."""

    __slots__ = ("args", "context", "fn", "on_cancel", "seen")

    def __init__(
        self, fn: Callable[..., Any], args: tuple[Any, ...], context: contextvars.Context | None, seen: Seen
    ) -> None:
        self.seen = seen  # by the code that scheduled it
        self.fn: Callable[..., Any] | None = fn
        self.args = args
        self.context = context if context is not None else contextvars.copy_context()
        self.on_cancel: Callable[[], None] | None = None

    def cancel(self) -> None:
        if self.fn and self.on_cancel:
            self.on_cancel()
        self.fn = None

    def cancelled(self) -> bool:
        return self.fn is None


class Host(Protocol):
    @property
    def now(self) -> int: ...

    def add_timer(self, delay: float, callback: Callback) -> None: ...

    def begin_clean_up(self) -> str | None: ...

    def meet(self, error: BaseException) -> object: ...


class _Telling:
    """Tells whoever looks at a finished future or task what the code that finished it had seen."""

    __slots__ = ()
    branch: Branch

    def done(self: Any) -> bool:
        if done := asyncio.Future.done(self):
            self.get_loop().branch.learn(self.branch.seen)
        return done

    def cancelled(self: Any) -> bool:
        return bool(self.done() and asyncio.Future.cancelled(self))

    def result(self: Any) -> Any:
        self.done()
        return asyncio.Future.result(self)

    def exception(self: Any) -> BaseException | None:
        self.done()
        error, loop = asyncio.Future.exception(self), self.get_loop()
        if error is not None and not loop.closed:
            loop.host.meet(error)
        return error

    def __await__(self: Any) -> Generator[Any, None, Any]:
        self.done()
        return asyncio.Future.__await__(self)


# TaskGroup and wait iterate over sets, whose order follows the hashes: these must not depend on addresses.
class _Future(_Telling, asyncio.Future[Any]):
    __slots__ = ("branch", "number")
    number: int

    def __hash__(self) -> int:
        return self.number

    def _note_setter(self: Any) -> None:
        if not asyncio.Future.done(self):
            self.branch = Branch("", self.get_loop().branch.seen)

    def set_result(self, result: Any, /) -> None:
        self._note_setter()
        super().set_result(result)

    def set_exception(self, exception: type | BaseException, /) -> None:
        self._note_setter()
        super().set_exception(exception)

    def cancel(self, msg: Any = None) -> bool:
        self._note_setter()
        return super().cancel(msg)


class _Task(_Telling, asyncio.Task[Any]):
    __slots__ = ("branch", "number")

    def __init__(self, held: "_Held", loop: "PrivateLoop", **options: Any) -> None:
        self.number = loop.count()
        self.branch = loop.branch.fork()
        super().__init__(held, loop=loop, **options)

    def __hash__(self) -> int:
        return self.number

    def cancel(self: Any, msg: Any = None) -> bool:
        if not asyncio.Future.done(self):
            self.branch.learn(self.get_loop().branch.seen)
        return asyncio.Task.cancel(self, msg)


class _Held(Coroutine[Any, Any, Any]):
    """Holds a task's coroutine, so that the loop can let go of one that will not end."""

    __slots__ = ("send", "throw")

    def __init__(self, coro: Any) -> None:
        if not asyncio.iscoroutine(coro):
            raise TypeError(f"a coroutine was expected, got {coro!r}")
        self.send, self.throw = coro.send, coro.throw  # type: ignore[method-assign]

    def __getattr__(self, name: str) -> Any:
        """Libraries such as anyio inspect a task's coroutine."""
        if not name.startswith("cr_"):
            raise AttributeError(name)
        return getattr(self.send.__self__, name)  # type: ignore[attr-defined]

    def __await__(self) -> NoReturn:
        raise TypeError("await the task, not its coroutine")


class PrivateLoop(TrackingLoop):
    def __init__(self, host: Host, seed: int) -> None:
        super().__init__()
        self.host = host
        self.closed = False
        self.context: Any = None  # the `ctx` of the code that runs here
        # asyncio keeps the tasks of all runs in one set, where counting from the same number would collide.
        self._number = self._side_number = seed
        self._ready: list[Callback] = []
        self._tasks: list[_Task] = []
        self.generators: Generators | None = None  # once the code has used one
        self._no_task = self.branch
        self._groups: WeakKeyDictionary[asyncio.TaskGroup, Branch] | None = None
        self._handler: Callable[..., object] | None = None
        self._prune_at = 32
        self._outer: Any = None

    def __enter__(self) -> None:
        """Become the running loop. Do it from a plain callback: Python 3.14 forbids it within a task."""
        self._outer = _get_running_loop(), sys.get_asyncgen_hooks()
        _set_running_loop(self)
        sys.set_asyncgen_hooks(self._on_generator_used, self._on_generator_dropped)

    def __exit__(self, *_: object) -> None:
        (loop, hooks), self._outer = self._outer, None
        _set_running_loop(loop)
        sys.set_asyncgen_hooks(*hooks)

    def _on_generator_used(self, generator: AsyncGenerator[Any, Any]) -> None:
        self.generators = self.generators or Generators(self)
        self.generators.on_first_use(generator)

    def _on_generator_dropped(self, generator: AsyncGenerator[Any, Any]) -> None:
        if self.generators:
            self.generators.on_dropped(generator)

    def run_until_blocked(self) -> None:
        count = 0
        while self._ready:
            ready, self._ready = self._ready, []
            count += len(ready)
            if count > _MAX_CALLBACKS:
                raise LimitExceededError(
                    "the workflow loops without ever waiting. Await a step, a sleep or a signal."
                )
            for callback in ready:
                if fn := callback.fn:
                    callback.fn = None
                    owner = getattr(fn, "__self__", None)
                    branch = self.branch = owner.branch if type(owner) is _Task else self._branch_of(owner)
                    if callback.seen is not NOTHING:
                        branch.learn(callback.seen)
                    try:
                        callback.context.run(fn, *callback.args)
                    except (SystemExit, KeyboardInterrupt):
                        pass  # a task raises these on after storing them for whoever awaits it
                    except BaseException as exc:
                        self.call_exception_handler({"message": "a callback raised", "exception": exc})
        self.branch, self._no_task.seen = self._no_task, NOTHING
        if len(self._tasks) > self._prune_at:
            self._prune_at = 32 + 2 * len(self.live_tasks())

    def _branch_of(self, owner: object) -> Branch:
        """`owner` is the object, other than a task, whose method is about to run."""
        if isinstance(owner, asyncio.TaskGroup):  # it hears of each task's end, and then wakes the parent
            if self._groups is None:
                self._groups = WeakKeyDictionary()
            return self._groups.setdefault(owner, Branch(""))
        self._no_task.seen = NOTHING
        return self._no_task

    def live_tasks(self) -> list[_Task]:
        self._tasks = [task for task in self._tasks if not asyncio.Future.done(task)]
        return list(self._tasks)

    def close(self) -> None:
        """Unwind every coroutine now, since one left to the garbage collector could spin for ever."""
        self.closed = True
        if self.live_tasks() or self.generators:
            self._unwind()
        self.generators = None  # it refers back to this loop

    def _unwind(self) -> None:
        with self, _unawaited_calls_allowed():
            self._cancel_all()
            for generator in self.generators.take_all() if self.generators else ():
                self.create_task(_finish(generator))
            self._cancel_all()
            # What is left swallows cancellation. Freed here, it complains once and does no harm.
            hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
            try:
                for task in self.live_tasks():
                    held: Any = task.get_coro()
                    del held.send, held.throw
                self._ready.clear()
                self._tasks.clear()
                if self.generators:
                    self.generators.take_all()
            finally:
                sys.unraisablehook = hook

    def _cancel_all(self) -> None:
        for _ in range(_UNWIND_ROUNDS):
            # A bounded turn, as a catch-all loop around sleep(0) is never blocked.
            for _ in range(4):
                ready, self._ready = self._ready, []
                for callback in ready:
                    try:
                        if callback.fn:
                            callback.context.run(callback.fn, *callback.args)
                    except BaseException:
                        pass
            if not (tasks := self.live_tasks()):
                return
            for task in tasks:
                task.cancel(_SUSPENDING)

    def begin_clean_up(self) -> str | None:
        return self.host.begin_clean_up()

    def count(self) -> int:
        if self.branch.scope:  # a generator's clean-up must not change the order of the body's sets
            self._side_number -= 1
            return self._side_number
        self._number += 1
        return self._number

    def create_future(self) -> asyncio.Future[Any]:
        future = _Future(loop=self)
        future.number = self.count()
        return future

    def create_outcome(self) -> asyncio.Future[Any]:
        """A future that only the engine holds, so it has nothing to tell and goes in no set."""
        self.count()  # later tasks' numbers, and so the order of their sets, must stay as released
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> _Task:
        options.pop("eager_start", None)
        task = _Task(_Held(coro), self, **options)  # type: ignore[abstract]
        self._tasks.append(task)
        return task

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        handle = Callback(callback, args, context, self.branch.seen)
        self._ready.append(handle)
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        handle = Callback(callback, args, context, self.branch.seen)
        if not self.closed:
            self.host.add_timer(delay, handle)
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        return self.call_later(when - self.time(), callback, *args, context=context)

    def schedule(self, callback: Callback) -> None:
        callback.on_cancel = None
        self._ready.append(callback)

    def time(self) -> float:
        return self.host.now / 1000

    def is_running(self) -> bool:
        return self._outer is not None

    def is_closed(self) -> bool:
        return False  # or asyncio would refuse to schedule the unwinding

    def get_debug(self) -> bool:
        return False

    def set_debug(self, enabled: bool) -> None:
        """Ignored: debug mode times callbacks, and this loop has no clock."""

    def get_task_factory(self) -> None:
        return None

    def get_exception_handler(self) -> Any:
        return self._handler

    def set_exception_handler(self, handler: Any) -> None:
        self._handler = handler

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        details = None if error is None else (type(error), error, error.__traceback__)
        log.warning("in a workflow: %s", context["message"], exc_info=details)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if self.closed:
            return
        try:
            if self._handler:
                self._handler(self, context)
                return
        except Exception as error:
            context = {"message": "its exception handler raised", "exception": error}
        self.default_exception_handler(context)


@contextmanager
def _unawaited_calls_allowed() -> Iterator[None]:
    """Code may make a call before a wait and await it after.

    `catch_warnings` would make Python forget which warnings it has already shown.
    """
    filters: Any = warnings.filters
    filters.insert(0, _NEVER_AWAITED)
    try:
        yield
    finally:
        filters.remove(_NEVER_AWAITED)


async def _finish(generator: AsyncGenerator[Any, Any]) -> None:
    await generator.aclose()


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        if name in _CONTROLS:
            raise OutsideStepError(
                f"a workflow body called loop.{name}, but its event loop is run by the worker. "
                "Await the coroutine instead, or move the code into a step: await ctx.step(fn)."
            )
        raise OutsideStepError(
            f"a workflow body used the network, a subprocess or a thread (loop.{name}), which a replay would "
            "do again. Move it into a step: await ctx.step(fn)."
        )

    return refuse


for _name in vars(asyncio.AbstractEventLoop):
    if not _name.startswith("_") and _name not in vars(PrivateLoop):
        setattr(PrivateLoop, _name, _refusal(_name))
