"""Reading the limits that steps hold or wait for."""

from typing import NamedTuple

from .homes import Topic


class StoredLimit(NamedTuple):
    key: str
    rule: dict[str, int]
    holders: int
    waiters: int


class Limits(Topic):
    async def in_use(self, enough: int) -> list[StoredLimit]:
        """Scan, in no order, until `enough` are found or there are no more."""
        found: dict[str, StoredLimit] = {}  # a scan may give a key twice
        for home in self._homes.all:
            cursor = None
            while cursor != "0" and len(found) < enough:
                cursor, page = await home.read.call("limits", cursor or "0")
                found |= {each[0]: StoredLimit(*each) for each in page}
        return list(found.values())
