"""Treats Django's database connections around each attempt as Django does around a request.

A connection belongs to a thread. A `def` step uses that of its own thread. All `async def` steps share that
of the one thread to which asgiref sends the ORM's calls.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

try:
    import django
    from asgiref.sync import SyncToAsync
    from django.apps import apps
    from django.db import close_old_connections, connections, reset_queries
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('DjangoMiddleware needs Django: pip install "rdurable[django]"') from error

from ..model.options import check_count
from ..model.records import StepInfo
from ..worker.middleware import Middleware

__all__ = ["DjangoMiddleware"]

log = logging.getLogger("rdurable.worker")

_PER_PROCESS = ("_lock", "_keeping", "_async_attempts")


class DjangoMiddleware(Middleware):
    """Closes connections that are broken or older than CONN_MAX_AGE, before and after each attempt.

    At most `max_idle` of the threads that run `def` steps keep a connection for their next attempt.
    """

    def __init__(self, *, max_idle: int = 4) -> None:
        self._max_idle = check_count(max_idle, "max_idle", 0)
        self._lock = threading.Lock()
        self._keeping: WeakSet[threading.Thread] = WeakSet()
        self._async_attempts = 0  # in flight. Only the ORM's thread touches it.

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_new_process, (type(self),), {k: v for k, v in vars(self).items() if k not in _PER_PROCESS}

    @contextmanager
    def around_step(self, step: StepInfo) -> Iterator[None]:
        if _is_on_a_loop():
            # That thread works in order, so the step need not wait for these, nor for others' queries.
            SyncToAsync.single_thread_executor.submit(_logging_errors, self._before_async)
            try:
                yield
            finally:
                SyncToAsync.single_thread_executor.submit(_logging_errors, self._after_async)
        else:
            _logging_errors(self._before_sync)
            try:
                yield
            finally:
                _logging_errors(self._after_sync)

    def _before_sync(self) -> None:
        with self._lock:
            self._keeping.discard(threading.current_thread())
        reset_queries()
        close_old_connections()

    def _after_sync(self) -> None:
        close_old_connections()
        if not _open_connections():
            return
        with self._lock:
            if sum(thread.is_alive() for thread in self._keeping) < self._max_idle:
                return self._keeping.add(threading.current_thread())
        connections.close_all()

    def _before_async(self) -> None:
        self._async_attempts += 1
        reset_queries()
        _tidy_shared(in_use=self._async_attempts > 1)

    def _after_async(self) -> None:
        self._async_attempts -= 1
        _tidy_shared(in_use=self._async_attempts > 0)


def _tidy_shared(*, in_use: bool) -> None:
    """Another attempt may have a cursor open, as `aiterator` does, so age alone must not close it then."""
    if not in_use:
        close_old_connections()
        return
    for connection in _open_connections():
        connection.health_check_done = False
        if connection.errors_occurred and not connection.is_usable():
            connection.close()


def _open_connections() -> list[Any]:
    return [each for each in connections.all(initialized_only=True) if each.connection is not None]


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _logging_errors(tidy: Callable[[], None]) -> None:
    """A step that has had its effect must not be retried because a connection would not close."""
    try:
        tidy()
    except Exception:
        log.exception("could not close Django's old connections")


def _in_new_process(cls: type[DjangoMiddleware]) -> DjangoMiddleware:
    """A step's process loads this before the step's module, whose models cannot be imported until then."""
    if not apps.ready and "DJANGO_SETTINGS_MODULE" in os.environ:
        django.setup()
    middleware = cls.__new__(cls)
    DjangoMiddleware.__init__(middleware)
    return middleware
