"""Checks a value before it is written."""

import dataclasses
import io
import math
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime, time, timezone
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import TzInfo, to_jsonable_python

from ..bounds import MAX_DIGITS, MAX_NESTING

INT_BOUND = 10**MAX_DIGITS
SECRET_MASK = b"**********"
_ONLY_TEXT = frozenset({str})


def has_zone(value: datetime | time) -> bool:
    """Tell whether `value` follows a zone's rules, of which JSON keeps only today's offset."""
    zone = value.tzinfo
    return zone is not None and not isinstance(zone, timezone | TzInfo)


class TooLargeError(Exception):
    pass


class TooDeepError(Exception):
    pass


class UnfitError(Exception):
    pass


class Survey:
    """Finds what pydantic would silently change (NaN to null, a secret to stars) or use up (a file)."""

    __slots__ = ("classes", "notable", "parents", "room", "secret", "zoned")

    def __init__(self, max_bytes: int) -> None:
        self.room = max_bytes  # less a lower bound of the size so far, to stop early on a huge value
        self.parents: list[int] = []
        self.classes: set[type] = set()  # those met that are not plain JSON
        self.secret = ""
        self.notable = False  # it holds a model, dataclass, enum or zone
        self.zoned = False

    def visit(self, value: Any) -> None:
        kind = type(value)
        if kind is dict:
            if not _ONLY_TEXT.issuperset(map(type, value)):
                self._check_keys(value)
            self._descend(value, [*value, *value.values()])
        elif kind is list or kind is tuple:
            self._descend(value, value)
        elif isinstance(value, Enum):
            self.notable = True
            self.visit(value.value)
        elif isinstance(value, str):
            if not value.isascii():
                value.encode()
        elif isinstance(value, float | Decimal):
            if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
                raise UnfitError(f"it holds {value}, which JSON has no number for. Use None or text.")
        elif isinstance(value, int):
            self.room -= value.bit_length() // 4
            if abs(value) >= INT_BOUND:
                raise UnfitError(f"it holds an integer of over {MAX_DIGITS:,} digits. Pass it as hex text.")
        elif value is not None:
            self.classes.add(kind)
            self._visit_object(value)

    def _visit_object(self, value: Any) -> None:
        name = type(value).__name__
        if isinstance(value, BaseModel):
            self.notable = True
            declared = type(value).__pydantic_fields__
            items = [v for k, v in value.__dict__.items() if k in declared and not declared[k].exclude]
            self._descend(value, [*items, *(value.__pydantic_extra__ or {}).values()])
        elif isinstance(value, datetime | time):
            if has_zone(value):
                self.notable = self.zoned = True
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
                raise UnfitError(self.secret)
        elif isinstance(value, io.IOBase | Iterator):
            raise UnfitError(f"it holds a file or iterator ({name}). Read it into text or a list first.")
        elif dataclasses.is_dataclass(value):
            self.notable = True
            self._descend(value, [getattr(value, field.name) for field in dataclasses.fields(value)])

    def _check_keys(self, value: Mapping[Any, Any]) -> None:
        mixed = len(set(map(type, value))) > 1
        if mixed and len(to_jsonable_python(dict.fromkeys(value))) < len(value):
            raise UnfitError('it has keys that are the same as text, like 1 and "1". Use keys of one type.')

    def _descend(self, parent: Any, items: Any) -> None:
        self.parents.append(id(parent))
        if len(self.parents) > MAX_NESTING:
            if len(set(self.parents)) < len(self.parents):
                raise UnfitError("it contains itself. Break the cycle.")
            raise TooDeepError
        self.room -= len(items) + 1
        if self.room < 0:
            raise TooLargeError
        for item in items:
            kind = type(item)
            if kind is str:
                self.room -= len(item)
                if self.room < 0:
                    raise TooLargeError
                if item.isascii():
                    continue
            elif (kind is int and item.bit_length() < 64) or item is None or kind is bool:
                continue
            self.visit(item)
            if self.room < 0:
                raise TooLargeError
        self.parents.pop()
