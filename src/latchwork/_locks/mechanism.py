"""What native and plain locks have in common: their terms, and how their leases are renewed and given back."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from latchwork._core.checks import is_async
from latchwork._core.renewer import Renewable
from latchwork._core.runtime import Runtime
from latchwork._core.script import Call, Keys
from latchwork._core.times import Duration, clock, seconds
from latchwork._locks import store
from latchwork._locks.grant import Grant
from latchwork._redis.session import Session
from latchwork.errors import LatchworkError

_BATCH = 200
_SHORTEST = 0.05


class Mechanism(ABC):
    """One way of locking one name."""

    __slots__ = ("id", "keys", "limit", "max_hold", "name", "on_lost", "period", "reentrant", "shared", "ttl", "wait")

    name: str | bytes
    keys: Keys
    id: object
    """Equal for any two that guard the same thing."""

    def __init__(
        self, ttl: Duration, wait: Duration | None, max_hold: Duration | None, on_lost: Callable[[Any], object] | None
    ) -> None:
        self.ttl = seconds(ttl, "ttl", least=_SHORTEST)
        self.wait = None if wait is None else seconds(wait, "wait")
        self.max_hold = math.inf if max_hold is None else seconds(max_hold, "max_hold", least=_SHORTEST)
        # At least every 10 s, as a renewal is also how a holder hears that it was revoked.
        self.period = min(self.ttl / 3, 10)
        self.on_lost = on_lost
        self.limit = 1
        self.shared = self.reentrant = False
        if on_lost is not None and is_async(on_lost, "on_lost"):
            raise TypeError("on_lost runs on a thread, so it must be a plain function; or await lease.wait_lost()")

    @abstractmethod
    async def acquire(self, session: Session, runtime: Runtime, wait: float | None) -> Grant | object:
        """A grant, or once `wait` is over something whose text says what stood in the way."""

    @abstractmethod
    def renewal(self, grant: Grant, ttl: float) -> Call: ...

    @abstractmethod
    def release(self, id: bytes) -> Call: ...

    @staticmethod
    def renew(grants: list[Grant]) -> None:
        sent_at = clock()
        timeout = (min(grant.deadline for grant in grants) - sent_at) / 2
        calls = [grant.mechanism.renewal(grant, min(grant.mechanism.ttl, grant.ends - sent_at)) for grant in grants]
        for renewed, verdicts in send_merged(grants, calls, timeout):
            for grant, verdict in zip(renewed, verdicts, strict=True):
                if verdict != store.RENEWED:
                    grant.lose("it was revoked" if verdict == store.REVOKED else "the server no longer has it")
                elif clock() < grant.deadline:
                    grant.extend(sent_at)


class _InSession(Protocol):
    session: Session


_Item = TypeVar("_Item", bound=_InSession)


def send_merged(items: Sequence[_Item], calls: Sequence[Call], timeout: float) -> Iterator[tuple[list[_Item], Any]]:
    """Send each item's call, a bucket's merged into few, and yield the items of each answered call with its reply."""
    batches: dict[object, list[tuple[list[_Item], list[bytes], Call]]] = defaultdict(list)
    for item, call in zip(items, calls, strict=True):
        alike = batches[call.script, call.keys]
        if not alike or len(alike[-1][0]) == _BATCH or call.script not in (store.RENEW, store.RELEASE):
            args: list[bytes] = []
            alike.append(([], args, Call(call.script, call.keys, args)))
        alike[-1][0].append(item)
        alike[-1][1].extend(call.args)
    merged = [batch for alike in batches.values() for batch in alike]
    replies = items[0].session.blocking.pipeline([call for *_, call in merged], timeout)
    for (members, *_), reply in zip(merged, replies, strict=True):
        if reply is not None:
            yield members, reply


class Farewell(Renewable):
    """A release that its caller could not see through. The renewer repeats it until it lands or no longer matters."""

    __slots__ = ("call", "session", "when_done")

    def __init__(self, session: Session, mechanism: Mechanism, id: bytes) -> None:
        super().__init__(self._send, mechanism.keys[0], 0, clock() + max(2, mechanism.ttl))
        self.session = session
        self.call = mechanism.release(id)
        self.when_done: Callable[[], None] = lambda: None

    def start(self) -> None:
        if not self.session.renewer.add(self):  # the client was closed with the request in flight
            give_back([self])
            self.when_done()

    async def see_off(self, runtime: Runtime) -> None:
        """Start, and give it a moment, so that a server in reach has forgotten us by the time that we return."""
        done = runtime.signal()
        self.when_done = done.set
        self.start()
        await done.wait(0.5)

    @staticmethod
    def _send(farewells: list["Farewell"]) -> None:
        for sent, _ in send_merged(farewells, [farewell.call for farewell in farewells], 2):
            for farewell in sent:
                farewell.session.renewer.remove(farewell)
                farewell.when_done()


def give_back(left: Sequence[Farewell]) -> None:
    """One try at releasing what a closing client still has."""
    if left:
        with suppress(LatchworkError):
            Farewell._send(list(left))
