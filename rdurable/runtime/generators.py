"""Closes the async generators that workflow code leaves unfinished, at points that replay alike.

One that loses its last reference, as at a `break`, is closed there by a new task, as in asyncio. When the
garbage collector frees one is a matter of chance, so such a generator is held until the body ends.
"""

import asyncio
import gc
import threading
import weakref
from asyncio import _get_running_loop
from collections.abc import AsyncGenerator
from functools import cache
from typing import Any, NamedTuple, Protocol

from .branches import Branch

Generator = AsyncGenerator[Any, Any]
_collecting: set[int] = set()  # the thread that the garbage collector is running in


class Loop(Protocol):
    """What this file needs of the private loop. Each of its tasks has a `branch`."""

    branch: Branch
    closed: bool

    def begin_clean_up(self) -> str | None: ...

    def create_task(self, coro: Any) -> Any: ...

    def live_tasks(self) -> list[Any]: ...

    def call_exception_handler(self, context: dict[str, Any]) -> None: ...


class _CleanUp(NamedTuple):
    task: asyncio.Task[None]
    branch: Branch


class Generators:
    __slots__ = ("_begun", "_clean_ups", "_count", "_held", "_loop", "_passed_over")

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._count = 0
        self._begun: dict[int, tuple[int, weakref.ref[Generator]]] = {}  # by id, each with its count
        self._held: dict[int, Generator] = {}  # by count
        self._passed_over: list[Generator] = []
        self._clean_ups: list[_CleanUp] = []

    def on_first_use(self, generator: Generator) -> None:
        _watch_collector()
        self._count += 1
        self._begun[id(generator)] = self._count, weakref.ref(generator)

    def on_dropped(self, generator: Generator) -> None:
        count, _ = self._begun.pop(id(generator))
        loop = self._loop
        running: object = _get_running_loop()
        if loop.closed or running is not loop or threading.get_ident() in _collecting:
            self._held[count] = generator
        else:
            self._close(generator)

    def _close(self, generator: Generator) -> None:
        loop = self._loop
        if not (name := loop.begin_clean_up()):
            self._passed_over.append(generator)
            return
        # With a branch of its own, the clean-up leaves the body's names and paths as they would have been.
        dropper, loop.branch = loop.branch, Branch(name, loop.branch.seen, f"{name}/")
        task = loop.create_task(self._clean_up(generator))
        loop.branch = dropper
        self._clean_ups = [*self._running(), _CleanUp(task, task.branch)]

    async def _clean_up(self, generator: Generator) -> None:
        try:
            await generator.aclose()
        except Exception as error:
            self._loop.call_exception_handler(
                {"message": "an async generator raised as it was closed", "exception": error}
            )

    def _running(self) -> list[_CleanUp]:
        return [each for each in self._clean_ups if not asyncio.Task.done(each.task)]

    @property
    def are_closing(self) -> bool:
        return bool(self._clean_ups and self._running())

    def _suspended(self) -> list[Generator]:
        alive = {count: reference() for count, reference in list(self._begun.values())} | self._held
        return [each for _, each in sorted(alive.items()) if each and each.ag_frame]  # type: ignore[attr-defined]

    def close_remaining(self) -> None:
        """The body has ended. Begin to close what it left, unless its other tasks may be using that."""
        for clean_up in self._running():
            clean_up.branch.learn(self._loop.branch.seen)
        if sum(not task.branch.scope for task in self._loop.live_tasks()) == 1:
            for generator in self._suspended():
                if not generator.ag_running:  # type: ignore[attr-defined]
                    self._close(generator)

    async def closed(self) -> None:
        while running := self._running():
            await asyncio.wait([each.task for each in running])

    def take_all(self) -> list[Generator]:
        """Give every unfinished generator to a pass that is leaving memory."""
        found = self._suspended() + self._passed_over
        self._held, self._passed_over, self._clean_ups = {}, [], []
        return found


@cache
def _watch_collector() -> None:
    gc.callbacks.append(_on_collection)


def _on_collection(phase: str, _: dict[str, int]) -> None:
    if phase == "start":
        _collecting.add(threading.get_ident())
    else:
        _collecting.clear()
