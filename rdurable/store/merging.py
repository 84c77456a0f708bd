"""Merges the partitions' lists of runs into one, newest first. No two runs of a namespace share a stamp."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ..protocol.replies import StoredRun
from .homes import Home, Homes

_SPARE = 4  # runs that each partition gives beyond its even share, which usually saves asking again


class Listed(NamedTuple):
    runs: list[StoredRun]
    cursor: str | None  # the stamp to go on from, if there may be more


def _stamp(run: StoredRun) -> str:
    return run["record"]["stamp"]


class Merge:
    """`read(home, count, before)` gives one partition's next matches, and where to go on from."""

    def __init__(
        self, homes: Homes, read: Callable[[Home, int, str | None], Awaitable[Listed]], before: str | None
    ) -> None:
        self._homes = homes
        self._read = read
        self._before = before
        self._ahead: dict[int, Listed] = {}  # by partition: what has been read and not yet taken

    async def take(self, count: int) -> Listed:
        """Up to `count` of the next runs, which may be none though more follow."""
        await self._refill(count)
        pieces = self._ahead.values()
        # A run older than this could still be overtaken by one that has not been read.
        horizon = max((piece.cursor for piece in pieces if piece.cursor), key=int, default=None)
        certain = [run for piece in pieces for run in piece.runs if int(_stamp(run)) >= int(horizon or 0)]
        taken = sorted(certain, key=_stamp, reverse=True)[:count]
        for piece in pieces if taken else ():
            piece.runs[:] = [run for run in piece.runs if _stamp(run) < _stamp(taken[-1])]
        return Listed(taken, _stamp(taken[-1]) if len(certain) > count else horizon)

    async def _refill(self, count: int) -> None:
        """A partition that is down is left out from then on."""
        cursors = {key: piece.cursor for key, piece in self._ahead.items() if piece.cursor and not piece.runs}
        if self._ahead and not cursors:
            return

        def read(home: Home) -> Awaitable[Listed]:
            share = min(count, count // len(self._homes.all) + _SPARE)
            return self._read(home, share, cursors.get(home.partition, self._before))

        pieces = await self._homes.ask_each(read, among=cursors or None)
        self._ahead |= dict.fromkeys(cursors, Listed([], None)) | pieces
