"""Finds the blobs that a namespace refers to. lua/lib/blobs.lua says how that stays true under load."""

import secrets
from collections.abc import AsyncIterator

from .batcher import Batcher
from .homes import Topic

_KEYS_PER_CALL = 200


class BlobReferences(Topic):
    async def find(self) -> AsyncIterator[list[str]]:
        """Give, among others, every blob that Redis refers to when this ends. It reads every key."""
        for home in self._homes.all:
            async for names in _search(home.steer):
                yield names


async def _search(batcher: Batcher) -> AsyncIterator[list[str]]:
    search = secrets.token_hex(12)
    await batcher.call("begin_collection", search)
    cursor = None
    while cursor != "0":
        cursor, keys = await batcher.call("audit_keys", cursor or "0")
        async for names in _read(batcher, search, list(keys)):
            yield names
    while True:
        moved, renamed, ended = await batcher.call("finish_collection", search)
        yield list(moved)
        if ended:
            return
        async for names in _read(batcher, search, list(renamed)):
            yield names


async def _read(batcher: Batcher, search: str, keys: list[str]) -> AsyncIterator[list[str]]:
    cursor = "0"  # a position inside one large key
    while True:  # even for no keys, since each call tells Redis that the search goes on
        done, cursor, names = await batcher.call("blob_references", search, keys[:_KEYS_PER_CALL], cursor)
        yield list(names)
        del keys[:done]
        if not keys:
            return
