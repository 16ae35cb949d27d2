"""A timer that is on time. An event loop's own are up to a millisecond late, as epoll counts in whole ones."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from latchwork._core.threads import Threads
from latchwork._core.times import clock

_LAST_STRETCH = 0.002
_TIMER_SLACK = 0.00005  # by which Linux prolongs a sleep


class Alarm:
    """The loop times all but the last stretch, which a thread sleeps through. So most alarms never need one."""

    def __init__(self, threads: Threads, ring: Callable[[], None]) -> None:
        """`ring` is called on the loop or on one of the threads, and may come a moment early, or twice."""
        self._loop = asyncio.get_running_loop()
        self._threads = threads
        self._ring = ring
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at: float | None = None

    def set(self, seconds: float) -> None:
        self._rings_at = clock() + seconds
        if seconds > _LAST_STRETCH:
            self._timer = self._loop.call_later(seconds - _LAST_STRETCH, self._hand_over, self._rings_at)
        else:
            self._hand_over(self._rings_at)

    def cancel(self) -> None:
        self._rings_at = None
        if self._timer:
            self._timer.cancel()

    def _hand_over(self, rings_at: float) -> None:
        # In case no thread can be started.
        self._timer = self._loop.call_later(_LAST_STRETCH, self._ring)
        self._threads.submit(partial(self._sleep_and_ring, rings_at))

    def _sleep_and_ring(self, rings_at: float) -> None:
        time.sleep(min(max(0, rings_at - _TIMER_SLACK - clock()), _LAST_STRETCH))
        if self._rings_at == rings_at:
            self._ring()
