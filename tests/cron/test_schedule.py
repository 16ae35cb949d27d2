"""What expressions mean.

The answers in cases.jsonl marked "spring" come from Spring Framework 7.0.9's CronExpression. Those marked "dst-rule"
follow the daylight-saving rule that `Schedule` documents.
"""

import json
from datetime import UTC, datetime, timedelta, timezone
from itertools import islice
from pathlib import Path

import pytest
from cronsim import CronSim, CronSimError
from hypothesis import given, settings
from hypothesis import strategies as st

from latchwork import Schedule

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text().splitlines()]
NEW_YEAR = datetime(2025, 1, 1, tzinfo=UTC)


def firings(schedule, after, count):
    found = []
    while len(found) < count and (after := schedule.next(after)):
        found.append(after)
    return found


@pytest.mark.parametrize("case", [case for case in CASES if "next" in case], ids=lambda case: case["expr"])
def test_fires_at_the_recorded_times(case):
    found = firings(Schedule(case["expr"], case["zone"]), datetime.fromisoformat(case["after"]), 5)
    assert [firing.isoformat() for firing in found] == case["next"]


@pytest.mark.parametrize("expression", [case["expr"] for case in CASES if "error" in case])
def test_refuses_what_spring_refuses(expression):
    with pytest.raises(ValueError, match="cron expression"):
        Schedule(expression)


def crontab_field(low, high, names="", special=()):
    def spelled(number):
        return st.sampled_from([str(number), *names.split()[number - low : number - low + 1]])

    number = st.integers(low, high)
    value = number.flatmap(spelled)
    span = st.tuples(number, number).flatmap(lambda ends: st.tuples(*map(spelled, sorted(ends)))).map("-".join)
    stepped = st.builds("{}/{}".format, st.just("*") | value | span, st.integers(1, high + 2))
    items = st.one_of(value, span, stepped, *map(st.just, special))
    return st.just("*") | st.lists(items, min_size=1, max_size=3).map(",".join)


CRONTAB = st.tuples(
    crontab_field(0, 59),
    crontab_field(0, 23),
    crontab_field(1, 31, special=["L", "LW"]),
    crontab_field(1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    crontab_field(0, 7, "sun mon tue wed thu fri sat", special=["5L", "0L", "1#5", "7#1"]),
).map(" ".join)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(CRONTAB, st.integers(0, 2**32))
def test_five_fields_agree_with_cronsim(expression, timestamp):
    after = datetime.fromtimestamp(timestamp, UTC)
    try:
        expected = list(islice(CronSim(expression, after), 8))
    except CronSimError:  # how it answers a date that never comes
        expected = []
    assert firings(Schedule(expression), after, 8) == expected


@pytest.mark.parametrize(
    ("expression", "dates"),
    [
        ("0 9 13 * FRI", "2025-01-03 2025-01-10 2025-01-13"),  # either day field
        ("0 0 9 13 * FRI", "2025-06-13 2026-02-13"),  # both
        ("0 9 */2 * FRI", "2025-01-03 2025-01-17"),  # both, as one starts with a star
        ("0 9 ? * FRI", "2025-01-03 2025-01-10"),
        ("0 9 * * */3", "2025-01-01 2025-01-04 2025-01-05"),  # from Sunday
        ("0 0 9 * * */3", "2025-01-02 2025-01-05 2025-01-06"),  # from Monday
        ("0 9 * * SAT-SUN", "2025-01-04 2025-01-05 2025-01-11"),
        ("0 0 9 L-30 * ?", "2025-01-01 2025-03-01 2025-05-01"),
        ("0 0 9 L-28 2 ?", "2028-02-01"),
        ("0 0 9 1W 2,3 ?", "2025-02-03 2025-03-03"),  # Saturdays, with Friday in the month before
        ("0 0 9 31W 8,9,10 ?", "2025-08-29 2025-10-31"),  # a Sunday, then a month with no 31st
    ],
)
def test_picks_the_right_days(expression, dates):
    found = firings(Schedule(expression), NEW_YEAR, len(dates.split()))
    assert [str(firing.date()) for firing in found] == dates.split()


def test_finds_the_rarest_date_across_a_century_without_a_leap_day():
    after = datetime(2072, 2, 29, 12, tzinfo=UTC)
    assert Schedule("0 0 12 29 2 MON").next(after) == datetime(2112, 2, 29, 12, tzinfo=UTC)


def test_fires_strictly_after():
    hourly = Schedule("@hourly")
    assert hourly.next(NEW_YEAR - timedelta(microseconds=1)) == NEW_YEAR
    assert hourly.next(NEW_YEAR) == NEW_YEAR + timedelta(hours=1)


@pytest.mark.parametrize("tz", ["UTC", "America/New_York", "Pacific/Kiritimati"])
@pytest.mark.parametrize("hours", [-23, 0, 23])
def test_answers_at_both_ends_of_the_calendar(tz, hours):
    offset = timezone(timedelta(hours=hours))
    schedule = Schedule("0 0 1 6 *", tz)
    assert schedule.next(datetime.min.replace(tzinfo=offset)).date().isoformat() == "0001-06-01"
    assert schedule.next(datetime.max.replace(tzinfo=offset)) is None
