"""How fast a client works."""

import asyncio

from chaos.history import now

_MEMORY = 120
_HASTE = 3


class Pace:
    """A rate that activities share, so they make up for one that is stuck, and for time that a fault took.

    They make up for it gradually. A rush after every fault would starve the machine just as the clients recover.
    """

    def __init__(self, rate):
        self._rate = rate
        self._due = self._soonest = now()

    def forget_arrears(self):
        self._due = self._soonest = now()

    async def after(self, operations):
        interval = operations / self._rate
        self._due = max(self._due + interval, now() - _MEMORY)
        self._soonest = max(self._soonest, now()) + interval / _HASTE
        await asyncio.sleep(max(self._due, self._soonest) - now())
