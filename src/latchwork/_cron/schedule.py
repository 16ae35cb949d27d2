"""`Schedule`: the instants at which a cron expression fires in a time zone."""

import hashlib
from datetime import MINYEAR, UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import msgspec

from latchwork._cron.expression import parse
from latchwork._cron.zones import SECOND, end_of_jump, find_zone, jump

# Every shape of a year comes round within 40, so a schedule that is lost in that many gaps in a row never fires.
_MOST_GAPS = 40


class Schedule:
    """A cron expression in a time zone: five fields as in crontab, six as in Spring, or a macro such as `@hourly`.

    At a daylight-saving change, a schedule whose minute or hour field starts with `*` or `0/` fires at every real
    instant that matches. Any other fires once: at the end of a gap, and in the first pass of a repeated hour.

    Schedules are immutable, and equal when they mean the same in the same zone, however they are written.
    """

    __slots__ = ("_expression", "_periodic", "_text", "_zone")

    def __init__(self, expression: str, tz: str | ZoneInfo | timezone = "UTC") -> None:
        if not isinstance(expression, str):
            raise TypeError(f"a cron expression is a str such as '0 9 * * MON', not {type(expression).__name__}")
        self._expression = parse(expression)
        self._text = " ".join(expression.split())
        self._zone = find_zone(tz)
        # The two kinds of schedule are one in a zone whose offset does not depend on the date.
        self._periodic = self._expression.periodic and self._zone.utcoffset(None) is None

    @property
    def expression(self) -> str:
        """The expression as it was written, with one space between fields."""
        return self._text

    @property
    def tz(self) -> str:
        """The zone's name, as the IANA database spells it."""
        return self._zone.key

    def next(self, after: datetime) -> datetime | None:
        """The first firing strictly after an instant, in the schedule's zone, or `None` if there is none."""
        if not isinstance(after, datetime):
            raise TypeError(f"after must be a datetime, not {type(after).__name__}")
        if after.utcoffset() is None:
            raise ValueError(f"after must have a time zone, as datetime.now(UTC) has; {after} has none")
        try:
            # By way of UTC, which turns a time that the clock skipped into a real one.
            return self._after(after.astimezone(UTC).astimezone(self._zone))
        except OverflowError:
            return self._first_from(datetime.min) if after.year == MINYEAR else None  # noqa: DTZ901

    def _after(self, now: datetime) -> datetime | None:
        reading = now.replace(tzinfo=None, microsecond=0, fold=0)
        start = reading + SECOND
        back = jump(self._zone, reading)
        if not back:
            return self._first_from(start)

        # The clock passes twice over this reading, and `now.fold` says which pass this is.
        end = end_of_jump(self._zone, reading)
        passes = [(0, start), (1, end + back)] if now.fold == 0 else [(1, start)]
        for fold, since in passes:
            match = self._expression.first_from(since)
            if match and match < end and (fold == 0 or self._periodic):
                return match.replace(tzinfo=self._zone, fold=fold)
        return self._first_from(end)

    def _first_from(self, start: datetime) -> datetime | None:
        for _ in range(_MOST_GAPS):
            match = self._expression.first_from(start)
            if match is None:
                break
            if jump(self._zone, match) <= timedelta(0):
                return match.replace(tzinfo=self._zone)
            start = end_of_jump(self._zone, match)
            if not self._periodic:
                return start.replace(tzinfo=self._zone)
        return None

    def _meaning(self) -> tuple[object, ...]:
        return self._expression, self._periodic, self.tz

    def _key(self) -> str:
        """Equal for equal schedules, in any process."""
        read = self._expression
        dates = [(month, sorted(shapes.items())) for month, shapes in read.dates.items()]
        meaning = read.seconds, read.minutes, read.hours, dates, self._periodic, self.tz
        return hashlib.blake2b(msgspec.msgpack.encode(meaning), digest_size=12).hexdigest()

    def __eq__(self, other: object) -> bool:
        return self._meaning() == other._meaning() if isinstance(other, Schedule) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._meaning())

    def __repr__(self) -> str:
        return f"Schedule({self.expression!r}, tz={self.tz!r})"
