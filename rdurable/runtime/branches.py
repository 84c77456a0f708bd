"""What each task of a pass has seen, so that a retry can tell a failure's clean-up from its siblings.

A task learns what the code that starts, wakes or cancels it had seen. It also learns from a finished task
or future that it looks at, an item that it takes from a queue, and an event that it finds set. Being given
a lock teaches it nothing.
"""

import asyncio
from asyncio import _get_running_loop
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache, wraps
from hashlib import blake2b
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

_LONGEST_PATH = 40


class News:
    """One failure, or two earlier pieces of news joined. A set for each call would grow too large."""

    __slots__ = ("order", "sources")
    _orders = count()

    def __init__(self, *sources: "News") -> None:
        self.sources = sources
        self.order = next(self._orders)


def _together(one: News | None, other: News | None) -> News | None:
    if one is None or (other is not None and one in other.sources):
        return other
    if other is None or other is one or other in one.sources:
        return one
    return News(one, other)


def all_within(news: Iterable[News]) -> set[News]:
    """These, and all that they are made of."""
    found, todo = set(), list(news)
    while todo:
        if (each := todo.pop()) not in found:
            found.add(each)
            todo += each.sources
    return found


class Seen(NamedTuple):
    failures: News | None = None
    step_number: int = 0
    step: str | None = None  # the latest step, child, map or entity call that completed


NOTHING = Seen()


class Branch:
    """A task, less its result. Its path is the same in every pass, in whatever order the tasks run."""

    __slots__ = ("_forks", "path", "scope", "seen")

    def __init__(self, path: str, seen: Seen = NOTHING, scope: str = "") -> None:
        self.path = path
        self.seen = seen
        self.scope = scope  # what its automatic names begin with
        self._forks = 0

    def fork(self) -> "Branch":
        self._forks += 1
        path = f"{self.path}.{self._forks}"
        if len(path) > _LONGEST_PATH:
            path = blake2b(path.encode(), digest_size=8).hexdigest()
        return Branch(path, self.seen, self.scope)

    def learn(self, other: Seen) -> None:
        seen = self.seen
        if other is NOTHING or other is seen:
            return
        later = other if other.step_number > seen.step_number else seen
        if other.failures is not seen.failures:
            later = later._replace(failures=_together(seen.failures, other.failures))
        self.seen = later


class TrackingLoop(asyncio.AbstractEventLoop):
    """The part of a pass's loop that asyncio's queues, events and locks report to."""

    def __init__(self) -> None:
        self.branch = Branch("")  # the one that is running
        self.handed_over: set[News] = set()  # seen by tasks that made room for others, as at a lock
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


def _note_hand_over(loop: TrackingLoop) -> None:
    if failures := loop.branch.seen.failures:
        loop.handed_over.add(failures)


def _release(loop: TrackingLoop, release: Callable[..., None], lock: Any) -> None:
    _note_hand_over(loop)
    _silently(loop, release, lock)


def _put(loop: TrackingLoop, put: Callable[..., None], queue: asyncio.Queue[Any], item: Any) -> None:
    _silently(loop, put, queue, item)
    if loop.items is None:
        loop.items = WeakKeyDictionary()
    loop.items.setdefault(queue, {}).setdefault(id(item), deque()).append(loop.branch.seen)


def _get(loop: TrackingLoop, get: Callable[..., Any], queue: asyncio.Queue[Any]) -> Any:
    item = _silently(loop, get, queue)
    if queue.maxsize > 0:
        _note_hand_over(loop)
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
