"""Ticks around clock changes, against a reading of the zone's clock at every minute."""

from datetime import UTC, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

import pytest

from rdurable import Cron
from rdurable.model.cron import ticks

MATCHES = {
    "0 */6 * * *": lambda clock: clock.minute == 0 and clock.hour % 6 == 0,
    "50 */3 * * *": lambda clock: clock.minute == 50 and clock.hour % 3 == 0,
    "15 * * * *": lambda clock: clock.minute == 15,
    "*/20 0-2 * * *": lambda clock: clock.minute % 20 == 0 and clock.hour <= 2,
    "*/10 * * * SUN": lambda clock: clock.minute % 10 == 0 and clock.weekday() == 6,
}


@pytest.mark.parametrize(
    ("tz", "day"),
    [
        ("Australia/Lord_Howe", "2025-04-05"),  # by half an hour
        ("Australia/Lord_Howe", "2025-10-04"),
        ("Pacific/Chatham", "2025-04-05"),  # at a quarter to the hour
        ("Pacific/Chatham", "2025-09-27"),
        ("America/Santiago", "2025-04-05"),  # at midnight
        ("America/Santiago", "2025-09-06"),
        ("Antarctica/Troll", "2025-10-25"),  # by two hours
        ("America/New_York", "2025-11-01"),
    ],
)
def test_a_wildcard_rule_ticks_whenever_the_clock_matches_it(tz, day):
    start = datetime.fromisoformat(day).replace(tzinfo=UTC)
    clocks = [(start + timedelta(minutes=n)).astimezone(ZoneInfo(tz)) for n in range(2 * 24 * 60)]
    assert clocks[0].utcoffset() != clocks[-1].utcoffset()
    first, last = (int(clock.timestamp()) * 1000 for clock in (clocks[0], clocks[-1]))
    for expression, matches in MATCHES.items():
        rule = Cron(expression, tz=tz).spec
        expected = [int(clock.timestamp()) * 1000 for clock in clocks[1:] if matches(clock)]
        assert list(takewhile(lambda tick: tick <= last, ticks(rule, first))) == expected, expression
        for after in range(first, expected[-1], 35 * 60_000):  # a plan can be made at any time
            assert next(ticks(rule, after)) == min(tick for tick in expected if tick > after), expression


def test_a_rule_that_matches_only_the_skipped_hour_has_no_ticks():
    rule = Cron("*/30 2 * 3 SUN#2", tz="America/New_York").spec
    assert list(ticks(rule, 1_700_000_000_000)) == []
