"""What an annotation allows at each place in a value, and where each part of a value is in its JSON."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    NamedTuple,
    NotRequired,
    Required,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.alias_generators import to_camel, to_pascal
from pydantic.fields import FieldInfo

R = TypeVar("R")
Key = str | int
SCALARS = frozenset({str, int, float, bool, NoneType})
SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)


def cached(fn: Callable[[Any], R]) -> Callable[[Any], R]:
    """Remember the results for the classes or annotations that were last asked about."""
    return lru_cache(maxsize=1024)(fn)


class Field(NamedTuple):
    name: str
    keys: tuple[str, ...]  # what it may be called in JSON
    info: FieldInfo

    def key_in(self, raw: dict[str, Any]) -> str | None:
        for key in self.keys:
            if key in raw:
                return key
        return None


def is_record(cls: type) -> bool:
    """Tell whether `cls` is a pydantic model or a dataclass."""
    return hasattr(cls, "__pydantic_validator__") or hasattr(cls, "__dataclass_fields__")


@cached
def fields_of(cls: Any) -> tuple[Field, ...]:
    """The fields of a model, dataclass, TypedDict or NamedTuple."""
    own: dict[str, FieldInfo] | None = getattr(cls, "__pydantic_fields__", None)
    fields = []
    for name, info in (_read_fields(cls) if own is None else own).items():
        keys = [info.validation_alias, info.alias, name]
        if own is None:  # it takes the alias generator of any model that it is in
            keys += [to_camel(name), to_pascal(name), name.replace("_", "-")]
        fields.append(Field(name, tuple(dict.fromkeys(key for key in keys if isinstance(key, str))), info))
    return tuple(fields)


def _read_fields(cls: type) -> dict[str, FieldInfo]:
    if not (dataclasses.is_dataclass(cls) or hasattr(cls, "__total__") or hasattr(cls, "_fields")):
        return {}
    try:
        hints = get_type_hints(cls, include_extras=True)
    except NameError:  # a class inside a function, named by a string
        hints = {}
    if dataclasses.is_dataclass(cls):
        return {
            field.name: FieldInfo.from_annotated_attribute(hints.get(field.name, Any), field)
            for field in dataclasses.fields(cls)
        }
    return {name: FieldInfo.from_annotation(hint) for name, hint in hints.items()}


def _members(annotation: Any) -> Iterator[Any]:
    """The alternatives of an annotation, without the wrappers that do not change a value's class."""
    origin = get_origin(annotation)
    inner: Iterable[Any]
    if origin in (Annotated, Required, NotRequired):
        inner = get_args(annotation)[:1]
    elif origin in (Union, UnionType):
        inner = get_args(annotation)
    elif isinstance(annotation, TypeVar):
        inner = annotation.__constraints__ or [annotation.__bound__ or Any]
    elif not isinstance(annotation, type) and hasattr(annotation, "__value__"):  # a `type` statement
        inner = [annotation.__value__]
    elif not isinstance(annotation, type) and hasattr(annotation, "__supertype__"):  # a NewType
        inner = [annotation.__supertype__]
    else:
        if annotation is not None and annotation is not NoneType:
            yield annotation
        return
    for each in inner:
        yield from _members(each)


class Place:
    """One place in a value. `forms` has each class that is declared there, with its annotation."""

    def __init__(self, annotations: Iterable[Any], in_set: bool = False) -> None:
        self.members: list[Any] = []
        for member in (member for annotation in annotations for member in _members(annotation)):
            if member not in self.members:
                self.members.append(member)
        origins = ((get_origin(member) or member, member) for member in reversed(self.members))
        self.forms: dict[type, Any] = {cls: member for cls, member in origins if isinstance(cls, type)}
        self.is_choice = len(self.members) > 1
        self.in_set = in_set
        self.model = next((cls for cls in self.forms if issubclass(cls, BaseModel)), None)
        self._positional = any(issubclass(cls, tuple | RootModel) for cls in self.forms)
        self._named = any(map(fields_of, self.forms))
        self._inner: dict[Key, Place] = {}

    def at(self, key: Key) -> "Place":
        """The place of what JSON has under a key or an index."""
        if self is UNKNOWN:
            return self
        if isinstance(key, int):
            key = min(key, 1000) if self._positional else 0
        elif not self._named:
            key = ""
        if not (place := self._inner.get(key)):
            found = [each for member in self.members for each in _annotations_at(member, key)]
            place = Place(found, in_set=any(issubclass(cls, SETS) for cls in self.forms))
            if len(self._inner) < 2000:  # the keys come from values
                self._inner[key] = place
        return place


UNKNOWN = Place([])  # only the reader knows the type


def place_of(annotation: Any) -> Place:
    try:
        return _cached_place(annotation)
    except TypeError:  # it cannot be hashed
        return Place([annotation])


@cached
def _cached_place(annotation: Any) -> Place:
    return Place([annotation])


def root_place(cls: type) -> Place:
    return place_of(fields_of(cls)[0].info.annotation)


def _annotations_at(member: Any, key: Key) -> list[Any]:
    cls, args = get_origin(member) or member, get_args(member)
    if not isinstance(cls, type):
        return []
    if issubclass(cls, RootModel):
        return root_place(cls).at(key).members
    if fields := fields_of(cls):
        if isinstance(key, int):
            chosen = fields[key : key + 1] if issubclass(cls, tuple) else ()
        else:
            chosen = tuple(field for field in fields if key in field.keys)
        given = dict(zip(getattr(cls, "__parameters__", ()), args, strict=False))
        return [_applied(field.info.annotation, given) for field in chosen]
    if issubclass(cls, Mapping) != isinstance(key, str):
        return []
    if cls is tuple and isinstance(key, int) and ... not in args:
        return list(args[key : key + 1])
    return list(args[1:2] if isinstance(key, str) else args[:1])


def _applied(annotation: Any, given: dict[Any, Any]) -> Any:
    """Put a generic class's arguments into the annotation of one of its fields."""
    if isinstance(annotation, TypeVar):
        return given.get(annotation, annotation)
    if given and get_origin(annotation) and (parameters := getattr(annotation, "__parameters__", ())):
        return annotation[tuple(given.get(each, each) for each in parameters)]
    return annotation


def holds_secret(annotation: Any, in_fields: bool = True, seen: set[type] | None = None) -> bool:
    """Tell whether an annotation has a secret in it, or with `in_fields` in any class that it names."""
    seen = set() if seen is None else seen
    for member in _members(annotation):
        cls, inner = get_origin(member) or member, list(get_args(member))
        if not isinstance(cls, type):
            continue
        if issubclass(cls, SecretStr | SecretBytes | Secret):
            return True
        if in_fields and cls not in seen and (fields := fields_of(cls)):
            seen.add(cls)
            inner += [field.info.annotation for field in fields]
        if any(holds_secret(each, in_fields, seen) for each in inner):
            return True
    return False


def parts(value: Any, raw: Any, with_sets: bool = False) -> Iterable[tuple[Any, Any]]:
    """Each part of `value`, after its key or index in `raw`, which is the value as plain JSON.

    Scalars may be left out. A set keeps its order when it is written, but not when it is read.
    """
    if isinstance(raw, list):
        ordered = isinstance(value, SEQUENCES) or (with_sets and isinstance(value, SETS))
        return enumerate(value) if ordered and len(value) == len(raw) else ()
    if not isinstance(raw, dict):
        return ()
    if is_record(type(value)):
        found = [
            (key, part)
            for field in fields_of(type(value))
            if type(part := getattr(value, field.name, None)) not in SCALARS
            and (key := field.key_in(raw)) is not None
        ]
        extra = value.__pydantic_extra__ if isinstance(value, BaseModel) else None
        return [*found, *parts(extra, raw)] if extra else found
    if not isinstance(value, Mapping):
        return ()
    if all(type(key) is str for key in value):
        return [(key, item) for key, item in value.items() if key in raw]
    return zip(raw, value.values(), strict=True) if len(value) == len(raw) else ()
