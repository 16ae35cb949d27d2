"""The pull API: claiming messages by hand, and settling each."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import msgspec

from latchwork._core.checks import count
from latchwork._core.runtime import Runtime
from latchwork._core.times import Duration, clock, delay_micros, instant, seconds
from latchwork._messages import store
from latchwork._messages.claims import Claim, Ended, Ending, failure, read_reply
from latchwork._messages.core import QueueCore
from latchwork._messages.exchange import SUSPECT_AFTER, WHOLE_ROOM, Exchange, Exchanged, Terms, crash_limit
from latchwork._messages.handler import undecodable
from latchwork._messages.lease import attach
from latchwork._messages.renewal import Progress
from latchwork._messages.types import Message, T_co
from latchwork._redis.session import Session
from latchwork.errors import Unavailable


def poll_interval(session: Session, queue: QueueCore) -> float:
    """How long to sleep at most. It is only a net, unless wake-ups do not arrive."""
    return 10 if session.wakeups.is_live(queue.keys[0]) else 1


def _terms(lease: float) -> Terms:
    return Terms(lease, crash_limit(10), alone_from=SUSPECT_AFTER, reprieve=3)


async def _exchange(
    queue: QueueCore, session: Session, runtime: Runtime, asked: Exchange
) -> tuple[Exchanged, list[Claim]]:
    asked.worker, asked.rules = session.id.decode(), queue.rules
    held_until = clock() + asked.terms.lease
    reply = await queue.change(session, runtime, store.EXCHANGE, msgspec.msgpack.encode(asked))
    return read_reply(reply, Exchanged, held_until)


@dataclass(slots=True)
class BaseDelivery(Message[T_co]):
    _queue: QueueCore = field(kw_only=True, repr=False, compare=False)

    async def _retry(self, session: Session, runtime: Runtime, delay: Duration) -> bool:
        return await self._settle(session, runtime, failure("retry", None, delay=delay_micros(delay)))

    async def _reject(self, session: Session, runtime: Runtime, reason: str) -> bool:
        ending = failure("dead", None, reason=str(reason))
        ending.is_rejected = True
        return await self._settle(session, runtime, ending)

    async def _settle(self, session: Session, runtime: Runtime, ending: Ending) -> bool:
        ending.needs_claim, ending.progress = True, (self._claim.progress and self._claim.progress.decode()) or None
        self._claim.end()
        ended = Ended([self._claim.id], [self._claim.token], [ending])
        reply, _ = await _exchange(self._queue, session, runtime, Exchange(_terms(0), ended, 0, 0))
        return not reply.late


_D = TypeVar("_D", bound=BaseDelivery[Any])


async def receive(
    queue: QueueCore,
    session: Session,
    runtime: Runtime,
    kind: type[_D],
    limit: int,
    wait: Duration,
    lease: Duration,
    issue_ticks: Callable[[Session, Runtime], Awaitable[None]],
) -> list[_D]:
    count(limit, "limit", least=1, most=100_000)
    give_up_at = clock() + seconds(wait, "wait")
    asked = Exchange(_terms(seconds(lease, "lease", least=0.05)), Ended.of([]), 0, WHOLE_ROOM)
    rejected: list[Claim] = []
    deliveries: list[_D] = []
    news, watcher, progress = runtime.signal(), session.new_id(), Progress(session, queue.keys)
    if wait:
        session.wakeups.read(queue.keys[0], watcher, lambda notice: news.set())
    try:
        while True:
            asked.ended, asked.limit = Ended.of(rejected), min(limit - len(deliveries), store.BATCH)
            try:
                reply, claims = await _exchange(queue, session, runtime, asked)
            except Unavailable:
                if deliveries:  # these are claimed, so the caller must have them
                    return deliveries
                raise
            del rejected[: reply.settled]
            for claim in claims:
                try:
                    message = queue.message(
                        claim.id,
                        claim.record,
                        "running",
                        queue.decode(claim.record),
                        instant(claim.token),
                        asked.worker,
                    )
                except ValueError as error:
                    claim.ending = undecodable(queue, claim, error)
                    rejected.append(claim)
                    continue
                asked.suspect_room -= asked.terms.share_of(claim.record)
                values = {one.name: getattr(message, one.name) for one in fields(message)}
                claim.on_report = progress.note
                deliveries.append(attach(kind(**values, _queue=queue), claim))
            if reply.schedules_in == 0:
                with suppress(Unavailable):  # the next request meets it too, and knows what to do with its claims
                    await issue_ticks(session, runtime)
            idle = min(reply.ready_in, reply.suspect_in if asked.suspect_room else math.inf)
            if rejected or (idle == 0 and len(deliveries) < limit):
                continue
            if deliveries or clock() >= give_up_at or session.closed:
                return deliveries
            await news.wait(min(idle, poll_interval(session, queue), give_up_at - clock()))
            if session.closed:
                return deliveries
    finally:
        session.wakeups.unwatch(queue.keys[0], watcher)
