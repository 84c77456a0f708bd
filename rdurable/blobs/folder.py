"""Blobs as files. obstore's local store is not used, since it never syncs them to the disk."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from .base import StoredBlob


class Folder:
    def __init__(self, url: str, folder: str) -> None:
        self._root = Path(unquote(url.removeprefix("file://")), folder)
        self._device: int | None = None  # that the folder was last found on

    def _path(self, name: str) -> Path:
        return self._root / name[-2:] / name

    async def put(self, name: str, data: bytes) -> None:
        await asyncio.to_thread(self._put, name, data)

    async def get(self, name: str) -> bytes | None:
        return await asyncio.to_thread(self._get, name)

    def _put(self, name: str, data: bytes) -> None:
        self._check_mounted()
        _write(self._path(name), data)
        self._check_mounted()

    def _get(self, name: str) -> bytes | None:
        self._check_mounted()
        try:
            return self._path(name).read_bytes()
        except FileNotFoundError:
            return None

    def _check_mounted(self) -> None:
        """A blob that was written under an empty mount point would be hidden when the volume came back."""
        nearest = next(path for path in (self._root, *self._root.parents) if path.exists())
        device = nearest.stat().st_dev
        if nearest == self._root:
            self._device = device
        elif self._device not in (None, device):
            raise OSError("its volume is no longer mounted")

    async def scan(self) -> AsyncIterator[list[StoredBlob]]:
        for number in range(256):
            if page := await asyncio.to_thread(_files, self._root / f"{number:02x}"):
                yield page

    async def delete(self, names: list[str]) -> None:
        for name in names:
            await asyncio.to_thread(self._path(name).unlink, missing_ok=True)


def _write(path: Path, data: bytes) -> None:
    """Nothing refers to the file until this returns, so nothing can read half of it.

    It is not truncated, as a try that was given up may still be running beside the one that succeeded.
    """
    _make_folder(path.parent)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    _sync(path.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _files(folder: Path) -> list[StoredBlob]:
    found = []
    for path in folder.iterdir() if folder.is_dir() else ():
        with suppress(FileNotFoundError):
            status = path.stat()
            found.append(StoredBlob(path.name, status.st_size, status.st_mtime))
    return found
