"""Locks and leases for threads, where a signal handler can raise between any two calls: hence each `except`."""

from types import TracebackType
from typing import Self, TypeVar

from latchwork._core.runtime import drive
from latchwork._core.times import Duration
from latchwork._locks.lease import BaseLease
from latchwork._locks.lock import BaseLock
from latchwork._locks.native import Native
from latchwork._locks.plain import Plain
from latchwork._locks.types import LockStatus


class PlainLease(BaseLease):
    """The right to act under a plain lock. It is renewed in the background until it is released."""

    __slots__ = ()

    def release(self) -> None:
        """Let go, from any thread. Raises `LeaseLost` if the lease had been lost; a second call does nothing."""
        try:
            drive(self._let_go(self._grant.session.blocking))
        except BaseException:
            self._salvage(ends_block=False)
            raise

    def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Wait until the lease is lost. False if `timeout` passed, or the lease was released, first."""
        return drive(self._wait_lost(self._grant.session.blocking, timeout))

    def __enter__(self) -> Self:
        try:
            self.check()
            self._enter()
        except BaseException:
            self._salvage(ends_block=False)
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            drive(self._exit(self._grant.session.blocking, error))
        except BaseException:
            self._salvage()
            raise


class Lease(PlainLease):
    """The right to act under a lock. It is renewed in the background until it is released."""

    __slots__ = ()

    @property
    def token(self) -> int:
        """The fencing token: larger than that of every earlier lease on this name."""
        return self._grant.token


_L = TypeVar("_L", bound=PlainLease)


class _Lock(BaseLock[_L]):
    __slots__ = ()

    def acquire(self) -> _L:
        """Wait for the lock. Raises `LockTimeout` when the lock's `wait` is over."""
        return drive(self._acquire(*self._hub.blocking()))

    def try_acquire(self) -> _L | None:
        """Take the lock if that needs no waiting."""
        return drive(self._try(*self._hub.blocking()))

    def __enter__(self) -> _L:
        lease = self.acquire()
        try:
            self._blocks.add(lease)
            lease._enter()
        except BaseException:
            self._blocks.discard(lease)
            lease._salvage()
            raise
        return lease

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        lease = None
        try:
            lease = self._ending()
            self._blocks.remove(lease)
            drive(lease._exit(lease._grant.session.blocking, error))
        except BaseException:
            lease = lease or self._ending()
            self._blocks.discard(lease)
            lease._salvage()
            raise


class Lock(_Lock[Lease]):
    """A fair lock, reader or semaphore, from `Client.lock` or `Client.semaphore`. Safe to share."""

    __slots__ = ()
    _lease = Lease
    _mechanism: Native

    def status(self) -> LockStatus:
        """Who holds the lock, and who waits for it."""
        return drive(self._mechanism.status(self._hub.session().blocking))

    def revoke(self, token: int) -> bool:
        """Stop renewing the lease with this token, and tell its holder. False if there is no such lease.

        The lock passes on when that holder lets go or its time runs out.
        """
        return drive(self._mechanism.revoke(self._hub.session().blocking, token))


class PlainLock(_Lock[PlainLease]):
    """A lock on a raw key that other programs lock too, from `Client.plain_lock`. No queue and no tokens."""

    __slots__ = ()
    _lease = PlainLease
    _mechanism: Plain

    def release(self) -> bool:
        """Free the key, from any process, if it holds this lock's `value`. Returns whether it did."""
        return drive(self._mechanism.unlock(*self._hub.blocking()))
