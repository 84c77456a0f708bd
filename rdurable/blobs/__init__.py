"""Where large values are kept: a folder, or with the extra `blobs` a bucket of S3, GCS or Azure."""

import re
from hashlib import sha256

from ..model.settings import Settings
from .base import BlobStore


def open_store(settings: Settings) -> BlobStore:
    assert settings.blob_store
    folder = _folder_of(settings.namespace)
    if settings.blob_store.startswith("file:"):
        from .folder import Folder

        return Folder(settings.blob_store, folder)
    from .bucket import Bucket

    return Bucket(settings.blob_store, folder)


def _folder_of(namespace: str) -> str:
    """A name that every store takes, and that no other namespace has even where case is ignored."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', namespace)[:40]}-{sha256(namespace.encode()).hexdigest()[:16]}"
