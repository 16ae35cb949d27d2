"""Waiting for a lock that was busy: at a gate for the first moment, and then in a place that the renewer keeps.

Either way the waiter claims with a request of its own. A lease granted behind its back would have no safe start time,
and no confirmation from the replicas.
"""

import logging
import math

from latchwork._core.checks import quoted
from latchwork._core.runtime import GATE_WAIT, Runtime
from latchwork._core.times import MICRO, clock
from latchwork._locks import store
from latchwork._locks.grant import Grant
from latchwork._locks.keeper import Keeper
from latchwork._locks.mechanism import Mechanism
from latchwork._locks.place import WAITER_TTL, Place
from latchwork._redis.session import Session
from latchwork.errors import Unavailable

log = logging.getLogger("latchwork.locks")

_LONG_WAIT = 10


class LongWait:
    """Logs a wait once, when it has become long."""

    def __init__(self, name: str | bytes, began: float) -> None:
        self.report_at = began + _LONG_WAIT
        self._name = name
        self._began = began

    def note(self, now: float, obstacle: object) -> None:
        if now >= self.report_at:
            self.report_at = math.inf
            fields = {"lock": self._name}
            log.warning(
                "waited %.0f s so far for %s, %s", now - self._began, quoted(self._name), obstacle, extra=fields
            )


class Wait:
    def __init__(
        self,
        session: Session,
        runtime: Runtime,
        mechanism: Mechanism,
        args: tuple[bytes, bytes, bytes, bytes],
        began: float,
        wait: float | None,
    ) -> None:
        self._session = session
        self._runtime = runtime
        self._mechanism = mechanism
        self._args = args
        self._give_up_at = math.inf if wait is None else began + wait
        self._long = LongWait(mechanism.name, began)
        self._place: Place | None = None

    async def sit_out(self, busy: store.Busy | None, is_gated: bool) -> Grant | store.Busy:
        """Go on from a first reply: `busy`, or (None) a grant that came too late to rely on."""
        session, mechanism = self._session, self._mechanism
        name, id, *_ = self._args
        ticket, stale_grants, pause = 0, int(busy is None), 0.0
        try:
            while True:
                if busy:
                    ticket, pause = busy.ticket, self._pause(busy)
                gate = b""
                if is_gated and pause > GATE_WAIT and self._runtime.can_gate():
                    gate = b"%b:%b" % (mechanism.keys[0], id)
                elif pause > 0:
                    await self._sleep(pause)
                is_gated, busy, sent_at = False, None, clock()
                # The last try leaves the queue if it fails.
                is_last = sent_at >= self._give_up_at
                args = *self._args, store.queueing(0 if is_last else WAITER_TTL, ticket)
                try:
                    reply = await self._runtime.call(store.ACQUIRE, mechanism.keys, args, 0, gate)
                except Unavailable:
                    if is_last or session.closed:
                        raise
                    pause = min(0.25, self._give_up_at - clock())
                    continue
                if isinstance(reply, int):
                    if grant := session.part(Keeper).keep(mechanism, id, reply, sent_at, stale_grants):
                        return grant
                    stale_grants, pause = stale_grants + 1, 0
                else:
                    busy = store.refusal(name, mechanism.limit, reply)
                    if is_last and busy.is_final:
                        return busy
        finally:
            if self._place:
                self._place.leave()

    def _pause(self, busy: store.Busy) -> float:
        now = clock()
        self._long.note(now, busy)
        look_in = 3600 if busy.look_in < 0 else busy.look_in / MICRO
        return min(look_in, self._give_up_at - now, self._long.report_at - now)

    async def _sleep(self, seconds: float) -> None:
        if self._place is None:
            self._place = Place(self._session, self._runtime, self._mechanism, *self._args[:2])
            self._place.take()
        if self._session.threads.is_behind:  # no thread may be there to wake us, or to keep our place
            seconds = min(seconds, 0.25)
        if not self._session.closed:
            await self._place.turn.wait(seconds)
        if self._session.closed:
            raise store.closed(self._mechanism.name)
