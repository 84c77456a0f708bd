"""Finds the plain data that pydantic reads as another member of its union, and notes which it is.

Most unions need no help, and a note on a class raises the format, so only what was misread gets one.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args

from pydantic_core import from_json

from . import notes, padding
from .padding import Note
from .places import SEQUENCES, SETS, Key, Place, is_record, parts, place_of


def mistaken(sent: Any, back: Any, type: Any) -> str | None:
    """Give the path of the first part that came back as another member, or None if there is none."""
    with suppress(Exception):  # `==` may raise anything, as it does for arrays
        for path in _mistakes(sent, back, place_of(type)):
            return ".".join(map(str, path))
    return None


def noted(sent: Any, back: Any, text: str, type: Any) -> str:
    """Give `text` with notes on the classes of the parts that were mistaken."""
    bare, note = padding.unpack(text)
    with suppress(Exception):  # as above
        if text.startswith(bare):  # or else the JSON to read is itself in the note
            _note(sent, back, from_json(bare), place_of(type), note)
            return bare + padding.pack(note)
    return text


def _is_mistaken(sent: Any, back: Any, place: Place) -> bool:
    return type(sent) is not type(back) and place.is_choice and type(sent) in place.forms


def _mistakes(sent: Any, back: Any, place: Place) -> Iterator[tuple[Any, ...]]:
    if sent == back or is_record(type(sent)):  # losses.py looks into records
        return
    if _is_mistaken(sent, back, place):
        yield ()
    elif isinstance(sent, (Mapping, *SETS)) and type(sent) is type(back):
        keys = Place(key for member in place.members for key in get_args(member)[:1])
        if keys.is_choice and any(type(key) in keys.forms and key not in back for key in sent):
            yield ()
    for key, sent_part, back_part in _pairs(sent, back):
        for path in _mistakes(sent_part, back_part, place.at(key)):
            yield (key, *path)


def _pairs(sent: Any, back: Any) -> Iterator[tuple[Key, Any, Any]]:
    if isinstance(sent, SEQUENCES) and isinstance(back, SEQUENCES):
        yield from zip(range(len(sent)), sent, back, strict=False)
    elif isinstance(sent, Mapping) and isinstance(back, Mapping):
        yield from zip(map(str, sent), sent.values(), back.values(), strict=False)


def _note(sent: Any, back: Any, raw: Any, place: Place, note: Note) -> None:
    """Changes `note` in place."""
    if sent == back or is_record(type(sent)):
        return
    if _is_mistaken(sent, back, place):
        note["class"] = [notes.name_of(type(sent))]
    inner, backs = notes.inner_notes(note, raw), dict(parts(back, raw))
    for key, part in parts(sent, raw):
        if key in backs:
            _note(part, backs[key], raw[key], place.at(key), inner.setdefault(key, {}))
    notes.attach(note, sent, raw, inner)
