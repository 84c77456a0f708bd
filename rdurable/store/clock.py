"""Moves the whole namespace's clock, for the test kit."""

from ..model.settings import Settings
from ..protocol.replies import ClockMove
from .batcher import Batcher
from .link import Link
from .notices import Awaited


class ClockStore:
    def __init__(self, settings: Settings) -> None:
        # A move must have a script to itself: runs that a batch wakes count as busy only after it.
        self._batcher = Batcher(Link(settings, admits=False, writes=True), settings.request_timeout / 1000)

    async def travel(
        self, worker_id: str, concurrency: int, limit: int | None, waited: list[Awaited] | None
    ) -> ClockMove:
        """If the worker is idle, move the offset towards `limit`, stopping at the next timer.

        With `waited`, what the test is blocked on, skip to the next timer instead.
        """
        skip = False if waited is None else waited
        return ClockMove(*await self._batcher.call("travel", worker_id, concurrency, limit or False, skip))

    async def close(self) -> None:
        await self._batcher.close()
