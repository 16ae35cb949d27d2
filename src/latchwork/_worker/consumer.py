"""Serves one queue: acknowledges a batch and claims the next in one request, and only what it can start now."""

import math
from contextlib import suppress
from typing import Any

from latchwork._core.runtime import Runtime
from latchwork._core.script import Script
from latchwork._core.times import clock
from latchwork._interop.source import Source
from latchwork._messages import store
from latchwork._messages.claims import Claim
from latchwork._messages.exchange import Exchanged
from latchwork._messages.handler import Handler
from latchwork._messages.pulling import poll_interval
from latchwork._redis.session import Session
from latchwork._schedules.issuer import Issuer
from latchwork._worker.drainer import LEAST_BATCH, Drainer
from latchwork._worker.lookout import Lookout
from latchwork._worker.queue_service import QueueService
from latchwork._worker.service import Start
from latchwork._worker.suspects import Suspects
from latchwork.errors import LatchworkError


class Consumer(QueueService):
    def __init__(self, session: Session, handler: Handler, worker: str, start: Start) -> None:
        super().__init__(session, handler, worker, start)
        self.ahead = 0
        """How many messages to claim beyond the free slots; see `Lookahead`."""
        self._source = Source(session, self._queue, handler.source) if handler.source else None
        self._issuer = Issuer(session, self._queue)
        self._lookout = Lookout(self._caller.name)
        self._suspects = Suspects(handler.terms)
        self._drainer: Drainer | None = None
        self._has_backlog = False
        self._looks_idle = False
        """Whether the server may name this worker in a notice."""

    def add_drainer(self) -> Drainer | None:
        """Returns the new service, if the handler can ever have batches that are large enough for two."""
        handler = self.handler
        if handler.concurrency >= 2 * LEAST_BATCH and not (handler.terms.interval or handler.function.process):
            self._drainer = Drainer(self.session, handler, self._worker, self._start, self._look_at_once)
        return self._drainer

    def may_vanish(self) -> bool:
        return super().may_vanish() and not self._looks_idle

    def close(self) -> None:
        super().close()
        self._suspects.close()

    def hear(self, notice: bytes) -> None:
        self._lookout.hear(notice)

    def is_woken_by_notice(self) -> bool:
        return self._lookout.has_heard_of_sooner_work()

    async def declare(self, runtime: Runtime) -> None:
        """Store the handler's rules with the queue, so that they hold from the moment the worker has started."""
        if self._rules:
            with suppress(LatchworkError):  # every request has them, and the next one reports the error
                await self._exchange(runtime, 0)

    async def step(self, runtime: Runtime) -> float:
        self._collect()
        if self.is_stopping:
            await self._leave(runtime)
            return math.inf
        if self._source and clock() >= self._source.look_at:
            await self._source.drain(runtime)
        free, planned_at, now = self._free_slots(), self._lookout.plan(), clock()
        if free and not self._request and (self._ended or now >= planned_at) and not (free := self.take_slots(free)):
            self._lookout.look_at_once()  # as soon as the cap has a slot for it
        look_at = planned_at if free else math.inf
        must_exchange = self._ended or self._request or now >= look_at
        # An idle worker is woken for ticks as for messages. A busy one must not let them become missed.
        ticks_at = self._issuer.due_at if free else self._issuer.poll_at
        if now >= ticks_at and not self._request and (must_exchange or not free):
            await self._issuer.step(runtime)
        if must_exchange:
            await self._exchange(runtime, free, wants_suspects=now >= self._lookout.suspect_at)
            return 0
        return min(look_at if free else self._issuer.poll_at, self._source.look_at if self._source else math.inf) - now

    async def next_due(self, runtime: Runtime) -> float:
        """When there is next something to do, here or in the source, in the server's microseconds."""
        due = await self._source.drain(runtime) if self._source else math.inf
        return min(due, await self._queue.first_due(self.session, runtime))

    async def take_one(self, runtime: Runtime) -> float:
        """For the sandbox, which has no outages. Returns seconds until a message can start: 0 if one has."""
        if not self._since:  # to learn whether the queue has schedules
            await self._exchange(runtime, 0)
        await self._issuer.issue_all(runtime)
        reply, claims = await self._exchange(runtime, 1, wants_suspects=True, takes_back_at_once=True)
        await self.settle(runtime)
        return 0 if claims else min(reply.ready_in, reply.suspect_in)

    def _free_slots(self) -> int:
        on_loan = self._drainer.slots if self._drainer else 0
        return max(0, self.handler.concurrency + self.ahead - on_loan - len(self.running))

    def _look_at_once(self) -> None:
        self._lookout.look_at_once()
        self.nudge()

    async def _leave(self, runtime: Runtime) -> None:
        await self.settle(runtime)
        if self._looks_idle:
            with suppress(LatchworkError):  # then others stand in for it
                await self._exchange(runtime, 0)
            self._looks_idle = False

    async def _exchange(
        self, runtime: Runtime, free: int, *, wants_suspects: bool = False, takes_back_at_once: bool = False
    ) -> tuple[Exchanged, list[Claim]]:
        if not self._request:
            if self._drainer and self._has_backlog:
                free -= self._drainer.borrow_from(free, self._since)
            terms = self.handler.terms.for_the_sandbox() if takes_back_at_once else self.handler.terms
            self._ask_for(free, terms, self._suspects.take_room() if free and wants_suspects else 0)
            if free:
                self._lookout.begin_look()
        sent_at = clock()
        asked, reply, claims = await self._send(runtime, store.EXCHANGE, Exchanged)
        self._since = self._since or reply.token
        self._issuer.expect(reply.schedules_in)
        self._suspects.keep_room_for(claims, self._claims.held)
        self._looks_idle = len(claims) < asked.limit
        self._has_backlog = len(claims) == asked.limit > 0
        if self._has_backlog:
            self._lookout.expect_more(reply)
        elif asked.limit:
            interval = poll_interval(self.session, self._queue)
            self._lookout.expect(reply, sent_at, interval, wanted_suspects=wants_suspects)
        return reply, claims

    async def _call(self, runtime: Runtime, script: Script, args: list[bytes]) -> Any:
        reply = await super()._call(runtime, script, args)
        if self._drainer and self._drainer.slots:
            await self._drainer.take_turn()
        return reply
