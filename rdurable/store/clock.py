"""Moves the whole namespace's clock, for the test kit."""

import asyncio
from functools import partial
from typing import Any

from ..model.settings import Settings
from ..protocol.replies import Outlook
from .batcher import Batcher
from .carrier import Carrier
from .link import Link
from .notices import Awaited


class ClockStore:
    """`workers` are the ids of the kit's worker, by partition."""

    def __init__(self, settings: Settings, concurrency: int) -> None:
        self._concurrency = concurrency
        self._carrier = Carrier(settings)
        # A look must have a script to itself: runs that a batch wakes count as busy only after it.
        self._batchers = [
            Batcher(
                Link(settings, admits=False, writes=True, partition=partition),
                settings.request_timeout / 1000,
                on_bundle=partial(self._carrier.carry, partition),
            )
            for partition in range(settings.partition_count)
        ]

    async def outlook(self, workers: list[str], waited: list[Awaited]) -> Outlook | None:
        """Gives None while the worker is busy, or a message is on its way."""
        looks = await self._look(workers, waited)
        if looks and len(looks) > 1:
            # They were not taken at one moment, but any message that passed between them has used a stamp.
            stamps, looks = [look["stamp"] for look in looks], await self._look(workers, waited)
            if looks and stamps != [look["stamp"] for look in looks]:
                return None
        if not looks:
            return None
        is_blocked = all(any(look["blocked"][i] for look in looks) for i in range(len(waited)))
        first = min((look for look in looks if "timer" in look), key=lambda look: look["timer"], default={})
        return Outlook(is_blocked, first.get("timer"), first.get("only_delays", False))

    async def _look(self, workers: list[str], waited: list[Awaited]) -> list[dict[str, Any]] | None:
        pairs = zip(self._batchers, workers, strict=True)
        looks = await asyncio.gather(
            *(batcher.call("outlook", worker, self._concurrency, waited) for batcher, worker in pairs)
        )
        return None if any("busy" in look for look in looks) else looks

    async def travel(self, offset: int, workers: list[str], waited: list[Awaited]) -> int | None:
        """Move towards `offset`, and give where to. One partition looks again first, and may give None."""
        if len(self._batchers) == 1:
            moved = await self._batchers[0].call("travel", offset, workers[0], self._concurrency, waited)
            return None if moved is False else int(moved)
        await asyncio.gather(*(batcher.call("travel", offset) for batcher in self._batchers))
        return offset

    async def close(self) -> None:
        await self._carrier.close()
        for batcher in self._batchers:
            await batcher.close()
