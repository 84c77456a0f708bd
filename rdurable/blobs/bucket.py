"""Blobs in S3, Google Cloud Storage or Azure, through obstore."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from .base import StoredBlob

try:
    from obstore.exceptions import BaseError
    from obstore.store import from_url
except ModuleNotFoundError as error:
    raise ImportError("this blob_store needs an extra: pip install 'rdurable[blobs]'") from error

_first_used_by: int | None = None  # a process id


class Bucket:
    def __init__(self, url: str, folder: str) -> None:
        base, _, query = url.partition("?")
        # Not parse_qsl, which would turn the + of a secret key into a space.
        pairs = (pair.partition("=") for pair in query.split("&") if pair)
        config: Any = {unquote(name): unquote(value) for name, _, value in pairs}
        # The caller times each try, and tries again.
        client: Any = {"timeout": "1h"}
        retries: Any = {"max_retries": 0}
        if "allow_http" in config:
            client["allow_http"] = config.pop("allow_http")
        try:
            self._store = from_url(base, config=config, client_options=client, retry_config=retries)
        except (BaseError, ValueError) as error:
            raise ValueError(f"bad setting blob_store: {_first_line(error)}") from None
        self._folder = folder

    async def put(self, name: str, data: bytes) -> None:
        with _request():
            await self._store.put_async(f"{self._folder}/{name}", data, use_multipart=False)

    async def get(self, name: str) -> bytes | None:
        try:
            with _request():
                found = await self._store.get_async(f"{self._folder}/{name}")
                return bytes(await found.bytes_async())
        except FileNotFoundError:
            return None

    async def scan(self) -> AsyncIterator[list[StoredBlob]]:
        with _request():
            async for page in self._store.list(self._folder, chunk_size=1000):
                yield [
                    StoredBlob(
                        each["path"].partition("/")[2], each["size"], each["last_modified"].timestamp()
                    )
                    for each in page
                ]

    async def delete(self, names: list[str]) -> None:
        with _request():
            await self._store.delete_async([f"{self._folder}/{name}" for name in names])


@contextmanager
def _request() -> Iterator[None]:
    global _first_used_by
    _first_used_by = _first_used_by or os.getpid()
    if _first_used_by != os.getpid():  # obstore's threads stayed in the parent, so it would wait for ever
        raise OSError(
            "this process was forked after its parent had used the blob store, which obstore cannot survive. "
            'Fork before the first large value is read or written, or start processes with "spawn".'
        )
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(_first_line(error)) from None
    except (BaseError, ValueError) as error:
        raise OSError(_first_line(error)) from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:500]
