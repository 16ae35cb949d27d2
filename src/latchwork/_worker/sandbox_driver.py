"""Steps a client's services by hand, one run at a time, moving the server's time from each due moment to the next."""

import math
from collections import deque
from collections.abc import Awaitable, Callable

from latchwork._core.runtime import Runtime
from latchwork._core.times import MICRO
from latchwork._cron import store as cron
from latchwork._messages.handler import retry_or_reject_in
from latchwork._redis.session import Hub
from latchwork._registry.presence import Presence
from latchwork._worker.consumer import Consumer
from latchwork._worker.declarations import Declarations
from latchwork._worker.runs import Run
from latchwork._worker.scheduler import Scheduler
from latchwork._worker.service import Service

Perform = Callable[[Run], Awaitable[None]]


class SandboxDriver:
    def __init__(self, hub: Hub, program: Declarations) -> None:
        self._hub = hub
        self._declarations = program
        self._started: deque[tuple[Service, Run]] = deque()

    @property
    def skew(self) -> int:
        return int(self._hub.session().skew)

    async def now(self, runtime: Runtime) -> int:
        return await cron.now(self._hub.session(), runtime, cron.keys(self._hub.prefix))

    async def advance(self, runtime: Runtime, perform: Perform, micros: int, with_jobs: bool) -> int:
        """Returns the number of runs."""
        session, program = self._hub.session(), self._declarations.select(None, with_jobs)
        presence = Presence(session, self._hub.prefix, list(program.handlers), list(program.jobs))
        consumers = [Consumer(session, one, presence.worker.id, self._start) for one in program.handlers.values()]
        scheduler = Scheduler(session, self._hub.prefix, presence, program.jobs.values(), self._start)
        try:
            await presence.join(runtime)
            await scheduler.declare(runtime)
            for consumer in consumers:
                await consumer.declare(runtime)
            return await self._play(runtime, perform, consumers, scheduler, micros)
        finally:
            for service in (*consumers, scheduler):
                service.is_stopping = True
            while self._started:  # begun together with one that failed
                service, run = self._started.popleft()
                run.error, run.is_recalled = InterruptedError(), True
                service.finish(run)
            for service in (*consumers, scheduler):
                await service.settle(runtime)
                service.close()
            await presence.leave(runtime)

    async def _play(
        self, runtime: Runtime, perform: Perform, consumers: list[Consumer], scheduler: Scheduler, micros: int
    ) -> int:
        last_skew = self.skew + micros
        last_tick = await self.now(runtime) + micros
        held_until: dict[Consumer, float] = {}
        runs = 0
        while True:
            while self._started:
                service, run = self._started.popleft()
                await perform(run)
                runs += 1
                held_until.clear()  # the run may have resumed a queue
                failure = None if run.error is None or retry_or_reject_in(run.error) else run.error
                try:
                    if failure is None:  # a real relay can be quicker than the report of the run's end
                        await self._catch_up(runtime)
                finally:
                    service.finish(run)
                if failure is not None:
                    raise failure
                await service.settle(runtime)
            await self._catch_up(runtime)
            await scheduler.poll(runtime)
            await scheduler.settle(runtime)
            if self._started:
                continue

            # Real time passes too. Counting it keeps a message that a handler sends from just missing the end.
            now = await self.now(runtime)
            end = now + last_skew - self.skew
            dues = [(max(await one.next_due(runtime), held_until.get(one, 0)), one) for one in consumers]
            due, consumer = min(dues, key=lambda pair: pair[0], default=(math.inf, None))
            tick = scheduler.next_timer()
            if tick is not None and tick <= min(due, last_tick):
                self._move_to(min(self.skew + tick - now, last_skew))
                await scheduler.poll(runtime)
                scheduler.take_due()
            elif consumer and due <= end:
                self._move_to(self.skew + int(due) - now)
                await consumer.next_due(runtime)  # brings in what has just fallen due in a source
                wait = await consumer.take_one(runtime)
                # A pause, a rate or a running predecessor can hold a due message back.
                is_held = wait and await consumer.next_due(runtime) <= due
                held_until[consumer] = max(now, due) + wait * MICRO if is_held else 0
            else:
                self._move_to(last_skew)
                return runs

    async def _catch_up(self, runtime: Runtime) -> None:
        for duty in self._declarations.extensions.duties:
            await duty.catch_up(self._hub.session(), runtime)

    def _move_to(self, skew: int) -> None:
        self._hub.session().skew = b"%d" % max(self.skew, skew)

    def _start(self, service: Service, run: Run) -> None:
        self._started.append((service, run))
