"""Makes a process that is forked from a worker an ordinary one.

It would inherit handlers that turn SIGTERM into a drain, so that `Pool.terminate` could not end it, and the
loop's wakeup descriptor, through which its signals would reach the worker.
"""

import concurrent.futures.thread
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_DEFAULTS: dict[signal.Signals, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGHUP: signal.SIG_DFL,
}
_workers: list[None] = []  # an item for each worker that is running in this process
_forking = threading.local()  # `mask` is the thread's signal mask, for as long as it forks


@contextmanager
def kept_apart() -> Iterator[None]:
    """Have the children that are forked meanwhile, by any thread, handle signals in the default way."""
    _workers.append(None)
    try:
        yield
    finally:
        with suppress(IndexError):  # in a child, which has none
            _workers.pop()


def end_if_child(worker_pid: int, exc: BaseException | None) -> None:
    """End a child that has left the step in which it was forked, before it can act as the worker."""
    if os.getpid() == worker_pid:
        return
    status = 0 if exc is None else 1
    try:
        match exc:
            case SystemExit(code=int() | None as code):
                status = (code or 0) & 0xFF
            case SystemExit(code=message):
                print(message, file=sys.stderr)
            case BaseException():
                traceback.print_exception(exc)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _before() -> None:
    # A signal that reached the child before its handlers were reset would be lost.
    if _workers:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _DEFAULTS)


def _unblock() -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _in_child() -> None:
    if _workers:
        _workers.clear()
        signal.set_wakeup_fd(-1)
        for number, default in _DEFAULTS.items():
            if callable(signal.getsignal(number)):
                signal.signal(number, default)
        # Older Pythons have a child of a pool's thread join that very thread as it exits, and so fail.
        # They have no public way to forget it.
        concurrent.futures.thread._threads_queues.clear()  # type: ignore[attr-defined]  # noqa: SLF001
    _unblock()


os.register_at_fork(before=_before, after_in_parent=_unblock, after_in_child=_in_child)
