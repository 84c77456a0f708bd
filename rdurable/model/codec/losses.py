"""Warnings about a value that does not come back as it was, or that is stored with its secrets showing."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, time
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import from_json

from ..minted import hide
from . import padding
from .annotations import shape_of, type_name
from .checks import SECRET_MASK, has_zone
from .places import SEQUENCES, SETS, Field, fields_of, holds_secret, is_record, parts

log = logging.getLogger("rdurable.values")

CHANGED = (
    "does not come back equal, so workflow code gets another value. Look for a validator that changes it "
    "each time, a field that is excluded or private, or an annotation that is too loose."
)
_IN_CLEAR = (
    "is stored in clear, since it was given in a dict and not in its model. Look secrets up in a step."
)
_MOST_REMEMBERED = 10_000
_warned: set[tuple[str, ...]] = set()


def warn(what: str, type: Any, field: str, problem: str) -> None:
    """Log a problem once, though it recurs in every run, and for every item of a loop or a list."""
    name = type_name(type)
    key = (re.sub(r"\d+", "", what), name, re.sub(r"\d+", "", field))
    if key not in _warned:
        if len(_warned) >= _MOST_REMEMBERED:
            _warned.clear()
        _warned.add(key)
        subject = f"field {field[:200]} of {name}" if field else name
        log.warning("%s: %s %s", hide(what), hide(subject), problem)


def difference(sent: Any, back: Any, zoned: bool = False) -> str | None:
    """Give the path of the first field that has changed, "" for the whole value, or None if none has.

    Datetimes are equal whatever their zones, so `zoned` asks for a closer look.
    """
    with suppress(Exception):  # `==` may raise anything, as it does for arrays
        if zoned or sent != back:
            for path in _differences(sent, back, in_record=False):
                return ".".join(map(str, path))
    return None


def _differences(sent: Any, back: Any, in_record: bool) -> Iterator[tuple[Any, ...]]:
    pairs: list[tuple[Any, Any, Any]]
    if is_record(type(sent)) and _origin(sent) is _origin(back):
        names = [field.name for field in fields_of(type(sent))]
        if isinstance(sent, BaseModel):
            names += [*(sent.__pydantic_extra__ or ()), *(sent.__pydantic_private__ or ())]
        pairs = [(name, getattr(sent, name, None), getattr(back, name, None)) for name in names]
        in_record = True
    elif isinstance(sent, SEQUENCES) and type(sent) is type(back) and len(sent) == len(back):
        pairs = list(zip(range(len(sent)), sent, back, strict=True))
    elif isinstance(sent, Mapping) and isinstance(back, Mapping) and sent.keys() == back.keys():
        keys = {key: key for key in back}
        pairs = [(key, item, back[key]) for key, item in sent.items()]
        pairs += [(key, key, keys[key]) for key in sent if isinstance(key, datetime)]
    else:
        if _has_changed(sent, back, in_record):
            yield ()
        return
    for key, sent_part, back_part in pairs:
        for path in _differences(sent_part, back_part, in_record):
            yield (key, *path)


def _has_changed(sent: Any, back: Any, in_record: bool) -> bool:
    if isinstance(sent, datetime | time) and isinstance(back, datetime | time) and has_zone(sent):
        # Two times in a repeated hour are never equal across zone objects, so compare the parts.
        return not has_zone(back) or sent.isoformat() != back.isoformat()
    if sent == back:
        return False
    # Outside a model, plain data may stand for a richer type, and a rich value may be read as plain JSON.
    rich = all(is_record(type(each)) or isinstance(each, Enum) for each in (sent, back))
    return in_record or rich or (type(sent) is type(back) and not isinstance(sent, (dict, *SETS)))


def _origin(record: Any) -> type:
    """The class of a record, without the arguments of a generic model."""
    return getattr(record, "__pydantic_generic_metadata__", {}).get("origin") or type(record)


def warn_of_secrets(value: Any, text: str, what: str, type: Any) -> None:
    """Warn of each field that is in `text`, though `value`, which was read from it, would not write it."""
    with suppress(Exception):  # a custom serializer may raise anything
        for path in _in_clear(value, from_json(padding.unpack(text)[0])):
            warn(what, type, ".".join(map(str, path)), _IN_CLEAR)


def _in_clear(value: Any, raw: Any) -> Iterator[tuple[Any, ...]]:
    if isinstance(value, RootModel):
        value = value.root
    if isinstance(raw, dict) and is_record(type(value)):
        for field in fields_of(type(value)):
            if (key := field.key_in(raw)) is not None and raw[key] is not None and _is_hidden(field, value):
                yield (field.name,)
    for key, part in parts(value, raw):
        if isinstance(raw[key], dict | list):
            for path in _in_clear(part, raw[key]):
                yield (key, *path)


def _is_hidden(field: Field, record: Any) -> bool:
    if field.info.exclude:
        return True
    if not holds_secret(field.info.annotation, in_fields=False):
        return False
    # A custom serializer may reveal it on purpose.
    serializer = shape_of(type(record)).adapter.serializer
    return SECRET_MASK in serializer.to_json(record, include={field.name}, warnings=False)
