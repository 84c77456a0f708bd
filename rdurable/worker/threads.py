"""The threads on which plain `def` steps run."""

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import forks
from .gate import Gate, Holder


class Threads:
    """A pool that gives out a thread only when one is free, so that no timeout is spent in its queue."""

    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="rdurable-step")
        self.gate = Gate(count, "t", "threads")

    def run(self, holder: Holder, fn: Callable[[], Any]) -> asyncio.Future[tuple[Any, BaseException | None]]:
        """Call `fn`, for a holder of a place at the gate. Gives its result and its exception."""
        future = asyncio.wrap_future(self._pool.submit(contextvars.copy_context().run, _catching, fn))
        future.add_done_callback(lambda _: self.gate.release(holder))
        return future

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def _catching(fn: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    """A future cannot carry StopIteration or a falsy exception, nor safely SystemExit."""
    pid = os.getpid()
    try:
        result = fn()
    except BaseException as exc:
        forks.end_if_child(pid, exc)
        return None, exc
    forks.end_if_child(pid, None)
    return result, None
