"""Gives each run a task, a thread or a child process, and returns it to its service however it ends."""

import asyncio
import contextvars
import math
import os
import sys
from collections import defaultdict, deque
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from latchwork._core.logs import Log
from latchwork._core.threads import Threads
from latchwork._core.times import clock
from latchwork._core.user_function import UserFunction
from latchwork._worker.consumer import Consumer
from latchwork._worker.processes.lookahead import Lookahead
from latchwork._worker.processes.pool import Pools
from latchwork._worker.runs import Around, Run, exit_forked_child
from latchwork._worker.service import Service

log = Log("latchwork.worker")


class Runner:
    """Made on the worker's loop."""

    def __init__(self, arounds: Sequence[Around], cap: int | None, context: contextvars.Context) -> None:
        self.threads = Threads("latchwork-run")
        self.pools = Pools()
        self.running: dict[Run, Service] = {}
        self.starts = 0
        self.durations: defaultdict[UserFunction, deque[float]] = defaultdict(lambda: deque(maxlen=100))
        """Of each function's latest successes."""
        self.just_ended: deque[tuple[Run, Service]] = deque(maxlen=20)
        """For the watchdog, which empties it: a run that froze the process has often ended when that is noticed."""
        self._arounds = arounds
        self._cap = cap or math.inf
        self._context = context
        self._loop = asyncio.get_running_loop()
        self._pid = os.getpid()
        self._tasks: dict[Run, asyncio.Task[None]] = {}
        self._lookaheads: dict[Service, Lookahead] = {}
        self._waiting: dict[Run, Service] = {}
        """Claimed beyond the cap: a tick that no other worker took, or claims whose reply an outage held back."""

    def look_ahead_for(self, consumer: Consumer) -> None:
        """Only for children, and not under a limit, which a message that waits here would use up or slip past."""
        handler = consumer.handler
        is_limited = (
            self._cap < math.inf or handler.terms.interval or handler.rules.key_interval or handler.rules.per_key
        )
        if handler.function in self.pools and not is_limited:
            self._lookaheads[consumer] = Lookahead(consumer, partial(self._start, consumer))

    def start(self, service: Service, run: Run) -> None:
        if lookahead := self._lookaheads.get(service):
            lookahead.add(run)
        elif self._waiting or len(self.running) >= self._cap:
            self._waiting[run] = service
        else:
            self._start(service, run)

    def start_waiting(self) -> None:
        while self._waiting and len(self.running) < self._cap:
            run = next(iter(self._waiting))
            self._start(self._waiting.pop(run), run)

    def recall(self) -> None:
        """Cancel the async runs, and kill those in children. A thread cannot be stopped."""
        for lookahead in self._lookaheads.values():
            lookahead.hand_back()
        for run in [*self._waiting, *self._tasks]:
            run.is_recalled = True
            self._cancel(run)

    def interrupt(self, run: Run) -> None:
        """Stop a run whose lease the server has ended. Any thread may call this."""
        with suppress(RuntimeError):  # the loop is closed, so only threads are left
            self._loop.call_soon_threadsafe(self._interrupt, run)

    def _interrupt(self, run: Run) -> None:
        if run in self._tasks:
            name, fields = self.running[run].name(run.claim.id)
            log.warning("%s is stopped: %s", name, run.claim.loss, extra=fields)
        self._cancel(run)

    def _cancel(self, run: Run) -> None:
        if service := self._waiting.pop(run, None):
            run.error = asyncio.CancelledError()
            service.finish(run)
        elif task := self._tasks.get(run):
            task.cancel()
            task.add_done_callback(partial(self._end_if_never_begun, run))

    def _start(self, service: Service, run: Run) -> None:
        self.running[run] = service
        self.starts += 1
        try:
            if run.function.is_async or run.function in self.pools:
                task = self._create_task(self._run_as_task(run))
                if not task.done():
                    self._tasks[run] = task
            else:
                self.threads.submit(partial(self._run_plain, run))
        except Exception as error:
            run.error = error
            self._end(run)

    def _create_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """An eager task starts at once, which saves a third of a short run's cost. The application's factory rules."""
        if sys.version_info >= (3, 12) and not self._loop.get_task_factory():
            return asyncio.Task(work, loop=self._loop, context=self._context.copy(), eager_start=True)
        return self._loop.create_task(work, context=self._context.copy())

    def _run_plain(self, run: Run) -> None:
        self._context.copy().run(run.call, self._arounds)
        self._end(run)

    async def _run_as_task(self, run: Run) -> None:
        pool = self.pools.get(run.function)
        await (pool.perform(run) if pool else run.acall(self._arounds))
        self._end(run)

    def _end_if_never_begun(self, run: Run, task: object) -> None:
        if run in self.running:  # a task that is cancelled before its first line runs none of its code
            run.error = asyncio.CancelledError()
            self._end(run)

    def _end(self, run: Run) -> None:
        if os.getpid() != self._pid:
            exit_forked_child(run.error)
        if run.error is None:
            self.durations[run.function].append(clock() - run.claim.started_at)
        self._tasks.pop(run, None)
        service = self.running.pop(run)
        self.just_ended.append((run, service))
        if lookahead := self._lookaheads.get(service):
            lookahead.end(run)
        else:
            service.finish(run)
