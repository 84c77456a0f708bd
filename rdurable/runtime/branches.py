"""What each task of a pass has seen, so that a retry can tell a failure's clean-up from its siblings.

A task learns what the code that starts, wakes or cancels it had seen. It also learns from a finished task
or future that it looks at, an item that it takes from a queue, and an event that it finds set. Being given
a lock teaches it nothing.
"""

import asyncio
from asyncio import _get_running_loop
from collections import deque
from collections.abc import Callable
from functools import cache, wraps
from hashlib import blake2b
from typing import Any
from weakref import WeakKeyDictionary

from .seen import NOTHING, Seen

_LONGEST_PATH = 40


class Branch:
    """A task, less its result. Its path is the same in every pass, in whatever order the tasks run."""

    __slots__ = ("_forks", "path", "scope", "seen", "start")

    def __init__(self, path: str, seen: Seen = NOTHING, scope: str = "") -> None:
        self.path = path
        self.seen = self.start = seen
        self.scope = scope  # what its automatic names begin with
        self._forks = 0

    def fork(self) -> "Branch":
        self._forks += 1
        path = f"{self.path}.{self._forks}"
        if len(path) > _LONGEST_PATH:
            path = blake2b(path.encode(), digest_size=8).hexdigest()
        return Branch(path, Seen((self.seen,)), self.scope)

    def learn(self, other: Seen) -> None:
        seen = self.seen
        if other is NOTHING or other is seen or other in seen.sources:
            return
        self.seen = other if seen is NOTHING or seen in other.sources else Seen((seen, other))


class TrackingLoop(asyncio.AbstractEventLoop):
    """The part of a pass's loop that asyncio's queues, events and locks report to."""

    def __init__(self) -> None:
        self.branch = Branch("")  # the one that is running
        self.handed_over: set[Seen] = set()  # seen by tasks that made room for others, as at a lock
        self.items: WeakKeyDictionary[Any, dict[int, deque[Seen]]] | None = None  # by queue, then by id
        self.setters: WeakKeyDictionary[asyncio.Event, Seen] | None = None
        _watch_primitives()


def _silently(loop: TrackingLoop, method: Callable[..., Any], *args: Any) -> Any:
    """Call a method whose wake-ups carry no news."""
    branch = loop.branch
    seen, branch.seen = branch.seen, NOTHING
    try:
        return method(*args)
    finally:
        branch.seen = seen


def _release(loop: TrackingLoop, release: Callable[..., None], lock: Any) -> None:
    loop.handed_over.add(loop.branch.seen)
    _silently(loop, release, lock)


def _put(loop: TrackingLoop, put: Callable[..., None], queue: asyncio.Queue[Any], item: Any) -> None:
    _silently(loop, put, queue, item)
    if loop.items is None:
        loop.items = WeakKeyDictionary()
    loop.items.setdefault(queue, {}).setdefault(id(item), deque()).append(loop.branch.seen)


def _get(loop: TrackingLoop, get: Callable[..., Any], queue: asyncio.Queue[Any]) -> Any:
    item = _silently(loop, get, queue)
    if queue.maxsize > 0:
        loop.handed_over.add(loop.branch.seen)
    items = loop.items.get(queue, {}) if loop.items else {}
    if senders := items.get(id(item)):
        loop.branch.learn(senders.popleft())
        if not senders:
            del items[id(item)]
    return item


def _set(loop: TrackingLoop, set: Callable[..., None], event: asyncio.Event) -> None:
    if not _IS_SET(event):
        if loop.setters is None:
            loop.setters = WeakKeyDictionary()
        loop.setters[event] = loop.branch.seen
    set(event)


def _look(loop: TrackingLoop, look: Callable[..., Any], event: asyncio.Event) -> Any:
    if loop.setters and _IS_SET(event):
        loop.branch.learn(loop.setters.get(event, NOTHING))
    return look(event)


_IS_SET = asyncio.Event.is_set


@cache
def _watch_primitives() -> None:
    """Wrap these methods, which never reach the loop unless they block. On other loops nothing changes."""
    _watch(asyncio.Lock, "release", _release)
    _watch(asyncio.Semaphore, "release", _release)
    _watch(asyncio.Queue, "put_nowait", _put)
    _watch(asyncio.Queue, "get_nowait", _get)
    _watch(asyncio.Event, "set", _set)
    _watch(asyncio.Event, "is_set", _look)
    wait = asyncio.Event.wait

    @wraps(wait)
    async def watched_wait(event: asyncio.Event) -> Any:
        event.is_set()
        return await wait(event)

    asyncio.Event.wait = watched_wait  # type: ignore[method-assign,assignment]


def _watch(owner: type[Any], name: str, watcher: Callable[..., Any]) -> None:
    method = getattr(owner, name)

    @wraps(method)
    def watched(*args: Any, **keywords: Any) -> Any:
        loop = _get_running_loop()
        if isinstance(loop, TrackingLoop):
            return watcher(loop, method, *args, **keywords)
        return method(*args, **keywords)

    setattr(owner, name, watched)
