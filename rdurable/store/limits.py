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
        batcher, cursor = self._homes.whole_namespace().read, "0"
        found: dict[str, StoredLimit] = {}  # a scan may give a key twice
        while True:
            cursor, page = await batcher.call("limits", cursor)
            found |= {each[0]: StoredLimit(*each) for each in page}
            if cursor == "0" or len(found) >= enough:
                return list(found.values())
