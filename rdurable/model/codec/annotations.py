"""Finds the annotations of functions, and pydantic's reader and writer for each."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator
from functools import lru_cache, partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from .places import holds_secret

_CACHE_SIZE = 1024
CONSTANT_FACTORIES = (list, dict, set, frozenset, tuple, str, int)
_return_types: WeakKeyDictionary[Callable[..., Any], Any] = WeakKeyDictionary()


class Shape(NamedTuple):
    adapter: TypeAdapter[Any]
    by_alias: bool  # every field can be read under the name that it is written with
    makes_defaults: bool  # a default_factory may give another value on each read
    hides: bool  # some field is a secret, or is excluded
    has_functions: bool  # it has a validator or a serializer that is written in Python
    has_unions: bool  # of more than one type and None

    @property
    def is_simple(self) -> bool:
        """Tell whether plain data that fits is sure to come back as it was."""
        return not (self.makes_defaults or self.hides or self.has_functions or self.has_unions)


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


def shape_of(annotation: Any) -> Shape:
    try:
        shape = _build_shape(annotation)
    except TypeError:  # it cannot be hashed
        shape = _build_shape(_key(annotation))
    if shape is None:
        raise TypeError(f"pydantic does not support the type {type_name(annotation)}")
    return shape


@lru_cache(maxsize=_CACHE_SIZE)
def _build_shape(key: Any) -> Shape | None:
    annotation = key.value if isinstance(key, _Same) else key
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
    except PydanticUserError:
        return None
    adapter.rebuild(raise_errors=True)  # a name that is not defined yet raises, and so is not cached
    nodes = list(_nodes(adapter.core_schema))
    return Shape(
        adapter,
        by_alias=not any(map(_has_one_way_alias, nodes)),
        makes_defaults=any(node.get("default_factory", list) not in CONSTANT_FACTORIES for node in nodes),
        hides=any(node.get("serialization_exclude") for node in nodes) or holds_secret(annotation),
        has_functions=any(str(node.get("type")).startswith("function-") for node in nodes),
        has_unions=any(node.get("type") == "union" for node in nodes),
    )


def _nodes(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _nodes(part)


def _has_one_way_alias(node: dict[str, Any]) -> bool:
    """Tell whether a field is written under a name that it is not read from."""
    written, read = node.get("serialization_alias"), node.get("validation_alias")
    return isinstance(written, str) and written != read and not (isinstance(read, list) and [written] in read)


def type_name(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else str(annotation).replace("typing.", "")


def problems_of(error: ValidationError) -> str:
    # Inputs are left out: they may be large or private, and the message is stored and logged.
    errors = error.errors(include_url=False, include_input=False, include_context=False)
    problems = [f"{'.'.join(map(str, e['loc']))[:200] or 'value'}: {e['msg']}" for e in errors[:10]]
    if len(errors) > 10:
        problems.append(f"and {len(errors) - 10} more")
    return "; ".join(problems)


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


def named_parameter_type(fn: Callable[..., Any], name: str) -> Any:
    """Give the type of `fn`'s parameter of this name, or None likewise."""
    target, _ = _unwrap(fn)
    return _annotation(target, name) if isinstance(target, FunctionType) else None


def signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    """Give `fn`'s signature, even if an annotation names a class that is not defined yet."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn)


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
