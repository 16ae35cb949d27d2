"""Durations and instants: as users give them, and as the server counts them, in microseconds."""

import math
import numbers
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import TypeAlias

Duration: TypeAlias = float | timedelta

MICRO = 1_000_000
_LONGEST = 100 * 365.25 * 86400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Not `value - _EPOCH`: subclasses such as pendulum's have arithmetic of their own.
_since_epoch: Callable[[datetime], timedelta] = _EPOCH.__rsub__  # type: ignore[attr-defined]
_MICROSECOND = timedelta(microseconds=1)
# Lua counts in doubles, which hold every microsecond until 2255.
_LATEST_YEAR = 2250
_LATEST = _since_epoch(datetime(_LATEST_YEAR, 1, 1, tzinfo=UTC)) // _MICROSECOND

# Not `time.monotonic`, which stops while the host is suspended, and which freezegun stops too. Leases must still age.
clock: Callable[[], float] = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def seconds(value: Duration, what: str, *, least: float = 0) -> float:
    """Check a duration, and return it in seconds."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif type(value) not in (int, float):
        # NumPy's timedelta64 passes for an integer, whatever its unit.
        if not isinstance(value, (numbers.Real, Decimal)) or type(value).__name__ in ("bool", "timedelta64"):
            raise TypeError(f"{what} must be a number of seconds or a timedelta, not {type(value).__name__}")
        value = float(value)
    if not -_LONGEST <= value <= _LONGEST:
        raise ValueError(f"{what} must be finite and at most 100 years, not {value}")
    if value < least:
        raise ValueError(f"{what} must be at least {least:g} s, not {value:g}")
    return value


def delay_micros(value: Duration, what: str = "delay") -> int:
    """Check a delay. A negative one means now, and rounding never makes it shorter."""
    return max(0, math.ceil(seconds(value, what, least=-math.inf) * MICRO))


def instant_micros(value: datetime, what: str) -> int:
    """Check an instant, and return it in microseconds since 1970."""
    if not isinstance(value, datetime):
        raise TypeError(f"{what} must be an aware datetime, not {type(value).__name__}")
    if value.utcoffset() is None:
        raise ValueError(f"{what} is a naive datetime; give it a time zone, as in datetime.now(UTC)")
    micros = _since_epoch(value) // _MICROSECOND
    if micros >= _LATEST:
        raise ValueError(f"{what} must be before the year {_LATEST_YEAR}, not in {value.year}")
    return micros if micros > 0 else 0


def instant(micros: int) -> datetime:
    return _EPOCH + timedelta(0, 0, micros)
