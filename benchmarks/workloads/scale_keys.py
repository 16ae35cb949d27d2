"""An ordered latchwork queue with one very long line, and with very many lines."""

import asyncio
import time

import latchwork

from ..adapters import CONCURRENCY
from . import Log, body, fork, percentile, wait_until
from .messages import STREAM_DELAY, STREAM_RATE

SAMPLE = 10_000


def long_line(trial):
    """The lateness of other keys, first on an idle queue, and then beside a key whose first run never ends."""
    count = int(STREAM_RATE * trial.seconds)
    late = Log(2 * count + 1)
    fork(_serve, trial.url, late)
    queue = latchwork.Client(trial.url).queue("bench")
    queue.send(body(), key="first")
    wait_until(lambda: len(late), "the worker to start")

    def p99():
        before = len(late)
        for n in range(count):
            queue.send(body(time.time() + STREAM_DELAY), delay=STREAM_DELAY, key=n)
            time.sleep(1 / STREAM_RATE)
        wait_until(lambda: len(late) == before + count, "every message")
        return percentile(late[before : before + count], 0.99) * 1000

    idle = p99()
    queue.send_many(latchwork.Outgoing(body(), key="long") for _ in range(trial.size(1_000_000)))
    beside = p99()
    return {"p99_late_ms": beside, "lateness_growth": beside / idle}


async def _serve(url, late):
    lw = latchwork.AsyncClient(url)

    @lw.queue("bench").handler(concurrency=CONCURRENCY, ordered=True)
    async def handle(message):
        if message.key == "long":
            await asyncio.Event().wait()
        late.append(time.time() - float(message.body["due"]))

    async with lw.running():
        await asyncio.Event().wait()


def many_lines(trial):
    lw, meter = latchwork.Client(trial.url), trial.meter
    queue = lw.queue("bench")

    @queue.handler(concurrency=CONCURRENCY, ordered=True)
    async def handle(message):
        """Only the engine is measured."""

    def cost_of_claims():
        done, spent = queue.stats().done, meter.start()
        with lw.running():
            wait_until(lambda: queue.stats().done >= done + trial.size(SAMPLE), "a sample")
        return spent(queue.stats().done - done)["server_us"]

    meter.watch_scripts()
    costs, sent = [], 0
    for size in (trial.size(100_000), trial.size(1_000_000)):
        keys = range(sent, sent + size - queue.stats().pending)
        sent += queue.send_many(latchwork.Outgoing(body(), key=key) for key in keys)
        costs.append(cost_of_claims())
    with lw.running():
        wait_until(lambda: queue.stats().done == sent, "the backlog", timeout=200)
    entries = meter.redis.hlen("latchwork:{queue:bench}:records") + meter.redis.zcard("latchwork:{queue:bench}:index")
    return {
        "server_us": costs[1],
        "claim_growth": costs[1] / costs[0],
        "slowest_script_ms": meter.slowest_script_ms(),
        "entries_left": entries - 2,  # each key has a placeholder
    }
