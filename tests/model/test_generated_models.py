"""Random values of random models come back as themselves, whether or not the sender knows the type."""

import dataclasses
import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from itertools import count
from random import Random
from typing import Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.alias_generators import to_camel

from rdurable.model.codec import decode, decode_stable, encode_result

ZONES = [ZoneInfo("Europe/Paris"), ZoneInfo("Australia/Lord_Howe"), UTC]
CLOCK_CHANGE = datetime(2030, 10, 27, tzinfo=UTC)
CONFIGS = [{}, {"extra": "forbid"}, {"alias_generator": to_camel, "validate_by_name": True}, {"frozen": True}]
numbers = count()


class Generator:
    """Each method gives an annotation, and a function that makes a value of it."""

    def __init__(self, seed):
        self.random = Random(seed)

    def any(self, depth):
        kinds = [self.container, self.family, self.family] if depth else []
        return self.random.choice([self.scalar, *kinds])(depth - 1)

    def scalar(self, _):
        pick = self.random.choice
        red, green = (Enum(f"Colour{next(numbers)}", "ON OFF") for _ in range(2))
        return pick(
            [
                (int, lambda: pick([0, -1, 2**70])),
                (float | None, lambda: pick([None, 0.1, 1e300])),
                (str, lambda: pick(["", "\r\t\r\t", '🎉",]'])),
                (Decimal, lambda: Decimal("1.10")),
                (red | green, lambda: pick([*red, *green])),
                (
                    datetime,
                    lambda: (CLOCK_CHANGE + timedelta(minutes=pick(range(120)))).astimezone(pick(ZONES)),
                ),
            ]
        )

    def container(self, depth):
        inner, make = self.any(depth)
        size = self.random.randrange
        return self.random.choice(
            [
                (list[inner], lambda: [make() for _ in range(size(3))]),
                (dict[int, inner], lambda: {key: make() for key in range(size(3))}),
                (tuple[int, inner], lambda: (1, make())),
            ]
        )

    def family(self, depth):
        """Two classes with the same fields, and a subclass of the second."""
        fields = {f"field_{n}": self.any(depth) for n in range(self.random.randint(1, 3))}
        more = {"more_field": self.any(0)}
        define = self.random.choice([self.model, self.model, self.dataclass])
        config = self.random.choice(CONFIGS)
        first, second = define(fields, None, config), define(fields, None, config)
        third = define(more, second, config)

        def make():
            cls, makers = self.random.choice([(first, fields), (second, fields), (third, fields | more)])
            given = {name: maker() for name, (_, maker) in makers.items()}
            return cls(**given, **self.random.choice([{}, {"note": None}, {"ref": UUID(int=1)}]))

        return first | second, make

    def model(self, fields, base, config):
        own = {name: (annotation, ...) for name, (annotation, _) in fields.items()}
        own |= {"note": (str | None, "none"), "ref": (UUID, Field(default_factory=uuid4))}
        how = {"__base__": base} if base else {"__config__": ConfigDict(**config)}
        return create_model(f"Model{next(numbers)}", **how, **own)

    def dataclass(self, fields, base, _):
        own = [(name, annotation) for name, (annotation, _) in fields.items()]
        own += [("note", str | None, "none"), ("ref", UUID, dataclasses.field(default_factory=uuid4))]
        return dataclasses.make_dataclass(
            f"Data{next(numbers)}", own, bases=(base,) * bool(base), kw_only=True
        )


def portrait(value):
    """All that code can tell of a value, which is more than `==` compares."""
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return type(value), portrait(vars(value)), getattr(value, "model_fields_set", None)
    if isinstance(value, dict):
        return {key: portrait(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [*map(portrait, value)]
    if isinstance(value, datetime):
        return value.isoformat(), (value + timedelta(days=180)).isoformat()
    return type(value), value


def without_refs(raw):
    if isinstance(raw, dict):
        return {key: without_refs(item) for key, item in raw.items() if key != "ref"}
    return [*map(without_refs, raw)] if isinstance(raw, list) else raw


@pytest.mark.parametrize("seed", range(20))
def test_a_generated_value_comes_back_as_itself(seed, caplog):
    annotation, make = Generator(seed).family(2)
    for _ in range(4):
        value = make()
        for sender in (Any, annotation):
            text = encode_result(value, f"seed {'x' * seed}", 10**7, sender)
            assert portrait(decode(text, annotation)) == portrait(value)
            assert json.loads(text) == decode(text)

        # As from a sender that has no models, and leaves the refs to their factories.
        exact = encode_result(value, "", 10**7, Any)
        bare = json.dumps(without_refs(json.loads(exact))) + exact[len(exact.rstrip()) :]
        first, kept = decode_stable(bare, annotation, "", 10**7)
        again, same = decode_stable(kept, annotation, "", 10**7)
        assert portrait(again) == portrait(first) and same is kept
    assert not caplog.records
