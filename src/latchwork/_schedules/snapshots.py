"""Looking at a queue's schedules, and tending one, for both faces."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec

from latchwork._core.checks import Id, name_bytes, quoted
from latchwork._core.runtime import Runtime, drive
from latchwork._core.times import MICRO, instant, instant_micros
from latchwork._cron.types import Missed, Outcome, Overlap
from latchwork._messages.core import QueueCore
from latchwork._messages.record import decode_record
from latchwork._messages.types import T_co
from latchwork._redis.session import Session
from latchwork._schedules import store
from latchwork._schedules.saving import schedule_id
from latchwork._schedules.terms import Terms, Ticks, decode_terms


@dataclass(frozen=True)
class BaseSchedule(Generic[T_co]):
    id: str
    body: T_co = field(repr=False)
    """A body that does not decode is its stored bytes."""
    cron: str | None
    every: float | None
    """In seconds, as are `jitter` and `expires`."""
    tz: str
    start: datetime | None
    end: datetime | None
    jitter: float
    overlap: Overlap
    missed: Missed
    key: str | None
    priority: int
    tag: str | None
    expires: float | None
    paused: bool
    running: int
    next_run: datetime | None
    """With its jitter. None while it is paused, and after its last tick."""
    last_run: Outcome | None
    """The last attempt that has ended."""
    trouble: str | None
    """Why a worker, or this process, cannot evaluate it."""
    _queue: QueueCore = field(repr=False, compare=False)

    @property
    def schedule(self) -> str:
        """The expression, or "every N s"."""
        return self.cron or ("unknown" if self.every is None else f"every {self.every:.12g} s")

    async def _control(self, session: Session, runtime: Runtime, action: bytes, due: datetime | None = None) -> None:
        at = b"" if due is None else b"%d" % instant_micros(due, "due")
        verdict = await self._queue.change(session, runtime, store.CONTROL, action, self.id.encode(), at)
        if verdict == b"unknown":
            raise ValueError(f"{quoted(self._queue.name)} no longer has the schedule {quoted(self.id)}")
        if verdict == b"full":
            raise ValueError(f"the schedule {quoted(self.id)} has too many runs waiting; try later")


class QueueSchedule(BaseSchedule[T_co]):
    """A schedule as it was when it was fetched, from `Queue.get_schedule` or `Queue.schedules`."""

    def pause(self) -> None:
        """Issue no more ticks until `resume`, and withdraw any that has not started."""
        drive(self._control(*self._queue.hub.blocking(), b"pause"))

    def resume(self) -> None:
        """Go on from now. The ticks of the pause are not made up for."""
        drive(self._control(*self._queue.hub.blocking(), b"resume"))

    def trigger(self, due: datetime | None = None) -> None:
        """Add one run, even while paused. It has the given `due`, by default now; a future one is waited for."""
        drive(self._control(*self._queue.hub.blocking(), b"trigger", due))


class AsyncQueueSchedule(BaseSchedule[T_co]):
    """A schedule as it was when it was fetched, from `AsyncQueue.get_schedule` or `AsyncQueue.schedules`."""

    async def pause(self) -> None:
        """Issue no more ticks until `resume`, and withdraw any that has not started."""
        await self._control(*self._queue.hub.aio(), b"pause")

    async def resume(self) -> None:
        """Go on from now. The ticks of the pause are not made up for."""
        await self._control(*self._queue.hub.aio(), b"resume")

    async def trigger(self, due: datetime | None = None) -> None:
        """Add one run, even while paused. It has the given `due`, by default now; a future one is waited for."""
        await self._control(*self._queue.hub.aio(), b"trigger", due)


_S = TypeVar("_S", bound=BaseSchedule[Any])


async def get(queue: QueueCore, session: Session, runtime: Runtime, kind: type[_S], id: Id) -> _S | None:
    now, found = await queue.read(session, runtime, store.DESCRIBE, b"one", schedule_id(id))
    return _read(queue, kind, now, found[0]) if found else None


class Listing(Generic[_S]):
    """Goes through a queue's schedules in the order of their ids, so that an edit meanwhile moves none."""

    def __init__(
        self, queue: QueueCore, kind: type[_S], tag: str | None, after: Id | None, broken: bool, reverse: bool
    ) -> None:
        if broken and tag is not None:
            raise ValueError("list the schedules with a tag or the broken ones, not both")
        self._queue = queue
        self._kind = kind
        self._which = b"broken" if broken else b"all" if tag is None else b"tag"
        self._tag = b"" if tag is None else name_bytes(tag, "tag")
        self._after = b"" if after is None else schedule_id(after)
        self._direction = b"back" if reverse else b"on"

    async def next_page(self, session: Session, runtime: Runtime) -> list[_S]:
        """Empty at the end."""
        args = self._which, self._after, self._tag, self._direction
        now, page = await self._queue.read(session, runtime, store.DESCRIBE, *args)
        if page:
            self._after = page[-1][0]
        return [_read(self._queue, self._kind, now, reply) for reply in page]


def _read(queue: QueueCore, kind: type[_S], now: int, reply: list[Any]) -> _S:
    id, cursor, packed, anchor, offset, template, paused, running, stored_trouble, last_run = reply
    terms, tick, trouble = Terms(), None, stored_trouble.decode() or None
    try:
        terms = decode_terms(packed)
        tick = Ticks(terms, anchor, offset).next(max(cursor, now))
    except (ValueError, msgspec.DecodeError) as error:
        trouble = trouble or str(error)
    record = decode_record(template)  # of a message that is due at time 0
    message = queue.listed(id, "pending", record, b"")
    return kind(
        id=message.id,
        body=message.body,
        cron=terms.cron,
        every=None if terms.every is None else terms.every / MICRO,
        tz=terms.tz,
        start=None if terms.start is None else instant(terms.start),
        end=None if terms.end is None else instant(terms.end),
        jitter=terms.jitter / MICRO,
        overlap=terms.overlap,
        missed=terms.missed,
        key=message.key,
        priority=message.priority,
        tag=message.tag,
        expires=record.expires / MICRO or None,
        paused=bool(paused),
        running=running,
        next_run=None if tick is None or paused else instant(tick),
        last_run=_outcome(*last_run) if last_run else None,
        trouble=trouble,
        _queue=queue,
    )


def _outcome(status: Any, tick: int, attempt: int, started: int, ended: int, kind: bytes, reason: bytes) -> Outcome:
    """A million schedules cannot each keep a traceback. The tick's message has it, while it is dead or retrying."""
    error_type, text = kind.decode() or None, reason.decode(errors="ignore")
    error = ": ".join(filter(None, [error_type, text])) or None
    duration, error_message = max(0, ended - started) / MICRO, text if error_type else None
    return Outcome(
        status.decode(), instant(tick), None, attempt, instant(started), duration, error, error_type, error_message
    )
