"""A second stream of requests for a queue with a backlog, so that the worker and the server do not take turns.

While the server settles and claims one stream's batch, the worker runs the other's. The consumer lends the slots.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Any

import msgspec

from latchwork._core.runtime import Runtime
from latchwork._core.script import Script
from latchwork._messages import store
from latchwork._messages.exchange import Exchanged
from latchwork._messages.handler import Handler
from latchwork._redis.session import Session
from latchwork._worker.queue_service import QueueService
from latchwork._worker.service import Start

LEAST_BATCH = 20
"""For fewer messages, a second request would cost the server more than the worker gains."""


class Drainer(QueueService):
    def __init__(
        self, session: Session, handler: Handler, worker: str, start: Start, on_slots_back: Callable[[], None]
    ) -> None:
        super().__init__(session, handler, worker, start)
        self.slots = 0
        """How many it has on loan, in use or not."""
        self._on_slots_back = on_slots_back
        self._terms = msgspec.structs.replace(handler.terms, hears_notices=False)
        self._has_backlog = False
        self._turn = asyncio.Lock()

    def borrow_from(self, free: int, since: int) -> int:
        """Take half of the consumer's free slots, if that is worth it. Returns how many it took."""
        if self.slots >= LEAST_BATCH or free < 2 * LEAST_BATCH:
            return 0
        taken = min(free // 2, store.BATCH)
        self.slots, self._since, self._has_backlog = self.slots + taken, since, True
        self.nudge()
        return taken

    async def take_turn(self) -> None:
        """For both streams, before they start what a reply has brought.

        Of two replies that come together, the second waits until the request that follows the first has gone out.
        Otherwise the streams would stay in step. The lock keeps the messages starting in their order.
        """
        if not self.is_stopping:  # after which the worker may move to another loop
            async with self._turn:
                await asyncio.sleep(0)

    def hear(self, notice: bytes) -> None:
        """The consumer looks out for both."""

    def is_woken_by_notice(self) -> bool:
        return False

    async def step(self, runtime: Runtime) -> float:
        self._collect()
        if self.is_stopping:
            await self.settle(runtime)
            return math.inf
        free = self.slots - len(self.running)
        if not (self._has_backlog and free >= LEAST_BATCH):
            if self._ended or self._request:  # first, so that the consumer finds what their ends let start
                await self._exchange(runtime, 0)
                return 0
            if free:
                self.slots -= free
                self._on_slots_back()
            return math.inf
        await self._exchange(runtime, free)
        return 0

    async def _exchange(self, runtime: Runtime, free: int) -> None:
        if not self._request:
            self._ask_for(free, self._terms, suspect_room=0)
        asked, _, claims = await self._send(runtime, store.EXCHANGE, Exchanged)
        self._has_backlog = len(claims) == asked.limit > 0

    async def _call(self, runtime: Runtime, script: Script, args: list[bytes]) -> Any:
        reply = await super()._call(runtime, script, args)
        await self.take_turn()
        return reply
