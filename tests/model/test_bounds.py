from enum import Enum

import pytest

from rdurable.model.bounds import check_text
from rdurable.model.errors import LimitExceededError


@pytest.mark.parametrize("text", ["a", "{a}:b", " a ", "😀" * 5, "a\0\n"])
def test_text_is_kept_as_given(text):
    assert check_text(text, "token", 5) == text


def test_a_str_enum_member_stands_for_its_value():
    kind = Enum("Kind", {"PAID": "paid"}, type=str)
    assert f"{check_text(kind.PAID, 'token', 5)}" == "paid"


@pytest.mark.parametrize(
    ("value", "error", "why"),
    [
        (42, TypeError, r"str\(\.\.\.\)"),
        ("", ValueError, "empty"),
        ("a\udc80", ValueError, "surrogate"),
        ("abcdef", LimitExceededError, "the limit is 5"),
    ],
    ids=["number", "empty", "surrogate", "long"],
)
def test_bad_text(value, error, why):
    with pytest.raises(error, match=f"^token .*{why}"):
        check_text(value, "token", 5)
