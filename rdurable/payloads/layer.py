"""Seals and opens one value at a time."""

import asyncio
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

from pydantic_core import from_json, to_json

from ..model.errors import PayloadUnavailableError
from ..model.settings import Settings, parse_keys
from ..protocol.records import SealedWords
from . import envelopes
from .envelopes import Envelope
from .transfers import Patience, Transfers

if TYPE_CHECKING:
    from ..crypto import Keys


class Upload(NamedTuple):
    """A blob that must be stored before its envelope is sent to Redis."""

    name: str
    data: bytes


def check_settings(settings: Settings) -> None:
    """Raise now if an extra is missing, or the blob store's options are wrong. It does no I/O."""
    Payloads(settings)


class Payloads:
    """Belongs to one event loop. With neither setting it seals nothing, and refuses to open an envelope.

    A worker gives `on_outage`, which hears why the blob store fails, or None once it works. It then waits
    out any outage. A client raises StoreUnavailableError after `request_timeout`.
    """

    def __init__(self, settings: Settings, on_outage: Callable[[str | None], None] | None = None) -> None:
        self._keys: Keys | None = None
        if settings.encryption_keys:
            from .. import crypto

            self._keys = crypto.Keys(parse_keys(settings.encryption_keys.get_secret_value()))
        self._transfers = Transfers(settings, on_outage) if settings.blob_store else None
        self._threshold = settings.blob_threshold
        self._patience = Patience.FOR_EVER if on_outage else Patience.REQUEST_TIMEOUT
        self.seals = bool(self._keys or self._transfers)

    # Sealing

    async def seal(self, text: str, **in_clear: bool) -> str:
        """Give what Redis is to store for this JSON, once its blob, if it has one, is stored."""
        if not self.seals:
            return text
        uploads: list[Upload] = []
        sealed = self.seal_now(text, uploads, **in_clear)
        for upload in uploads:
            await self.upload(upload)
        return sealed

    def seal_now(self, text: str, uploads: list[Upload], **in_clear: bool) -> str:
        """As `seal`, but leave the blob in `uploads`, for the caller to `upload` first."""
        if not self.seals:
            return text
        data = text.encode()
        offloaded = self._transfers is not None and len(data) >= self._threshold
        if not offloaded and not self._keys:
            return text
        envelope = Envelope(size=len(data))
        if self._keys:
            envelope["key"], data = self._keys.name, self._keys.encrypt(data)
        if offloaded:
            envelope["blob"], envelope["sha256"] = envelopes.new_blob_name(), sha256(data).hexdigest()
            uploads.append(Upload(envelope["blob"], data))
        else:
            envelope["data"] = urlsafe_b64encode(data).decode()
        return envelopes.write(envelope, in_clear)

    async def upload(self, upload: Upload) -> None:
        assert self._transfers
        await self._transfers.put(upload.name, upload.data, self._patience)

    def seal_words(self, words: str, *, comparable: bool = False) -> str | SealedWords:
        """Encrypt a short text that is not JSON, such as a line of a log. It never becomes a blob.

        With `comparable`, equal words give equal envelopes under one key, for Lua to compare.
        """
        if not self._keys:
            return words
        plain = to_json(words)
        data = urlsafe_b64encode(self._keys.encrypt(plain, repeatable=comparable)).decode()
        return [envelopes.write(Envelope(size=len(plain), key=self._keys.name, data=data), {})]

    # Opening

    async def open(self, stored: str, patience: Patience | None = None) -> str:
        """Give the JSON with each envelope replaced by its value. Raises PayloadUnavailableError."""
        if not envelopes.is_in(stored):
            return stored
        found = [envelopes.read(text) for text in envelopes.PATTERN.findall(stored)]
        blobs = await self._download([each for each in found if "blob" in each], patience or self._patience)
        values = (self._value(each, blobs) for each in found)
        return envelopes.PATTERN.sub(lambda _: next(values), stored)

    def open_words(self, stored: str | SealedWords) -> str:
        """Raises PayloadUnavailableError."""
        if isinstance(stored, str):
            return stored
        words: str = from_json(self._value(envelopes.read(stored[0]), {}))
        return words

    async def _download(self, wanted: list[Envelope], patience: Patience) -> dict[str, bytes]:
        if not wanted:
            return {}
        if not self._keys and (encrypted := next((each for each in wanted if "key" in each), None)):
            raise _no_key(encrypted)
        if not self._transfers:
            raise PayloadUnavailableError(
                f"a value is in the blob {wanted[0]['blob']}, and this process has no blob_store. "
                "Set it as it is set where the value was written.",
                "blob missing: no blob_store is set",
            )
        gets = [self._transfers.get(each["blob"], each["size"], patience) for each in wanted]
        blobs = {}
        for envelope, data in zip(wanted, await asyncio.gather(*gets, return_exceptions=True), strict=True):
            if isinstance(data, BaseException):
                raise data
            if sha256(data).hexdigest() != envelope["sha256"]:
                raise PayloadUnavailableError(
                    f"the blob {envelope['blob']} in {self._transfers.where} does not match its digest. "
                    "Restore it from a backup.",
                    "blob damaged",
                )
            blobs[envelope["blob"]] = data
        return blobs

    def _value(self, envelope: Envelope, blobs: dict[str, bytes]) -> str:
        data = blobs[envelope["blob"]] if "blob" in envelope else _from_base64(envelope["data"])
        if "key" not in envelope:
            return data.decode()
        if not self._keys:
            raise _no_key(envelope)
        if (plain := self._keys.decrypt(data, envelope["key"])) is None:
            raise PayloadUnavailableError(
                f'a value was encrypted with the key "{envelope["key"]}", and none of encryption_keys '
                "decrypts it. Add that key. If it is there, the stored value has been altered.",
                "encrypted",
            )
        return plain.decode()


def _from_base64(text: str) -> bytes:
    try:
        return urlsafe_b64decode(text)
    except ValueError:
        return b""  # which no key decrypts


def _no_key(envelope: Envelope) -> PayloadUnavailableError:
    return PayloadUnavailableError(
        f'a value was encrypted with the key "{envelope["key"]}", and this process has no encryption_keys. '
        "Set them as they are set where the value was written.",
        "encrypted",
    )
