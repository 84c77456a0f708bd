"""The threads on which plain `def` steps run."""

import asyncio
import contextvars
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeAlias

from . import forks
from .gate import Gate, Holder

_Outcome: TypeAlias = tuple[Any, BaseException | None]


class Threads:
    """A pool that gives out a thread only when one is free, so that no timeout is spent in its queue."""

    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="rdurable-step")
        self.gate = Gate(count, "t", "threads")
        self._loop = asyncio.get_running_loop()
        self._ended: deque[tuple[Holder, asyncio.Future[_Outcome], _Outcome]] = deque()
        self._loop_is_told = False

    def run(self, holder: Holder, fn: Callable[[], Any]) -> asyncio.Future[_Outcome]:
        """Call `fn`, for a holder of a place at the gate. Gives its result and its exception."""
        future: asyncio.Future[_Outcome] = self._loop.create_future()
        self._pool.submit(self._work, contextvars.copy_context(), fn, holder, future)
        return future

    def _work(
        self,
        context: contextvars.Context,
        fn: Callable[[], Any],
        holder: Holder,
        future: asyncio.Future[_Outcome],
    ) -> None:
        """Waking the loop costs more than a short step, so steps that end together share one waking."""
        self._ended.append((holder, future, context.run(_catching, fn)))
        if not self._loop_is_told:
            self._loop_is_told = True
            with suppress(RuntimeError):  # the thread has outlived the loop
                self._loop.call_soon_threadsafe(self._hand_over)

    def _hand_over(self) -> None:
        self._loop_is_told = False  # first, so that a step which ends from now on wakes the loop again
        while self._ended:
            holder, future, outcome = self._ended.popleft()
            self.gate.release(holder)
            if not future.cancelled():
                future.set_result(outcome)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def _catching(fn: Callable[[], Any]) -> _Outcome:
    """A future cannot carry StopIteration or a falsy exception, nor safely SystemExit."""
    pid = os.getpid()
    try:
        result = fn()
    except BaseException as exc:
        forks.end_if_child(pid, exc)
        return None, exc
    forks.end_if_child(pid, None)
    return result, None
