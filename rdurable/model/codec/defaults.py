"""Writes what a `default_factory` made into the JSON that lacked it, and leaves the rest as it was sent."""

from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import from_json, to_json

from . import notes, padding
from .annotations import CONSTANT_FACTORIES
from .padding import Note
from .places import Field, fields_of, holds_secret, is_record, parts, place_of


def fill(value: Any, text: str) -> str:
    """Give `text` with the defaults that `value` got when it was read, or `text` itself if it got none."""
    bare, note = padding.unpack(text)
    raw = from_json(bare)
    return to_json(raw).decode() + padding.pack(note) if _fill(value, raw, note) else text


def _fill(value: Any, raw: Any, note: Note) -> bool:
    """Changes `raw` and `note` in place, and tells whether it did."""
    if isinstance(value, RootModel):
        return _fill(value.root, raw, note.setdefault("root", {}))
    inner, filled = notes.inner_notes(note, raw), False
    for key, part in parts(value, raw):
        if isinstance(raw[key], dict | list):
            filled |= _fill(part, raw[key], inner.setdefault(key, {}))
    cls = type(value)
    if isinstance(raw, dict) and is_record(cls):
        if made := {field.name for field in fields_of(cls) if _was_made(field, value, raw)}:
            for name, part in notes.as_json(value, by_alias=False, only=made).items():
                raw[name], inner[name] = notes.take(getattr(value, name), part, place_of(cls).at(name), False)
                filled = True
            if isinstance(value, BaseModel):
                note["unset"] = sorted({*note.get("unset", ()), *(made - value.model_fields_set)})
    if filled:
        notes.attach(note, value, raw, inner)
    return filled


def _was_made(field: Field, record: Any, raw: dict[str, Any]) -> bool:
    factory = field.info.default_factory
    if factory is None or factory in CONSTANT_FACTORIES or field.key_in(raw) is not None:
        return False
    if isinstance(record, BaseModel) and field.name in record.model_fields_set:
        return False  # a validator or an alias path gave it
    return not holds_secret(field.info.annotation)
