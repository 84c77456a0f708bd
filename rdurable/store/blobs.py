"""Finds the blobs that a namespace refers to. lua/lib/blobs.lua says how that stays true under load."""

import secrets

from .homes import Home, Topic

_KEYS_PER_CALL = 200


class BlobReferences(Topic):
    async def strike_off(self, blobs: dict[str, int]) -> None:
        """Remove from `blobs` each that Redis refers to when this returns. It reads the whole namespace."""
        for home in self._homes.all:
            await _strike_off(home, blobs)


async def _strike_off(home: Home, blobs: dict[str, int]) -> None:
    search = secrets.token_hex(12)

    def strike(names: list[str]) -> None:
        for name in names:
            blobs.pop(name, None)

    await home.steer.call("begin_collection", search)
    scan_cursor = None
    while scan_cursor != "0":
        scan_cursor, page = await home.steer.call("audit_keys", scan_cursor or "0")
        keys, cursor = list(page), "0"  # this cursor is a position inside one large key
        while True:  # even for no keys, since each call tells Redis that the search goes on
            done, cursor, found = await home.steer.call(
                "blob_references", search, keys[:_KEYS_PER_CALL], cursor
            )
            strike(found)
            del keys[:done]
            if not keys:
                break
    finished = False
    while not finished:
        moved, finished = await home.steer.call("finish_collection", search)
        strike(moved)
