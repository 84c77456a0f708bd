"""Values to JSON text and back, through pydantic, and the annotations that say into what."""

import builtins
import dataclasses
import inspect
import io
import json
import math
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from hashlib import blake2b
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

from pydantic import BaseModel, PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import ValidationError, from_json, to_json, to_jsonable_python

from .errors import LimitExceededError, PayloadError, SerializationError, describe
from .limits import MAX_DIGITS, MAX_NESTING

_INT_BOUND = 10**MAX_DIGITS
_SECRET_MASK = b"**********"
_CACHE_SIZE = 1024
_return_types: WeakKeyDictionary[Callable[..., Any], Any] = WeakKeyDictionary()


def encode(value: Any, what: str, max_bytes: int, type: Any = None) -> str:
    """Give `value` as compact JSON that `decode` can read. `what` names the value in errors."""
    kind = builtins.type(value)
    if type is Any:
        type = None
    try:
        if isinstance(value, (str, bytes)) and len(value) > max_bytes:
            raise _TooLargeError
        if (type is None or type is kind) and (
            kind is str
            or value is None
            or kind is bool
            or (kind is int and abs(value) < _INT_BOUND)
            or (kind is float and math.isfinite(value))
        ):
            data = to_json(value)
        else:
            data = _dump(value, max_bytes, type)
        if len(data) > max_bytes:
            raise _TooLargeError
    except _TooLargeError:
        raise LimitExceededError(
            f"{what} is over {max_bytes:,} bytes as JSON (the max_payload_bytes setting). "
            "Store it elsewhere and pass a reference."
        ) from None
    except _TooDeepError:
        raise LimitExceededError(f"{what} is nested over {MAX_NESTING} levels deep. Flatten it.") from None
    except _UnfitError as exc:
        raise SerializationError(f"{what} cannot be stored: {exc}") from None
    except Exception as exc:  # a custom serializer may raise anything
        raise SerializationError(
            f"{what} cannot be stored as JSON: {describe(exc)['message']}. "
            "Use plain data or a pydantic model, valid Unicode for text, and base64 for binary data."
        ) from exc
    return data.decode()


def encode_result(value: Any, what: str, max_bytes: int, type: Any) -> str:
    """As `encode`, but also refuse a value that could not be read back as `type`."""
    text = encode(value, what, max_bytes, type)
    if type is not None and type is not builtins.type(value):
        try:
            decode(text, type)
        except PayloadError as misfit:
            raise SerializationError(f"{what} does not match its annotation: {misfit}") from None
    return text


def decode(text: str, type: Any = None) -> Any:
    """Read JSON text as `type`, or as plain JSON if that is None or Any."""
    try:
        if type is None or type is Any:
            return from_json(text, allow_inf_nan=False)
        return _shape(type).adapter.validator.validate_json(text, by_alias=True, by_name=True)
    except ValidationError as exc:
        # Inputs are left out: they may be large or private, and the message is stored and logged.
        errors = exc.errors(include_url=False, include_input=False, include_context=False)
        problems = [f"{'.'.join(map(str, e['loc']))[:200] or 'value'}: {e['msg']}" for e in errors[:10]]
        if len(errors) > 10:
            problems.append(f"and {len(errors) - 10} more")
        raise PayloadError(f"value does not fit {_name(type)}: {'; '.join(problems)}") from None
    except Exception as exc:  # pydantic wraps only a validator's ValueError and AssertionError
        target = "JSON" if type is None or type is Any else _name(type)
        raise PayloadError(f"value cannot be read as {target}: {describe(exc)['message']}") from exc


def fields(text: str) -> dict[str, str]:
    """Digest each top-level key and value of a JSON object, so that Redis can match by equality."""
    value = decode(text)
    if not isinstance(value, dict):
        return {}
    return {_digest(key, 8): _digest(_canonical(item), 16) for key, item in value.items()}


def _digest(text: str, size: int) -> str:
    return blake2b(text.encode(), digest_size=size).hexdigest()


def _canonical(value: Any) -> str:
    # Digests are stored with open waits and buffered events, so this spelling must never change.
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{_canonical(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_canonical, value)) + "]"
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def _dump(value: Any, max_bytes: int, type: Any) -> bytes:
    audit = _Audit(max_bytes)
    audit.visit(value)
    # The reader may have a type even if the writer has none, so the value's own models count too.
    by_alias = not audit.classes or all(
        _shape(cls).by_alias for cls in audit.classes if hasattr(cls, "__pydantic_fields__")
    )
    if type is None:
        data = to_json(value, by_alias=by_alias, round_trip=True)
    else:
        shape = _shape(type)
        by_alias = by_alias and shape.by_alias
        # Without warnings, a value of another type (a dict for a model) is written as what it is.
        data = shape.adapter.serializer.to_json(value, by_alias=by_alias, round_trip=True, warnings=False)
    if audit.secret and _SECRET_MASK in data:  # a custom serializer may have revealed it on purpose
        raise _UnfitError(audit.secret)
    if (audit.classes or type is not None) and len(data) <= max_bytes:
        from_json(data, allow_inf_nan=False)  # the audit did not see what custom serializers wrote
    return data


class _TooLargeError(Exception):
    pass


class _TooDeepError(Exception):
    pass


class _UnfitError(Exception):
    pass


class _Audit:
    """Finds what pydantic would silently change (NaN to null, a secret to stars) or use up (a file)."""

    __slots__ = ("classes", "parents", "room", "secret")

    def __init__(self, max_bytes: int) -> None:
        self.room = max_bytes  # less a lower bound of the size so far, to stop early on a huge value
        self.parents: list[int] = []
        self.classes: set[type] = set()  # those met that are not plain JSON
        self.secret = ""

    def visit(self, value: Any) -> None:
        kind = type(value)
        if kind is dict:
            if any(type(key) is not str for key in value):
                self._check_keys(value)
            self._descend(value, [*value, *value.values()])
        elif kind is list or kind is tuple:
            self._descend(value, value)
        elif isinstance(value, Enum):
            self.visit(value.value)
        elif isinstance(value, str):
            if not value.isascii():
                value.encode()
        elif isinstance(value, float | Decimal):
            if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
                raise _UnfitError(f"it holds {value}, which JSON has no number for. Use None or text.")
        elif isinstance(value, int):
            self.room -= value.bit_length() // 4
            if abs(value) >= _INT_BOUND:
                raise _UnfitError(f"it holds an integer of over {MAX_DIGITS:,} digits. Pass it as hex text.")
        elif value is not None:
            self.classes.add(kind)
            self._visit_object(value)

    def _visit_object(self, value: Any) -> None:
        name = type(value).__name__
        if isinstance(value, BaseModel):
            declared = type(value).__pydantic_fields__
            items = [v for k, v in value.__dict__.items() if k in declared and not declared[k].exclude]
            self._descend(value, [*items, *(value.__pydantic_extra__ or {}).values()])
        elif isinstance(value, list | tuple | set | frozenset | deque):
            self._descend(value, value)
        elif isinstance(value, Mapping):
            self._check_keys(value)
            self._descend(value, [*value, *value.values()])
        elif isinstance(value, bytes | bytearray):
            self.room -= len(value)
        elif isinstance(value, SecretStr | SecretBytes | Secret):
            self.secret = f"it holds a {name}, which would come back masked. Look secrets up inside a step."
            if isinstance(value, Secret):  # chooses its own mask
                raise _UnfitError(self.secret)
        elif isinstance(value, io.IOBase | Iterator):
            raise _UnfitError(f"it holds a file or iterator ({name}). Read it into text or a list first.")
        elif dataclasses.is_dataclass(value):
            self._descend(value, [getattr(value, field.name) for field in dataclasses.fields(value)])

    def _check_keys(self, value: Mapping[Any, Any]) -> None:
        mixed = len(set(map(type, value))) > 1
        if mixed and len(to_jsonable_python(dict.fromkeys(value))) < len(value):
            raise _UnfitError('it has keys that are the same as text, like 1 and "1". Use keys of one type.')

    def _descend(self, parent: Any, items: Any) -> None:
        self.parents.append(id(parent))
        if len(self.parents) > MAX_NESTING:
            if len(set(self.parents)) < len(self.parents):
                raise _UnfitError("it contains itself. Break the cycle.")
            raise _TooDeepError
        self.room -= len(items) + 1
        if self.room < 0:
            raise _TooLargeError
        for item in items:
            kind = type(item)
            if kind is str:
                self.room -= len(item)
                if self.room < 0:
                    raise _TooLargeError
                if item.isascii():
                    continue
            elif (kind is int and item.bit_length() < 64) or item is None or kind is bool:
                continue
            self.visit(item)
            if self.room < 0:
                raise _TooLargeError
        self.parents.pop()


class _Shape(NamedTuple):
    adapter: TypeAdapter[Any]
    by_alias: bool


class _Same:
    """A cache key that compares by identity, for what cannot be hashed."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _key(annotation: Any) -> Any:
    try:
        hash(annotation)
    except TypeError:
        return _Same(annotation)
    return annotation


def _shape(annotation: Any) -> _Shape:
    shape = _build_shape(_key(annotation))
    if shape is None:
        raise TypeError(f"pydantic does not support the type {_name(annotation)}")
    return shape


@lru_cache(maxsize=_CACHE_SIZE)
def _build_shape(key: Any) -> _Shape | None:
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(key.value if isinstance(key, _Same) else key)
    except PydanticUserError:
        return None
    adapter.rebuild(raise_errors=True)  # a name that is not defined yet raises, and so is not cached
    return _Shape(adapter, not _has_one_way_alias(adapter.core_schema))


def _has_one_way_alias(schema: Any) -> bool:
    """Tell whether some field is written under a name that it is not read from."""
    if isinstance(schema, dict):
        written, read = schema.get("serialization_alias"), schema.get("validation_alias")
        if (
            isinstance(written, str)
            and written != read
            and not (isinstance(read, list) and [written] in read)
        ):
            return True
        schema = list(schema.values())
    return isinstance(schema, list | tuple) and any(map(_has_one_way_alias, schema))


def _name(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else str(annotation).replace("typing.", "")


def return_type(fn: Callable[..., Any]) -> Any:
    """Give the type of `fn`'s result once awaited, or None if it has none that pydantic can use."""
    if type(fn) is FunctionType and (known := _return_types.get(fn)):
        return known
    target, _ = _unwrap(fn)
    if isinstance(target, type):
        return _usable(target, {})
    found = _annotation(target, "return") if isinstance(target, FunctionType) else None
    if type(fn) is FunctionType and "<" not in fn.__qualname__:  # others are made anew for each call
        _return_types[fn] = found
    return found


def parameter_type(fn: Callable[..., Any], index: int) -> Any:
    """Give the type of the argument that a caller passes to `fn` at `index`, or None likewise."""
    target, bound = _unwrap(fn)
    if not isinstance(target, FunctionType):
        return None
    code = target.__code__
    if index + bound < code.co_argcount:
        return _annotation(target, code.co_varnames[index + bound])
    if code.co_flags & inspect.CO_VARARGS:
        return _annotation(target, code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
    return None


def _unwrap(fn: Any) -> tuple[Any, int]:
    """Find the function behind `fn`, and count the positional arguments that are already bound."""
    if isinstance(fn, MethodType):
        inner, bound = fn.__func__, 1
    elif isinstance(fn, partial):
        inner, bound = fn.func, len(fn.args)
    elif isinstance(fn, type):
        return fn, 0
    elif "__wrapped__" in getattr(fn, "__dict__", ()):
        inner, bound = fn.__wrapped__, 0
    elif callable(fn) and isinstance(type(fn).__call__, FunctionType):
        inner, bound = type(fn).__call__, 1
    else:
        return fn, 0
    target, more = _unwrap(inner)
    return target, bound + more


def _annotation(fn: FunctionType, name: str) -> Any:
    if sys.version_info >= (3, 14):  # annotations are lazy, and one undefined name would spoil them all
        from annotationlib import Format

        annotations = inspect.get_annotations(fn, format=Format.FORWARDREF)
    else:
        annotations = fn.__annotations__
    return _usable(annotations[name], fn.__globals__) if name in annotations else None


def _usable(annotation: Any, namespace: dict[str, Any]) -> Any:
    try:
        return _resolve(_key(annotation), _Same(namespace) if namespace else None)
    except Exception:  # evaluating a string may raise anything; not cached, as the name may appear later
        return None


# Keyed on the annotation, not on the function: lambdas and partials are made per call, and closures
# that share their code may differ in their annotations.
@lru_cache(maxsize=_CACHE_SIZE)
def _resolve(key: Any, namespace: _Same | None) -> Any:
    holder = SimpleNamespace(__annotations__={"it": key.value if isinstance(key, _Same) else key})
    # Distinct locals stop `typing` from reusing what the same string meant in another module.
    hint = get_type_hints(holder, namespace.value if namespace else {}, {}, include_extras=True)["it"]
    while isinstance(origin := get_origin(hint), type) and issubclass(origin, Awaitable):
        hint = get_args(hint)[-1]
    if hint is None:
        hint = type(None)
    return hint if _build_shape(_key(hint)) else None
