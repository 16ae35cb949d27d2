"""The daylight-saving rule, held against a walk of the clock one minute at a time."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latchwork import Schedule

MINUTE = timedelta(minutes=1)
CHANGES = [
    ("America/New_York", "2025-03-09T07:00Z"),
    ("America/New_York", "2025-11-02T06:00Z"),
    ("Europe/Dublin", "2025-10-26T01:00Z"),  # winter is the exception there
    ("Australia/Lord_Howe", "2025-04-05T15:00Z"),  # half an hour
    ("Australia/Lord_Howe", "2025-10-04T15:30Z"),
    ("America/Santiago", "2025-04-06T03:00Z"),  # midnight, back into the day before
    ("America/Santiago", "2025-09-07T04:00Z"),  # no midnight
    ("America/Havana", "2025-11-02T05:00Z"),  # two midnights
    ("Antarctica/Troll", "2025-10-26T01:00Z"),  # two hours
    ("Pacific/Chatham", "2025-09-27T14:00Z"),  # at 02:45
    ("Pacific/Apia", "2011-12-30T10:00Z"),  # no 30 December
    ("Pacific/Kwajalein", "1969-09-30T13:00Z"),  # 23 hours again
]


def field(size, likely):
    """A field's text with the numbers that it stands for."""
    steps = st.builds(lambda start, n: (f"{start}/{n}", range(0, size, n)), st.sampled_from("*0"), st.integers(1, 25))
    numbers = st.sets(st.sampled_from(likely) | st.integers(0, size - 1), min_size=1, max_size=4)
    lists = numbers.map(lambda chosen: (",".join(map(str, sorted(chosen))), chosen))
    return st.sampled_from([lists, lists, steps]).flatmap(lambda choice: choice)


def walk(zone, instants, matches, periodic):
    latest = instants[0].astimezone(zone).replace(tzinfo=None)
    for instant in instants[1:]:
        reading = instant.astimezone(zone).replace(tzinfo=None)
        # A time of day fires when the clock first reaches it or jumps past it.
        reached = [latest + MINUTE * (n + 1) for n in range((reading - latest) // MINUTE)]
        latest = max(latest, reading)
        if any(map(matches, [reading] if periodic else reached)):
            yield instant


@pytest.mark.parametrize(("tz", "change"), CHANGES)
@settings(max_examples=20, derandomize=True, database=None, deadline=None)
@given(minute=field(60, [0, 15, 30, 45, 59]), hour=field(24, [23, 0, 1, 2, 3]), odd_days=st.booleans())
def test_agrees_with_a_walk_of_the_clock(tz, change, minute, hour, odd_days):
    zone, change = ZoneInfo(tz), datetime.fromisoformat(change)
    assert (change - MINUTE).astimezone(zone).utcoffset() != change.astimezone(zone).utcoffset()
    schedule = Schedule(f"{minute[0]} {hour[0]} {'1/2' if odd_days else '*'} * *", tz)

    def matches(reading):
        return reading.minute in minute[1] and reading.hour in hour[1] and (reading.day % 2 or not odd_days)

    instants = [change + MINUTE * n for n in range(-25 * 60, 25 * 60)]
    expected = list(walk(zone, instants, matches, periodic="/" in minute[0] + hour[0]))
    near = [change + timedelta(seconds=seconds) for seconds in (-1.5, -1, -0.5, 0, 1)]
    for after in [*instants[::37], *near, *expected[::5]]:
        firing = schedule.next(after)
        if due := next((instant for instant in expected if instant > after), None):
            assert firing.isoformat() == due.astimezone(zone).isoformat()
        else:
            assert firing.astimezone(UTC) > instants[-1]


def test_a_time_that_the_clock_skipped_counts_as_the_instant_it_stands_for():
    after = datetime(2025, 3, 9, 2, 30, tzinfo=ZoneInfo("America/New_York"))
    assert Schedule("* * * * *", "America/New_York").next(after).isoformat() == "2025-03-09T03:31:00-04:00"


def test_a_schedule_that_lies_wholly_in_each_gap_never_fires():
    assert Schedule("* * 2 ? 3 SUN#2", "America/New_York").next(datetime(2025, 1, 1, tzinfo=UTC)) is None
