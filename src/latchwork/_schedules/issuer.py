"""A worker's part in a queue's schedules: working out the ticks of those that are due; see issue.lua."""

import math

import msgspec

from latchwork._core.checks import quoted
from latchwork._core.failures import clip
from latchwork._core.logs import Log
from latchwork._core.runtime import Runtime
from latchwork._core.times import MICRO, clock
from latchwork._cron.missed import ON_TIME, plan
from latchwork._messages.core import QueueCore
from latchwork._messages.store import Callers
from latchwork._redis.session import Session
from latchwork._schedules import store
from latchwork._schedules.terms import Ticks, decode_terms

log = Log("latchwork.worker")

_POLL = 3  # within the time for which a tick counts as on time
_LONGEST_PLANNING = 0.02  # seconds for which the worker's loop may be kept


class _Plan(msgspec.Struct, omit_defaults=True):
    """It applies only if the schedule's `edited` and `cursor` are still these. The rest is a `Plan` of missed.py."""

    id: str
    edited: int
    cursor: int
    upto: int | None = None
    ticks: list[int] | None = None
    missed: tuple[int, int] | None = None
    next_tick: int | None = None
    trouble: str | None = None


class _Issue(msgspec.Struct):
    worker: str
    goes_on: bool
    """Whether it will be back at once with the next batch."""
    plans: list[_Plan]
    planned_at: int
    on_time: int
    serving_for: int
    """A tick from before the worker started counts as missed."""


class _Move(msgspec.Struct):
    """When less jitter brought a schedule's ticks forward, and by how much."""

    at: int
    by: int


class _Brief(msgspec.Struct, array_like=True):
    id: str
    edited: int
    cursor: int
    terms: msgspec.Raw
    """Read later, so that damage to them stops only this schedule."""
    anchor: int
    offset: int
    moved: _Move | None = None


class _Issued(msgspec.Struct):
    now: int
    on_time_from: int
    schedules: list[_Brief]
    """The next batch."""
    broken: list[str]
    """The ids of those that have just been found broken."""
    look_in: float = math.inf


_NO_BATCH = _Issued(0, 0, [], [])
_decode_issued = msgspec.msgpack.Decoder(_Issued).decode


class Issuer:
    def __init__(self, session: Session, queue: QueueCore) -> None:
        self.due_at = math.inf
        """When a schedule next needs a look, by `clock()`, as far as this process knows."""
        self.poll_at = math.inf
        """When to look if nothing else brings news. Never, on a queue that has had no schedule."""
        self._session = session
        self._queue = queue
        self._name = session.new_id().decode()
        self._started_at = clock()
        self._batch = _NO_BATCH

    def expect(self, seconds: float | None) -> None:
        """Take in how long it is until the next look, as a script has said: None if there has been no schedule."""
        if seconds is not None:
            self.due_at = 0 if self._batch.schedules else clock() + seconds
            self.poll_at = min(self.due_at, clock() + _POLL)

    async def step(self, runtime: Runtime) -> None:
        """For a worker: issue one batch, and keep the next in hand."""
        serving_for = int(min((clock() - self._started_at) * MICRO, ON_TIME))
        if not self._batch.schedules:
            await self._send(runtime, serving_for, goes_on=True)
        if self._batch.schedules:
            await self._send(runtime, serving_for, goes_on=True)

    async def issue_some(self, runtime: Runtime) -> None:
        """For `receive`: issue one batch, and leave the next to whoever comes."""
        await self._send(runtime, ON_TIME, goes_on=True)
        if self._batch.schedules:
            await self._send(runtime, ON_TIME, goes_on=False)

    async def issue_all(self, runtime: Runtime) -> None:
        """For the sandbox, whose time jumps: issue whatever is due, if the queue has schedules."""
        has_more = self.poll_at < math.inf
        while has_more:
            await self._send(runtime, ON_TIME, goes_on=True)
            has_more = self.due_at <= clock()

    async def _send(self, runtime: Runtime, serving_for: int, *, goes_on: bool) -> None:
        asked = _Issue(self._name, goes_on, self._plans(), self._batch.now, ON_TIME, serving_for)
        self._batch = _NO_BATCH  # after a failure, it starts afresh
        args = [msgspec.msgpack.encode(asked)]
        reply = await self._session.part(Callers).change(runtime, store.ISSUE, self._queue.keys, args, patience=0)
        self._batch = _decode_issued(reply)
        self.expect(self._batch.look_in / MICRO)
        for one in asked.plans:
            if one.trouble and one.id in self._batch.broken:
                log.error(
                    "the schedule %s of %s cannot be evaluated, and does not fire: %s",
                    *(quoted(one.id), quoted(self._queue.name), one.trouble),
                    extra={"queue": self._queue.name, "schedule_id": one.id},
                )

    def _plans(self) -> list[_Plan]:
        plans, stop_at = [], clock() + _LONGEST_PLANNING
        for one in self._batch.schedules:
            try:
                plans.append(_plan(one, self._batch.now, self._batch.on_time_from))
            except Exception as error:  # whatever is wrong with one, it must not stop the others
                plans.append(_Plan(one.id, one.edited, one.cursor, trouble=clip(str(error) or repr(error), 400)))
            if clock() > stop_at:  # the rest are handed out again
                break
        return plans


def _plan(one: _Brief, now: int, on_time_from: int) -> _Plan:
    if one.moved and one.moved.at >= on_time_from:  # a tick that an edit has just overtaken is not late for that
        on_time_from -= one.moved.by
    terms = decode_terms(msgspec.msgpack.decode(one.terms))
    ticks = Ticks(terms, one.anchor, one.offset)
    upto, dues, missed = plan(ticks, terms.missed, one.cursor, now, on_time_from)
    return _Plan(one.id, one.edited, one.cursor, upto, dues, missed, ticks.next(upto))


class IssuesTicks:
    """For both faces of a queue: `receive` does a worker's part too."""

    _core: QueueCore

    async def _issue_ticks(self, session: Session, runtime: Runtime) -> None:
        await Issuer(session, self._core).issue_some(runtime)
