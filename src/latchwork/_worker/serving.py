"""The worker's own tasks: how they are supervised, and the one that steps a service."""

import asyncio
import logging
import math
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TypeAlias

from latchwork._core.failures import log_failure
from latchwork._core.logs import Log
from latchwork._core.threads import Threads
from latchwork._core.times import clock
from latchwork._redis.session import Session
from latchwork._worker.alarm import Alarm
from latchwork._worker.declarations import Duty
from latchwork._worker.service import Service
from latchwork.errors import LatchworkError

log = Log("latchwork.worker")

_SAME_TROUBLE_WITHIN = 60

Spawn: TypeAlias = Callable[[str, Callable[[], Awaitable[None]]], None]
"""Starts a supervised task, given the words that name it in the log, and its function."""


@asynccontextmanager
async def supervised() -> AsyncIterator[Spawn]:
    """A task group whose tasks last as long as the block. A task that fails is logged, and ends the block."""
    tasks: list[asyncio.Task[None]] = []
    parent, is_ending = asyncio.current_task(), False

    async def supervise(duty: str, function: Callable[[], Awaitable[None]]) -> None:
        nonlocal is_ending
        try:
            await function()
        # Left alone, a cancellation by other code would pass unseen, and SystemExit would break off the whole loop.
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            if is_ending and isinstance(error, asyncio.CancelledError):
                raise
            is_ending = True
            log_failure(log, logging.ERROR, error, "the worker is stopping, as its task for %s has ended", duty)
            if isinstance(error, asyncio.CancelledError) and parent and parent.cancelling():
                raise  # the block is ending already
            raise LatchworkError(f"the worker has stopped, as its task for {duty} has ended") from error

    def spawn(duty: str, function: Callable[[], Awaitable[None]]) -> None:
        tasks.append(group.create_task(supervise(duty, function), name=f"latchwork: {duty}"))

    try:
        async with asyncio.TaskGroup() as group:
            try:
                yield spawn
            finally:
                # If all have been cancelled already, the loop is being shut down under the worker. Let them say so.
                is_ending |= not all(task.cancelling() for task in tasks if not task.done())
                for task in tasks:
                    task.cancel()
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__


@dataclass
class Activity:
    """What a service's task is doing."""

    is_resting: bool = False
    is_failing: bool = False


async def serve(service: Service, activity: Activity, alarm_threads: Threads, after_step: Callable[[], None]) -> None:
    """Step through any outage, until cancelled. The service may then be taken up again, also on another loop."""
    loop, wake = asyncio.get_running_loop(), asyncio.Event()
    is_nudged = is_watching = False

    def nudge() -> None:
        nonlocal is_nudged
        if is_nudged:  # runs that finish together share one wake-up
            return
        is_nudged = True
        if asyncio._get_running_loop() is loop:
            wake.set()
        else:
            with suppress(RuntimeError):  # the loop is closed, and the next one starts with a step
                loop.call_soon_threadsafe(wake.set)

    service.nudge = nudge
    alarm = Alarm(alarm_threads, nudge)
    while True:
        wake.clear()
        is_nudged = activity.is_resting = False
        try:
            if not is_watching:
                service.watch()
                is_watching = True
            pause = await service.step(service.session.aio())
        except Exception as error:
            if not activity.is_failing:
                log_held_up(service.label, error)
            activity.is_failing = True
            after_step()
            await asyncio.sleep(random.uniform(0.2, 0.5))
            continue
        if activity.is_failing:
            activity.is_failing = False
            log.info("%s is served again", service.label)
        after_step()
        if pause > 0:
            activity.is_resting = True
            if pause < math.inf:
                alarm.set(pause)
            try:
                await wake.wait()
            finally:
                alarm.cancel()


async def serve_duty(duty: Duty, session: Session) -> None:
    """Start it again after any error, until cancelled."""
    failed_at = -math.inf
    while True:
        try:
            await duty.serve(session)
        except Exception as error:
            if clock() - failed_at > _SAME_TROUBLE_WITHIN:
                log_held_up(duty.label, error)
            failed_at = clock()
        await asyncio.sleep(random.uniform(0.2, 0.5))


def log_held_up(what: str, error: Exception) -> None:
    if isinstance(error, LatchworkError):
        log.warning("%s is held up, and goes on trying: %s", what, error)
    else:
        log_failure(log, logging.ERROR, error, "%s is held up, and goes on trying", what)
