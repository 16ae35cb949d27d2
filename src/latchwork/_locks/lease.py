"""A lease as its user sees it, on both faces: its block, its release and the news of its loss.

On the blocking face a signal handler can raise between any two calls. Whatever it cuts short must still let go, or the
lease would be renewed for ever. That is what each `except BaseException` is for.
"""

import asyncio
from asyncio import _get_running_loop
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from os import getpid
from sys import _getframe
from threading import get_ident
from types import TracebackType
from typing import Any, Self, TypeAlias

from latchwork._core.checks import check_ran, quoted
from latchwork._core.logs import Log
from latchwork._core.runtime import Runtime, Signal, drive
from latchwork._core.times import Duration, clock, seconds
from latchwork._locks import frames, store
from latchwork._locks.grants import Grant
from latchwork._locks.options import Options
from latchwork._locks.releasing import PendingRelease
from latchwork._redis.session import Session
from latchwork.errors import LatchworkError, LeaseLost

log = Log("latchwork.locks")


observers: list[Callable[[str | bytes], Callable[[], None] | None]] = []
"""Each is called with a lock's name as a lease is made, and may return something to call as it is released.

Both calls are on the user's thread, and neither may raise.
"""


Runner: TypeAlias = "asyncio.Task[Any] | int"
"""A task, or the id of a thread outside any."""

Blocks: TypeAlias = dict[object, list["BaseLease"]]
"""The leases of open `with` blocks, by their lock's identity, outermost first."""

owner_in_context: ContextVar[tuple[Runner, Blocks]] = ContextVar("latchwork.owner", default=(0, {}))
"""Who "the same holder" is: one thread or task, in one context, while a `with` block of its own is open.

None of the three is enough alone. Child tasks inherit contexts. Pools reuse threads, and some reuse contexts too, so a
lease outside a block may have been left by an earlier job. So may a block in a generator: see `frames.py`.
"""


def _runner() -> Runner:
    loop = _get_running_loop()
    return (loop and asyncio.current_task(loop)) or get_ident()


def own_blocks(session: Session, identity: object) -> list["BaseLease"]:
    """The leases on one lock of the caller's open blocks, outermost first."""
    runner, blocks = owner_in_context.get()
    if not (leases := blocks.get(identity)) or runner != _runner():
        return []
    return [lease for lease in leases.copy() if lease._grant.session is session and frames.is_inside(lease._scope)]


def all_own_blocks() -> list["BaseLease"]:
    """The same for all locks of all clients."""
    runner, blocks = owner_in_context.get()
    if not blocks or runner != _runner():
        return []
    return [lease for leases in blocks.copy().values() for lease in leases.copy() if frames.is_inside(lease._scope)]


def reenter(own: list["BaseLease"], wanted: Options) -> Grant | None:
    """The grant, among those of the caller's blocks on a lock, that a reentrant acquisition can share."""
    for outer in reversed(own):
        held = outer._grant.lock.options
        if not outer._released and held.limit == wanted.limit and (wanted.shared or not held.shared):
            outer.check()  # a fresh grant would hide the gap from the block around us
            return outer._grant
    return None


class BaseLease:
    __slots__ = (
        *("_blocks", "_cancelling", "_grant", "_interrupted", "_on_release", "_options", "_released", "_scope"),
        *("_task", "_told", "_watchers"),
    )

    def __init__(self, grant: Grant, options: Options) -> None:
        self._grant = grant
        self._options = options
        self._released = self._interrupted = self._told = False
        self._blocks: Blocks | None = None
        """Those of its owner, while it is in a block."""
        self._task: asyncio.Task[object] | None = None
        self._cancelling = 0
        self._watchers: list[Signal] = []
        self._on_release = [found for one in observers if (found := one(grant.lock.name))] if observers else ()
        try:
            grant.leases.add(self)
            if grant.is_over:
                self._grant_ended()
        except BaseException:
            grant.leases.discard(self)
            raise

    @property
    def held(self) -> bool:
        """Whether it is still safe to act. Does no I/O, and once false stays false."""
        return not self._released and self._grant.is_held()

    @property
    def remaining(self) -> float:
        """Seconds for which `held` stays true if no further renewal succeeds, or 0. Does no I/O."""
        return max(0.0, self._grant.deadline - clock()) if self.held else 0.0

    def check(self) -> None:
        """Raise `LeaseLost` unless the lease is held."""
        if not self.held:
            raise self._lost()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {quoted(self._grant.lock.name)}, {'held' if self.held else 'over'}>"

    def _open_block(self, scope: frames.Scope | None = None) -> Runner:
        """Returns the thread or task that has opened it."""
        runner = _runner()
        if self._blocks is None:
            owner, blocks = owner_in_context.get()
            # An idle owner is not reused: copies of this context may have been taken since it was set.
            if not blocks or owner != runner:
                owner_in_context.set((runner, blocks := {}))
            self._scope = scope if scope is None or isinstance(runner, int) else None  # a task is one job
            self._blocks = blocks
            blocks.setdefault(self._grant.lock.identity, []).append(self)
        return runner

    def _close_block(self) -> None:
        """Works from any thread or task, and can be repeated."""
        if (blocks := self._blocks) is not None:
            identity = self._grant.lock.identity
            leases = blocks.get(identity)
            if leases and self in leases:
                leases.remove(self)
            if not leases:
                blocks.pop(identity, None)
            self._blocks = None

    def _raise_loss_over(self, error: BaseException | None) -> None:
        """At the end of a block whose lease was lost, and which raised `error`."""
        if error is None or (isinstance(error, Exception) and not isinstance(error, LeaseLost)):
            raise self._lost()

    async def _release_or_raise(self, runtime: Runtime) -> None:
        if await self._release(runtime) and not self._grant.session.closed:
            raise self._lost()

    async def _release(self, runtime: Runtime, error: BaseException | None = None) -> bool:
        """Give the lease up, and return whether it had been lost by then. `error` is what its block raised."""
        grant = self._grant
        if grant.session.pid != getpid():  # a forked child leaves its parent's lease alone
            return False
        was_held = not grant.is_over and (clock() < grant.deadline or grant.is_held())
        if not (was_held or self._released):
            self._grant_ended()  # the thread that found the loss may not have come to us yet
        try:
            grant.leases.remove(self)  # atomic, so of two threads only one goes on
        except KeyError:
            return False
        self._released = True
        if self._watchers:
            self._wake_watchers()
        for callback in self._on_release:
            callback()
        if grant.leases or grant.is_returned or grant.session.closed:
            return bool(grant.loss)
        try:
            if isinstance(error, GeneratorExit):  # nothing may be awaited now
                grant.release_later()
            elif not was_held:
                await PendingRelease.wait_for(runtime, [grant.release_later()])
            else:
                grant.begin_release()
                try:
                    verdict = await grant.lock.release_held(runtime, grant)
                except LatchworkError:
                    await grant.repeat_release(runtime)
                else:
                    if verdict != store.LIVE:
                        await grant.heed_release(runtime, verdict, is_repeat=False)
        except BaseException as failure:
            await grant.grants.abandon(runtime, grant.lock, grant.id, failure)
            raise
        if not grant.loss:
            return False
        self._grant_ended()
        return True

    def _release_after(self, error: BaseException) -> None:
        """Let go, unless that has been done, after an error on the blocking face."""
        grant = self._grant
        self._released = True
        grant.leases.discard(self)
        if grant.session.pid == getpid() and not grant.leases and not grant.is_over:
            drive(grant.grants.abandon(grant.session.blocking, grant.lock, grant.id, error))

    def _lost(self) -> LeaseLost:
        is_ours = self._grant.session.pid == getpid()
        reason = self._grant.loss or ("it was released" if is_ours else "it belongs to the parent process")
        return LeaseLost(f"the lease on {quoted(self._grant.lock.name)} is over: {reason}")

    def _grant_ended(self) -> None:
        self._wake_watchers()
        if self._grant.loss and not self._told:
            self._told = True
            if self._options.on_lost:
                self._grant.session.threads.submit(self._call_on_lost)
            if task := self._task:
                with suppress(RuntimeError):  # its loop is closed
                    task.get_loop().call_soon_threadsafe(self._interrupt)

    def _wake_watchers(self) -> None:
        for watcher in self._watchers.copy():
            watcher.set()

    def _call_on_lost(self) -> None:
        try:
            if on_lost := self._options.on_lost:
                check_ran(on_lost(self), "on_lost", awaited=False)
        except Exception:
            log.exception("on_lost failed for %s", quoted(self._grant.lock.name))

    def _interrupt(self) -> None:
        if self._task and not self._released and not self._interrupted:
            self._interrupted = self._task.cancel()

    async def _wait_lost(self, runtime: Runtime, timeout: Duration | None) -> bool:
        patience = None if timeout is None else seconds(timeout, "timeout")
        over = runtime.signal()
        self._watchers.append(over)
        try:
            if self.held:
                await over.wait(patience)
        finally:
            self._watchers.remove(over)
        return not self.held and (self._told if self._released else bool(self._grant.loss))


class PlainLease(BaseLease):
    """The right to act under a plain lock. It is renewed in the background until it is released."""

    __slots__ = ()

    def release(self) -> None:
        """Let go, from any thread. Raises `LeaseLost` if the lease had been lost; a second call does nothing."""
        try:
            drive(self._release_or_raise(self._grant.session.blocking))
        except BaseException as error:
            self._release_after(error)
            raise

    def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Wait until the lease is lost. False if `timeout` passed, or the lease was released, first."""
        return drive(self._wait_lost(self._grant.session.blocking, timeout))

    def __enter__(self) -> Self:
        was_in_block = self._blocks is not None
        try:
            self.check()
            self._open_block(frames.scope(_getframe(1)))
        except BaseException as error:
            if not was_in_block:
                self._close_block()
                self._release_after(error)
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._close_block()
            if drive(self._release(self._grant.session.blocking, error)):
                self._raise_loss_over(error)
        except BaseException as failure:
            self._close_block()
            self._release_after(failure)
            raise


class Lease(PlainLease):
    """The right to act under a lock. It is renewed in the background until it is released."""

    __slots__ = ()

    @property
    def token(self) -> int:
        """The fencing token: larger than that of every earlier lease on this name."""
        return self._grant.token


class AsyncPlainLease(BaseLease):
    """The right to act under a plain lock. It is renewed in the background until it is released."""

    __slots__ = ()

    async def release(self) -> None:
        """Let go, from any task. Raises `LeaseLost` if the lease had been lost; a second call does nothing."""
        await self._release_or_raise(self._grant.session.aio())

    async def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Wait until the lease is lost. False if `timeout` passed, or the lease was released, first."""
        return await self._wait_lost(self._grant.session.aio(), timeout)

    async def __aenter__(self) -> Self:
        self.check()
        self._interrupt_on_loss(self._open_block())
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._end_block(error)

    def _interrupt_on_loss(self, task: Runner) -> None:
        """Have the task cancelled if the lease is lost before its block ends."""
        if not isinstance(task, int):
            self._task, self._cancelling = task, task.cancelling()
            if self._grant.loss:
                task.get_loop().call_soon(self._interrupt)

    async def _end_block(self, error: BaseException | None) -> None:
        task, self._task = self._task, None
        self._close_block()
        # Our own cancellation is taken back. One from anyone else goes on.
        is_alone = task and self._interrupted and task.uncancel() <= self._cancelling
        if is_alone and isinstance(error, asyncio.CancelledError):
            error = None
        if await self._release(self._grant.session.aio(), error) or self._interrupted:
            self._raise_loss_over(error)


class AsyncLease(AsyncPlainLease):
    """The right to act under a lock. It is renewed in the background until it is released.

    If it is lost, the `async with` block that holds it is interrupted and raises `LeaseLost`.
    """

    __slots__ = ()

    @property
    def token(self) -> int:
        """The fencing token: larger than that of every earlier lease on this name."""
        return self._grant.token
