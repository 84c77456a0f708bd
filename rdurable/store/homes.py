"""Decides which connections an operation goes through."""

from ..model.settings import Settings
from ..payloads.incoming import Opener
from ..payloads.layer import Payloads
from .batcher import Batcher
from .link import Link
from .notices import Notices


class Home:
    """The connections to one keyspace, each made when first needed.

    `admit` brings work in, which a full Redis refuses. `steer` makes every other write. `read` only reads.
    `confirmed` reads what a program will act on, which the replicas must have first.
    """

    def __init__(self, settings: Settings) -> None:
        timeout = settings.request_timeout / 1000
        self.admit = Batcher(Link(settings, admits=True, writes=True), timeout)
        self.steer = Batcher(Link(settings, admits=False, writes=True), timeout)
        self.read = Batcher(Link(settings, admits=False, writes=False), timeout)
        self.confirmed = self.steer if settings.wait_for_replicas else self.read
        self.notices = Notices(settings)
        self._parts = self.notices, self.admit, self.steer, self.read

    def has_failed(self) -> bool:
        """Whether any try to reach Redis has failed."""
        return any(batcher.problem for batcher in (self.admit, self.steer, self.read))

    def stop(self) -> None:
        for part in self._parts:
            part.stop()

    async def close(self) -> None:
        for part in self._parts:
            await part.close()


class Homes:
    """A namespace is one keyspace, so every key has the same home."""

    def __init__(self, settings: Settings) -> None:
        self._only = Home(settings)
        self.all = [self._only]
        self.payloads = Payloads(settings)
        self.settings = settings

    def home(self, key: str) -> Home:
        """For an operation on one run, token, event, secret or schedule, which `key` names."""
        return self._only

    def whole_namespace(self) -> Home:
        """For an operation that reads or changes the namespace as a whole."""
        return self._only


class Topic:
    """A group of operations. Each method picks its home and its batcher, and does its own paging.

    It seals each value that it sends, and opens each that it gives back.
    """

    def __init__(self, homes: Homes) -> None:
        self._homes = homes
        self._payloads = homes.payloads

    def _opener(self, exact: bool = False) -> Opener:
        """Unless it is `exact`, a value that cannot be read becomes a few words that say why."""
        return Opener(self._payloads, for_display=not exact)
