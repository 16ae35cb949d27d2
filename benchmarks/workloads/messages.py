"""Sending, draining, lateness and memory."""

import asyncio
import random
import time
from functools import partial

from ..adapters import CONCURRENCY
from . import Log, body, fork, percentile, throughput, wait_until

LATER = 3600
BATCH = 1000
WIDE = 1000
STREAM_RATE = 250
STREAM_DELAY = 0.3
PENDING = 6000


async def send(trial, *, bulk=False, delayed=False):
    async with trial.library.sender(trial.url, trial.tuned) as sender:
        return await throughput(trial, _sending(sender, bulk=bulk, delayed=delayed))


send_delayed = partial(send, delayed=True)
send_many = partial(send, bulk=True)
send_many_delayed = partial(send, bulk=True, delayed=True)


def _sending(sender, *, bulk, delayed):
    call, payload, size = (sender.send_many, [body()] * BATCH, BATCH) if bulk else (sender.send, body(), 1)

    async def repeat(deadline):
        done = 0
        while time.perf_counter() < deadline:
            await call(payload, time.time() + LATER if delayed else None)
            done += size
        return done

    return repeat


def drain(trial):
    return drain_with(trial, trial.library.serve)


def drain_wide(trial):
    """At the concurrency at which BlitzQ, the fastest peer, does best."""
    return drain_with(trial, partial(trial.library.serve, concurrency=WIDE), concurrency=WIDE)


def drain_plain(trial):
    return drain_with(trial, trial.library.serve_plain)


def drain_with(trial, serve, fill=None, concurrency=CONCURRENCY):
    warm_up = 2 * concurrency  # by then the worker has started, with its connections and threads
    sent = Log(1)

    async def prepare():
        sent.append(await (fill or _fill)(trial, at_least=4 * warm_up))

    fork(prepare).join()  # apart, as a worker could not be forked from a process in which ArdiQ has started its threads
    backlog = int(sent[0])
    handled = Log(2 * backlog)
    fork(serve, trial.url, trial.tuned, lambda body: handled.append(time.time()))
    wait_until(lambda: len(handled) > warm_up, "the worker to start")
    start, cost, before = handled[warm_up], trial.meter.start(), len(handled)
    wait_until(lambda: len(handled) >= backlog or time.time() > start + trial.seconds, "the backlog")
    done, now = len(handled), time.time()
    end = handled[done - 1] if done >= backlog else now
    return {"rate": (done - 1 - warm_up) / (end - start), **(cost(done - before) if done > before else {})}


async def _fill(trial, at_least):
    """Sized by time: a library that sends faster gets a larger backlog."""
    async with trial.library.sender(trial.direct_url, trial.tuned) as sender:
        repeat = _sending(sender, bulk=bool(sender.send_many), delayed=False)
        sent = 0
        while sent < at_least:  # first, so that the time is not spent on connecting
            sent += await repeat(time.perf_counter() + 0.01)
        return sent + await repeat(time.perf_counter() + trial.seconds * 0.6)


def lateness(trial):
    count = int(STREAM_RATE * trial.seconds)
    late = Log(2 * count)
    fork(trial.library.serve, trial.url, trial.tuned, lambda body: late.append(time.time() - float(body["due"])))
    asyncio.run(_stream(trial, count, late))
    wait_until(lambda: len(late) > count, "every message")
    millis = [seconds * 1000 for seconds in late[1 : count + 1]]
    return {"p50_late_ms": percentile(millis, 0.5), "p99_late_ms": percentile(millis, 0.99)}


async def _stream(trial, count, late):
    chance = random.Random(0)
    async with trial.library.sender(trial.url, trial.tuned) as sender:
        await sender.send(body(), None)
        await asyncio.to_thread(wait_until, lambda: len(late), "the worker to start")
        start = time.time()
        for offset in sorted(chance.uniform(0, trial.seconds) for _ in range(count)):
            await asyncio.sleep(start + offset - time.time())
            due = round(time.time() + STREAM_DELAY, 3)  # a whole millisecond, so that no library has to round it
            await sender.send(body(due), due)


async def memory(trial):
    async with trial.library.sender(trial.url, trial.tuned) as sender:

        async def grow(count):
            for _ in range(count):
                await sender.send(body(), time.time() + LATER)
            return trial.meter.memory()

        before = await grow(200)  # past the compact encodings of small collections
        return {"bytes": (await grow(PENDING) - before) / PENDING}
