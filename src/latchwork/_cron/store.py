"""Cron's keys, and the scripts' arguments and replies, which are MessagePack."""

import math
from typing import Any

import msgspec

from latchwork._core.runtime import Runtime
from latchwork._core.script import Keys, Script
from latchwork._core.times import MICRO, instant
from latchwork._cron.timetable import Definition
from latchwork._cron.types import JobRun, Outcome, Status
from latchwork._messages import store as queues
from latchwork._messages.claims import Claim, Ended, Settled
from latchwork._redis.session import Session
from latchwork._registry.store import workers_key

STEP = Script(__file__, "step", upkeep=True)
_POLL = Script(__file__, "poll", durable=False)
_DESCRIBE = Script(__file__, "describe", durable=False)
_CONTROL = Script(__file__, "control")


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
    next_tick: int | None
    cursor: int | None = None
    """If the job's cursor is still this, it moves `upto` there, with these `ticks` issued and these `missed`."""
    upto: int | None = None
    ticks: list[int] | None = None
    missed: tuple[int, int] | None = None
    left_over: LeftOver | None = None


class Step(msgspec.Struct):
    worker: str
    fleet: str
    lease: float
    reprieve: float
    is_stopping: bool
    ended: Ended
    reports: list[Report]


class Standing(msgspec.Struct):
    """A job after a report."""

    is_unsettled: bool
    """It has rival definitions, or release 0.1.0 still has a hand in it."""
    cursor: int = 0
    rules: bool = False
    start_at: int | None = None
    outgoing: Definition | None = None
    """It gives way to another as soon as a report says what it has left over."""


class Stepped(Settled):
    now: int
    is_on_duty: bool
    has_joined: bool
    standings: list[Standing]
    """Of as many of the first jobs as the script got to."""


class Polled(msgspec.Struct):
    now: int
    is_member: bool
    is_on_duty: bool
    agenda: list[tuple[str, int]]
    lapse_at: float = math.inf


class DescribedRun(msgspec.Struct):
    id: str
    due: int
    attempt: int
    started: int | None = None
    worker: str | None = None
    is_abandoned: bool = False
    """Its worker is gone, and no other has come to record that."""

    def public(self) -> JobRun:
        started = None if self.started is None else instant(self.started)
        return JobRun(self.id, instant(self.due), self.attempt, started, self.worker)


class Description(msgspec.Struct):
    name: str
    definition: Definition
    cursor: int
    runs: list[DescribedRun]
    declared: bool = False
    paused: bool = False


class _StoredOutcome(msgspec.Struct):
    status: Status
    due: int
    last_due: int | None = None
    attempt: int | None = None
    started: int | None = None
    duration: int | None = None
    error: str | None = None
    error_type: str | None = None
    error_message: str | None = None


def keys(prefix: bytes) -> Keys:
    jobs = b"%b:{shared}:jobs" % prefix
    return *queues.keys_at(b"%b:{shared}:ticks" % prefix), jobs, jobs + b":index", workers_key(prefix)


def job_of(tick_id: str) -> str:
    return tick_id.partition(":")[2]


def tick_due(claim: Claim) -> int:
    return int(msgspec.msgpack.decode(claim.record.body)["due"])


async def poll(session: Session, runtime: Runtime, keys: Keys, fleet: str, worker: str, horizon: int) -> Polled:
    args = queues.unnumbered(session, fleet.encode(), worker.encode(), b"%d" % horizon)
    return msgspec.msgpack.decode(await runtime.call(_POLL, keys, args, 0), type=Polled)


async def describe(session: Session, runtime: Runtime, keys: Keys, mode: bytes, name: bytes, depth: int) -> Any:
    return await runtime.call(_DESCRIBE, keys, queues.unnumbered(session, mode, name, b"%d" % depth))


async def now(session: Session, runtime: Runtime, keys: Keys) -> int:
    """The time as messages and cron see it."""
    return int((await describe(session, runtime, keys, b"one", b"", 0))[0])


async def control(session: Session, runtime: Runtime, keys: Keys, action: str, name: str, *more: bytes) -> str:
    args = action.encode(), name.encode(), *more
    verdict: bytes = await session.part(queues.Callers).change(runtime, _CONTROL, keys, args)
    return verdict.decode()


def description(packed: bytes) -> Description:
    return msgspec.msgpack.decode(packed, type=Description)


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
        stored.error_type,
        stored.error_message,
    )
