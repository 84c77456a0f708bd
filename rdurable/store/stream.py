"""Waits for entries in the namespace's ingest stream."""

import asyncio
import logging
from typing import Any

import redis

from ..model.settings import Settings
from .connect import connect_async
from .link import FAULTS, patience, pause
from .script import prefix

log = logging.getLogger("rdurable.store")


class Stream:
    """Always reads from the head: an entry is deleted when it is applied, so there is no position to lose."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._key = prefix(settings.namespace) + "ingest"
        self._connection: Any = None

    async def read(self, count: int) -> list[tuple[bytes, list[bytes]]]:
        """Wait, through any outage, for up to `count` of (id, names and values). They may be any bytes."""
        failures, timeouts, block = 0, 0, patience(self._settings)
        while True:
            try:
                if self._connection is None:
                    self._connection = await connect_async(self._settings.url, self._key, block)
                # A huge entry may be what took too long, and it must not block the stream for ever.
                async with asyncio.timeout(block * (2 + timeouts)):
                    await self._connection.send_command(
                        "XREAD", "COUNT", count, "BLOCK", max(1, int(block * 1000)), "STREAMS", self._key, 0
                    )
                    reply = await self._connection.read_response(disable_decoding=True)
                if reply:
                    return list(reply[0][1])
                failures = timeouts = 0
            except FAULTS as problem:
                await self.close()
                # The lanes report an outage. A refusal, as by an ACL, would otherwise go unseen.
                if isinstance(problem, redis.ResponseError) and failures % 1000 == 10:
                    log.warning("cannot read the stream %s: %s. Trying again.", self._key, problem)
                await asyncio.sleep(pause(failures))
                failures, timeouts, count = failures + 1, timeouts + isinstance(problem, TimeoutError), 1

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)
