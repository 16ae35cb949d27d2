"""latchwork, always with its defaults."""

import asyncio
import itertools
from contextlib import asynccontextmanager
from zoneinfo import ZoneInfo

import latchwork

from ..workloads.children import work
from . import CONCURRENCY, ZONES, Sender, instant

DIRECT = {"wait"}


def locks(url, tuned):
    return latchwork.Client(url).lock


def async_locks(url, tuned):
    return latchwork.AsyncClient(url).lock


def lock_all(url, tuned):
    return latchwork.Client(url).lock_all


def limiter(url, tuned, per_second, kind=latchwork.Client):
    return kind(url).limiter("bench", latchwork.Rate(per_second), burst=per_second).try_acquire


def async_limiter(url, tuned, per_second):
    return limiter(url, tuned, per_second, latchwork.AsyncClient)


@asynccontextmanager
async def sender(url, tuned):
    async with latchwork.AsyncClient(url) as lw:
        queue = lw.queue("bench")

        def send_many(bodies, due):
            at = instant(due)
            return queue.send_many((latchwork.Outgoing(body, at=at) for body in bodies) if at else bodies)

        yield Sender(lambda body, due: queue.send(body, at=instant(due)), send_many)


async def send_keyed(url, body, keys):
    async with latchwork.AsyncClient(url) as lw:
        await lw.queue("bench").send_many(latchwork.Outgoing(body, key=key) for key in keys)


def serve_ordered(url, tuned, handle):
    return serve(url, tuned, handle, ordered=True)


def serve_retaining(url, tuned, handle):
    return serve(url, tuned, handle, retain=3600)


async def serve(url, tuned, handle, concurrency=CONCURRENCY, **options):
    async def handler(message):
        handle(message.body)

    lw = latchwork.AsyncClient(url)
    lw.queue("bench").handler(concurrency=concurrency, **options)(handler)
    async with lw.running():
        await asyncio.Event().wait()


def serve_plain(url, tuned, handle):
    def handler(message):
        handle(message.body)

    lw = latchwork.Client(url)
    lw.queue("bench").handler(concurrency=CONCURRENCY)(handler)
    lw.run()


def serve_in_children(url, bodies, processes, limit):
    lw = latchwork.Client(url)
    queue = lw.queue("bench")
    queue.handler(process=True, concurrency=processes, timeout=limit, retries=0)(_work)
    queue.send_many(bodies)
    lw.run()


def _work(message):
    work(message.body)


class Schedules:
    SMALL, LARGE, DUE = 10_000, 1_000_000, 100_000

    def __init__(self, url):
        self._lw = latchwork.Client(url)
        self._queue = self._lw.queue("bench")

    def save(self, number, hour, minute, zone):
        self._queue.schedule({"customer": number}, id=f"customer-{number}", cron=f"{minute} {hour} * * MON", tz=zone)

    def save_many(self, customers):
        self._queue.schedule_many(
            _recurring(n, f"{minute} {hour} * * MON", zone) for n, hour, minute, zone in customers
        )

    def save_due(self, numbers, due):
        """Daily, at the time that it then is in each customer's zone."""
        times = itertools.cycle((f"{due.astimezone(ZoneInfo(zone)):%S %M %H} * * *", zone) for zone in ZONES)
        self._queue.schedule_many(_recurring(number, *next(times)) for number in numbers)

    def remove(self, number):
        self._queue.unschedule(f"customer-{number}")

    def page(self, size):
        return list(itertools.islice(self._queue.schedules(), size))

    async def serve(self, handle):
        async def handler(message):
            handle(message.body["customer"])

        self._queue.handler(concurrency=CONCURRENCY)(handler)
        async with self._lw.aio.running():
            await asyncio.Event().wait()


def _recurring(number, cron, zone):
    return latchwork.Recurring({"customer": number}, id=f"customer-{number}", cron=cron, tz=zone)
