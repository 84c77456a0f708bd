"""Authenticated encryption of values, with AES-256-SIV (RFC 5297). It needs the extra `crypto`.

With AES-GCM and random nonces a key is good for 2^32 values, which a busy namespace writes in days.
"""

import os

try:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF
except ModuleNotFoundError as error:
    raise ImportError("encryption_keys needs an extra: pip install 'rdurable[crypto]'") from error

_NONCE, _TAG = 16, 16  # bytes
_PURPOSE = b"rdurable payload 1"


class Keys:
    """The first encrypts, and all decrypt."""

    def __init__(self, keys: dict[str, bytes]) -> None:
        self._ciphers = {
            name: AESSIV(HKDF(SHA256(), length=64, salt=None, info=_PURPOSE).derive(key))
            for name, key in keys.items()
        }
        self.name = next(iter(keys))

    def encrypt(self, plain: bytes, *, repeatable: bool = False) -> bytes:
        """With `repeatable`, equal values give equal ciphertexts. That is all that SIV then reveals."""
        nonce = bytes(_NONCE) if repeatable else os.urandom(_NONCE)
        return nonce + self._ciphers[self.name].encrypt(plain, [nonce])

    def decrypt(self, data: bytes, name: str) -> bytes | None:
        """Gives None if no key fits. The name is only a hint, so that a key may be renamed."""
        if len(data) <= _NONCE + _TAG:
            return None
        for each in sorted(self._ciphers, key=lambda other: other != name):
            try:
                return self._ciphers[each].decrypt(data[_NONCE:], [data[:_NONCE]])
            except InvalidTag:
                continue
        return None
