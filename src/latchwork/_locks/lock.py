"""What a lock does, for both faces: reentrancy, deadlock, and finding the lease of a block that ends."""

from collections.abc import Coroutine
from typing import Any, Generic, TypeVar

from latchwork._core.checks import quoted
from latchwork._core.runtime import Runtime
from latchwork._core.telemetry import Telemetry, telemetry
from latchwork._locks.grant import Grant
from latchwork._locks.lease import BaseLease, owners
from latchwork._locks.mechanism import Mechanism
from latchwork._locks.owner import pool_job
from latchwork._redis.session import Hub, Session
from latchwork.errors import Deadlock, LockTimeout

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
        if own := owners.leases(self._key):
            if lease := self._reenter(session, own):
                return lease
            blocks = {
                lease._grant for lease in own if lease._in_block and lease._grant.session is session and lease.held
            }
            # A second reader is let in unless a writer is waiting, and that writer waits for the first.
            would_deadlock = wait is None and len(blocks) >= mechanism.limit
        lease, obstacle = await self._ask(session, runtime, 0 if would_deadlock else wait)
        if lease:
            return lease
        if would_deadlock:
            raise Deadlock(
                f"this thread or task would wait for ever for {quoted(mechanism.name)}, which its own `with` block "
                "holds; take it once, or use reentrant=True (a reader cannot become a writer)"
            )
        raise LockTimeout(f"waited {wait:g} s for {quoted(mechanism.name)}, {obstacle}")

    async def _try(self, session: Session, runtime: Runtime) -> _L | None:
        if lease := self._reenter(session, owners.leases(self._key)):
            return lease
        return (await self._ask(session, runtime, 0))[0]

    async def _ask(self, session: Session, runtime: Runtime, wait: float | None) -> tuple[_L | None, object]:
        """A lease, or what stood in the way."""
        outcome = await self._mechanism.acquire(session, runtime, wait)
        try:
            return (self._lease_on(outcome), None) if isinstance(outcome, Grant) else (None, outcome)
        except BaseException:  # Ctrl-C, before the caller has anything to release
            if isinstance(outcome, Grant):
                self._lease(self._key, self._mechanism, outcome)._salvage()
            raise

    def _lease_on(self, grant: Grant) -> _L:
        lease = self._lease(self._key, self._mechanism, grant)
        try:
            lease._begin()
        except BaseException:
            lease._salvage()
            raise
        return lease

    def _reenter(self, session: Session, own: list[BaseLease]) -> _L | None:
        wanted = self._mechanism
        if wanted.reentrant:
            for outer in reversed(own):
                held = outer._grant.mechanism
                fits = held.limit == wanted.limit and (wanted.shared or not held.shared)
                if outer._released or outer._grant.session is not session:
                    continue
                if fits and (not outer._mechanism.reentrant or outer._job is pool_job()):
                    if outer._in_block:
                        outer.check()  # a fresh grant would hide the gap from the block around us
                    if outer.held:
                        return self._lease_on(outer._grant)
        return None

    def _ending(self) -> _L:
        """The lease of the `with` block that is ending."""
        # Looked for by its owner only if need be: FastAPI leaves a dependency on another thread than it entered on.
        candidates: list[Any] = list(self._blocks) if len(self._blocks) == 1 else []
        if len(candidates) != 1:
            candidates = [lease for lease in owners.leases(self._key) if lease in self._blocks]
        if not candidates:
            raise RuntimeError(
                f"cannot tell which lease on {quoted(self._mechanism.name)} this block holds, as it was entered on "
                "another thread or task; write `with lock.acquire()` instead of `with lock`"
            )
        lease: _L = candidates[-1]
        return lease
