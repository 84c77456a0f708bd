"""Waits for entries in the namespace's ingest stream."""

import asyncio
import logging
from typing import Any

import redis

from ..model.settings import Settings
from .connect import connect_async
from .link import patience, pause
from .refusals import FAULTS
from .script import prefix
from .trouble import Trouble

log = logging.getLogger("rdurable.store")

_SILENT = "no answer in time, so Redis is stalled or the link is down or slow"
# A second timeout comes only after connecting again, which a stalled Redis does not allow.
_SLOW = "no answer in time, though Redis takes connections, so the link may be too slow for the next entry"


class Stream:
    """Always reads from the head: an entry is deleted when it is applied, so there is no position to lose."""

    def __init__(self, settings: Settings, trouble: Trouble) -> None:
        self._trouble = trouble
        self._settings = settings
        self._key = prefix(settings.namespace) + "ingest"
        self._connection: Any = None

    async def read(self, until: str | None) -> list[tuple[bytes, list[bytes]]]:
        """Wait, through any outage, for entries as (id, names and values). They may be any bytes.

        A count does not bound a reply's size. So this gives one entry, or else those up to the id `until`,
        which the script has measured.
        """
        failures, timeouts, block = 0, 0, patience(self._settings)
        while True:
            try:
                if self._connection is None:
                    self._connection = await connect_async(
                        self._settings.url, self._key, block, self._settings.credentials
                    )
                # A huge entry may be what took too long, and it must not block the stream for ever.
                async with asyncio.timeout(block * (2 + timeouts)):
                    if entries := await (self._read_until(until) if until else self._wait_for_one(block)):
                        return entries
                failures = timeouts = 0
            except FAULTS as problem:
                await self.close()
                timeouts += isinstance(problem, TimeoutError)
                # The batchers report a lost connection. A slow read or an ACL's refusal would go unseen.
                if isinstance(problem, TimeoutError | redis.ResponseError):
                    cause = str(problem) or (_SILENT if timeouts == 1 else _SLOW)
                    first_timeout = timeouts == 1 and isinstance(problem, TimeoutError)
                    if self._trouble.note(cause) or first_timeout:
                        log.warning("cannot read the stream %s: %s. Trying again.", self._key, cause)
                await asyncio.sleep(pause(failures))
                failures += 1
            until = None

    async def _read_until(self, id: str) -> list[Any]:
        await self._connection.send_command("XRANGE", self._key, "-", id)
        return list(await self._connection.read_response(disable_decoding=True))

    async def _wait_for_one(self, seconds: float) -> list[Any]:
        await self._connection.send_command(
            "XREAD", "COUNT", 1, "BLOCK", max(1, int(seconds * 1000)), "STREAMS", self._key, 0
        )
        reply = await self._connection.read_response(disable_decoding=True)
        return list(reply[0][1]) if reply else []

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)
