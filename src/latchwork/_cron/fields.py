"""The fields of a cron expression: what each accepts, and which numbers or days of a month its text stands for."""

import re
from calendar import SATURDAY, SUNDAY
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Month(NamedTuple):
    """All that the day fields need to know of a month, as `calendar.monthrange` gives it."""

    first_weekday: int
    length: int

    def days_on(self, weekday: int) -> range:
        """The days that fall on a weekday in cron's numbering, where Monday is 1 and Sunday is 0 or 7."""
        return range((weekday - 1 - self.first_weekday) % 7 + 1, self.length + 1, 7)

    def workday_near(self, day: int) -> list[int]:
        """The Monday to Friday of this month that is nearest to the day, if the month has that day."""
        if day > self.length:
            return []
        weekday = (self.first_weekday + day - 1) % 7
        if weekday == SATURDAY:
            return [day - 1 if day > 1 else day + 2]
        if weekday == SUNDAY:
            return [day + 1 if day < self.length else day - 2]
        return [day]


DayRule = Callable[[Month], Iterable[int]]


@dataclass(frozen=True)
class Field:
    name: str
    low: int
    high: int
    also: str = ""  # what it accepts besides numbers, for errors
    names: Mapping[str, int] = field(default_factory=dict)
    star: int | None = None  # where `*` starts, if not at `low`

    def read(self, text: str, read_item: Callable[[str], T]) -> list[T]:
        """Read each item of a comma-separated list."""
        try:
            return [read_item(item) for item in text.upper().split(",")]
        except ValueError as error:
            raise ValueError(
                f"bad {self.name} field {text!r}: {error}. It accepts {self.low}-{self.high}, "
                f"*, lists (a,b), ranges (a-b) and steps (*/n, a/n, a-b/n){self.also}"
            ) from None

    def numbers(self, text: str) -> tuple[int, ...]:
        """Every number that the field stands for, in order."""
        return tuple(sorted(set().union(*self.read(text, self.span))))

    def span(self, item: str) -> range:
        """Read `*`, `a` or `a-b`, with or without `/step`."""
        body, slash, step = item.partition("/")
        start, dash, end = body.partition("-")
        if body == "*":
            first, last = self.star or self.low, self.high
        elif dash:
            first, last = self.ends(self.value(start), self.value(end))
        else:
            first = self.value(start)
            last = self.high if slash else first
        if first > last:
            raise ValueError(f"{body} runs backwards, so write it as two ranges")
        stride = _number(step) if slash else 1
        if stride == 0:
            raise ValueError("a step cannot be 0")
        return range(first, last + 1, stride)

    def ends(self, first: int, last: int) -> tuple[int, int]:
        return first, last

    def value(self, word: str) -> int:
        """Read a number, or a name of which at least three letters are given."""
        for name, number in self.names.items():
            if len(word) >= 3 and name.startswith(word):
                return number
        return _within(word, self.low, self.high)


class DayOfMonth(Field):
    def rule(self, item: str) -> DayRule:
        if item == "L":
            return lambda month: [month.length]
        if item == "LW":
            return lambda month: month.workday_near(month.length)
        if item.startswith("L-"):
            back = _within(item[2:], 1, 30)
            return lambda month: [month.length - back]
        if item.endswith("W"):
            day = self.value(item[:-1])
            return lambda month: month.workday_near(day)
        days = self.span(item)
        return lambda month: days


class DayOfWeek(Field):
    def rule(self, item: str) -> DayRule:
        if item == "L":
            raise ValueError("L needs a weekday before it (for Quartz's bare L, write SAT)")
        if item.endswith("L"):
            weekday = self.value(item[:-1])
            return lambda month: month.days_on(weekday)[-1:]
        if "#" in item:
            name, _, count = item.partition("#")
            weekday, nth = self.value(name), _within(count, 1, 5)
            return lambda month: month.days_on(weekday)[nth - 1 : nth]
        weekdays = self.span(item)
        return lambda month: (day for weekday in weekdays for day in month.days_on(weekday))


class CrontabDayOfWeek(DayOfWeek):
    def ends(self, first: int, last: int) -> tuple[int, int]:
        """SUN is 0, but it can close a range, as in `FRI-SUN`."""
        return first, 7 if first > last == 0 else last


class SpringDayOfWeek(DayOfWeek):
    def ends(self, first: int, last: int) -> tuple[int, int]:
        """SUN is 7, but it can open a range, as in `SUN-TUE`. So `SUN-SUN` is the whole week."""
        return first % 7, last


def _number(word: str) -> int:
    if not re.fullmatch("[0-9]+", word):
        raise ValueError(f"{word!r} is not understood" if word else "a value is missing")
    return int(word)


def _within(word: str, low: int, high: int) -> int:
    if not low <= (number := _number(word)) <= high:
        raise ValueError(f"{number} is outside {low}-{high}")
    return number


def _numbered(names: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), 1)}


# Spelled out, as the names in `calendar` follow the locale.
_MONTHS = _numbered("JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER")
_WEEKDAYS = _numbered("MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY")
_WEEKDAY_FORMS = (
    ", and also ?, MON-SUN, FRIL (the last Friday) and FRI#2 (the second Friday). "
    "Monday is 1 and Sunday is 0 or 7, unlike in Quartz, where Sunday is 1"
)

SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY = DayOfMonth("day-of-month", 1, 31, ", and also ?, L (the last day), L-3, LW and 15W (the nearest workday)")
MONTH = Field("month", 1, 12, ", and also JAN-DEC", _MONTHS)
CRONTAB_WEEKDAY = CrontabDayOfWeek("day-of-week", 0, 7, _WEEKDAY_FORMS, _WEEKDAYS | {"SUNDAY": 0})
SPRING_WEEKDAY = SpringDayOfWeek("day-of-week", 0, 7, _WEEKDAY_FORMS, _WEEKDAYS, star=1)
