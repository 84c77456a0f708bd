"""Keeps `sys.exit` in a step's task or callback from stopping the worker's event loop.

asyncio lets SystemExit and KeyboardInterrupt out of the loop, which may be the program's own, and has no
hook for them. Tasks and callbacks are all scheduled through four methods, so those are wrapped instead.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from typing import Any

OnExit = Callable[[BaseException], None]

# An attempt sets it, and so it is inherited by whatever the step schedules.
ON_EXIT: ContextVar[OnExit] = ContextVar("rdurable exit")

_workers: Counter[asyncio.AbstractEventLoop] = Counter()
_replaced: dict[asyncio.AbstractEventLoop, dict[str, Any]] = {}  # what other libraries had set on each loop


@contextmanager
def contained(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Give an exit to the `ON_EXIT` of its context, if there is one. Several workers may share the loop."""
    if not _workers[loop]:
        _replaced[loop] = {name: vars(loop)[name] for name in _GUARDS if name in vars(loop)}
        for name, guard in _GUARDS.items():
            setattr(loop, name, guard(getattr(loop, name)))
    _workers[loop] += 1
    try:
        yield
    finally:
        _workers[loop] -= 1
        if not _workers[loop]:
            del _workers[loop]
            for name in _GUARDS:
                vars(loop).pop(name, None)
            vars(loop).update(_replaced.pop(loop))


def _guard_soon(schedule: Callable[..., Any]) -> Callable[..., Any]:
    def call_soon(callback: Callable[..., Any], *args: Any, context: Context | None = None) -> Any:
        # The same as _guarded, without the call: every task's every turn comes through here.
        if on_exit := ON_EXIT.get(None) if context is None else context.get(ON_EXIT):
            return schedule(_call, on_exit, callback, args, context=context)
        if not args:  # a task's turn
            return schedule(callback, context=context)
        return schedule(callback, *args, context=context)

    return call_soon


def _guard_later(schedule: Callable[..., Any]) -> Callable[..., Any]:
    def call_later(
        delay: float, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> Any:
        return schedule(delay, *_guarded(callback, args, context), context=context)

    return call_later


def _guard_at(schedule: Callable[..., Any]) -> Callable[..., Any]:
    def call_at(when: float, callback: Callable[..., Any], *args: Any, context: Context | None = None) -> Any:
        return schedule(when, *_guarded(callback, args, context), context=context)

    return call_at


def _guarded(callback: Callable[..., Any], args: tuple[Any, ...], context: Context | None) -> tuple[Any, ...]:
    on_exit = ON_EXIT.get(None) if context is None else context.get(ON_EXIT)
    return (_call, on_exit, callback, args) if on_exit else (callback, *args)


def _call(on_exit: OnExit, callback: Callable[..., Any], args: tuple[Any, ...]) -> None:
    try:
        callback(*args)
    except (SystemExit, KeyboardInterrupt) as exc:
        on_exit(exc)


_GUARDS = {
    "call_soon": _guard_soon,
    "call_soon_threadsafe": _guard_soon,
    "call_later": _guard_later,
    "call_at": _guard_at,
}
