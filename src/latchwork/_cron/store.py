"""Cron's keys, and the scripts' arguments and replies, which are MessagePack."""

from collections.abc import Sequence
from typing import Any

import msgspec

from latchwork._core.runtime import Runtime
from latchwork._core.script import Keys, Script
from latchwork._core.times import MICRO, instant
from latchwork._cron.timetable import Definition
from latchwork._cron.types import Outcome, Status
from latchwork._redis.session import Session
from latchwork._registry.store import workers_key

_STEP = Script(__file__, "step", upkeep=True)
_WATCHED = Script(__file__, "watched", durable=False)
_DESCRIBE = Script(__file__, "describe", durable=False)
_CONTROL = Script(__file__, "control")

ERROR_LIMIT = 4096
_PAGE = 1000


class Finished(msgspec.Struct, omit_defaults=True):
    token: int
    status: str
    duration: int = 0
    error: str | None = None
    retry_in: int | None = None


class LeftOver(msgspec.Struct, omit_defaults=True):
    """The first and the last of the ticks that an outgoing definition has left unfired since the cursor, if any."""

    key: str
    cursor: int
    missed: tuple[int, int] | None = None


class Report(msgspec.Struct, omit_defaults=True):
    """What a worker has to say about one job."""

    name: str
    definition: Definition
    overlaps: bool
    crash_limit: int
    is_stopping: bool
    finished: list[Finished]
    ticks: list[int]
    cursor: int | None = None
    upto: int | None = None
    missed: tuple[int, int] | None = None
    left_over: LeftOver | None = None


class StoredRun(msgspec.Struct):
    due: int
    attempt: int
    crashes: int
    token: int = 0
    owner: str | None = None


class Standing(msgspec.Struct):
    """A job after a report."""

    cursor: int
    rules: bool
    runs: list[StoredRun]
    look_at: int | None = None
    outgoing: Definition | None = None
    """It gives way to another as soon as a report says what it has left over."""


class StoredJob(msgspec.Struct):
    cursor: int
    definitions: list[Definition]
    runs: list[StoredRun]
    ruling: str = ""
    paused: bool = False


class _StoredOutcome(msgspec.Struct):
    status: Status
    due: int
    last_due: int | None = None
    attempt: int | None = None
    started: int | None = None
    duration: int | None = None
    error: str | None = None


def keys(prefix: bytes) -> Keys:
    return b"%b:{shared}:jobs" % prefix, b"%b:{shared}:jobs:index" % prefix, workers_key(prefix)


async def step(
    session: Session, runtime: Runtime, keys: Keys, worker: str, reports: Sequence[Report]
) -> tuple[int, list[Standing]]:
    """The server's time, and the standing of as many of the first jobs as the script got to."""
    now, packed = await runtime.call(_STEP, keys, (session.skew, worker.encode(), msgspec.msgpack.encode(reports)), 0)
    return now, msgspec.msgpack.decode(packed, type=list[Standing])


async def watched(session: Session, runtime: Runtime, keys: Keys) -> tuple[int, list[str]]:
    names: list[bytes] = []
    while True:
        now, page = await runtime.call(_WATCHED, keys, (session.skew, names[-1] if names else b"", b"%d" % _PAGE), 0)
        names += page
        if len(page) < _PAGE:
            return now, [name.decode() for name in names]


async def describe(session: Session, runtime: Runtime, keys: Keys, mode: bytes, name: bytes, depth: int) -> Any:
    return await runtime.call(_DESCRIBE, keys, (session.skew, mode, name, b"%d" % depth))


async def control(session: Session, runtime: Runtime, keys: Keys, action: str, name: str, due: int | None) -> str:
    args = session.skew, action.encode(), name.encode(), session.new_id(), b"" if due is None else b"%d" % due
    verdict: bytes = await runtime.call(_CONTROL, keys, args)
    return verdict.decode()


def job(packed: bytes) -> StoredJob:
    return msgspec.msgpack.decode(packed, type=StoredJob)


def outcome(packed: bytes) -> Outcome:
    stored = msgspec.msgpack.decode(packed, type=_StoredOutcome)
    return Outcome(
        stored.status,
        instant(stored.due),
        None if stored.last_due is None else instant(stored.last_due),
        stored.attempt,
        None if stored.started is None else instant(stored.started),
        None if stored.duration is None else stored.duration / MICRO,
        stored.error,
    )
