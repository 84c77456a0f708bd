"""The order in which a pass's code is given outcomes, and whether that is a replay.

protocol/records.py says what the numbers mean.
"""

import heapq
import math
from collections.abc import Container

from ..protocol.records import VOID, Cancellation, Entry, Record


class Outcomes:
    __slots__ = (
        "_due", "_last_replayed", "_seen_before", "_taken", "cancel", "highest", "now", "position",
        "replaying", "seen",
    )  # fmt: skip

    def __init__(self, record: Record) -> None:
        self.position = 0
        self.highest = 0  # the highest `position` of this pass alone
        self.seen = record.get("seen")
        self.now = record["began"]  # the time of the latest outcome delivered
        self.replaying = self.seen is not None
        self.cancel = record.get("cancel")
        self._seen_before = self.seen or 0  # by earlier passes
        self._taken = record.get("taken", 0)
        self._last_replayed = 0
        self._due: list[tuple[int, str]] = []  # a heap of the settled entries that the code has asked for

    def add(self, number: int, name: str) -> None:
        heapq.heappush(self._due, (number, name))

    def pop(self, awaited: Container[str], cancel: Cancellation | None) -> str | Cancellation | None:
        """Give whichever has the lowest number: the name of an entry still awaited, or the cancellation."""
        due = self._due
        while due and due[0][1] not in awaited:
            heapq.heappop(due)
        if cancel and "n" in cancel and not (due and due[0][0] < cancel["n"]):
            return cancel
        return heapq.heappop(due)[1] if due else None

    def move_to(self, number: int, at: int) -> None:
        """The code is about to be given this outcome."""
        self.position = number
        if number > self.highest:
            self.highest = number
        if at > self.now:
            self.now = at
        if number > (self.seen or 0):
            self.seen = number
        # After a retry, a kept result can be delivered after a new one. The code that follows has never run,
        # so it is not a replay.
        self.replaying = number <= self._seen_before and (self.replaying or number > self._taken)
        if self.replaying:
            self._last_replayed = number

    def was_read_before(self, entry: Entry) -> bool:
        """Tell whether an earlier pass was given this settled entry."""
        return entry["n"] <= max(self._seen_before, self._taken)

    def has_unreached(self, journal: dict[str, Entry], asked: Container[str], *, only_seen: bool) -> bool:
        """Tell whether the journal has an entry, past those replayed, that the code has not asked for."""
        last = self._seen_before if only_seen else math.inf
        return any(
            name not in asked
            and entry["status"] not in VOID
            and self._last_replayed < entry.get("n", math.inf) <= last
            for name, entry in journal.items()
        )
