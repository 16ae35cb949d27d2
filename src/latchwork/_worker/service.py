"""The loop that a queue's consumer and the cron scheduler share."""

import asyncio
import logging
import math
import random
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from latchwork._core.runtime import Runtime
from latchwork._redis.session import Session
from latchwork._worker.runs import Run
from latchwork.errors import LatchworkError

log = logging.getLogger("latchwork.worker")


class Service(ABC):
    def __init__(self, session: Session, label: str, channel: bytes, start: Callable[["Service", Run], None]) -> None:
        self.session = session
        self.is_stopping = False
        self.running: set[Run] = set()
        self.finished: deque[Run] = deque()
        self._label = label
        self._channel = channel
        self._start = start
        self._has_news = True
        self._watcher = session.new_id()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._wake = asyncio.Event()
        self._is_nudged = False

    @abstractmethod
    async def step(self, runtime: Runtime) -> float:
        """Report what has finished and start what is due. Returns seconds until there may be more to do."""

    @abstractmethod
    async def settle(self, runtime: Runtime) -> None:
        """Report what has finished, and look for nothing new."""

    @abstractmethod
    def has_unreported(self) -> bool: ...

    def needs_grace(self) -> bool:
        """Whether there is work to finish or to report. Without any, an outage does not hold up a shutdown."""
        return bool(self.running) or self.has_unreported()

    def prepare_to_vanish(self) -> None:  # noqa: B027
        """The grace is over, and the process may end while runs go on."""

    def may_vanish(self) -> bool:
        """Whether the server has been told all that it can be before the last threads finish."""
        return not self.has_unreported() and not any(run.task.is_async for run in self.running)

    def close(self) -> None:
        self.session.wakeups.unwatch(self._channel, self._watcher)

    def launch(self, run: Run) -> None:
        self.running.add(run)
        self._start(self, run)

    def finish(self, run: Run) -> None:
        """For the service's own loop."""
        self.finished.append(run)
        self._wake.set()

    def finish_elsewhere(self, run: Run) -> None:
        self.finished.append(run)
        self.nudge()

    def hear(self) -> None:
        self._has_news = True
        self.nudge()

    def nudge(self) -> None:
        # Threads that finish together share one wake-up of the loop.
        if not self._is_nudged and self._loop:
            self._is_nudged = True
            with suppress(RuntimeError):  # the loop is closed, and the next one starts with a step
                self._loop.call_soon_threadsafe(self._answer_nudge)

    def _answer_nudge(self) -> None:
        if self._loop is asyncio.get_running_loop():
            self._is_nudged = False
            self._wake.set()

    async def serve(self) -> None:
        """Step until stopped and drained, through any outage. May be cancelled, and taken up on another loop."""
        loop = asyncio.get_running_loop()
        self._loop, self._wake, self._is_nudged = loop, asyncio.Event(), False
        self.session.wakeups.watch(self._channel, self._watcher, self.hear)
        runtime = self.session.aio()
        is_failing = False
        while not self.session.closed:
            self._wake.clear()
            try:
                pause = await self.step(runtime)
            except Exception as error:
                if not is_failing and not self.session.closed:
                    is_ours = not isinstance(error, LatchworkError)
                    log.warning("%s is held up, and goes on trying: %s", self._label, error, exc_info=is_ours)
                is_failing = True
                await asyncio.sleep(random.uniform(0.2, 0.5))
                continue
            if is_failing:
                is_failing = False
                log.info("%s is served again", self._label)
            if self.is_stopping and not self.running and not self.has_unreported():
                return
            if pause > 0:
                timer = loop.call_later(pause, self._wake.set) if pause < math.inf else None
                await self._wake.wait()
                if timer:
                    timer.cancel()
