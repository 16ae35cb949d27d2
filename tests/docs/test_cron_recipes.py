"""What the tables of docs/cron.md say about expressions."""

from datetime import UTC, datetime

import pytest

from latchwork import Schedule


def firings(expression, after, until, tz="UTC"):
    schedule = Schedule(expression, tz)
    while (after := schedule.next(after)) < until:
        yield after


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("0 0 * * */2", "Tue Thu Sat Sun"),
        ("0 0 0 * * */2", "Mon Wed Fri Sun"),
        ("0 0 3 * FRI", "Wed Fri"),
        ("0 0 0 3 * FRI", ""),
        ("0 0 0 ? * 2-6", "Tue Wed Thu Fri Sat"),
    ],
)
def test_days_of_one_week(expression, days):
    week = firings(expression, datetime(2027, 2, 28, 1, tzinfo=UTC), datetime(2027, 3, 8, tzinfo=UTC))
    assert [f"{day:%a}" for day in week] == days.split()


@pytest.mark.parametrize(
    ("expression", "gap", "repeat"),
    [
        ("30 2 * * *", "03:00+0200", "02:30+0200"),
        ("0,30 2 * * *", "03:00+0200", "02:00+0200 02:30+0200"),
        ("*/30 2 * * *", "", "02:00+0200 02:30+0200 02:00+0100 02:30+0100"),
    ],
)
def test_nights_of_a_clock_change(expression, gap, repeat):
    for month, day, times in (3, 28, gap), (10, 31, repeat):
        night = datetime(2027, month, day - 1, 20, tzinfo=UTC), datetime(2027, month, day, 6, tzinfo=UTC)
        assert [f"{tick:%H:%M%z}" for tick in firings(expression, *night, "Europe/Berlin")] == times.split()


@pytest.mark.parametrize("expression", ["0 0 0 ? * L", "0 0 0 L-3W * ?", "0 22-2 * * *", "@reboot", "H * * * *"])
def test_forms_of_other_dialects_are_refused(expression):
    with pytest.raises(ValueError, match="cron expression"):
        Schedule(expression)
