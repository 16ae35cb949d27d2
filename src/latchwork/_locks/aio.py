"""Locks and leases for asyncio."""

from types import TracebackType
from typing import Self, TypeVar

from latchwork._core.times import Duration
from latchwork._locks.lease import BaseLease
from latchwork._locks.lock import BaseLock
from latchwork._locks.native import Native
from latchwork._locks.plain import Plain
from latchwork._locks.types import LockStatus


class AsyncPlainLease(BaseLease):
    """The right to act under a plain lock. It is renewed in the background until it is released."""

    __slots__ = ()

    async def release(self) -> None:
        """Let go, from any task. Raises `LeaseLost` if the lease had been lost; a second call does nothing."""
        await self._let_go(self._grant.session.aio())

    async def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Wait until the lease is lost. False if `timeout` passed, or the lease was released, first."""
        return await self._wait_lost(self._grant.session.aio(), timeout)

    async def __aenter__(self) -> Self:
        self.check()
        self._enter_task()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._exit(self._grant.session.aio(), error)


class AsyncLease(AsyncPlainLease):
    """The right to act under a lock. It is renewed in the background until it is released.

    If it is lost, the `async with` block that holds it is interrupted and raises `LeaseLost`.
    """

    __slots__ = ()

    @property
    def token(self) -> int:
        """The fencing token: larger than that of every earlier lease on this name."""
        return self._grant.token


_L = TypeVar("_L", bound=AsyncPlainLease)


class _AsyncLock(BaseLock[_L]):
    __slots__ = ()

    async def acquire(self) -> _L:
        """Wait for the lock. Raises `LockTimeout` when the lock's `wait` is over."""
        return await self._acquire(*self._hub.aio())

    async def try_acquire(self) -> _L | None:
        """Take the lock if that needs no waiting."""
        return await self._try(*self._hub.aio())

    async def __aenter__(self) -> _L:
        lease = await self.acquire()
        self._blocks.add(lease)
        lease._enter_task()
        return lease

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        lease = self._ending()
        self._blocks.remove(lease)
        await lease.__aexit__(kind, error, traceback)


class AsyncLock(_AsyncLock[AsyncLease]):
    """A fair lock, reader or semaphore, from `AsyncClient.lock` or `AsyncClient.semaphore`. Safe to share."""

    __slots__ = ()
    _lease = AsyncLease
    _mechanism: Native

    async def status(self) -> LockStatus:
        """Who holds the lock, and who waits for it."""
        return await self._mechanism.status(self._hub.session().aio())

    async def revoke(self, token: int) -> bool:
        """Stop renewing the lease with this token, and tell its holder. False if there is no such lease.

        The lock passes on when that holder lets go or its time runs out.
        """
        return await self._mechanism.revoke(self._hub.session().aio(), token)


class AsyncPlainLock(_AsyncLock[AsyncPlainLease]):
    """A lock on a raw key that other programs lock too, from `AsyncClient.plain_lock`. No queue and no tokens."""

    __slots__ = ()
    _lease = AsyncPlainLease
    _mechanism: Plain

    async def release(self) -> bool:
        """Free the key, from any process, if it holds this lock's `value`. Returns whether it did."""
        return await self._mechanism.unlock(*self._hub.aio())
