"""Waiting in the queue of a lock that was busy.

A release only wakes the head waiter, which then asks for itself. A lease granted behind its back would have no safe
start time, and no confirmation from the replicas.

A thread spends its first moment at the lock's gate: a blocking pop with that request right behind it, so that the
server hands the lock over in one hop. Longer waits, all async ones, and all on a Cluster are woken through a channel.
"""

import math
from typing import Any

from latchwork._core.checks import quoted
from latchwork._core.logs import Log
from latchwork._core.renewer import Renewable
from latchwork._core.runtime import GATE_WAIT, Runtime
from latchwork._core.script import Call, Keys
from latchwork._core.times import MICRO, clock
from latchwork._locks import store
from latchwork._locks.deadlock import HoldersWait
from latchwork._locks.grants import Grant, Grants, StoredLock
from latchwork._locks.lease import all_own_blocks
from latchwork.errors import Deadlock, Unavailable

log = Log("latchwork.locks")

WAITER_TTL = 1.5
_RENEW_EVERY = 0.5
_LONG_WAIT = 10
RETRY_AFTER = 0.25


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


class QueuedWaiter(Renewable):
    """One caller's wait. The renewer keeps its entry alive, in batches, so a long queue costs its waiters nothing."""

    def __init__(
        self, grants: Grants, runtime: Runtime, lock: StoredLock, keys: Keys, name: bytes, id: bytes, began: float
    ) -> None:
        super().__init__(self._renew, lock.keys[0], _next_renewal())
        self._grants = grants
        self._session = grants.session
        self._runtime = runtime
        self._lock = lock
        self._keys = keys
        self._name = name
        self._id = id
        self._began = began
        self._channel = b"%b:%b" % (self.key, self._session.id)
        self._woken = runtime.signal()
        self._is_listening = False
        self._holders_wait: HoldersWait | None = None

    async def wait(self, first_reply: Any, wait: float | None) -> Grant | store.Busy:
        """Ask again, whenever it may be our turn, until the lock is granted or `wait` is over."""
        lock, options = self._lock, self._lock.options
        give_up_at = math.inf if wait is None else self._began + wait
        long_wait = LongWait(lock.name, self._began)
        reply, is_last, ticket, late_grants = first_reply, wait == 0, 0, 0
        try:
            while True:
                at_gate = False
                if reply is None:
                    await self._sleep(min(RETRY_AFTER, give_up_at - clock()))
                elif isinstance(reply, int):  # a grant that came too late to rely on
                    late_grants += 1
                elif isinstance(refusal := store.refusal(self._name, options.limit, reply), store.Paused):
                    # Even beyond `wait`: the lock may well be free, and must not be called busy.
                    await self._sleep(refusal.seconds)
                elif is_last and refusal.is_final:
                    return refusal
                else:
                    ticket, now = refusal.ticket, clock()
                    long_wait.note(now, refusal)
                    look_in = 3600 if refusal.look_in < 0 else refusal.look_in / MICRO
                    seconds = min(look_in, give_up_at - now, long_wait.report_at - now)
                    has_connection = len(self._grants.at_gates) < self._runtime.spare_connections
                    if not (at_gate := bool(refusal.at_gate) and has_connection and seconds > GATE_WAIT):
                        await self._sleep(seconds)

                sent_at = clock()
                is_last = sent_at >= give_up_at  # the last try leaves the queue if it fails
                try:
                    reply = await self._ask(store.queueing(0 if is_last else WAITER_TTL, ticket), at_gate)
                except Unavailable:
                    if is_last or self._session.closed:
                        raise
                    reply = None
                if isinstance(reply, int) and (grant := self._grants.keep(lock, self._id, reply, sent_at, late_grants)):
                    return grant
        finally:
            if self._holders_wait:
                self._holders_wait.end()
            if self._is_listening:
                self._session.renewer.remove(self)
                self._session.wakeups.unwatch(self._channel, self._id)

    async def _ask(self, queueing: bytes, at_gate: bool) -> Any:
        args = self._name, self._id, self._grants.who, self._lock.options.terms, queueing
        try:
            if at_gate:
                self._grants.at_gates.add(self._id)
            return await self._runtime.call(store.ACQUIRE, self._keys, args, 0, at_gate)
        finally:
            self._grants.at_gates.discard(self._id)

    async def _sleep(self, seconds: float) -> None:
        session = self._session
        if seconds <= 0:
            return
        if not self._is_listening:
            self._is_listening = True
            session.wakeups.watch(self._channel, self._id, self._woken.set)
            session.renewer.add(self)
            if leases := all_own_blocks():
                self._holders_wait = HoldersWait(session, self._id, self._name, self._began, leases, self._woken.set)
                session.renewer.add(self._holders_wait)
        if session.threads.is_behind:  # no thread may be there to wake us, or to renew our entry
            seconds = min(seconds, RETRY_AFTER)
        if not session.closed:
            await self._woken.wait(seconds)
        if session.closed:
            raise store.closed(self._lock.name)
        if self._holders_wait and (cycle := self._holders_wait.deadlock):
            raise Deadlock(
                f"these would wait for each other for ever, so the first gives up: {cycle}. "
                "Leave the blocks and try again, or take the locks together with lock_all"
            )

    @staticmethod
    def _renew(waiters: list["QueuedWaiter"]) -> None:
        due = _next_renewal()
        awake = []
        for waiter in waiters:
            if waiter._runtime.is_stalled():
                # Let it lapse, or a blocked event loop would hold up the queue. It rejoins with its ticket.
                waiter.due = due
            else:
                awake.append(waiter)
        terms = store.renewal(store.WAITER, WAITER_TTL)
        calls = [Call(store.RENEW, waiter._lock.keys, (waiter._name, waiter._id, terms)) for waiter in awake]
        for waiter, verdict in zip(awake, store.verdicts(waiters[0]._session, calls, WAITER_TTL / 2), strict=True):
            if verdict:
                waiter.due = due
                if verdict != store.LIVE:
                    waiter._woken.set()


def _next_renewal() -> float:
    """On a shared beat, so that all of a process's waiters are renewed in one write."""
    return ((clock() + 0.05) // _RENEW_EVERY + 1) * _RENEW_EVERY
