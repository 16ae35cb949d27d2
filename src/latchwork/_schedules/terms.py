"""A schedule's terms as they are stored, and the ticks that follow from them."""

from functools import lru_cache

import msgspec

from latchwork._core.times import MICRO
from latchwork._cron.schedule import Schedule
from latchwork._cron.timetable import Calendar, Timetable
from latchwork._cron.types import Missed, Overlap


class Terms(msgspec.Struct, forbid_unknown_fields=True):
    """Times are in microseconds. A term of a later release is refused, since ignoring it could fire wrong ticks."""

    cron: str | None = None
    every: int | None = None
    tz: str = "UTC"
    start: int | None = None
    end: int | None = None
    jitter: int = 0
    overlap: Overlap = "skip"
    missed: Missed = "latest"


decode_terms = msgspec.json.Decoder(Terms).decode
_DEFAULTS = msgspec.structs.asdict(Terms())


def encode_terms(terms: Terms) -> bytes:
    """Equal terms must give equal bytes. msgspec's `omit_defaults` would keep a string that only equals its default."""
    given = msgspec.structs.asdict(terms).items()
    return msgspec.json.encode({name: value for name, value in given if value != _DEFAULTS[name]})


@lru_cache(1024)
def calendar_of(cron: str, tz: str) -> Calendar:
    return Calendar(Schedule(cron, tz))


@lru_cache(256)  # schedules that fall due together mostly ask the same
def _next_firing(calendar: Calendar, after: int) -> int | None:
    return calendar.next(after)


class Ticks(Timetable):
    """One schedule's ticks: those from its start to its end, each `offset` later for its jitter.

    `anchor` is the time from which `every` counts if there is no start. Raises `ValueError` if the terms make no sense
    here, as when this host lacks the zone.
    """

    def __init__(self, terms: Terms, anchor: int, offset: int) -> None:
        if terms.cron is None and (terms.every or 0) <= 0:
            raise ValueError("it has neither a cron expression nor an interval")
        self._calendar = None if terms.cron is None else calendar_of(terms.cron, terms.tz)
        self._interval = terms.every or 0
        self._start = anchor + self._interval if terms.start is None else terms.start
        self._end = terms.end
        self._offset = offset

    def next(self, after: int) -> int | None:
        after = max(after - self._offset, self._start - 1)
        if self._calendar:
            tick = _next_firing(self._calendar, after - after % MICRO)  # an expression fires at whole seconds
        else:
            tick = self._start + ((after - self._start) // self._interval + 1) * self._interval
        return None if tick is None or (self._end is not None and tick > self._end) else tick + self._offset
