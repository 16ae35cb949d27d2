"""Sleeping until a limiter's slot, and moving up when callers ahead give theirs back.

Without that, callers that come faster than the rate and are cancelled by timeouts would leave every slot unused.
"""

import math
import struct
import threading
from concurrent.futures import Future
from functools import partial
from typing import Any

from latchwork._core.runtime import Runtime, drive
from latchwork._core.script import Script
from latchwork._core.times import MICRO, clock
from latchwork._redis.session import Session

_MOVE_UP = Script(__file__, "move_up", repeat=False, upkeep=True)

_NEWS_OF_A_GAP = struct.Struct(">Qd?")
# Seconds before a gap begins at which a sleeper moves into it, so that the request costs the slot no time.
_LEAD = 0.002
_LONGEST_SLEEP = 3600


def limiters_key(prefix: bytes) -> bytes:
    """Also the name of the channel on which gaps are announced."""
    return prefix + b":{limiters}"


class Sleeper:
    """A caller that has reserved a slot, which is `delay` microseconds off, at the server's time `slot`."""

    def __init__(self, session: Session, runtime: Runtime, name: bytes, delay: int, serial: int, slot: int) -> None:
        self._session = session
        self._name = name
        self._serial = serial
        self._slot = slot
        self._until = clock() + delay / MICRO  # counted from the reply, so that it cannot end before the slot
        self._move_at = math.inf
        self._moving: Future[Any] | None = None
        self.alarm = runtime.signal()

    async def sleep(self) -> bool:
        """Until the slot, or until the client is closed. False if it is no longer known where the slot is."""
        sleepers = self._session.part(_Sleepers)
        while self._until > clock():
            place = self._name, self._serial
            try:
                sleepers.add(place, self, listen=self._until - clock() > _LEAD)
                # A loop, also because an event loop's timer can be a little early.
                while (left := min(self._until, self._move_at) - clock()) > 0 and not self._session.closed:
                    await self.alarm.wait(min(left, _LONGEST_SLEEP))
            finally:
                sleepers.remove(place, self)
            if self._session.closed or self._until <= clock():
                break
            if not await self._move_up():
                return False
        return True

    def hear_of_gap(self, seconds: float, is_urgent: bool) -> None:
        self._move_at = 0 if is_urgent else self._until - seconds - _LEAD
        self.alarm.set()

    def last_serial(self) -> int | None:
        """The slot's serial number, if that is known. Blocks until a move that is under way has ended."""
        outcome = self._moving.result() if self._moving else [self._serial]
        return None if isinstance(outcome, Exception) else outcome[0]

    async def _move_up(self) -> bool:
        session, self._move_at = self._session, math.inf
        args = self._name, b"%d" % self._serial, b"%d" % self._slot, b"%d" % (_LEAD * MICRO), session.skew
        request = partial(session.blocking.call, _MOVE_UP, (limiters_key(session.prefix),), args)
        # On another thread, so that a caller who is cancelled meanwhile still learns which slot to give back.
        self._moving = moving = session.threads.attempt(lambda: drive(request()))
        moving.add_done_callback(lambda _: self.alarm.set())
        while not moving.done():
            await self.alarm.wait(None)
        if isinstance(outcome := moving.result(), Exception):
            return False
        self._serial, moved = outcome
        self._slot -= moved
        self._until -= moved / MICRO
        return True


class _Sleepers:
    """A session's sleepers, by limiter and serial number. It passes on the news of gaps, and wakes all at `close`."""

    def __init__(self, session: Session) -> None:
        self._wakeups = session.wakeups
        self._channel = limiters_key(session.prefix)
        self._mutex = threading.RLock()
        self._all: set[Sleeper] = set()
        self._listening: dict[tuple[bytes, int], Sleeper] = {}
        session.on_close.append(self._wake_all)

    def add(self, place: tuple[bytes, int], sleeper: Sleeper, *, listen: bool) -> None:
        self._all.add(sleeper)
        if listen:
            with self._mutex:
                if not self._listening:
                    self._wakeups.read(self._channel, b"gaps", self._hear)
                self._listening[place] = sleeper

    def remove(self, place: tuple[bytes, int], sleeper: Sleeper) -> None:
        self._all.discard(sleeper)
        with self._mutex:
            if self._listening.get(place) is sleeper:
                del self._listening[place]
            if not self._listening:
                self._wakeups.unwatch(self._channel, b"gaps")

    def _hear(self, message: bytes) -> None:
        if message:  # news that was missed is repeated with the limiter's next change
            serial, micros, is_urgent = _NEWS_OF_A_GAP.unpack_from(message)
            if sleeper := self._listening.get((message[_NEWS_OF_A_GAP.size :], serial)):
                sleeper.hear_of_gap(micros / MICRO, is_urgent)

    def _wake_all(self, _: object) -> None:
        for sleeper in self._all.copy():
            sleeper.alarm.set()
