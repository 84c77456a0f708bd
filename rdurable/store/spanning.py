"""Puts one question to several partitions at once, without waiting long for those that are down."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, NamedTuple, Protocol, TypeVar

from ..model.errors import StoreUnavailableError
from ..model.missing import is_noted

_LOOK_EVERY = 0.25  # seconds
_LAST_CHANCE = 0.75  # seconds for a partition whose connection has failed to show that it is back
_GLANCE = 0.03  # seconds, in place of both, so that one command or page waits for a partition only once


class Askable(Protocol):
    partition: int

    def is_suspect(self) -> bool: ...

    async def check_pulse(self, seconds: float) -> None: ...


H = TypeVar("H", bound=Askable)
T = TypeVar("T")


class Gathered(NamedTuple, Generic[T]):
    """Both are by partition, and the answers in order."""

    answers: dict[int, T]
    failures: dict[int, StoreUnavailableError]


async def gather(homes: list[H], ask: Callable[[H], Awaitable[T]], *, others_are_up: bool) -> Gathered[T]:
    """Until some partition is known to be up, each has the whole `request_timeout`, as after a restart."""
    answers: dict[int, T] = {}
    failures: dict[int, StoreUnavailableError] = {}

    async def ask_one(home: H) -> None:
        every, last_chance = (_GLANCE, _GLANCE) if is_noted(home.partition) else (_LOOK_EVERY, _LAST_CHANCE)
        asking = asyncio.ensure_future(ask(home))
        try:
            while not (await asyncio.wait([asking], timeout=every))[0]:
                if (others_are_up or answers) and home.is_suspect():
                    await home.check_pulse(last_chance)
            answers[home.partition] = asking.result()
        except StoreUnavailableError as failure:
            failures[home.partition] = failure
        finally:
            _discard(asking)

    for error in await asyncio.gather(*map(ask_one, homes), return_exceptions=True):
        if error:
            raise error
    return Gathered(dict(sorted(answers.items())), failures)


async def first_answer(homes: list[H], ask: Callable[[H], Awaitable[T]]) -> T:
    """The first partition's answer. The others are asked only if that is slow to come."""
    asking = [asyncio.ensure_future(ask(homes[0]))]
    try:
        await asyncio.wait(asking, timeout=_LOOK_EVERY)
        if not asking[0].done() or isinstance(asking[0].exception(), StoreUnavailableError):
            asking += [asyncio.ensure_future(ask(home)) for home in homes[1:]]
        pending = set(asking)
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for each in done:
                if not isinstance(each.exception(), StoreUnavailableError):
                    return each.result()
        return asking[0].result()
    finally:
        for each in asking:
            _discard(each)


def first_of(failures: Mapping[int, StoreUnavailableError]) -> StoreUnavailableError:
    return failures[min(failures)]


def _discard(asking: asyncio.Future[T]) -> None:
    if not asking.cancel() and not asking.cancelled():
        asking.exception()  # or asyncio would log that nobody looked at it
