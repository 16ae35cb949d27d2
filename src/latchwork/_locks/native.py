"""Acquiring latchwork's own locks: mutexes, readers and writers, and semaphores."""

import logging
import math
from collections.abc import Callable
from typing import Any

from latchwork._core.checks import count, name_bytes, quoted
from latchwork._core.runtime import Runtime
from latchwork._core.script import Call
from latchwork._core.times import MICRO, Duration, clock
from latchwork._locks import store
from latchwork._locks.grant import Grant
from latchwork._locks.keeper import Keeper
from latchwork._locks.mechanism import Mechanism
from latchwork._locks.waiting import WAITER_TTL, Place
from latchwork._redis.session import Session
from latchwork.errors import Unavailable

log = logging.getLogger("latchwork.locks")

_LONG_WAIT = 10
_JOIN = store.queueing(WAITER_TTL, 0)


class Native(Mechanism):
    __slots__ = ("_terms", "encoded")

    name: str

    def __init__(
        self,
        prefix: bytes,
        name: str,
        limit: int,
        ttl: Duration,
        wait: Duration | None,
        max_hold: Duration | None,
        shared: bool,
        reentrant: bool,
        on_lost: Callable[[Any], object] | None,
    ) -> None:
        self.encoded = name_bytes(name, "a lock's name")
        super().__init__(ttl, wait, max_hold, on_lost)
        self.name = self.id = name
        self.keys = store.bucket(prefix, self.encoded)
        self.limit = limit
        self.shared = bool(shared)
        self.reentrant = reentrant
        self._terms = store.terms(min(self.ttl, self.max_hold), limit, self.shared)

    async def acquire(self, session: Session, runtime: Runtime, wait: float | None) -> Grant | store.Busy:
        keeper = session.part(Keeper)
        id = session.new_id()
        began = sent_at = clock()
        give_up_at = math.inf if wait is None else began + wait
        queueing = _JOIN
        ticket = 0
        report_at = began + _LONG_WAIT
        place = grant = None
        stale_grants = 0
        try:
            while True:
                if is_last := sent_at >= give_up_at:
                    queueing = store.queueing(0, ticket)  # one more try, which leaves the queue if it fails
                try:
                    args = self.encoded, id, keeper.who, self._terms, queueing
                    reply = await runtime.call(store.ACQUIRE, self.keys, args, 0 if place else keeper.patience(wait))
                except Unavailable:
                    # Once in the queue, a waiter sits out an outage for as long as it would have waited.
                    if place is None or is_last or session.closed:
                        raise
                    await place.turn.wait(min(0.25, give_up_at - clock()))
                else:
                    if isinstance(reply, int):
                        grant = Grant(session, self, id, reply, sent_at)
                        if keeper.keep(grant, stale_grants := stale_grants + 1):
                            return grant
                    else:
                        busy = store.refusal(self.encoded, self.limit, reply)
                        if is_last:
                            return busy
                        if place is None:
                            place = Place(session, runtime, self, self.encoded, id)
                            place.take()
                        queueing = store.queueing(WAITER_TTL, ticket := busy.ticket)
                        if sent_at >= report_at:
                            report_at = math.inf
                            log.warning(
                                "waited %.0f s so far for %s, %s",
                                *(sent_at - began, quoted(self.name), busy),
                                extra={"lock": self.name},
                            )
                        look_at = math.inf if busy.look_in < 0 else clock() + busy.look_in / MICRO
                        await place.turn.wait(min(look_at, give_up_at, report_at, clock() + 3600) - clock())
                if session.closed:
                    raise Unavailable(f"the client was closed during the wait for {quoted(self.name)}")
                sent_at = clock()
        except BaseException as error:
            if place:
                place.leave()
            await keeper.abandon(runtime, self, id, grant, error)
            raise
        finally:
            if place:
                place.leave()

    async def status(self, runtime: Runtime) -> store.LockStatus:
        return (await store.statuses(runtime, self.keys, [self.encoded]))[0]

    async def revoke(self, runtime: Runtime, token: int) -> bool:
        return await store.revoke(runtime, self.keys, self.encoded, count(token, "token", least=0, most=2**63))

    def renewal(self, grant: Grant, ttl: float) -> Call:
        return Call(store.RENEW, self.keys, (self.encoded, grant.id, store.renewal(b"h", ttl)))

    def release(self, id: bytes) -> Call:
        return Call(store.RELEASE, self.keys, (self.encoded, id))
