"""Acquiring latchwork's own locks: mutexes, readers and writers, and semaphores."""

import math
from collections.abc import Callable
from typing import Any

from latchwork._core.checks import count, name_bytes
from latchwork._core.runtime import GATE_WAIT, Runtime
from latchwork._core.script import Call
from latchwork._core.times import Duration, clock
from latchwork._locks import store
from latchwork._locks.grant import Grant
from latchwork._locks.keeper import Keeper
from latchwork._locks.mechanism import Mechanism
from latchwork._locks.place import WAITER_TTL
from latchwork._locks.types import LockStatus
from latchwork._locks.waiting import Wait
from latchwork._redis.session import Session

_JOIN = store.queueing(WAITER_TTL, 0)
_JOIN_GATED = store.queueing(WAITER_TTL, 0, gated=True)
_DO_NOT_JOIN = store.queueing(0, 0)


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
        # Time at a gate counts against the lease, which renewal makes up for unless there is a max_hold.
        is_gated = (wait is None or wait > GATE_WAIT) and self.max_hold == math.inf and runtime.can_gate()
        queueing = _DO_NOT_JOIN if wait == 0 else _JOIN_GATED if is_gated else _JOIN
        args = self.encoded, id, keeper.who, self._terms
        sent_at = clock()
        busy = None
        try:
            reply = await runtime.call(store.ACQUIRE, self.keys, (*args, queueing), keeper.patience(wait))
            if isinstance(reply, int):
                if grant := keeper.keep(self, id, reply, sent_at):
                    return grant
            else:
                busy = store.refusal(self.encoded, self.limit, reply)
                if wait == 0 and busy.is_final:
                    return busy
            return await Wait(session, runtime, self, args, sent_at, wait).sit_out(busy, is_gated)
        except BaseException as error:
            await keeper.abandon(runtime, self, id, error)
            raise

    async def status(self, runtime: Runtime) -> LockStatus:
        return (await store.statuses(runtime, self.keys, [self.encoded]))[0]

    async def revoke(self, runtime: Runtime, token: int) -> bool:
        return await store.revoke(runtime, self.keys, self.encoded, count(token, "token", least=0, most=2**63))

    def renewal(self, grant: Grant, ttl: float) -> Call:
        return Call(store.RENEW, self.keys, (self.encoded, grant.id, store.renewal(b"h", ttl)))

    def release(self, id: bytes) -> Call:
        return Call(store.RELEASE, self.keys, (self.encoded, id))
