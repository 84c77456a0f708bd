"""Deletes the blobs that nothing refers to any more, for `rdurable blobs gc`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..blobs import open_store
from ..model.errors import StoreUnavailableError
from ..model.settings import redact
from ..payloads.envelopes import BLOB_NAME, BLOB_PREFIX
from .core import HasClient, internals

_DELETED_AT_ONCE = 1000


@dataclass(frozen=True)
class Collected:
    deleted: int
    deleted_bytes: int
    in_use: int
    too_new: int


async def collect(engine: HasClient, grace_ms: int, *, dry_run: bool = False) -> Collected:
    """A blob is stored before it is referred to, so one younger than the grace period is kept regardless."""
    client = internals(engine)
    if not (url := client.settings.blob_store):
        raise ValueError("there is no blob store. Set RDURABLE_BLOB_STORE as it is set for the workers.")
    blobs, written_by = open_store(client.settings), time.time() - grace_ms / 1000
    unused: dict[str, int] = {}  # their sizes
    too_new = 0
    with _naming(url):
        async for page in blobs.scan():
            ours = [blob for blob in page if BLOB_NAME.fullmatch(blob.name)]
            unused |= {blob.name: blob.size for blob in ours if blob.written <= written_by}
            too_new += sum(blob.written > written_by for blob in ours)
    old_enough = len(unused)
    if unused:
        async for in_use in client.store().blob_references.find():
            for name in in_use:
                unused.pop(name, None)
        # After Redis, since a run leaves Redis only once the archive has it.
        for name in await client.store().archive.find_all(BLOB_NAME, BLOB_PREFIX):
            unused.pop(name, None)
    if not dry_run:
        names = list(unused)
        with _naming(url):
            for at in range(0, len(names), _DELETED_AT_ONCE):
                await blobs.delete(names[at : at + _DELETED_AT_ONCE])
    return Collected(len(unused), sum(unused.values()), old_enough - len(unused), too_new)


@contextmanager
def _naming(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreUnavailableError(f"cannot use the blob store {redact(url)}: {error}") from None
