"""What a lease does, for both faces: its block, its release and the news of its loss."""

import asyncio
import logging
import os
from contextlib import suppress

from latchwork._core.checks import quoted
from latchwork._core.runtime import Runtime, Signal, drive
from latchwork._core.telemetry import telemetry
from latchwork._core.times import Duration, clock, seconds
from latchwork._locks.grant import Grant
from latchwork._locks.keeper import Keeper
from latchwork._locks.mechanism import Farewell, Mechanism
from latchwork._locks.owner import Owner, Owners, pool_job
from latchwork.errors import LatchworkError, LeaseLost

log = logging.getLogger("latchwork.locks")

owners: Owners["BaseLease"] = Owners()


class BaseLease:
    __slots__ = (
        "_cancelling",
        "_grant",
        "_in_block",
        "_interrupted",
        "_job",
        "_key",
        "_mechanism",
        "_owner",
        "_released",
        "_task",
        "_told",
        "_watchers",
    )

    def __init__(self, key: object, mechanism: Mechanism, grant: Grant) -> None:
        self._key = key
        self._mechanism = mechanism
        self._grant = grant
        self._released = self._in_block = self._interrupted = self._told = False
        self._owner: Owner[BaseLease] | None = None
        self._task: asyncio.Task[object] | None = None
        self._watchers: list[Signal] = []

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
        return f"<{type(self).__name__} on {quoted(self._mechanism.name)}, {'held' if self.held else 'over'}>"

    def _begin(self) -> None:
        self._grant.users.add(self)
        if self._mechanism.reentrant:
            self._job = pool_job()
            self._own()
        if self._grant.is_over:
            self._grant_ended()

    def _lost(self) -> LeaseLost:
        reason = self._grant.loss or ("it was released" if self._is_ours() else "it belongs to the parent process")
        return LeaseLost(f"the lease on {quoted(self._mechanism.name)} is over: {reason}")

    def _is_ours(self) -> bool:
        return self._grant.session.pid == os.getpid()

    def _own(self) -> None:
        self._owner = self._owner or owners.add(self._key, self)

    def _disown(self) -> None:
        owner, self._owner = self._owner, None
        if owner:
            owner.discard(self._key, self)

    def _grant_ended(self) -> None:
        self._wake_watchers()
        if self._grant.loss and not self._told:
            self._told = True
            if self._mechanism.on_lost:
                self._grant.session.threads.submit(self._call_on_lost)
            if task := self._task:
                with suppress(RuntimeError):  # its loop is closed
                    task.get_loop().call_soon_threadsafe(self._interrupt)

    def _wake_watchers(self) -> None:
        for watcher in self._watchers.copy():
            watcher.set()

    def _call_on_lost(self) -> None:
        try:
            if on_lost := self._mechanism.on_lost:
                on_lost(self)
        except Exception:
            log.exception("on_lost failed for %s", quoted(self._mechanism.name))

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

    def _enter(self) -> None:
        self._in_block = True
        self._own()

    def _enter_task(self) -> None:
        self._enter()
        if task := asyncio.current_task():
            self._task, self._cancelling = task, task.cancelling()
            if self._grant.loss:
                task.get_loop().call_soon(self._interrupt)

    async def _exit(self, runtime: Runtime, error: BaseException | None) -> None:
        task, self._task, self._in_block = self._task, None, False
        self._disown()
        # Our own cancellation is taken back. One from anyone else goes on.
        is_alone = task and self._interrupted and task.uncancel() <= self._cancelling
        if is_alone and isinstance(error, asyncio.CancelledError):
            error = None
        is_lost = await self._release(runtime, may_wait=not isinstance(error, GeneratorExit)) or self._interrupted
        if is_lost and (error is None or isinstance(error, Exception)) and not isinstance(error, LeaseLost):
            raise self._lost()

    async def _let_go(self, runtime: Runtime) -> None:
        if await self._release(runtime) and not self._grant.session.closed:
            raise self._lost()

    async def _release(self, runtime: Runtime, *, may_wait: bool = True) -> bool:
        """Give the lease up, and return whether it had been lost by then."""
        grant = self._grant
        session, mechanism = grant.session, grant.mechanism
        was_held = grant.is_held()
        if grant.loss and not self._released and self._is_ours():
            self._grant_ended()  # the thread that found the loss may not have come to us yet
        try:
            grant.users.remove(self)  # atomic, so of two threads only one goes on
        except KeyError:
            return False
        self._released = True
        if self._watchers and self._is_ours():
            self._wake_watchers()
        if not self._in_block:  # a block must still find its lease when it ends
            self._disown()
        if not self._is_ours() or session.closed or grant.users or grant.is_returned:
            return bool(grant.loss) and self._is_ours()
        grant.is_returned = True
        try:
            grant.end()
            if tracing := telemetry():
                tracing.past("lock.hold", {"latchwork.lock": str(mechanism.name)}, clock() - grant.since)
            if not may_wait:
                Farewell(session, mechanism, grant.id).start()
            elif not was_held:
                await Farewell(session, mechanism, grant.id).see_off(runtime)
            # A lease that ran out while its release was on the way covered all of the work.
            elif not await runtime.call(*mechanism.release(grant.id), 0) and clock() < grant.deadline:
                grant.loss = "the server no longer had it, or it was revoked"
                self._grant_ended()
        except LatchworkError:
            # The work was done under the lease, so a release that has to wait for the server is no failure.
            await Farewell(session, mechanism, grant.id).see_off(runtime)
        except BaseException as error:
            await session.part(Keeper).abandon(runtime, mechanism, grant.id, error)
            raise
        return bool(grant.loss)

    def _salvage(self, *, ends_block: bool = True) -> None:
        """Let go after an error. Ctrl-C can strike between any two calls, and the grant would be renewed for ever."""
        grant = self._grant
        self._released = True
        self._in_block &= not ends_block
        if not self._in_block:
            self._disown()
        grant.users.discard(self)
        if self._is_ours() and not grant.users and grant.session.renewer.has(grant):
            grant.end()
            drive(Farewell(grant.session, grant.mechanism, grant.id).see_off(grant.session.blocking))
