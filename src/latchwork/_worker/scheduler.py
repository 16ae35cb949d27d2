"""Serves all of a process's jobs from one timer and one poll, by the server's clock."""

import hashlib
import heapq
import itertools
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from latchwork._core.checks import quoted
from latchwork._core.runtime import Runtime
from latchwork._core.telemetry import Telemetry
from latchwork._core.times import MICRO, clock, instant
from latchwork._cron import store
from latchwork._cron.declaration import Declaration
from latchwork._cron.missed import ON_TIME, plan
from latchwork._cron.timetable import Definition
from latchwork._cron.types import Tick
from latchwork._messages.claims import Claim, Ending
from latchwork._messages.lease import attach
from latchwork._redis.session import Session
from latchwork._registry.presence import Presence
from latchwork._worker.runs import Run
from latchwork._worker.service import Service, Start

_POLL = 3
_BATCH = 40
_REPRIEVE = 5
_GIVE_WAY = 1
# In microseconds, as are all times of the server's.
_UNSETTLED_LOOK = MICRO
_STAND_IN_AFTER = MICRO // 3
_RIGHT_OF_WAY = MICRO // 4


@dataclass(eq=False)
class _Job:
    declaration: Declaration
    cursor: int | None = None
    """None while this process may issue no tick, as when a newer definition rules."""
    wake_at: int | None = None
    is_unsettled: bool = False
    outgoing: tuple[Definition, int] | None = None
    """A definition that is about to give way, and its cursor."""


class Scheduler(Service):
    """Only the workers on duty act on their timers. The others poll, and step in for a job that is overdue."""

    def __init__(
        self, session: Session, prefix: bytes, presence: Presence, declarations: Iterable[Declaration], start: Start
    ) -> None:
        keys = store.keys(prefix)
        super().__init__(session, "cron", keys, keys[-1], presence.ttl, start)
        self._worker = presence.worker.id
        self._jobs = {declaration.name: _Job(declaration) for declaration in declarations}
        declared = sorted((name, job.declaration.timetable.definition.key) for name, job in self._jobs.items())
        self._fleet = hashlib.blake2b(msgspec.msgpack.encode(declared), digest_size=8).hexdigest()
        self._to_report = dict.fromkeys(self._jobs.values())  # a set that keeps its order
        self._timers: list[tuple[int, str]] = []
        self._is_on_duty = True
        self._has_news = self._must_redeclare = self._has_lapse = False
        self._poll_at = 0.0
        self._gives_way_until = math.inf
        self._offset = -math.inf
        self._since = 0

    def now(self) -> int:
        """The server's time, never ahead of it."""
        return int(clock() * MICRO + self._offset)

    def next_timer(self) -> int | None:
        while self._timers and self._jobs[self._timers[0][1]].wake_at != self._timers[0][0]:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers and self._is_on_duty else None

    def redeclare(self) -> None:
        """Any thread may call this."""
        self._must_redeclare = True
        self.nudge()

    def finish(self, run: Run) -> None:
        run.claim.ended_at = clock()  # at once: during an outage, the scheduler may come to the run much later
        super().finish(run)

    async def declare(self, runtime: Runtime) -> None:
        await self.poll(runtime)
        await self.settle(runtime)

    async def settle(self, runtime: Runtime) -> None:
        while self.has_unreported() or (self._to_report and not self.is_stopping):
            self._collect()
            await self._report(runtime)

    async def step(self, runtime: Runtime) -> float:
        if self.is_stopping:
            await self.settle(runtime)
            return math.inf
        self._collect()
        if self._has_news or clock() >= self._poll_at:
            await self.poll(runtime)
        self.take_due()
        if self._to_report and not self.has_unreported() and not self.take_slots(1):
            # The worker is at its cap, so let another take the tick. If none does, it waits here for the next slot.
            self._gives_way_until = min(self._gives_way_until, clock() + _GIVE_WAY)
            if (pause := self._gives_way_until - clock()) > 0:
                return pause
        self._gives_way_until = math.inf
        if self._to_report or self._has_lapse or self.has_unreported():
            await self._report(runtime)
            return 0
        timer = self.next_timer()
        return min(self._poll_at - clock(), math.inf if timer is None else max(1, timer - self.now()) / MICRO)

    async def poll(self, runtime: Runtime) -> None:
        if self._has_news and self._is_on_duty:  # a worker may have left, and with it a rival definition
            self._enqueue(job for job in self._jobs.values() if job.is_unsettled)
        self._has_news, self._poll_at, sent_at = False, 0, clock()
        polled = await store.poll(self.session, runtime, self._keys, self._fleet, self._worker, _POLL * MICRO)
        now = polled.now
        self._set_clock(now, sent_at)
        self._since = min(self._since or now, now)
        self._is_on_duty = polled.is_on_duty
        if not polled.is_member:
            self._enqueue(self._jobs.values())
        overdue_by = now if polled.is_on_duty else now - _STAND_IN_AFTER
        self._has_lapse = polled.lapse_at <= overdue_by
        lapse_in = (polled.lapse_at - now) / MICRO if polled.is_on_duty and not self._has_lapse else _POLL
        self._poll_at = clock() + min(_POLL, lapse_in)
        for name, time in polled.agenda:
            if (job := self._jobs.get(name)) and time <= overdue_by:
                self._enqueue([job])
            elif job and (job.wake_at is None or time < job.wake_at):
                self._set_timer(job, time)

    def take_due(self) -> None:
        if self._must_redeclare:
            self._must_redeclare = False
            self._enqueue(self._jobs.values())
        now = self.now()
        while (timer := self.next_timer()) is not None and timer <= now:
            job = self._jobs[heapq.heappop(self._timers)[1]]
            job.wake_at = None
            self._enqueue([job])

    def _enqueue(self, jobs: Iterable[_Job]) -> None:
        self._to_report.update(dict.fromkeys(jobs))

    def _set_timer(self, job: _Job, time: int | None) -> None:
        if time is not None and time != job.wake_at:
            heapq.heappush(self._timers, (time, job.declaration.name))
        job.wake_at = time
        if len(self._timers) > 2 * len(self._jobs) + 100:  # off duty, nothing takes the old ones out
            self._timers = sorted((one.wake_at, name) for name, one in self._jobs.items() if one.wake_at is not None)

    def hear(self, notice: bytes) -> None:
        self._has_news = True

    async def _report(self, runtime: Runtime) -> None:
        if not self._request:
            ended = self._next_ended(_BATCH)
            # The jobs whose runs have ended go first, as their next runs may start now.
            jobs = dict.fromkeys(self._jobs[store.job_of(id)] for id in ended.ids)
            self._enqueue(jobs)
            jobs.update(dict.fromkeys(itertools.islice(self._to_report, _BATCH - len(jobs))))
            reports = [self._describe(job, self.now()) for job in jobs]
            step = store.Step(
                self._worker, self._fleet, self._claims.lease, _REPRIEVE, self.is_stopping, ended, reports
            )
            self._ask(step, may_claim=not self.is_stopping)
        sent_at = clock()
        asked, reply, _ = await self._send(runtime, store.STEP, store.Stepped)
        self._set_clock(reply.now, sent_at)
        self._is_on_duty = reply.is_on_duty
        if self._has_lapse:  # to learn when the reprieve ends
            self._has_lapse, self._poll_at = False, 0
        for report, standing in zip(asked.reports, reply.standings, strict=False):
            del self._to_report[self._jobs[report.name]]
            self._follow(self._jobs[report.name], standing, reply.now)
        if reply.has_joined:  # it had been given up, and its jobs may have forgotten it
            reported = {report.name for report in asked.reports}
            self._enqueue(job for name, job in self._jobs.items() if name not in reported)

    def _describe(self, job: _Job, now: int) -> store.Report:
        one = job.declaration
        report = store.Report(
            one.name, one.timetable.definition, one.overlaps, one.crash_limit, one.timetable.next(now)
        )
        tick = self._next_tick(job)
        if job.cursor is not None and tick is not None and tick <= now:
            report.cursor = job.cursor
            on_time_from = max(self._since, now - ON_TIME)
            report.upto, report.ticks, report.missed = plan(one.timetable, one.missed, job.cursor, now, on_time_from)
        if job.outgoing:
            definition, cursor = job.outgoing
            report.left_over = store.LeftOver(definition.key, cursor)
            with suppress(ValueError):  # a zone that this host lacks must not keep the old schedule in power
                report.left_over.missed = definition.timetable().span(cursor, now)
        return report

    def _next_tick(self, job: _Job) -> int | None:
        tick = None if job.cursor is None else job.declaration.timetable.next(job.cursor)
        if tick is not None and tick < self._since and job.declaration.missed == "skip":
            return self._since + _RIGHT_OF_WAY  # it was not missed if an older process is about to fire it
        return tick

    def _follow(self, job: _Job, standing: store.Standing, now: int) -> None:
        job.cursor = standing.cursor if standing.rules else None
        job.outgoing = (standing.outgoing, standing.cursor) if standing.outgoing else None
        job.is_unsettled = standing.is_unsettled
        tick = self._next_tick(job)
        if job.outgoing or (tick is not None and tick <= now):  # also off duty: it finishes what it has begun
            self._enqueue([job])
        times = tick, standing.start_at, now + _UNSETTLED_LOOK if standing.is_unsettled else None
        self._set_timer(job, min((time for time in times if time is not None and time > now), default=None))

    def _set_clock(self, now: int, sent_at: float) -> None:
        # The server read its clock between our request and its reply. An earlier, closer estimate stands if it fits.
        before, self._offset = self._offset, min(max(self._offset, now - clock() * MICRO), now - sent_at * MICRO)
        self._must_redeclare |= self._offset < before - 5 * MICRO  # the clock has been put back

    def _run_for(self, claim: Claim, tracing: Telemetry | None) -> Run:
        name = store.job_of(claim.id)
        claim.is_last = claim.record.crashes + 1 >= self._jobs[name].declaration.crash_limit
        tick = Tick(name, instant(store.tick_due(claim)), claim.record.attempts + 1)
        span = tracing.span("tick", {"latchwork.job": name}) if tracing else None
        return Run(self._jobs[name].declaration.function, attach(tick, claim), claim, span)

    def _ending(self, claim: Claim, error: BaseException | None, is_recalled: bool) -> Ending:
        ending = self._jobs[store.job_of(claim.id)].declaration.ending(claim, error, is_recalled)
        ending.duration = int(max(0, claim.ended_at - claim.started_at) * MICRO)
        return ending

    def name(self, id: str) -> tuple[str, dict[str, object]]:
        return f"a tick of the job {quoted(store.job_of(id))}", {"job": store.job_of(id)}
