import copy
import json
import pickle

import pytest

from rdurable.model import errors as e
from rdurable.model.codec import decode, encode

RICH = [
    (e.NonRetryableError("declined", details={"code": 5}), "declined"),
    (e.RetryAfter("90s"), "retry after 1m30s"),
    (e.RetryAfter(0, message="busy"), "busy"),
    (e.StepError("pay", "OSError", "no", [1], "tb", 3), 'step "pay" failed after 3 attempts: OSError: no'),
    (e.StepError("pay", "TimeoutError", ""), 'step "pay" failed: TimeoutError'),
    (e.ChildError("c", "OSError", "no"), "child run c failed: OSError: no"),
    (e.ChildError("c", "", "late", cancelled=True), "child run c was cancelled: late"),
    (e.RunFailedError("r", "OSError", "no", traceback="tb"), "run r failed: OSError: no"),
    (e.RunCancelledError("r"), "run r was cancelled"),
    (e.UpdateRejectedError(reason="too low"), "update rejected: too low"),
    (e.EntityError("KeyError", "'a'"), "entity operation failed: KeyError: 'a'"),
]
PLAIN = [
    (cls("what happened"), "what happened")
    for cls in e.RDurableError.__subclasses__()
    if cls.__module__ == e.__name__ and "__init__" not in vars(cls)
]


@pytest.mark.parametrize(("error", "text"), RICH + PLAIN)
def test_errors_read_well_and_survive_copying(error, text):
    for twin in (error, copy.copy(error), copy.deepcopy(error), pickle.loads(pickle.dumps(error))):
        assert (type(twin), str(twin), vars(twin)) == (type(error), text, vars(error))


def test_map_error_names_the_first_failures():
    error = e.MapError({i: ValueError(f"bad {i}") for i in (4, 3, 2, 1)}, ["ok", None, None, None, None])
    twin = pickle.loads(pickle.dumps(error))
    assert str(twin) == "4 of 5 items failed; item 1: bad 1; item 2: bad 2; item 3: bad 3; and 1 more"
    assert (str(twin.failures[4]), twin.results[0]) == ("bad 4", "ok")


def test_builtin_handlers_catch_timeouts_and_limits():
    assert issubclass(e.SignalTimeoutError, TimeoutError)
    assert issubclass(e.LimitExceededError, ValueError)


def test_retry_after_needs_a_unit():
    assert e.RetryAfter("2s").delay_ms == 2000
    with pytest.raises(ValueError, match='"30s"'):
        e.RetryAfter(30)


def described(error):
    try:
        raise error
    except BaseException as exc:
        record = e.describe(exc)
    json.dumps(record, ensure_ascii=False, allow_nan=False).encode()
    assert decode(encode(record, "error", 2**20)) == record
    return record


class Broken(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


class Declined(e.NonRetryableError):
    def __init__(self, *, code):
        self.code = code


def test_describe():
    record = described(KeyError("a"))
    assert "raise error" in record.pop("traceback")
    assert record == {"type": "KeyError", "message": "'a'"}


def test_describe_never_fails():
    assert described(ValueError("a\0b\ud800é"))["message"] == "a\\x00b\\ud800é"
    assert described(Broken())["message"] == "<unprintable Broken>"
    assert described(Declined(code=5))["type"] == "Declined"


def test_describe_keeps_the_start_of_the_message_and_the_end_of_the_traceback():
    record = described(ValueError("start" + "😀" * 50_000 + "end"))
    assert record["message"].startswith("start") and 7_990 < len(record["message"].encode()) <= 8_000
    assert record["traceback"].endswith("end\n") and 31_990 < len(record["traceback"].encode()) <= 32_000


@pytest.mark.parametrize(
    ("details", "kept"),
    [
        ({"code": [5]}, {"code": [5]}),
        (0, 0),
        ({"ids": {1}}, {"ids": "{1}"}),
        ([float("nan")], "[nan]"),
        ("\ud800", "'\\ud800'"),
        (Broken(), "<unprintable Broken>"),
        (json.loads("[" * 300 + "]" * 300), "[" * 300 + "]" * 300),
        ([10**4100], [str(10**4100)]),
        ("x" * 100_000, "'" + "x" * 7_996 + "..."),
    ],
    ids=range(9),
)
def test_describe_falls_back_to_repr_for_details(details, kept):
    assert described(e.NonRetryableError("no", details))["details"] == kept
