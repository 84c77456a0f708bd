"""Finds the blobs that a namespace refers to. lua/lib/blobs.lua says how that stays true under load."""

import secrets
from collections.abc import AsyncIterator

from .batcher import Batcher
from .homes import Home, Topic

_KEYS_PER_CALL = 200


class BlobReferences(Topic):
    async def find(self) -> AsyncIterator[list[str]]:
        """Give, among others, every blob that Redis refers to when this ends. It reads every key.

        A message can take a reference from a partition that has yet to be read to one that has been. So the
        searches go in step: all begin before any reads, and none ends until all have read every key.
        """
        await self._homes.ask_all(lambda home: home.read.call("check_collection"))  # before any has begun
        reading = {home.partition for home in self._homes.all}
        searches = [_search(home, reading) for home in self._homes.all]
        while True:
            found = await self._homes.ask_all(lambda home: anext(searches[home.partition], None))
            if all(names is None for names in found):
                return
            yield [name for names in found for name in names or ()]


async def _search(home: Home, reading: set[int]) -> AsyncIterator[list[str]]:
    batcher, search = home.steer, secrets.token_hex(12)
    await batcher.call("begin_collection", search)
    yield []
    cursor = None
    while cursor != "0":
        cursor, keys = await batcher.call("audit_keys", cursor or "0")
        async for names in _read(batcher, search, list(keys)):
            yield names
    reading.remove(home.partition)
    while reading:
        async for names in _read(batcher, search, []):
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
