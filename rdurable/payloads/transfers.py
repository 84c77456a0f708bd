"""Moves blobs to and from their store, a few at a time and through its outages."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import TypeVar

from ..model.errors import PayloadUnavailableError, StoreUnavailableError
from ..model.settings import Settings, redact

T = TypeVar("T")

_AT_ONCE = 16
_SLOWEST = 256 * 1024  # bytes a second; a slower try is given up, and a worker's next gets twice as long
_KEPT_BYTES = 32 * 2**20


class Patience(Enum):
    FOR_EVER = auto()
    REQUEST_TIMEOUT = auto()
    ONE_TRY = auto()


class Transfers:
    def __init__(self, settings: Settings, on_outage: Callable[[str | None], None] | None) -> None:
        from ..blobs import open_store

        self._store = open_store(settings)
        self.where = redact(settings.blob_store or "")
        self._timeout = settings.request_timeout / 1000
        self._on_outage = on_outage
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._timed_out_at = -self._timeout
        # Redis sends a worker each step's result back, which need not be downloaded.
        self._just_stored: dict[str, bytes] = {}
        self._just_stored_bytes = 0

    async def put(self, name: str, data: bytes, patience: Patience) -> None:
        await self._keep_trying(lambda: self._store.put(name, data), len(data), patience)
        if patience is Patience.FOR_EVER:
            self._just_stored[name] = data
            self._just_stored_bytes += len(data)
            while self._just_stored_bytes > _KEPT_BYTES:
                self._take_kept(next(iter(self._just_stored)))

    async def get(self, name: str, size: int, patience: Patience) -> bytes:
        if name in self._just_stored:
            return self._take_kept(name)
        data = await self._keep_trying(lambda: self._store.get(name), size, patience)
        if data is None:
            raise PayloadUnavailableError(
                f"the blob {name} is missing from {self.where}. "
                "Check that every process has the same blob_store, or restore the blob from a backup.",
                "blob missing",
            )
        return data

    def _take_kept(self, name: str) -> bytes:
        data = self._just_stored.pop(name)
        self._just_stored_bytes -= len(data)
        return data

    async def _keep_trying(self, transfer: Callable[[], Awaitable[T]], size: int, patience: Patience) -> T:
        began, limit, pause = time.monotonic(), self._timeout + size / _SLOWEST, 0.02
        while True:
            try:
                result = await self._try(transfer, limit, began, patience)
            except TimeoutError:
                cause, limit = "it did not answer in time", min(2 * limit, 3600)
            except OSError as error:
                cause = str(error)
            else:
                if self._on_outage:
                    self._on_outage(None)
                return result
            overdue = time.monotonic() + pause >= began + self._timeout
            if patience is Patience.ONE_TRY or (patience is Patience.REQUEST_TIMEOUT and overdue):
                raise StoreUnavailableError(f"cannot use the blob store {self.where}: {cause}")
            if self._on_outage:
                self._on_outage(f"{self.where}: {cause}")
            await asyncio.sleep(random.uniform(0.5, 1) * pause)
            pause = min(2 * pause, 2)

    async def _try(
        self, transfer: Callable[[], Awaitable[T]], limit: float, began: float, patience: Patience
    ) -> T:
        async with self._slots:
            # Callers that queued behind a silent store do not each wait for it again.
            if patience is not Patience.FOR_EVER and self._timed_out_at > began:
                raise TimeoutError
            try:
                async with asyncio.timeout(limit):
                    return await transfer()
            except TimeoutError:
                self._timed_out_at = time.monotonic()
                raise
