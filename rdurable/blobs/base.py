"""What the engine needs of a blob store."""

from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol


class StoredBlob(NamedTuple):
    name: str
    size: int
    written: float  # epoch seconds


class BlobStore(Protocol):
    """One namespace's blobs. Each method tries once, and raises OSError if the store fails."""

    async def put(self, name: str, data: bytes) -> None:
        """Return once it would outlast a power cut."""

    async def get(self, name: str) -> bytes | None:
        """Gives None if the store has no such blob."""

    def scan(self) -> AsyncIterator[list[StoredBlob]]:
        """Everything in the namespace's folder, a page at a time."""

    async def delete(self, names: list[str]) -> None: ...
