import io
import json
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AliasPath,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    PlainSerializer,
    Secret,
    SecretBytes,
    SecretStr,
    computed_field,
)
from pydantic.alias_generators import to_camel

from rdurable.model.bounds import MAX_DIGITS, MAX_NESTING
from rdurable.model.codec import decode, encode, fields
from rdurable.model.errors import LimitExceededError, PayloadError, SerializationError


def dump(value, type=None):
    return encode(value, "the result of step pay", 100_000, type)


class Order(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)
    order_id: str
    cents: int = 0

    @computed_field
    def euros(self) -> float:
        return self.cents / 100


class WrittenAs(BaseModel):
    n: int = Field(0, serialization_alias="N")


class ReadAs(BaseModel):
    n: int = Field(0, validation_alias=AliasPath("outer", "N"))


class Box(BaseModel, extra="allow"):
    item: Any = None


class Parsed(BaseModel):
    data: Json[list[int]]


@dataclass
class Point:
    x: Any


class Colour(Enum):
    RED = 1


@pytest.mark.parametrize(
    "value",
    [
        None,
        False,
        True,
        0,
        0.0,
        "",
        [],
        {},
        [None],
        2**63 + 1,
        1 - 10**MAX_DIGITS,
        1e300,
        "\0😀",
        {"": [2**80]},
    ],
    ids=lambda value: type(value).__name__,
)
def test_plain_values_arrive_as_themselves(value):
    for annotation in (None, Any, type(value)):
        assert repr(decode(dump(value, annotation), annotation)) == repr(value)


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
        lambda inner: st.lists(inner) | st.dictionaries(st.text('a"\\\0é😀'), inner),
        max_leaves=10,
    )
)
def test_any_json_survives(value):
    assert repr(decode(dump(value))) == repr(value)
    assert fields(dump({"k": value})) == fields(json.dumps({"k": value}, sort_keys=True, indent=1))


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        ((1, "a"), tuple[int, str]),
        ({1: "a"}, dict[int, str]),
        (datetime(2030, 1, 1, tzinfo=UTC), datetime),
        (timedelta(seconds=1.5), timedelta),
        (Decimal("1.10"), Decimal),
        (UUID(int=5), UUID),
        ({1, 2}, set[int]),
        (deque([1]), deque[int]),
        (b"abc", bytes),
        (b"\xff\0", Base64Bytes),
        (Colour.RED, Colour),
        (Point(1), Point),
        (Order(orderId="a", cents=5), Order | None),
        ({Order(orderId="a")}, set[Order]),
        ([WrittenAs(n=5)], list[WrittenAs]),
        (ReadAs(outer={"N": 5}), ReadAs),
        (Parsed(data="[1]"), Parsed),
        (5, Annotated[int, ["unhashable"]]),
    ],
)
def test_a_type_brings_the_value_back(value, annotation):
    back = decode(dump(value, annotation), annotation)
    assert (back, type(back)) == (value, type(value))


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (Order(orderId="a"), Order),
        (WrittenAs(n=5), WrittenAs),
        ([WrittenAs(n=5)], list[WrittenAs]),
        ({"a": WrittenAs(n=5)}, dict[str, WrittenAs]),
        (Parsed(data="[1]"), Parsed),
    ],
)
def test_only_the_reader_needs_the_type(value, annotation):
    assert decode(dump(value), annotation) == value


def test_without_a_type_it_is_compact_plain_json():
    value = [(1,), {1: "é"}, datetime(2030, 1, 1, tzinfo=UTC), Order(orderId="a")]
    assert dump(value) == '[[1],{"1":"é"},"2030-01-01T00:00:00Z",{"orderId":"a","cents":0}]'


@pytest.mark.parametrize("key", ["orderId", "order_id"])
def test_a_dict_may_stand_for_a_model(key):
    assert decode(dump({key: "a"}, Order), Order) == Order(orderId="a")


@pytest.mark.parametrize(
    "wrap", [lambda v: v, lambda v: {"a": [v]}, lambda v: Box(item=v), lambda v: Box(extra=v), Point]
)
@pytest.mark.parametrize(
    ("value", "why"),
    [
        (float("nan"), "nan"),
        (float("-inf"), "-inf"),
        (Decimal("NaN"), "NaN"),
        (SecretStr("hunter2"), "SecretStr"),
        (SecretBytes(b"hunter2"), "SecretBytes"),
        (Secret[str]("hunter2"), "Secret"),
        (io.StringIO("a"), "file"),
        ("\ud800", "surrogate"),
        ({"\ud800": 1}, "surrogate"),
        (b"\xff", "base64"),
        ({1: "a", "1": "b"}, "keys"),
        (10**MAX_DIGITS, "digits"),
        (object(), "object"),
    ],
    ids=range(13),
)
def test_what_would_not_survive_is_refused(value, why, wrap):
    with pytest.raises(SerializationError, match=f"^the result of step pay .*{why}") as caught:
        dump(wrap(value))
    assert "hunter2" not in str(caught.value)


def test_a_refused_generator_is_not_used_up():
    numbers = (n for n in range(3))
    with pytest.raises(SerializationError, match="generator"):
        dump([numbers])
    assert list(numbers) == [0, 1, 2]


def test_a_secret_may_be_excluded_or_revealed_on_purpose():
    class Login(BaseModel):
        hidden: SecretStr = Field(SecretStr("a"), exclude=True)
        shown: Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value, when_used="json")]

    assert dump(Login(shown="b")) == '{"shown":"b"}'


def test_a_serializer_cannot_write_what_decode_would_refuse():
    with pytest.raises(SerializationError):
        dump(1, Annotated[int, PlainSerializer(lambda _: 10**5000)])


def test_cycles():
    box = Box(item=[])
    box.item += [box, box]
    with pytest.raises(SerializationError, match="contains itself"):
        dump(box)


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"a": v}, lambda v: Box(item=v)])
def test_nesting_limit(wrap):
    value = 1
    for _ in range(MAX_NESTING):
        value = wrap(value)
    assert dump(decode(dump(value))) == dump(value)
    assert len(fields(dump(value))) == (not isinstance(value, list))
    with pytest.raises(LimitExceededError, match="nested"):
        dump(wrap(value))


@pytest.mark.parametrize(("value", "size"), [("é" * 4, 10), ([1, 2], 5), ({"a": [[], ""]}, 13)])
def test_the_size_limit_is_exact_and_in_bytes(value, size):
    assert len(encode(value, "input", size).encode()) == size
    with pytest.raises(LimitExceededError, match=r"^input .*max_payload_bytes"):
        encode(value, "input", size - 1)


def test_a_value_too_large_to_write_out_is_refused_without_trying():
    value = []
    for _ in range(60):
        value = [value, value]
    with pytest.raises(LimitExceededError, match="max_payload_bytes"):
        dump(value)


def test_a_mismatch_names_fields_but_not_values():
    with pytest.raises(
        PayloadError, match=r"list\[.*Order\]: 0.orderId: Field required; 0.cents: "
    ) as caught:
        decode('[{"cents":"hunter2"}]', list[Order])
    assert "hunter2" not in str(caught.value)
    with pytest.raises(PayloadError, match=r"and 90 more$"):
        decode(dump(["a"] * 100), list[int])


@pytest.mark.parametrize(
    ("text", "annotation"),
    [
        ("{", None),
        ("NaN", None),
        ("1", type(None)),
        ("1", io.StringIO),
        ("0", Annotated[int, AfterValidator(lambda n: 1 // n)]),
    ],
)
def test_unreadable_values(text, annotation):
    with pytest.raises(PayloadError):
        decode(text, annotation)


def test_fields_match_by_deep_equality():
    assert fields('{"a":{"x":1,"y":[2.0,-0.0]},"b":1}') == fields('{"b":1.0,"a":{"y":[2,0],"x":1}}')
    values = [1, "1", True, 1.5, None, "null", 0, False, [], {}, [1, 2], [2, 1], [12], 2.0**53, 2**53 + 1]
    assert len({tuple(fields(dump({"k": value})).items()) for value in values}) == len(values)
    assert fields("[1]") == fields("null") == {}


def test_stored_digests_do_not_change():
    assert fields('{"a":1}') == {"40f89e395b66422f": "cea3878a334b240469d159ff840b6434"}


@pytest.mark.parametrize("item", ["a" * 1000, b"a" * 1000, 10**1000], ids=["str", "bytes", "int"])
def test_checking_stops_once_the_size_limit_is_passed(item):
    with pytest.raises(LimitExceededError):
        dump([item] * 1000 + [float("nan")])
