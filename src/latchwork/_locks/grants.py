"""Keeping what the server has granted: renewing it, putting it back after a failover, and leaving nothing behind."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from os import getpid
from typing import Any, Protocol

from latchwork._core.checks import quoted
from latchwork._core.logs import Log
from latchwork._core.renewer import Renewable
from latchwork._core.runtime import Runtime
from latchwork._core.script import Call, Keys
from latchwork._core.telemetry import Telemetry
from latchwork._core.times import clock
from latchwork._locks import store
from latchwork._locks.options import Options
from latchwork._locks.recovery import Recovery
from latchwork._locks.releasing import PendingRelease
from latchwork._redis.losses import ForgottenLease
from latchwork._redis.session import Session
from latchwork._redis.topology.replacements import Replacement
from latchwork.errors import LatchworkError, Unavailable

log = Log("latchwork.locks")

# A lease is counted from when its request was sent: the server cannot have started counting sooner. And it is counted a
# little short, as the two clocks may run at different speeds.
_SAFE_SHARE, _SAFE_MARGIN = 0.99, 0.002

_BEAT = 0.2
# A grant that needs nothing for this many seconds can wait for the next beat.
_NO_HURRY = 1
_MOST_LATE_GRANTS = 8

_LOSSES = {
    store.GONE: "the server no longer has it",
    store.REVOKED: "it was revoked",
    store.OVERTAKEN: "the server was restarted or replaced, and someone else may have had the lock since",
}


class StoredLock(ABC):
    """One name as the server locks it: the requests that take, keep and free it. `id` names one acquisition."""

    __slots__ = ("id_suffix", "identity", "keys", "name", "options", "period")

    name: str | bytes
    identity: object
    """Equal for any two that guard the same thing."""
    id_suffix: bytes
    """Ends the id of each acquisition."""
    keys: Keys
    options: Options
    period: float
    """Seconds between renewals."""

    @abstractmethod
    async def acquire(self, grants: "Grants", runtime: Runtime, id: bytes, wait: float | None) -> "Grant | object":
        """A grant, or once `wait` is over something whose text says what stood in the way."""

    @abstractmethod
    def renewal(self, grant: "Grant", ttl: float) -> Call: ...

    @abstractmethod
    def put_back(self, grant: "Grant", ttl: float, replacement: Replacement) -> Call: ...

    @abstractmethod
    def release(self, id: bytes, may_be_put_back: bool) -> Call: ...

    def release_held(self, runtime: Runtime, grant: "Grant") -> Awaitable[bytes]:
        """One try at releasing a grant that has not run out. Gives the server's verdict."""
        return runtime.call(*grant.release_request(), 0)


class _Lease(Protocol):
    def _grant_ended(self) -> None:
        """Called on whichever thread finds that out, perhaps twice. Must not block."""


class Grant(Renewable):
    """A holder's entry on the server, as this process knows it. The leases of reentrant acquisitions share one."""

    __slots__ = (
        *("confirmed_at", "ends", "grants", "id", "is_over", "is_renewed", "is_returned", "leases", "lock", "loss"),
        *("history", "is_provisional", "may_be_put_back", "session", "since", "token", "tracing"),
    )

    def __init__(self, grants: "Grants", lock: StoredLock, id: bytes, token: int, sent_at: float) -> None:
        self.duty, self.key, self.slot = grants.renew, lock.keys[0], None
        self.grants = grants
        self.session = grants.session
        self.lock = lock
        self.id = id
        self.token = token
        self.since = clock()
        self.ends = sent_at + lock.options.max_hold
        self.is_renewed = self.may_be_put_back = self.is_over = self.is_returned = False
        self.is_provisional = False
        """No caller has it yet, and it will be taken again if it is lost."""
        self.loss = ""
        self.tracing: Telemetry | None = None
        self.leases: set[_Lease] = set()
        self.confirmed_at = sent_at
        """When the last request was sent that the server is known to have acted on."""
        self.history = self.session.history_of(self.key, sent_at) if self.session.inspector.histories else None
        """Of the primary whose replicas have last confirmed it."""
        self.due = sent_at + lock.period
        self.deadline = sent_at + lock.options.first_ttl * _SAFE_SHARE - _SAFE_MARGIN

    def extend(self, sent_at: float, ttl: float) -> None:
        self.confirmed_at, self.history = sent_at, self.session.history_of(self.key, sent_at)
        self.due = sent_at + self.lock.period
        self.deadline = sent_at + ttl * _SAFE_SHARE - _SAFE_MARGIN

    def next_ttl(self, sent_at: float) -> float:
        return min(self.lock.options.first_ttl, self.ends - sent_at)

    def is_held(self) -> bool:
        if self.is_over or self.session.pid != getpid():
            return False
        if clock() >= self.deadline:
            self.lapse()
        return not self.is_over

    def lapse(self) -> None:
        reached_max_hold = self.ends - self.deadline < (1 - _SAFE_SHARE) * self.lock.options.ttl + 2 * _SAFE_MARGIN
        self.lose("it reached its max_hold" if reached_max_hold else "it could not be renewed in time")

    def lose(self, reason: str) -> None:
        if not self.is_over:
            self.is_over, self.loss = True, reason
            self.end()
            if not (self.session.closed or self.is_provisional):
                self.session.threads.submit(self._log_loss)  # a slow log handler must not hold up the renewer

    def end(self) -> None:
        """Stop keeping it, without telling the server."""
        self.is_over = True
        self.grants.held.pop(self.id, None)
        self.grants.new.pop(self.id, None)
        if self.is_renewed:
            self.session.renewer.remove(self)
        if self.leases:
            for lease in self.leases.copy():
                lease._grant_ended()

    def begin_release(self) -> None:
        is_first, self.is_returned = not self.is_returned, True
        self.end()
        if self.tracing and is_first:
            self.tracing.past("lock.hold", {"latchwork.lock": str(self.lock.name)}, clock() - self.since)

    def release_request(self) -> Call:
        """For after `begin_release`, when no put-back can start any more."""
        return self.lock.release(self.id, self.may_be_put_back)

    def release_later(self) -> PendingRelease:
        """End it, and leave it to the background to tell the server."""
        self.begin_release()
        return PendingRelease(self.session, self.release_request(), self.lock.options).start()

    async def repeat_release(self, runtime: Runtime) -> None:
        """The work was done under the lease, so a release that has to wait for the server is no failure."""
        await PendingRelease.wait_for(runtime, [pending := self.release_later()])
        if pending.verdict:
            await self.heed_release(runtime, pending.verdict, is_repeat=True)

    async def heed_release(self, runtime: Runtime, verdict: bytes, *, is_repeat: bool) -> None:
        """Set `loss` if the answer to its release shows that the lease had been lost."""
        # A lease that ran out while its release was on the way covered all of the work.
        if verdict not in _LOSSES or clock() >= self.deadline:
            return
        replacement = self.grants.recovery.since(self.key, self.confirmed_at)
        if replacement and verdict == store.GONE:
            if is_repeat and replacement.has_kept(self.history, self.deadline):
                return  # an earlier copy of the release has landed, so any later grant is in order
            # The release has left a mark, so this puts nothing back. It only asks who else has had the lock.
            with suppress(LatchworkError):
                verdict = await runtime.call(*self.lock.put_back(self, 0, replacement), 0)
        if forgotten := self.as_forgotten(verdict, replacement, may_be_released=is_repeat):
            self.session.losses.report([forgotten])
        self.loss = "" if is_repeat and verdict == store.GONE else _LOSSES.get(verdict, "")

    def as_forgotten(
        self, verdict: bytes, replacement: Replacement | None, *, may_be_released: bool
    ) -> ForgottenLease | None:
        """The evidence, if the answer to a put-back shows that the server has forgotten this grant."""
        era = replacement.server.era if replacement else b""
        if not may_be_released and clock() < self.deadline:
            is_forgotten = verdict in (store.RESTORED, store.OVERTAKEN)
            return ForgottenLease(self.key, self.since, self.confirmed_at, era) if is_forgotten else None
        # Once it has been released or has run out, later grants are in order. Then only the grant itself can be seen to
        # be missing: the server knows of no token as late as ours.
        is_forgotten = bool(self.token) and verdict == store.RESTORED
        return ForgottenLease(self.key, self.since, self.since, era) if is_forgotten else None

    def _log_loss(self) -> None:
        name = self.lock.name
        log.warning("lost the lock %s: %s", quoted(name), self.loss, extra={"lock": name, "token": self.token})


class Grants:
    """All that one session holds.

    Most leases end within moments, so a new one is only noted here. A timer, which beats for as long as any lock is in
    use, hands those that are left to the renewer, and watches for a server that has been replaced.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self.who = store.who(session.host, session.pid)
        self.held: dict[bytes, Grant] = {}
        self.new: dict[bytes, Grant] = {}
        """Those of `held` that were granted since the last beat."""
        self.asking: dict[bytes, StoredLock] = {}
        """The acquisitions under way. All three are by id."""
        self.at_gates: set[bytes] = set()
        """The ids of those that keep a connection waiting."""
        self.is_beating = False
        self.recovery = Recovery(session)
        self._revoked: list[Grant] = []
        """Lost, but in the way of others until they are released or lapse."""
        self._last_token = 0
        self._timer = Renewable(self._beat, b"", 0)
        session.on_close.append(self._close)
        session.replacements.listen(self._on_replacement)

    def keep(self, lock: StoredLock, id: bytes, token: int, sent_at: float, late_before: int = 0) -> Grant | None:
        """Start keeping a grant. None if it came too late to rely on, so that the caller must ask again."""
        grant = Grant(self, lock, id, token, sent_at)
        # Entered before the checks, so that a replacement or a `close` that they miss is sure to find it.
        self.new[id] = self.held[id] = grant
        if self.session.closed:
            raise store.closed(lock.name)
        is_slow = grant.since >= (sent_at + grant.deadline) / 2
        if is_slow or (self.session.replacements.latest and self.recovery.overlaps(grant.key, sent_at)):
            grant.end()
            if late_before < _MOST_LATE_GRANTS:
                return None
            raise Unavailable(f"the server's replies take too long for the ttl of {quoted(lock.name)}; raise it")
        if token > self._last_token:
            self._last_token = token
        if lock.period < _NO_HURRY or lock.options.first_ttl < _NO_HURRY:
            self._start_renewing(grant)
        return grant

    async def abandon(self, runtime: Runtime, lock: StoredLock, id: bytes, cause: BaseException) -> None:
        """Undo an acquire, or finish a release, that `cause` has cut short."""
        release = self.give_up(lock, id)
        if not isinstance(cause, (GeneratorExit, Unavailable)):  # we may not wait, or it would be in vain
            await PendingRelease.wait_for(runtime, [release])

    def give_up(self, lock: StoredLock, id: bytes) -> PendingRelease:
        """Have whatever a request has stored, or may yet store, removed in the background."""
        if grant := self.held.get(id):
            grant.end()
        return PendingRelease(self.session, lock.release(id, True), lock.options).start()

    def renew(self, grants: Sequence[Grant]) -> None:
        """The renewer's duty. On a server that has been replaced, a lease is put back before it is renewed."""
        self.recovery.store_pauses(self._last_token)
        sent_at = clock()
        requests = []
        for grant in grants:
            ttl = grant.next_ttl(sent_at)
            replacement = self.recovery.since(grant.key, grant.confirmed_at)
            # Set before `is_held` is read, while a release does the reverse, so one of the two sees the other.
            grant.may_be_put_back |= bool(replacement)
            if grant.is_held():
                call = grant.lock.put_back(grant, ttl, replacement) if replacement else grant.lock.renewal(grant, ttl)
                requests.append((grant, call, ttl, replacement))
        timeout = (min(grant.deadline for grant in grants) - sent_at) / 2
        verdicts = store.verdicts(self.session, [call for _, call, _, _ in requests], timeout)

        forgotten = []
        for (grant, _, ttl, replacement), verdict in zip(requests, verdicts, strict=True):
            if verdict:
                if evidence := grant.as_forgotten(verdict, replacement, may_be_released=grant.is_over):
                    forgotten.append(evidence)
                self._heed(grant, verdict, sent_at, ttl, is_put_back=bool(replacement))
        if forgotten:
            self.session.losses.report(forgotten)

    def start_beating(self) -> None:
        self.recovery.note_running(was_idle=True)
        self._timer.due = clock() + _BEAT
        self.session.renewer.add(self._timer)
        self.is_beating = True

    def _heed(self, grant: Grant, verdict: bytes, sent_at: float, ttl: float, is_put_back: bool) -> None:
        if verdict not in _LOSSES:
            if is_put_back:
                grant.confirmed_at, grant.due = sent_at, 0  # the replicas have yet to confirm a renewal
            elif clock() < grant.deadline:
                grant.extend(sent_at, ttl)
        # This very request may have been the first to meet a new server, which has not been asked to take it back.
        if verdict in (store.LIVE, store.RESTORED, store.GONE) and self.recovery.since(grant.key, sent_at):
            grant.due = 0
        elif verdict in _LOSSES:
            if verdict == store.REVOKED:
                self._revoked = [*(other for other in self._revoked if other.deadline > sent_at), grant]
            grant.lose(_LOSSES[verdict])

    def _start_renewing(self, grant: Grant) -> None:
        grant.is_renewed = True
        self.session.renewer.add(grant)
        if grant.is_over:  # it has just been released, on another thread
            self.session.renewer.remove(grant)

    def _beat(self, _: list[Any]) -> None:
        self._timer.due = clock() + _BEAT
        self.recovery.note_running()
        if len(self.held) > len(self.new):
            self.recovery.look()
        for id in list(self.new):
            if (grant := self.new.pop(id, None)) and not grant.is_renewed:
                self._start_renewing(grant)
        if self.held or self.asking:
            if self.recovery.unstored():
                self.session.threads.submit(lambda: self.recovery.store_pauses(self._last_token))
            return
        self.session.renewer.remove(self._timer)
        self.is_beating = False
        if self.held or self.asking:  # another thread came in, and found the timer still running
            self.start_beating()

    def _on_replacement(self, _: Replacement) -> None:
        for grant in list(self.held.values()):
            if self.recovery.since(grant.key, grant.confirmed_at):
                grant.due = 0
                self._start_renewing(grant)
        if self.asking:
            self.recovery.store_pauses(self._last_token)

    def _close(self, left: set[Renewable]) -> None:
        releases = [item for item in left if isinstance(item, PendingRelease)]
        for id, lock in self.asking.copy().items():
            releases.append(PendingRelease(self.session, lock.release(id, False), lock.options))
        for grant in [*self.held.values(), *(grant for grant in self._revoked if not grant.is_returned)]:
            grant.lose("the client was closed")
            releases.append(PendingRelease(self.session, grant.release_request(), grant.lock.options))
        PendingRelease.try_once(releases)
