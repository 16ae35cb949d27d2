"""What a lock and a lease do, for both faces: reentrancy, deadlock, blocks, release and the news of a loss."""

import asyncio
import logging
import os
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Generic, TypeVar

from latchwork._core.checks import quoted
from latchwork._core.runtime import Runtime
from latchwork._core.telemetry import Telemetry, telemetry
from latchwork._core.times import Duration, clock, seconds
from latchwork._locks.grant import Grant
from latchwork._locks.keeper import Keeper
from latchwork._locks.mechanism import Farewell, Mechanism
from latchwork._locks.owner import Owner, Owners
from latchwork._redis.session import Hub, Session
from latchwork.errors import Deadlock, LatchworkError, LeaseLost, LockTimeout

log = logging.getLogger("latchwork.locks")

_owners: Owners["BaseLease"] = Owners()


class BaseLease:
    __slots__ = ("_grant", "_in_block", "_interrupted", "_lock", "_owner", "_released", "_task")

    def __init__(self, lock: "BaseLock[Any]", grant: Grant) -> None:
        self._lock = lock
        self._grant = grant
        self._released = self._in_block = self._interrupted = False
        self._owner: Owner[BaseLease] | None = None
        self._task: asyncio.Task[Any] | None = None
        grant.users.add(self)
        if lock._mechanism.reentrant:
            self._own()
        if lock._mechanism.on_lost:
            grant.listen(self._report)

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
        return f"<{type(self).__name__} on {quoted(self._lock._mechanism.name)}, {'held' if self.held else 'over'}>"

    def _lost(self) -> LeaseLost:
        reason = self._grant.loss or ("it was released" if self._is_ours() else "it belongs to the parent process")
        return LeaseLost(f"the lease on {quoted(self._lock._mechanism.name)} is over: {reason}")

    def _is_ours(self) -> bool:
        return self._grant.session.pid == os.getpid()

    def _own(self) -> None:
        self._owner = self._owner or _owners.add(self._lock._key, self)

    def _disown(self) -> None:
        if self._owner:
            self._owner.discard(self._lock._key, self)
            self._owner = None

    def _report(self) -> None:
        if self._grant.loss and not self._released:
            self._grant.session.threads.submit(self._call_on_lost)

    def _call_on_lost(self) -> None:
        try:
            if on_lost := self._lock._mechanism.on_lost:
                on_lost(self)
        except Exception:
            log.exception("on_lost failed for %s", quoted(self._lock._mechanism.name))

    async def _wait_lost(self, runtime: Runtime, timeout: Duration | None) -> bool:
        patience = None if timeout is None else seconds(timeout, "timeout")
        if self.held:
            over = runtime.signal()
            self._grant.listen(over.set)
            try:
                await over.wait(patience)
            finally:
                with suppress(ValueError):
                    self._grant.listeners.remove(over.set)
        return not self.held and bool(self._grant.loss)

    def _enter(self) -> None:
        self._in_block = True
        self._own()

    def _enter_task(self) -> None:
        self._enter()
        self._task = asyncio.current_task()
        self._grant.listen(self._interrupt_soon)

    def _interrupt_soon(self) -> None:
        if self._task and self._grant.loss:
            with suppress(RuntimeError):  # its loop is closed
                self._task.get_loop().call_soon_threadsafe(self._interrupt)

    def _interrupt(self) -> None:
        if self._task and not self._released:
            self._interrupted = self._task.cancel()

    async def _exit(self, runtime: Runtime, error: BaseException | None) -> None:
        task, self._task, self._in_block = self._task, None, False
        self._disown()
        if task and self._grant.listeners:
            with suppress(ValueError):
                self._grant.listeners.remove(self._interrupt_soon)
        # Our own cancellation is taken back. One from anyone else goes on.
        if task and self._interrupted and task.uncancel() == 0 and isinstance(error, asyncio.CancelledError):
            error = None
        is_lost = await self._release(runtime, may_wait=not isinstance(error, GeneratorExit))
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
        try:
            grant.users.remove(self)  # atomic, so of two threads only one goes on
        except KeyError:
            return False
        self._released = True
        if not self._in_block:  # a block must still find its lease when it ends
            self._disown()
        if grant.users or not self._is_ours() or session.closed:
            return bool(grant.loss) and self._is_ours()
        try:
            grant.end()
            if tracing := telemetry():
                tracing.past("lock.hold", {"latchwork.lock": str(mechanism.name)}, clock() - grant.since)
            if not was_held or not may_wait:
                farewell = Farewell(session, mechanism, grant.id)
                if may_wait:
                    await farewell.see_off(runtime)
                else:
                    farewell.start()
            elif not await runtime.call(*mechanism.release(grant.id), 0):
                grant.loss = "the server no longer had it, or it was revoked"
                if self._lock._mechanism.on_lost:
                    session.threads.submit(self._call_on_lost)
        except LatchworkError:
            # The work was done under the lease, so a release that has to wait for the server is no failure.
            await Farewell(session, mechanism, grant.id).see_off(runtime)
        except BaseException as error:
            await session.part(Keeper).abandon(runtime, mechanism, grant.id, error)
            raise
        return bool(grant.loss)


_L = TypeVar("_L", bound=BaseLease)


class BaseLock(Generic[_L]):
    __slots__ = ("_blocks", "_hub", "_key", "_mechanism")

    _lease: type[_L]

    def __init__(self, hub: Hub, mechanism: Mechanism) -> None:
        self._hub = hub
        self._mechanism = mechanism
        self._key = hub, mechanism.id
        self._blocks: set[_L] = set()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {quoted(self._mechanism.name)}>"

    def _acquire(self, session: Session, runtime: Runtime) -> Coroutine[Any, Any, _L]:
        tracing = telemetry()
        return self._wait_traced(session, runtime, tracing) if tracing else self._wait(session, runtime)

    async def _wait_traced(self, session: Session, runtime: Runtime, tracing: Telemetry) -> _L:
        with tracing.span("lock.wait", {"latchwork.lock": str(self._mechanism.name)}):
            return await self._wait(session, runtime)

    async def _wait(self, session: Session, runtime: Runtime) -> _L:
        mechanism = self._mechanism
        wait = mechanism.wait
        would_deadlock = False
        if own := _owners.leases(self._key):
            if lease := self._reenter(session, own):
                return lease
            blocks = {
                lease._grant for lease in own if lease._in_block and lease._grant.session is session and lease.held
            }
            # A second reader is let in unless a writer is waiting, and that writer waits for the first.
            would_deadlock = wait is None and len(blocks) >= mechanism.limit
        outcome = await mechanism.acquire(session, runtime, 0 if would_deadlock else wait)
        if isinstance(outcome, Grant):
            return self._lease(self, outcome)
        if would_deadlock:
            raise Deadlock(
                f"this thread or task would wait for ever for {quoted(mechanism.name)}, which its own `with` block "
                "holds; take it once, or use reentrant=True (a reader cannot become a writer)"
            )
        raise LockTimeout(f"waited {wait:g} s for {quoted(mechanism.name)}, {outcome}")

    async def _try(self, session: Session, runtime: Runtime) -> _L | None:
        if lease := self._reenter(session, _owners.leases(self._key)):
            return lease
        outcome = await self._mechanism.acquire(session, runtime, 0)
        return self._lease(self, outcome) if isinstance(outcome, Grant) else None

    def _reenter(self, session: Session, own: list[BaseLease]) -> _L | None:
        wanted = self._mechanism
        if wanted.reentrant:
            for outer in reversed(own):
                held = outer._grant.mechanism
                fits = held.limit == wanted.limit and (wanted.shared or not held.shared)
                if fits and outer._grant.session is session and not outer._released:
                    if outer._in_block:
                        outer.check()  # a fresh grant would hide the gap from the block around us
                    if outer.held:
                        return self._lease(self, outer._grant)
        return None

    def _close_block(self) -> _L:
        """The lease of the `with` block that is ending."""
        # Looked for by its owner only if need be: FastAPI leaves a dependency on another thread than it entered on.
        candidates: list[Any] = list(self._blocks) if len(self._blocks) == 1 else []
        if len(candidates) != 1:
            own = _owners.leases(self._key)
            candidates = [lease for lease in own if lease in self._blocks][-1:]
        if not candidates:
            raise RuntimeError(
                f"cannot tell which lease on {quoted(self._mechanism.name)} this block holds, as it was entered on "
                "another thread or task; write `with lock.acquire()` instead of `with lock`"
            )
        lease: _L = candidates[0]
        self._blocks.remove(lease)
        return lease
