"""Reading the limits that steps hold or wait for."""

from typing import NamedTuple

from .homes import Home, Topic


class StoredLimit(NamedTuple):
    key: str
    rule: dict[str, int]
    holders: int
    waiters: int


class Limits(Topic):
    async def in_use(self, enough: int) -> list[StoredLimit]:
        """Scan each partition, in no order, until `enough` are found or there are no more."""
        found = await self._homes.ask_each(lambda home: _in_use(home, enough))
        return [limit for some in found.values() for limit in some]


async def _in_use(home: Home, enough: int) -> list[StoredLimit]:
    cursor = "0"
    found: dict[str, StoredLimit] = {}  # a scan may give a key twice
    while True:
        cursor, page = await home.read.call("limits", cursor)
        found |= {each[0]: StoredLimit(*each) for each in page}
        if cursor == "0" or len(found) >= enough:
            return list(found.values())
