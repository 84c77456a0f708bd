"""Keeps notes in the whitespace after a JSON value, where every JSON parser ignores them.

The notes are JSON too, deflated and spelled in base 4 with JSON's four whitespace characters as digits.
"""

import json
import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeAlias

from pydantic_core import from_json, to_json

Note: TypeAlias = dict[str, Any]

SIGN = "\r"  # compact JSON has none, even in its strings, so text without it has no notes
_START = "\r\t\r\t"
# Follows the JSON of a value that the first release would read as another; see store/script.py. It is long so
# that no note spells it by chance.
FORMAT_2 = "\r\n\n\t\r\r\t\t\n\r\t\n\t\t\r\n\r\r\n\t\n\n\n\r"
_CHANGING = (b'"class":[', b'"zone":"', b'"json":"', b'"given":true')  # every note but that on unset fields
_DIGITS = " \t\n\r"
_FROM_HEX = {ord(f"{number:x}"): _DIGITS[number // 4] + _DIGITS[number % 4] for number in range(16)}
_TO_BASE_4 = str.maketrans(_DIGITS, "0123")
_RAW_DEFLATE = -15
_SHORT = 1000  # a program writes the same few short notes over and over


def pack(note: Note) -> str:
    """Give the whitespace to put after the value."""
    if not note:
        return ""
    data = to_json(note)
    return _spell_short(data) if len(data) < _SHORT else _spell(data)


def _spell(data: bytes) -> str:
    mark = FORMAT_2 if any(key in data for key in _CHANGING) else ""
    return mark + _START + zlib.compress(data, wbits=_RAW_DEFLATE).hex().translate(_FROM_HEX)


_spell_short = lru_cache(maxsize=256)(_spell)


def mark_of(texts: Iterable[str]) -> str:
    """Give the whitespace to put after JSON that holds these values as strings, which hides their marks."""
    return FORMAT_2 if any(FORMAT_2 in text for text in texts) else ""


def unpack(text: str) -> tuple[str, Note]:
    """Give the JSON that the notes are about, and the notes."""
    if SIGN not in text:
        return text, {}
    bare = text.rstrip(_DIGITS)
    if (tail := text[len(bare) :].removeprefix(FORMAT_2)).startswith(_START):
        digits = tail[len(_START) :]
        data = int(digits.translate(_TO_BASE_4), 4).to_bytes(len(digits) // 4)
        note: Note = from_json(zlib.decompress(data, wbits=_RAW_DEFLATE))
        return note.pop("json", bare), note
    if bare.startswith("[") and _START in bare:  # Redis has joined the payloads of a Batch
        texts, notes = zip(*map(unpack, _items(bare)), strict=True)
        return f"[{','.join(texts)}]", {"in": list(notes)}
    return text, {}


def _items(array: str) -> list[str]:
    """Split a JSON array into its items, each with the whitespace that follows it."""
    items, start, decoder = [], 1, json.JSONDecoder()
    while start < len(array):
        end = decoder.raw_decode(array, start)[1]
        end = array.find(",", end) % len(array)  # the last item ends at the bracket
        items.append(array[start:end])
        start = end + 1
    return items
