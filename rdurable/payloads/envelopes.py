"""The JSON object that Redis stores in place of an encrypted or offloaded value.

It begins with a brace and a tab. No value holds those two in a row, since values are compact JSON and a
tab in a string is escaped. So an envelope can be found even where Lua has joined it into other JSON.
"""

import re
import secrets
from typing import NotRequired, TypedDict

from pydantic_core import from_json, to_json

from ..model.errors import PayloadUnavailableError

START = '{\t"rdurable":'  # also in lua/lib/envelopes.lua
PATTERN = re.compile(re.escape(START) + r"[^}]*\}")
_SIZE = re.compile(re.escape(START) + r'1,"size":(\d+)')

BLOB_PREFIX = "rdurable-blob-"  # also in lua/lib/blobs.lua
BLOB_NAME = re.compile(BLOB_PREFIX + "[0-9a-f]{32}")
_WELL_FORMED = re.compile(
    re.escape(START) + r'1,"size":\d+(,"key":"[\w.-]+",(?="data"|"blob")|,(?="blob"))'
    rf'("data":"[\w=-]+"|"blob":"{BLOB_NAME.pattern}","sha256":"\w+")(,"\w+":\w+)*\}}',
    re.ASCII,
)


class Envelope(TypedDict):
    """It has either `data`, or `blob` and `sha256`. No field may hold a brace."""

    size: int  # of the plain value, in bytes
    key: NotRequired[str]  # the name of the key, if it is encrypted
    data: NotRequired[str]  # the ciphertext, in URL-safe base64
    blob: NotRequired[str]  # the name of the blob
    sha256: NotRequired[str]  # of the blob as it is stored


def write(envelope: Envelope, in_clear: dict[str, bool]) -> str:
    """`size` must come first, for Lua. `in_clear` are flags that Lua needs."""
    return f"{START}1,{to_json({**envelope, **in_clear}).decode()[1:]}"


def read(text: str) -> Envelope:
    if not _WELL_FORMED.fullmatch(text):
        raise PayloadUnavailableError(
            "a stored value's envelope has been altered. Restore Redis from a backup.", "damaged"
        )
    envelope: Envelope = from_json(text)
    return envelope


def is_in(text: object) -> bool:
    """Tell whether stored text needs opening."""
    return isinstance(text, str) and "\t" in text and START in text  # one character is the quicker search


def plain_size(stored: str) -> int:
    """About how long stored text will be once it is opened."""
    return sum(map(int, _SIZE.findall(stored))) if is_in(stored) else len(stored)


def new_blob_name() -> str:
    """Never a digest: if a name could be used again, `blobs gc` might delete it just as it was."""
    return BLOB_PREFIX + secrets.token_hex(16)


def blob_names(stored: str) -> set[str]:
    """The blobs that stored text refers to, however often it has been escaped as JSON."""
    return set(BLOB_NAME.findall(stored))
