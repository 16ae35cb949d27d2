"""Time zones: finding one by name, and the clock readings that it skips or repeats."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

SECOND = timedelta(seconds=1)


def find_zone(tz: str | tzinfo) -> ZoneInfo:
    """Only a zone with a name will do, as other processes must arrive at the same one."""
    name = "UTC" if tz is UTC else tz.key if isinstance(tz, ZoneInfo) else tz
    if not isinstance(name, str):
        raise TypeError(f"tz must be a name such as 'Europe/Berlin', or a ZoneInfo made from one, not {tz!r}")
    if known := _names().get(_plain(name)):
        return ZoneInfo(known)
    raise ValueError(f"unknown time zone {name[:80]!r}: tz accepts IANA names such as 'Europe/Berlin' or 'UTC'")


@cache
def _names() -> dict[str, str]:
    # "localtime" is another zone on each machine.
    return {_plain(name): name for name in available_timezones() - {"localtime"}}


def _plain(name: str) -> str:
    return "".join(name.lower().replace("_", " ").split())


def jump(zone: ZoneInfo, reading: datetime) -> timedelta:
    """How far the clock jumps across a reading: forward if it is skipped, back if it is repeated, else not at all."""
    before, after = zone.utcoffset(reading.replace(fold=0)), zone.utcoffset(reading.replace(fold=1))
    assert before is not None
    assert after is not None
    return after - before


def end_of_jump(zone: ZoneInfo, reading: datetime) -> datetime:
    """The first ordinary reading after one that is skipped or repeated."""
    # zoneinfo does not list its changes, but with fold=0 it gives the old offset up to that very reading.
    old = zone.utcoffset(reading)
    seconds = range(abs(jump(zone, reading)) // SECOND)
    return reading + SECOND * bisect_left(seconds, True, key=lambda n: zone.utcoffset(reading + SECOND * n) != old)
