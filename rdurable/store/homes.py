"""Decides which connections an operation goes through."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection
from functools import partial, wraps
from typing import Any, TypeVar

from ..model.errors import StoreUnavailableError
from ..model.missing import named, note_missing
from ..model.settings import Settings
from ..payloads.incoming import Opener
from ..payloads.layer import Payloads
from ..protocol.homes import home_of
from . import spanning
from .batcher import Batcher
from .carrier import Carrier
from .link import Link, shared_wires
from .notices import Notices
from .refusals import UnlearnedPartitionsError, unavailable

T = TypeVar("T")


class Home:
    """The connections to one partition, each made when first needed.

    `admit` brings work in, which a full Redis refuses. `steer` makes every other write. `read` only reads.
    `confirmed` reads what a program will act on, which the replicas must have first.
    """

    def __init__(self, settings: Settings, partition: int, carrier: Carrier) -> None:
        self.partition = partition
        self._settings = settings
        self._outlived: list[BaseException | None] = []  # the failures that it has answered since
        timeout, carry = settings.request_timeout / 1000, partial(carrier.carry_for_callers, partition)

        def batcher(*, admits: bool, writes: bool) -> Batcher:
            link = Link(settings, admits=admits, writes=writes, partition=partition, wires=carrier.wires)
            return Batcher(link, timeout, on_bundle=carry)

        self.admit = batcher(admits=True, writes=True)
        self.steer = batcher(admits=False, writes=True)
        self.read = batcher(admits=False, writes=False)
        self.confirmed = self.steer if settings.wait_for_replicas else self.read
        self.notices = Notices(settings, partition, carrier.wires)
        self._parts = self.notices, self.admit, self.steer, self.read

    def has_failed(self) -> bool:
        """Whether any try to reach Redis has failed."""
        return any(batcher.problem for batcher in (self.admit, self.steer, self.read))

    def is_suspect(self) -> bool:
        """Whether a try has failed since `check_pulse` last got an answer."""
        return any(each.problem and each.problem not in self._outlived for each in (self.read, self.steer))

    async def check_pulse(self, seconds: float) -> None:
        """Raise StoreUnavailableError, with the cause, unless Redis answers this soon."""
        try:
            await asyncio.wait_for(self.read.call("now"), seconds)
        except TimeoutError:
            problem = self.read.problem
            raise unavailable(self._settings, None if problem in self._outlived else problem) from None
        self._outlived = [self.read.problem, self.steer.problem]

    def stop(self) -> None:
        for part in self._parts:
            part.stop()

    async def close(self) -> None:
        for part in self._parts:
            await part.close()


class Homes:
    """The partitions of a namespace. Unless the settings give their number, the first reply corrects it."""

    def __init__(self, settings: Settings) -> None:
        self.payloads = Payloads(settings)
        self._superseded: list[Home] = []
        self._lay_out(settings)

    def _lay_out(self, settings: Settings) -> None:
        self.settings = settings
        self._wires = shared_wires(settings)
        self.carrier = Carrier(settings, self._wires)
        self.all = [Home(settings, partition, self.carrier) for partition in range(settings.partition_count)]

    def learn(self, partitions: int) -> None:
        if partitions != len(self.all):
            self._superseded += self.all  # the calls that are under way there have yet to be refused
            self._lay_out(self.settings.with_partitions(partitions))

    def home(self, key: str) -> Home:
        """For an operation on one run, token, event, secret or schedule, which `key` names."""
        return self.all[home_of(key, len(self.all))]

    async def ask_each(
        self, ask: Callable[[Home], Awaitable[T]], among: Collection[int] | None = None
    ) -> dict[int, T]:
        """The answers by partition. Those that are down are noted as missing, unless all are.

        `among` narrows a later question to some of the partitions that answered an earlier one.
        """
        answers, failures = await self._gather(ask, among)
        if len(failures) == len(self.all):
            raise spanning.first_of(failures)
        if failures:
            note_missing(failures)
        return answers

    async def ask_all(self, ask: Callable[[Home], Awaitable[T]]) -> list[T]:
        """For what would be wrong with a partition left out."""
        answers, failures = await self._gather(ask, None)
        if failures and answers:
            cause = spanning.first_of(failures)
            raise StoreUnavailableError(f"this needs every partition, and {named(failures)} failed: {cause}")
        if failures:
            raise spanning.first_of(failures)
        return list(answers.values())

    async def ask_any(self, ask: Callable[[Home], Awaitable[T]]) -> T:
        """For what every partition knows."""
        if len(self.all) == 1:
            try:
                return await ask(self.all[0])
            except UnlearnedPartitionsError as error:
                self.learn(error.stored)
        return await spanning.first_answer(self.all, ask)

    async def _gather(
        self, ask: Callable[[Home], Awaitable[T]], among: Collection[int] | None
    ) -> spanning.Gathered[T]:
        if len(self.all) == 1:
            try:
                return spanning.Gathered({0: await ask(self.all[0])}, {})
            except UnlearnedPartitionsError as error:
                self.learn(error.stored)
        homes = self.all if among is None else [self.all[partition] for partition in sorted(among)]
        return await spanning.gather(homes, ask, others_are_up=len(homes) < len(self.all))

    def stop(self) -> None:
        self.carrier.stop()
        for home in [*self.all, *self._superseded]:
            home.stop()
        if self._wires:
            self._wires.stop()

    async def close(self) -> None:
        await self.carrier.close()
        for home in [*self.all, *self._superseded]:
            await home.close()
        if self._wires:
            await self._wires.close()


def _learning(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    @wraps(method)
    async def call(topic: "Topic", *args: Any, **options: Any) -> Any:
        try:
            return await method(topic, *args, **options)
        except UnlearnedPartitionsError as error:
            topic.learn(error.stored)
        return await method(topic, *args, **options)

    return call


class Topic:
    """A group of operations. Each method picks its home and its batcher, and does its own paging.

    It seals each value that it sends, and opens each that it gives back. A method whose first operation is
    refused because the namespace has several partitions begins again, with the right homes.
    """

    def __init_subclass__(cls) -> None:
        for name, method in list(vars(cls).items()):
            if inspect.iscoroutinefunction(method) and not name.startswith("_"):
                setattr(cls, name, _learning(method))

    def learn(self, partitions: int) -> None:
        self._homes.learn(partitions)

    def __init__(self, homes: Homes) -> None:
        self._homes = homes
        self._payloads = homes.payloads

    def _opener(self, exact: bool = False) -> Opener:
        """Unless it is `exact`, a value that cannot be read becomes a few words that say why."""
        return Opener(self._payloads, for_display=not exact)
