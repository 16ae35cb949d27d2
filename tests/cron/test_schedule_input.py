"""What people type: the same schedule in many spellings, and errors that say what to write instead."""

import pickle
from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from latchwork import Schedule


@pytest.mark.parametrize(
    "spellings",
    [
        ["0 0 9 LW * ?", "0 0 9 lw * *", "\t0  0\t9 Lw * ? \r\n", "0 9 LW * *"],
        ["0 9 * * mon", "0 9 * * MONDAY", "0 0 9 ? * 1", "00 09 * 1-12 Monday"],
        ["0 9 * sep tue,thu", "0 9 * September Tues,Thurs", "0 9 * 9 4,2"],
        ["0 0 9 ? * fridayL", "0 0 9 ? * 5L"],
        ["0 0 9 ? * Monday#1", "0 0 9 1-7 * MON"],
        ["@weekly", " @Weekly\n", "0 0 * * 0", "0 0 * * 7", "0 0 0 ? * SUN"],
        ["*/15 2 * * *", "0/15 2 * * *", "00/15 2 * * *"],
    ],
)
def test_spellings_of_one_schedule_are_equal(spellings):
    assert len({Schedule(spelling, "Europe/Berlin") for spelling in spellings}) == 1


@pytest.mark.parametrize(
    "other",
    [Schedule("0 9 13 * FRI", "Asia/Tokyo"), Schedule("0 0 9 13 * FRI"), Schedule("1 9 13 * FRI"), "0 9 13 * FRI"],
)
def test_other_meanings_are_not_equal(other):
    assert Schedule("0 9 13 * FRI") != other


def test_a_step_and_its_list_differ_only_where_clocks_change():
    assert Schedule("*/30 2 * * *") == Schedule("0,30 2 * * *")
    assert Schedule("*/30 2 * * *", "Europe/Berlin") != Schedule("0,30 2 * * *", "Europe/Berlin")


@pytest.mark.parametrize("tz", [" america/new_york\n", "AMERICA/NEW YORK", ZoneInfo("America/New_York")])
def test_can_be_rebuilt_from_its_parts(tz):
    schedule = Schedule(" 0\t9  * * mon\n", tz)
    assert repr(schedule) == "Schedule('0 9 * * mon', tz='America/New_York')"
    assert Schedule(schedule.expression, schedule.tz) == schedule == pickle.loads(pickle.dumps(schedule))


@pytest.mark.parametrize("tz", ["utc", UTC, ZoneInfo("UTC")])
def test_utc_is_the_default_zone(tz):
    assert Schedule("@daily", tz) == Schedule("@daily")


@pytest.mark.parametrize("name", ["expression", "tz", "other"])
def test_cannot_be_changed(name):
    with pytest.raises(AttributeError):
        setattr(Schedule("@daily"), name, "@hourly")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("60 0 0 * * *", "second field '60'.*0-59"),
        ("60 0 * * *", "minute field '60'.*0-59"),
        ("*/0 * * * *", "minute field.*step cannot be 0"),
        ("0 22-2 * * *", "hour field.*two ranges.*0-23"),
        ("0 \N{SUPERSCRIPT TWO} * * *", "hour field.*not understood"),
        ("0 0 32 * *", "day-of-month field.*1-31.*LW"),
        ("0 0 L-31 * *", "day-of-month field.*outside 1-30"),
        ("0 0 1 JU *", "month field 'JU'.*JAN-DEC"),
        ("0 0 * * 8", "day-of-week field.*Quartz, where Sunday is 1"),
        ("0 0 * * FRI#6", "day-of-week field.*outside 1-5"),
        ("0 0 0 ? * L", "Quartz's bare L, write SAT"),
        ("0 12 * * ? 2030", "no year field"),
        ("0 0 12 ? * 2 2030", "not 7.*drop the year field.*Sunday is 1"),
        ("0 9 * * MON, FRI", "comma, with no space"),
        ("", "5 fields.*or 6.*not 0"),
        ("@reboot", "unknown macro.*@hourly"),
        pytest.param("1," * 100_000 + "1 * * * *", "^a cron expression has at most 1000 characters", id="too long"),
    ],
)
def test_an_error_names_the_field_and_what_it_accepts(expression, message):
    with pytest.raises(ValueError, match=message):
        Schedule(expression)


@pytest.mark.parametrize("tz", ["Mars/Olympus", "Europe", "", "+02:00", "localtime"])
def test_refuses_an_unknown_zone(tz):
    with pytest.raises(ValueError, match=r"unknown time zone.*Europe/Berlin"):
        Schedule("@daily", tz)


@pytest.mark.parametrize("tz", [None, timezone(timedelta(hours=2))])
def test_refuses_a_zone_without_a_name(tz):
    with pytest.raises(TypeError, match="tz must be a name"):
        Schedule("@daily", tz)


def test_refuses_an_expression_that_is_not_text():
    with pytest.raises(TypeError, match="not bytes"):
        Schedule(b"@daily")


def test_next_needs_an_instant():
    with pytest.raises(ValueError, match="must have a time zone"):
        Schedule("@daily").next(datetime.fromisoformat("2025-01-01T00:00"))
    with pytest.raises(TypeError, match="must be a datetime"):
        Schedule("@daily").next(date(2025, 1, 1))
