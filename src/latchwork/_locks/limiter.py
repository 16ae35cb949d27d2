"""A rate that all processes share. A caller reserves its slot in one request, and sleeps until then."""

import math
import struct
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from latchwork._core.checks import count, name_bytes, quoted
from latchwork._core.runtime import Runtime, drive
from latchwork._core.script import Call, Script
from latchwork._core.times import MICRO, Duration, clock, seconds
from latchwork._locks import store
from latchwork._locks.options import patience
from latchwork._locks.sleepers import Sleeper, limiters_key
from latchwork._redis.session import Hub, Session
from latchwork.errors import LatchworkError, LockTimeout

_LIMIT = Script(__file__, "limit")
_GIVE_BACK = Script(__file__, "give_back", durable=False, repeat=False, upkeep=True)

_TERMS = struct.Struct(">ddd")


@dataclass(frozen=True, slots=True)
class Admission:
    """A limiter's answer: true if the caller may go ahead."""

    retry_after: float
    """Seconds until the same request would be admitted, if nobody else came first. 0 if it was admitted."""

    def __bool__(self) -> bool:
        return not self.retry_after


_ADMITTED = Admission(0.0)


class _Rate(Protocol):
    n: int
    per: float


class BaseLimiter:
    __slots__ = ("_burst", "_encoded", "_hub", "_interval", "_keys", "_name", "_wait")

    def __init__(self, hub: Hub, name: str, rate: _Rate, burst: int, wait: Duration | None) -> None:
        self._hub = hub
        self._name = name
        self._encoded = name_bytes(name, "a limiter's name")
        self._keys = (limiters_key(hub.prefix),)
        self._burst = count(burst, "burst", least=1)
        self._interval = rate.per / rate.n
        self._wait = math.inf if wait is None else seconds(wait, "wait")
        seconds(self._burst * self._interval, "the time in which this rate allows a whole burst")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {quoted(self._name)}>"

    async def _admit(self, session: Session, runtime: Runtime, cost: int, wait: float) -> Admission:
        if count(cost, "cost", least=1) > self._burst:
            raise ValueError(
                f"a cost of {cost:,} can never pass {quoted(self._name)}, whose burst is {self._burst:,}; "
                "raise the burst, or split the work"
            )
        interval = self._interval * MICRO
        terms = _TERMS.pack(cost * interval, self._burst * interval, wait * MICRO)
        args = self._encoded, session.new_id(), terms, session.skew
        began, sleeper = clock(), None
        try:
            reply = await runtime.call(_LIMIT, self._keys, args, patience(wait))
            if not isinstance(reply, list):
                return Admission(-reply / MICRO) if reply else _ADMITTED
            sleeper = Sleeper(session, runtime, self._encoded, *reply)
            has_slot = await sleeper.sleep()
        except LatchworkError:
            raise
        except BaseException:  # a cancellation, or Ctrl-C
            if not session.closed:
                session.threads.submit(partial(self._give_back, session, args, sleeper))
            raise
        if session.closed:
            raise store.closed(self._name)
        return _ADMITTED if has_slot else await self._admit(session, runtime, cost, max(0, began + wait - clock()))

    def _give_back(self, session: Session, args: tuple[bytes, ...], sleeper: Sleeper | None) -> None:
        serial = sleeper and sleeper.last_serial()
        session.blocking.pipeline([Call(_GIVE_BACK, self._keys, (*args, b"%d" % serial if serial else b""))], 1)

    async def _acquire(self, session: Session, runtime: Runtime, cost: int) -> Admission:
        admission = await self._admit(session, runtime, cost, self._wait)
        if not admission:
            raise LockTimeout(
                f"the next slot of {quoted(self._name)} is in {admission.retry_after:.3f} s, "
                f"and the limiter's wait is {self._wait:g} s"
            )
        return admission


class Limiter(BaseLimiter):
    """A rate that all processes share, from `Client.limiter`. Safe to share."""

    __slots__ = ()

    def acquire(self, cost: int = 1) -> Admission:
        """Reserve the next slot, and sleep until then. Raises `LockTimeout` at once if that is beyond `wait`."""
        return drive(self._acquire(*self._hub.blocking(), cost))

    def try_acquire(self, cost: int = 1) -> Admission:
        """Take a slot if one is free now. A refusal is false, and uses up nothing."""
        return drive(self._admit(*self._hub.blocking(), cost, 0))

    def __enter__(self) -> Admission:
        return self.acquire()

    def __exit__(self, *error: object) -> None:
        """A slot is used up, not held, so there is nothing to release."""


class AsyncLimiter(BaseLimiter):
    """A rate that all processes share, from `AsyncClient.limiter`. Safe to share."""

    __slots__ = ()

    async def acquire(self, cost: int = 1) -> Admission:
        """Reserve the next slot, and sleep until then. Raises `LockTimeout` at once if that is beyond `wait`."""
        return await self._acquire(*self._hub.aio(), cost)

    async def try_acquire(self, cost: int = 1) -> Admission:
        """Take a slot if one is free now. A refusal is false, and uses up nothing."""
        return await self._admit(*self._hub.aio(), cost, 0)

    async def __aenter__(self) -> Admission:
        return await self.acquire()

    async def __aexit__(self, *error: object) -> None:
        """A slot is used up, not held, so there is nothing to release."""
