"""Checking schedules, and saving or removing them."""

import hashlib
import struct
import time
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from latchwork._core.checks import Id, choice, id_bytes
from latchwork._core.runtime import Runtime
from latchwork._core.times import MICRO, instant_micros, seconds
from latchwork._cron.declaration import calendar, interval_micros
from latchwork._cron.schedule import Schedule
from latchwork._cron.types import MISSED, OVERLAPS
from latchwork._cron.zones import find_zone
from latchwork._messages import bulk, sending
from latchwork._messages.core import QueueCore
from latchwork._messages.record import Details, encode_tail
from latchwork._redis.session import Session
from latchwork._schedules.store import CONTROL, SAVE
from latchwork._schedules.terms import Terms, Ticks, encode_terms
from latchwork._schedules.types import Recurring

# As in editing.lua, with 0 for none: the offset; the interval, if it counts from the call; the start and the end; a
# time, and the first tick after it; whether runs may overlap; and the digest. Then the id, the terms and the tail.
_HEAD = struct.Struct(">QQQQQQ?8s")
_ID_LIMIT = 1000  # a tick's message has this id and its time, within the limit for any id
_CLOCK_SLACK = 2 * MICRO


def schedule_id(id: Id) -> bytes:
    name = id_bytes(id, "a schedule's id")
    if len(name) > _ID_LIMIT:
        raise ValueError(f"a schedule's id is {len(name):,} bytes long; the limit is {_ID_LIMIT:,}")
    return name


def prepare(queue: QueueCore, item: Recurring[Any], skew: int = 0) -> bytes:
    """Check a schedule, and return it as editing.lua takes it, now or at any later time.

    That has this host's idea of the first tick, which saves a worker a look. `skew` is a sandbox's.
    """
    id, terms = schedule_id(item.id), _terms(item)
    if isinstance(item.expires, datetime):
        raise TypeError("a schedule's expires is a duration after each tick; to stop it at an instant, use end")
    labels = sending.labels(item.tag, item.key, item.priority, item.expires)
    data, kind, notes = queue.codec.encode(item.body)
    offset = int.from_bytes(_digest(id)) % terms.jitter if terms.jitter else 0
    # Whole seconds, so that many schedules ask their expression the same.
    after = (int(time.time() * MICRO) + skew - _CLOCK_SLACK) // MICRO * MICRO + offset
    interval = terms.every if terms.start is None else None
    first = None if interval else Ticks(terms, 0, offset).next(after)
    times = (terms.every, terms.start) if terms.cron is None else (_read(terms.cron, terms.tz)[2], terms.start)
    head = _HEAD.pack(
        *(offset, interval or 0),
        *(0 if bound is None else bound + offset for bound in (terms.start, terms.end)),
        *(max(0, after), first or 0, terms.overlap == "allow", _digest(repr(times).encode())),
    )
    return head + _sized(id) + _sized(encode_terms(terms)) + encode_tail(labels, Details(kind, None, notes), data)


def _terms(item: Recurring[Any]) -> Terms:
    if (item.cron is None) == (item.every is None):
        raise ValueError('give a schedule either cron, as in cron="0 9 * * MON", or every, as in every=3600')
    terms = Terms(
        start=None if item.start is None else instant_micros(item.start, "start"),
        end=None if item.end is None else max(1, instant_micros(item.end, "end")),
        jitter=round(seconds(item.jitter, "jitter") * MICRO),
        overlap=choice(item.overlap, "overlap", OVERLAPS),
        missed=choice(item.missed, "missed", MISSED),
    )
    if terms.start is not None and terms.end is not None and terms.end < terms.start:
        raise ValueError(f"a schedule's end, {item.end}, is before its start, {item.start}")
    zone = find_zone(item.tz).key
    if item.every is not None:
        terms.every, terms.tz = interval_micros(item.every, "every"), zone
    elif isinstance(item.cron, str):
        terms.cron, terms.tz, _ = _read(item.cron, zone)
    else:
        raise TypeError(f"cron must be a str such as '0 9 * * MON', not {type(item.cron).__name__}")
    return terms


@lru_cache(1024)
def _read(cron: str, tz: str) -> tuple[str, str, str]:
    """The expression and the zone as they are stored, and a key that is the same however they are spelt."""
    definition = calendar(Schedule(cron, tz)).definition
    return definition.schedule, definition.tz, definition.key


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(2) + data


async def store(queue: QueueCore, session: Session, runtime: Runtime, prepared: Sequence[bytes]) -> int:
    """Returns how many of the first it has saved: at least one."""
    is_listed, count = await queue.change(session, runtime, SAVE, *prepared)
    if not is_listed:
        await sending.enlist(queue, session, runtime)
    return int(count)


async def save(queue: QueueCore, session: Session, runtime: Runtime, item: Recurring[Any]) -> None:
    await store(queue, session, runtime, [prepare(queue, item, int(session.skew))])


async def remove(queue: QueueCore, session: Session, runtime: Runtime, id: Id) -> bool:
    return bool(await queue.change(session, runtime, CONTROL, b"remove", schedule_id(id)) == b"done")


class Bulk(bulk.Bulk):
    """One call of `schedule_many`."""

    call, single_call, item_kind = "schedule_many", "schedule", "Recurring"
    batch_size = 100  # one costs the server twice what a message does

    def _prepare(self, item: object) -> tuple[bytes, ...]:
        if not isinstance(item, Recurring):
            raise TypeError(f"schedule_many takes Recurring(body, id=..., cron=...), not {type(item).__name__}")
        return (prepare(self._queue, item, int(self._session.skew)),)

    async def _store_some(self, batch: list[tuple[bytes, ...]]) -> int:
        return await store(self._queue, self._session, self._runtime, [packed for (packed,) in batch])
