"""Notes on what a value's JSON does not say, and reading a value with their help.

A note is a dict, in a tree that follows the JSON. These keys are stored, so they must never change:

    class  the value's class and then its bases, as "module:name"
    unset  the fields of a model that were left at their defaults
    zone   the name of a datetime's time zone
    root   the note on what a RootModel holds
    in     the notes on the value's parts: by key for a model or dataclass, or else a list in order
    json   at the top only: the JSON to read, if a reader that ignores notes would refuse it
    given  at the top only: this null is an input of None, and not the lack of an input

A key that changes what a value is must also be in padding.py, to raise the format.
A name only chooses among the classes that the reader's own annotation allows. Nothing is imported.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import AwareDatetime, BaseModel, FutureDatetime, PastDatetime, RootModel, TypeAdapter
from pydantic_core import from_json, to_json

from . import losses, padding
from .annotations import shape_of
from .padding import Note
from .places import SCALARS, UNKNOWN, Place, cached, fields_of, is_record, parts, place_of, root_place

GIVEN_NONE = "null" + padding.pack({"given": True})

_DATETIMES = (datetime, AwareDatetime, FutureDatetime, PastDatetime)


def take(value: Any, raw: Any, place: Place, by_alias: bool, model: Any = None) -> tuple[Any, Note]:
    """Give `raw`, the JSON of `value`, with the fields that its subclasses add, and the note on it.

    `model` is the nearest model around the value.
    """
    cls = type(value)
    note: Note = {}
    if isinstance(value, datetime) and isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
        return raw, {"zone": value.tzinfo.key}
    if not is_record(cls):
        chosen = place.is_choice and cls in place.forms and cls not in (list, dict)
        if chosen or (place is UNKNOWN and isinstance(value, Enum)):
            note["class"] = [name_of(cls)]
    elif cls in place.forms or place is UNKNOWN:
        if place is UNKNOWN or place.is_choice or place.in_set:
            note["class"] = _lineage(cls)
        place = place_of(place.forms.get(cls, cls))
    elif any(is_record(base) and base in place.forms for base in cls.__mro__):
        note["class"] = _lineage(cls)
        place = place_of(cls)
        if isinstance(raw, dict):  # pydantic wrote only the fields of the base
            raw = as_json(value, by_alias, model)
    elif any(map(is_record, place.forms)):  # another class with the same fields stands in
        place = place_of(cls)
    else:
        return raw, note
    if isinstance(value, RootModel):
        raw, inner = take(value.root, raw, root_place(cls), by_alias, cls)
        return raw, {**note, "root": inner} if inner else note
    if isinstance(value, BaseModel):
        given, model = value.__pydantic_fields_set__, cls
        if unset := [field.name for field in fields_of(cls) if field.name not in given]:
            note["unset"] = unset
    found, changed = {}, {}
    for key, part in parts(value, raw, with_sets=True):
        if type(part) not in SCALARS:
            whole, found[key] = take(part, raw[key], place.at(key), by_alias, model)
            if whole is not raw[key]:
                changed[key] = whole
    if not found:
        return raw, note
    attach(note, value, raw, found)
    return _replaced(raw, changed), note


def as_json(record: Any, by_alias: bool, model: Any = None, only: set[str] | None = None) -> Any:
    """A model or dataclass as plain JSON, by its own class."""
    serializer = _adapter(type(record), model).serializer
    data = serializer.to_json(record, include=only, by_alias=by_alias, round_trip=True, warnings=False)
    return from_json(data, allow_inf_nan=False)


def _adapter(form: Any, model: Any) -> TypeAdapter[Any]:
    """A part that has no configuration of its own, such as a dataclass, follows the model around it."""
    if model is None or not model.model_config or hasattr(form, "__pydantic_validator__"):
        return shape_of(form).adapter
    return _adapter_within((form, model))


@cached
def _adapter_within(pair: tuple[Any, Any]) -> TypeAdapter[Any]:
    form, model = pair
    return TypeAdapter(form | None, config=model.model_config)  # pydantic refuses one for a bare dataclass


def attach(note: Note, value: Any, raw: Any, found: dict[Any, Note]) -> None:
    """Put the notes on a value's parts into its own."""
    if found := {key: inner for key, inner in found.items() if inner}:
        # By position, the notes on many like items deflate to almost nothing, and repeat no user's keys.
        note["in"] = found if is_record(type(value)) else [found.get(key, {}) for key in _keys(raw)]


def inner_notes(note: Note, raw: Any) -> dict[Any, Note]:
    """The notes on a value's parts, by their key or index in its JSON."""
    inner: dict[Any, Note] | list[Note] = note.get("in", {})
    if isinstance(inner, dict):
        return inner
    return {key: each for key, each in zip(_keys(raw), inner, strict=False) if each}


def _keys(raw: Any) -> Iterable[Any]:
    return range(len(raw)) if isinstance(raw, list) else raw


def _replaced(raw: Any, changed: dict[Any, Any]) -> Any:
    if changed:
        raw = raw.copy()
        for key, part in changed.items():
            raw[key] = part
    return raw


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


@cached
def _lineage(cls: type) -> list[str]:
    return [name_of(base) for base in cls.__mro__ if is_record(base) and base is not BaseModel]


def read(text: str, type: Any, what: str) -> Any:
    """Read text that may have notes as `type`."""
    text, note = padding.unpack(text)
    raw, reader = from_json(text), _Reader(type, what)
    shape = shape_of(type)
    value = reader.validate(shape.adapter, raw, reader.prepare(raw, place_of(type), note, None), note, text)
    # A validator may have meant to change a part's class.
    return reader.restore(value, raw, note) if reader.plain and not shape.has_functions else value


class _Reader:
    """Builds the parts that pydantic would get wrong first, so that their parents' validators see them."""

    def __init__(self, type: Any, what: str) -> None:
        self._type, self._what = type, what
        self.plain: dict[int, Any] = {}  # the parts built that look like JSON, by the id of their note

    def prepare(self, raw: Any, place: Place, note: Note, model: Any) -> Any:
        """Give `raw` itself if pydantic needs no help with it, and otherwise a copy with parts built."""
        if "zone" in note:
            wanted = isinstance(raw, str) and any(cls in place.forms for cls in _DATETIMES)
            return self._in_zone(raw, note["zone"]) if wanted else raw
        if note.keys() <= {"unset"}:
            return raw
        form = self._find(note["class"], place) if "class" in note else None
        inside = place if form is None else place_of(form)
        around = inside.model or model
        if "root" in note:
            roots = [cls for cls in inside.forms if issubclass(cls, RootModel)]
            prepared = self.prepare(raw, root_place(roots[0]) if roots else inside, note["root"], around)
        else:
            changed = {}
            for key, inner in inner_notes(note, raw).items():
                if (part := self.prepare(raw[key], inside.at(key), inner, around)) is not raw[key]:
                    changed[key] = part
            prepared = _replaced(raw, changed)
        if form is not None and (place.is_choice or place.in_set or form not in place.members):
            prepared = self.validate(_adapter(form, model), raw, prepared, note)
            if type(prepared) in (dict, list, str):
                self.plain[id(note)] = prepared
        return prepared

    def restore(self, value: Any, raw: Any, note: Note) -> Any:
        """Put back the plain parts that pydantic went on to read as other members of their unions."""
        if id(note) in self.plain:
            return self.plain[id(note)]
        if type(value) in (dict, list) and type(value) is type(raw) and len(value) == len(raw):
            inner = inner_notes(note, raw)
            for own, key in zip(list(_keys(value)), _keys(raw), strict=True):
                if key in inner:
                    value[own] = self.restore(value[own], raw[key], inner[key])
        return value

    def validate(
        self, adapter: TypeAdapter[Any], raw: Any, prepared: Any, note: Note, text: str | None = None
    ) -> Any:
        validator = adapter.validator
        if prepared is not raw:
            try:
                # Not strict, since the parts that were not built are still as JSON has them.
                value = validator.validate_python(prepared, strict=False, by_alias=True, by_name=True)
                return _mark_unset(value, raw, note)
            except Exception:  # a validator may take nothing but plain JSON
                pass
        value = validator.validate_json(text or to_json(raw), by_alias=True, by_name=True)
        if prepared is not raw:
            self._warn("is read without the classes and zones of its parts, which a validator refuses.")
        return _mark_unset(value, raw, note)

    def _find(self, names: list[str], place: Place) -> Any:
        """The annotation or imported subclass for the first of `names` that the place allows, or None."""
        for name in names:
            if cls := _named(name, list(place.forms)) or _named(name, list(_subclasses(place.forms))):
                if name != names[0]:
                    self._warn(f"is read as {cls.__name__}, since its class {names[0]} is not imported.")
                return place.forms.get(cls, cls)
        return None

    def _in_zone(self, raw: str, key: str) -> Any:
        try:
            moment, zone = datetime.fromisoformat(raw), ZoneInfo(key)
        except ValueError:  # a custom serializer wrote it
            return raw
        except (KeyError, OSError):
            self._warn(f"is read with an offset, since the time zone {key} is not installed.")
            return raw
        if moment.tzinfo is None:
            return raw
        for fold in (0, 1):  # keeps even a time that a clock change skips
            if (local := moment.replace(tzinfo=zone, fold=fold)).utcoffset() == moment.utcoffset():
                return local
        return moment.astimezone(zone)

    def _warn(self, problem: str) -> None:
        losses.warn(self._what, self._type, "", problem)


def _named(name: str, classes: list[type]) -> type | None:
    for cls in classes:
        if name_of(cls) == name:
            return cls
    # The class has moved, or one side ran its module as __main__.
    moved = {cls for cls in classes if cls.__qualname__ == name.partition(":")[2]}
    return moved.pop() if len(moved) == 1 else None


def _subclasses(classes: Iterable[type]) -> Iterator[type]:
    for base in filter(is_record, classes):
        direct: list[type] = base.__subclasses__()
        for cls in reversed(direct):  # of two with one name, the later replaced the other
            yield cls
            yield from _subclasses([cls])


def _mark_unset(value: Any, raw: Any, note: Note) -> Any:
    if "root" in note or isinstance(value, RootModel):
        _mark_unset(value.root if isinstance(value, RootModel) else value, raw, note.get("root", note))
        return value
    if "unset" in note and isinstance(value, BaseModel):
        value.__pydantic_fields_set__.difference_update(note["unset"])
    if "in" in note:
        inner = inner_notes(note, raw)
        for key, part in parts(value, raw):
            if key in inner:
                _mark_unset(part, raw[key], inner[key])
    return value
