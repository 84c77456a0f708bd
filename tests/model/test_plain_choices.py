"""Plain data under a union comes back as the member that it was, or a warning says that it does not."""

from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from rdurable.model.codec import decode, encode_result, losses, padding


class Approved(BaseModel):
    reason: str


@pytest.fixture(autouse=True)
def _forget_warnings():
    losses._warned.clear()


def stored(value, type):
    return encode_result(value, "the result", 100_000, type)


@pytest.mark.parametrize(
    ("type", "value"),
    [
        (Approved | dict, {"reason": "x"}),
        (Approved | dict[str, str] | None, {"reason": "x"}),
        (list[Approved | dict], [{"reason": "x"}, Approved(reason="y")]),
        (bytes | str, "a"),
        (str | bytes, b"a"),
        (dict[str, list[bytes | str]], {"k": ["a", b"b"]}),
        (date | str, "2030-01-01"),
        (Decimal | str, "1.5"),
        (tuple[int, ...] | list[int], [1]),
        (set[int] | list[int], [1]),
    ],
)
def test_a_member_of_a_union_comes_back_as_itself(type, value, caplog):
    assert decode(stored(value, type), type) == value
    assert not caplog.records


@pytest.mark.parametrize(
    ("type", "value"),
    [
        (dict[int | str, int], {1: 2}),
        (list[dict[bytes | str, int]], [{"a": 1, b"b": 2}]),
        (set[bytes | str], {"a", b"b"}),
        (tuple[bytes | str, int], ("a", 1)),
        (Annotated[str | bytes, AfterValidator(str.encode)], "a"),
    ],
)
def test_other_plain_data_comes_back_equal_or_warns(type, value, caplog):
    assert (decode(stored(value, type), type) != value) == ("does not come back equal" in caplog.text)


@pytest.mark.parametrize(
    ("type", "value", "back"),
    [
        (int | str, "1", "1"),
        (list[int | str], [1, "a"], [1, "a"]),
        (Approved | dict, {"other": 1}, {"other": 1}),
        (Approved | int, {"reason": "x"}, Approved(reason="x")),
        (Approved | dict[str, int], {"reason": "x"}, Approved(reason="x")),
        (dict[int, int | str], {"1": 2}, {1: 2}),
    ],
)
def test_plain_data_that_is_not_mistaken_gets_no_note(type, value, back, caplog):
    text = stored(value, type)
    assert (decode(text, type), padding.SIGN in text, caplog.records) == (back, False, [])
