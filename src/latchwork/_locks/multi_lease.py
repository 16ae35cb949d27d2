"""One lease over several locks. It is made of an ordinary lease for each, so all that keeps one keeps these."""

from collections.abc import Iterable, Mapping, Sequence
from os import getpid
from types import MappingProxyType
from typing import cast

from latchwork._core.runtime import Runtime
from latchwork._locks.frames import Scope
from latchwork._locks.grants import Grant
from latchwork._locks.lease import AsyncPlainLease, BaseLease, PlainLease, Runner
from latchwork._locks.options import Options
from latchwork._locks.releasing import PendingRelease


class Part(BaseLease):
    """The lease on one of the names. It is what an inner block re-enters, and what a deadlock is traced through."""

    __slots__ = ("whole",)

    def __init__(self, grant: Grant, options: Options) -> None:
        self.whole: BaseMultiLease | None = None
        super().__init__(grant, options)

    def _grant_ended(self) -> None:
        if self.whole:
            self.whole._part_ended(self._grant)


class BaseMultiLease(BaseLease):
    """Its `_grant` is any one of its parts' grants, until one is lost. From then on it is that one."""

    __slots__ = ("_parts", "_tokens", "_unreleased")

    def __init__(self, parts: list[Part], options: Options) -> None:
        self._parts = parts
        self._tokens = MappingProxyType({cast(str, part._grant.lock.name): part._grant.token for part in parts})
        self._unreleased = {True}
        super().__init__(parts[0]._grant, options)
        parts[0]._grant.leases.discard(self)  # the parts keep the grants, and pass their news on
        for part in parts:
            part.whole = self
            if part._grant.is_over:
                self._part_ended(part._grant)

    @property
    def tokens(self) -> Mapping[str, int]:
        """Each name's fencing token: larger than that of every earlier lease on that name."""
        return self._tokens

    @property
    def held(self) -> bool:
        """Whether it is still safe to act on every name. Does no I/O, and once false stays false."""
        return not self._released and all(part._grant.is_held() for part in self._parts)

    @property
    def remaining(self) -> float:
        """Seconds for which `held` stays true if no further renewal succeeds, or 0. Does no I/O."""
        return min(part.remaining for part in self._parts)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {len(self._parts)} names, {'held' if self.held else 'over'}>"

    def _part_ended(self, grant: Grant) -> None:
        if not self._grant.loss:
            self._grant = grant
        self._grant_ended()

    def _open_block(self, scope: Scope | None = None) -> Runner:
        for part in self._parts:
            runner = part._open_block(scope)
        self._blocks = self._parts[0]._blocks
        return runner

    def _close_block(self) -> None:
        for part in self._parts:
            part._close_block()
        self._blocks = None

    async def _release(self, runtime: Runtime, error: BaseException | None = None) -> bool:
        if self._grant.session.pid != getpid():  # a forked child leaves its parent's lease alone
            return False
        try:
            self._unreleased.pop()  # atomic, so of two threads only one goes on
        except KeyError:
            return False
        self._note_loss()
        self._released = True
        self._wake_watchers()
        for callback in self._on_release:
            callback()
        await release_all(runtime, self._parts, may_wait=not isinstance(error, GeneratorExit))
        self._note_loss()
        return bool(self._grant.loss)

    def _note_loss(self) -> None:
        for part in self._parts:
            if not part._grant.is_held() and part._grant.loss:
                self._part_ended(part._grant)

    def _release_after(self, error: BaseException) -> None:
        self._released = True
        self._unreleased.clear()
        if self._grant.session.pid == getpid():
            release_in_background(self._parts)


class MultiLease(BaseMultiLease, PlainLease):
    """The right to act under several locks. It is renewed until it is released, and is lost when any part is."""

    __slots__ = ()


class AsyncMultiLease(BaseMultiLease, AsyncPlainLease):
    """The right to act under several locks. It is renewed until it is released, and is lost when any part is.

    The `async with` block that holds it is then interrupted, and raises `LeaseLost`.
    """

    __slots__ = ()


def _detach(parts: Iterable[Part]) -> list[Grant]:
    """End these leases, and return the grants that no other lease shares."""
    unused = []
    for part in parts:
        grant = part._grant
        part._close_block()
        part._released = True
        grant.leases.discard(part)
        if not (grant.leases or grant.is_returned or grant.session.closed):
            unused.append(grant)
    return unused


def release_in_background(parts: Sequence[Part]) -> list[PendingRelease]:
    """Leave the release of these leases to the background."""
    return [grant.release_later() for grant in _detach(parts)]


async def release_all(runtime: Runtime, parts: Sequence[Part], *, may_wait: bool = True) -> None:
    """Let go in one round trip. As for one lock, the answer may show that a grant had been lost."""
    grants = _detach(parts)
    unanswered = dict.fromkeys(grants)
    try:
        held = [grant for grant in grants if may_wait and grant.is_held()]
        for grant in held:
            grant.begin_release()
        verdicts = await runtime.try_each([grant.release_request() for grant in held])
        for grant, verdict in zip(held, verdicts, strict=True):
            if verdict:
                await grant.heed_release(runtime, verdict, is_repeat=False)
                del unanswered[grant]
    finally:
        pending = [grant.release_later() for grant in unanswered]
    if may_wait:
        await PendingRelease.wait_for(runtime, pending)
        for grant, release in zip(unanswered, pending, strict=True):
            if release.verdict and not grant.loss:
                await grant.heed_release(runtime, release.verdict, is_repeat=True)
