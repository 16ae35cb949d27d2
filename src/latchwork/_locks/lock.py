"""Taking a lock, on both faces: the request, reentrancy, and which lease belongs to which block."""

import threading
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from inspect import CO_GENERATOR
from sys import _getframe
from types import FrameType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast
from zlib import crc32

from latchwork._core.checks import count, name_bytes, quoted
from latchwork._core.runtime import GATE_WAIT, Runtime, drive
from latchwork._core.script import Call
from latchwork._core.telemetry import Telemetry, telemetry
from latchwork._core.times import Duration, clock
from latchwork._locks import frames, store
from latchwork._locks.grants import Grant, Grants, StoredLock
from latchwork._locks.lease import (
    AsyncLease,
    AsyncPlainLease,
    BaseLease,
    Lease,
    PlainLease,
    own_blocks,
    owner_in_context,
    reenter,
)
from latchwork._locks.options import OnLost, Options, patience
from latchwork._locks.types import LockStatus
from latchwork._locks.waiting import WAITER_TTL, QueuedWaiter
from latchwork._redis.session import Hub, Session
from latchwork._redis.topology.replacements import Replacement
from latchwork.errors import ConfigError, Deadlock, LatchworkError, LockTimeout

_AnyLease = TypeVar("_AnyLease", bound=BaseLease)
_Lease = TypeVar("_Lease", bound=PlainLease)
_AsyncLease = TypeVar("_AsyncLease", bound=AsyncPlainLease)
_Lock = TypeVar("_Lock")
_Raised = ParamSpec("_Raised")
_Result = TypeVar("_Result")

_JOIN_QUEUE = store.queueing(WAITER_TTL, 0)
_JOIN_AT_GATE = store.queueing(WAITER_TTL, 0, at_gate=True)
_DO_NOT_JOIN = store.queueing(0, 0)

_recent_options = lru_cache(maxsize=256, typed=True)(Options)


def lock_options(
    *,
    ttl: Duration,
    wait: Duration | None,
    max_hold: Duration | None,
    on_lost: OnLost | None,
    limit: int = 1,
    shared: bool = False,
    reentrant: bool = False,
) -> Options:
    """Most locks are made anew for each use, so options that have been checked are remembered."""
    if on_lost is None:  # a function may refer to anything, which the cache would keep alive
        try:
            return _recent_options(ttl, wait, max_hold, limit, shared, reentrant)
        except TypeError:  # perhaps the cache's, about a value that it cannot hash
            pass
    return Options(ttl, wait, max_hold, limit, shared, reentrant, on_lost)


class FairLock(StoredLock):
    """latchwork's own lock, with tokens and a queue: a mutex, a reader or a semaphore."""

    __slots__ = ("_encoded", "_keys_and_gate")

    def __init__(self, prefix: bytes, name: str, options: Options) -> None:
        self._encoded = encoded = name_bytes(name, "a lock's name")
        self.name = self.identity = name
        self.keys = state, order = store.buckets(prefix)[crc32(encoded) % store.BUCKETS]
        self._keys_and_gate = state, order, state + b":gate:" + encoded
        self.options = options
        self.period = options.period
        self.id_suffix = options.id_suffix

    async def acquire(self, grants: Grants, runtime: Runtime, id: bytes, wait: float | None) -> Grant | store.Busy:
        if wait is not None and wait <= GATE_WAIT:
            queueing = _JOIN_QUEUE if wait else _DO_NOT_JOIN
        else:
            can_gate = self.options.suits_gate and len(grants.at_gates) < runtime.spare_connections
            queueing = _JOIN_AT_GATE if can_gate else _JOIN_QUEUE
        keys, args = self._keys_and_gate, (self._encoded, id, grants.who, self.options.terms, queueing)
        sent_at = clock()
        reply = await runtime.call(store.ACQUIRE, keys, args, patience(wait) if wait else None)
        if isinstance(reply, int) and (grant := grants.keep(self, id, reply, sent_at)):
            return grant
        return await QueuedWaiter(grants, runtime, self, keys, self._encoded, id, sent_at).wait(reply, wait)

    def attempt(self, grants: Grants, id: bytes) -> Call:
        """The request of a caller that will not wait."""
        args = self._encoded, id, grants.who, self.options.terms, _DO_NOT_JOIN
        return Call(store.ACQUIRE, self._keys_and_gate, args)

    def renewal(self, grant: Grant, ttl: float) -> Call:
        return Call(store.RENEW, self.keys, (self._encoded, grant.id, store.renewal(store.HOLDER, ttl)))

    def put_back(self, grant: Grant, ttl: float, replacement: Replacement) -> Call:
        terms = store.terms(ttl, self.options.limit, self.options.shared)
        lease = store.token_and_age(grant.token, clock() - grant.since)
        return Call(store.PUT_BACK, self.keys, (self._encoded, grant.id, grant.grants.who, terms, lease))

    def release(self, id: bytes, may_be_put_back: bool) -> Call:
        return Call(store.RELEASE, self._keys_and_gate, (self._encoded, id, b"1" if may_be_put_back else b"0"))

    def release_held(self, runtime: Runtime, grant: Grant) -> Awaitable[bytes]:
        if grant.may_be_put_back:
            return super().release_held(runtime, grant)
        return runtime.call(store.RELEASE, self._keys_and_gate, (self._encoded, grant.id), 0)

    async def status(self, runtime: Runtime, prefix: bytes) -> LockStatus:
        return (await store.statuses(runtime, prefix, {self.keys: [self._encoded]}))[0]

    async def revoke(self, runtime: Runtime, token: int) -> bool:
        return await store.revoke(runtime, self.keys, self._encoded, count(token, "token", least=0, most=2**63))


def refused(lock: StoredLock, obstacle: object, *, would_deadlock: bool) -> LatchworkError:
    if would_deadlock:
        return Deadlock(
            f"this thread or task would wait for ever for {quoted(lock.name)}, which its own `with` block "
            "holds; take it once, or use reentrant=True (a reader cannot become a writer)"
        )
    return LockTimeout(f"waited {lock.options.wait:g} s for {quoted(lock.name)}, {obstacle}")


class _Opening(threading.local):
    taken: list[Any] | None = None


_opening = _Opening()


class _ExitOfOneBlock:
    """Gives each `with` statement an exit method that knows the lease which that statement took.

    Many blocks may be open on one lock object, and neither the thread nor the context says which of them is ending:
    FastAPI leaves a dependency on another thread than it entered on, and generators take turns on one. But `with` and
    `ExitStack` both look the exit method up just before they enter. So each look-up makes an empty list, which the
    entry that follows on the same thread fills with its lease.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, lock: object, kind: type) -> Callable[..., Any]:
        taken: list[BaseLease] = []
        _opening.taken = taken
        if lock is not None:
            return partial(self._method, lock, taken)

        def __exit__(lock: object, *raised: object) -> Any:
            return self._method(lock, taken, *raised)

        return __exit__


def _exit_of_one_block(
    method: Callable[Concatenate[_Lock, list[Any], _Raised], _Result],
) -> Callable[Concatenate[_Lock, _Raised], _Result]:
    return cast(Callable[..., _Result], _ExitOfOneBlock(method))


class BaseLock(Generic[_AnyLease]):
    __slots__ = ("_hub", "_in_blocks", "_stored")

    _lease_type: type[_AnyLease]

    def __init__(self, hub: Hub, stored: StoredLock) -> None:
        self._hub = hub
        self._stored = stored
        self._in_blocks: dict[_AnyLease, frames.Marks] = {}
        """The leases of this object's open blocks, oldest first. Those entered by hand have their caller's marks."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {quoted(self._stored.name)}>"

    @property
    def _identity(self) -> object:
        """Equal for any two that guard the same thing."""
        return self._stored.identity

    async def _acquire(
        self, session: Session, runtime: Runtime, *, only_try: bool = False, in_span: bool = False
    ) -> Any:
        """A lease. If the lock stays busy: None for `only_try`, and otherwise an error."""
        stored, options = self._stored, self._stored.options
        tracing = telemetry()
        if tracing and not (only_try or in_span):
            return await self._acquire_in_span(tracing, session, runtime)

        would_deadlock = False
        if stored.identity in owner_in_context.get()[1] and (own := own_blocks(session, stored.identity)):
            if options.reentrant and (grant := reenter(own, options)):
                return self._lease_type(grant, options)
            # A second reader is let in unless a writer is waiting, and that writer waits for the first.
            would_deadlock = options.wait is None and len({one._grant for one in own if one.held}) >= options.limit

        grants, id = session.part(Grants), session.new_id() + stored.id_suffix
        try:
            grants.asking[id] = stored
            if not grants.is_beating:
                grants.start_beating()
            outcome = await stored.acquire(grants, runtime, id, 0 if only_try or would_deadlock else options.wait)
            if isinstance(outcome, Grant):
                outcome.tracing = tracing
                return self._lease_type(outcome, options)
        except BaseException as error:
            # After a refusal nothing is stored.
            if id in grants.held or not isinstance(error, (ConfigError, ValueError)):
                await grants.abandon(runtime, stored, id, error)
            raise
        finally:
            del grants.asking[id]

        if only_try:
            return None
        raise refused(stored, outcome, would_deadlock=would_deadlock)

    async def _acquire_in_span(self, tracing: Telemetry, session: Session, runtime: Runtime) -> Any:
        with tracing.span("lock.wait", {"latchwork.lock": str(self._stored.name)}):
            return await self._acquire(session, runtime, in_span=True)

    def _own_blocks(self, session: Session) -> list[BaseLease]:
        return own_blocks(session, self._stored.identity)

    def _ending(self, taken: list[Any], caller: FrameType | None) -> _AnyLease:
        """Take the lease of the block that is ending out of those that are open."""
        _opening.taken = None  # a look-up for this very call is followed by no entry
        while True:
            lease: _AnyLease = taken[0] if taken and taken[0] in self._in_blocks else self._entered_by(caller)
            if self._in_blocks.pop(lease, None) is not None:  # atomic, so no two blocks end with one lease
                return lease

    def _entered_by(self, caller: FrameType | None) -> _AnyLease:
        """For a block that is left by a call written out by hand, as in a wrapper, which does not say which it is."""
        blocks, marks = self._in_blocks.copy(), frames.marks(caller)
        if not blocks:
            raise RuntimeError(f"no block is open on {self!r}")
        # A `with` statement on the lock itself has no marks, and will end its own block.
        likeness = {lease: len(marks & theirs) if theirs else -1 for lease, theirs in blocks.items()}
        most = max(likeness.values())
        alike = [lease for lease in blocks if likeness[lease] == most]
        if own := [lease for lease in self._own_blocks(self._hub.session()) if lease in alike]:
            return own[-1]
        if most > 0:
            return alike[-1]  # one caller's blocks are nested
        # Nothing tells them apart. One that is over already leaves a live lease for each block that goes on.
        return next((lease for lease in alike if not lease.held), alike[0])


class BaseBlockingLock(BaseLock[_Lease]):
    __slots__ = ()

    def acquire(self) -> _Lease:
        """Wait for the lock. Raises `LockTimeout` when the lock's `wait` is over."""
        lease: _Lease = drive(self._acquire(*self._hub.blocking()))
        return lease

    def try_acquire(self) -> _Lease | None:
        """Take the lock if that needs no waiting."""
        lease: _Lease | None = drive(self._acquire(*self._hub.blocking(), only_try=True))
        return lease

    def __enter__(self) -> _Lease:
        taken, _opening.taken = _opening.taken, None
        session, caller = self._hub.session(), _getframe(1)
        code = caller.f_code
        # A `with` statement in an ordinary function cannot outlast that function's call.
        is_ordinary = taken is not None and not code.co_flags & CO_GENERATOR and code.co_name != "enter_context"
        scope = None if is_ordinary else frames.scope(caller)
        marks = frames.marks(caller) if taken is None else frames.NO_MARKS
        lease: _Lease = drive(self._acquire(session, session.blocking))
        try:
            self._in_blocks[lease] = marks
            if taken is not None:
                taken.append(lease)
            lease._open_block(scope)
        except BaseException as error:  # Ctrl-C, before there is a block to release it
            self._in_blocks.pop(lease, None)
            lease._close_block()
            lease._release_after(error)
            raise
        return lease

    @_exit_of_one_block
    def __exit__(
        self, taken: list[Any], kind: type[BaseException] | None, error: BaseException | None, traceback: object, /
    ) -> None:
        lease = None
        try:
            if taken and taken[0] in self._in_blocks:
                lease = taken[0]
                del self._in_blocks[lease]
            else:
                lease = self._ending(taken, _getframe().f_back)
            lease._close_block()
            if drive(lease._release(lease._grant.session.blocking, error)):
                lease._raise_loss_over(error)
        except BaseException as failure:  # Ctrl-C, perhaps before the release had begun
            lease = lease or self._ending(taken, _getframe().f_back)
            lease._close_block()
            lease._release_after(failure)
            raise


class BaseAsyncLock(BaseLock[_AsyncLease]):
    __slots__ = ()

    async def acquire(self) -> _AsyncLease:
        """Wait for the lock. Raises `LockTimeout` when the lock's `wait` is over."""
        lease: _AsyncLease = await self._acquire(*self._hub.aio())
        return lease

    async def try_acquire(self) -> _AsyncLease | None:
        """Take the lock if that needs no waiting."""
        lease: _AsyncLease | None = await self._acquire(*self._hub.aio(), only_try=True)
        return lease

    async def __aenter__(self) -> _AsyncLease:
        taken, _opening.taken = _opening.taken, None
        marks = frames.marks(_getframe(1)) if taken is None else frames.NO_MARKS
        session = self._hub.session()
        lease: _AsyncLease = await self._acquire(session, session.aio())
        self._in_blocks[lease] = marks
        if taken is not None:
            taken.append(lease)
        lease._interrupt_on_loss(lease._open_block())
        return lease

    @_exit_of_one_block
    async def __aexit__(
        self, taken: list[Any], kind: type[BaseException] | None, error: BaseException | None, traceback: object, /
    ) -> None:
        if taken and taken[0] in self._in_blocks:
            lease = taken[0]
            del self._in_blocks[lease]
        else:
            lease = self._ending(taken, _getframe().f_back)
        await lease._end_block(error)


class Lock(BaseBlockingLock[Lease]):
    """A fair lock, reader or semaphore, from `Client.lock` or `Client.semaphore`. Safe to share."""

    __slots__ = ()
    _lease_type = Lease
    _stored: FairLock

    def status(self) -> LockStatus:
        """Who holds the lock, and who waits for it."""
        return drive(self._stored.status(self._hub.session().blocking, self._hub.prefix))

    def revoke(self, token: int) -> bool:
        """Stop renewing the lease with this token, and tell its holder. False if there is no such lease.

        The lock passes on when that holder lets go or its time runs out.
        """
        return drive(self._stored.revoke(self._hub.session().blocking, token))


class AsyncLock(BaseAsyncLock[AsyncLease]):
    """A fair lock, reader or semaphore, from `AsyncClient.lock` or `AsyncClient.semaphore`. Safe to share."""

    __slots__ = ()
    _lease_type = AsyncLease
    _stored: FairLock

    async def status(self) -> LockStatus:
        """Who holds the lock, and who waits for it."""
        return await self._stored.status(self._hub.session().aio(), self._hub.prefix)

    async def revoke(self, token: int) -> bool:
        """Stop renewing the lease with this token, and tell its holder. False if there is no such lease.

        The lock passes on when that holder lets go or its time runs out.
        """
        return await self._stored.revoke(self._hub.session().aio(), token)
