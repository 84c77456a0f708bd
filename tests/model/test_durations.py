import random
from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from rdurable.model.durations import expiry_ms, format_duration, moment_ms, parse_duration, to_datetime, to_ms


@pytest.mark.parametrize(
    ("value", "ms"),
    [
        ("500ms", 500),
        ("1.5h", 5_400_000),
        ("1.1s", 1_100),
        (".5s", 500),
        ("7 days", 604_800_000),
        ("2 Weeks", 1_209_600_000),
        ("1h30m", 5_400_000),
        (" 1\N{NO-BREAK SPACE}hr 30 MINS\r\n", 5_400_000),
        ("0.1ms", 1),
        ("0", 0),
        (0, 0),
        (timedelta(minutes=2), 120_000),
        (timedelta(microseconds=1), 1),
    ],
)
def test_durations(value, ms):
    assert to_ms(value, "timeout") == parse_duration(value) == expiry_ms(value, "ttl") == ms


@pytest.mark.parametrize(
    "value",
    [
        *["", "soon", "-5s", "1h30", "1,5h", "1.2.3s", "forever", "30", "1001000 days", "9" * 10**6 + "s"],
        *[1.5, 0.0, -1, True, False, None, b"1s", float("nan"), float("inf"), 10**5000],
        *[timedelta(microseconds=-1), timedelta.max],
    ],
    ids=lambda value: type(value).__name__,
)
def test_bad_durations(value):
    with pytest.raises(ValueError, match=r"^invalid duration: .*backoff"):
        to_ms(value, "backoff")
    with pytest.raises(ValueError, match=r"^invalid duration: "):
        parse_duration(value)


def test_unknown_unit():
    with pytest.raises(ValueError, match=r"^unknown duration unit: 'months'.*timeout"):
        to_ms("2 months", "timeout")


@pytest.mark.parametrize(("value", "hint"), [(30, "30s"), (100, "100s"), ("30", "30s"), (0.5, "0.5s")])
def test_a_bare_number_is_refused_with_its_spelling(value, hint):
    with pytest.raises(ValueError, match=f'Write "{hint}"'):
        to_ms(value, "timeout")


def test_forever():
    assert expiry_ms(" Forever ", "ttl") is None


def test_formatted_durations_read_back():
    assert [format_duration(ms) for ms in (5_400_000, 0, -5, 86_400_001)] == ["1h30m", "0s", "0s", "1d1ms"]
    rng = random.Random(1)
    for ms in (rng.randrange(10 ** rng.randint(1, 13)) for _ in range(300)):
        assert parse_duration(format_duration(ms)) == parse_duration(ms) == ms


def test_moments():
    at = datetime(2030, 1, 1, 2, tzinfo=timezone(timedelta(hours=2)))
    assert moment_ms(at, "at") == moment_ms(1_893_456_000_000, "at") == 1_893_456_000_000
    assert moment_ms(at + timedelta(microseconds=1), "at") == 1_893_456_000_001
    assert moment_ms(datetime.min.replace(tzinfo=UTC), "at") == moment_ms(0, "at") == 0
    assert to_datetime(1_893_456_000_001).isoformat() == "2030-01-01T00:00:00.001000+00:00"


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (datetime(2030, 1, 1), "no time zone"),
        (1_893_456_000, "epoch seconds"),
        (1_893_456_000_000_000, "9999"),
        (datetime.max.replace(tzinfo=UTC), "9999"),
        (-1, "negative"),
        (1.9e12, "an int"),
        (True, "an int"),
        (date(2030, 1, 1), "aware datetime"),
    ],
)
def test_bad_moments(value, why):
    with pytest.raises(ValueError, match=why) as caught:
        moment_ms(value, "start_at")
    assert "start_at" in str(caught.value)
