"""What a fleet of 300 workers costs the server. Each is a session of its own, and they share a few processes."""

import asyncio
import math
import time
from contextlib import AsyncExitStack

import latchwork

from . import FORK, Log, fork, percentile, wait_until

PROCESSES, WORKERS, JOBS, MESSAGES = 4, 300, 100, 60
PERIOD, PACE = 5, 0.05


def ticks(trial):
    late = Log(100 * JOBS)

    def declare(lw):
        async def job(tick):
            late.append(time.time() - tick.due.timestamp())

        for n in range(JOBS):
            lw.every(PERIOD, name=f"job-{n}", missed="skip")(job)

    _start(trial, declare)
    due = (math.ceil(time.time() / PERIOD + 0.3)) * PERIOD
    time.sleep(due - 1 - time.time())
    before, cost = len(late), trial.meter.start()
    time.sleep(PERIOD)  # a whole period, with the fleet's heartbeats and polls
    spent, runs = cost(1), late[before : len(late)]
    return {
        "tick_server_ms": spent["server_us"] / 1000,
        "missed": JOBS - len(runs),
        "p99_late_ms": percentile(runs or [math.inf], 0.99) * 1000,
    }


def messages(trial):
    late = Log(2 * MESSAGES)

    async def handle(message):
        late.append(time.time() - message.due.timestamp())

    _start(trial, lambda lw: lw.queue("bench").handler(handle))
    queue = latchwork.Client(trial.url).queue("bench")
    queue.send("the first also lists the queue")
    time.sleep(1)
    before, started = _scripts(trial), time.monotonic()
    for n in range(1, MESSAGES + 1):
        queue.send(n, delay=PACE * (n % 2))
        wait_until(lambda n=n: len(late) > n, "a message")
        time.sleep(PACE)
    scripts, heartbeats = _scripts(trial) - before, (time.monotonic() - started) * _size(trial) * 0.3
    millis = [seconds * 1000 for seconds in late[1 : MESSAGES + 1]]
    return {
        "scripts": (scripts - heartbeats) / MESSAGES,
        "p50_late_ms": percentile(millis, 0.5),
        "p99_late_ms": percentile(millis, 0.99),
    }


def _size(trial):
    return 2 * PROCESSES if trial.quick else WORKERS


def _scripts(trial):
    stats = trial.meter.redis.info("commandstats")
    return sum(stats.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("eval", "evalsha"))


def _start(trial, declare):
    ready = FORK.Barrier(PROCESSES + 1, timeout=200)

    async def serve():
        async with AsyncExitStack() as stack:
            for _ in range(_size(trial) // PROCESSES):
                lw = latchwork.AsyncClient(trial.url)
                declare(lw)
                await stack.enter_async_context(lw.running())
            await asyncio.to_thread(ready.wait)
            await asyncio.Event().wait()

    for _ in range(PROCESSES):
        fork(serve)
    ready.wait()
