"""The soak's process: a worker that also makes its own load. No id, key or lock name recurs, so what is kept shows."""

import asyncio
import itertools
import logging
import threading
import time
import traceback
from collections import Counter

import sqlalchemy

import latchwork
from latchwork.sqlalchemy import Outbox
from tests.support.processes import listen, report

WORK = [
    "Plain runs",
    "Async runs",
    "Retried runs",
    "Ordered runs",
    "Results awaited",
    "Runs in a child",
    "Ticks of schedules",
    "Ticks of cron",
    "Outbox rows",
    "Cancels",
    "Locks",
    "Limiter's slots",
]
_BEAT = 0.2


def main(url, folder):
    """Answers each `tell` with the work done since the last."""
    logging.basicConfig(handlers=[_ErrorReporter(logging.ERROR)])
    with latchwork.Client(url, namespace="soak") as lw:
        load = _Load(lw, sqlalchemy.create_engine(f"sqlite:///{folder}/outbox.db"))
        with lw.running():
            for step in (load.send, load.await_results, load.schedule, load.commit, load.lock, load.lock):
                threading.Thread(target=_repeat, args=[step], daemon=True).start()
            report("ready")
            while True:
                listen()
                report("done", load.take_counts())


class _ErrorReporter(logging.Handler):
    def emit(self, record):
        report("error", self.format(record))


def _repeat(step):
    for serial in itertools.count():
        time.sleep(_BEAT - time.monotonic() % _BEAT)  # in step, so that the two threads that lock do meet
        try:
            step(serial)
        except Exception:
            report("error", traceback.format_exc())


def _square(message):
    return message.body**2


class _Load:
    def __init__(self, lw, engine):
        self._lw, self._engine, self._outbox = lw, engine, Outbox(lw, engine)
        self._outbox.create_table()
        self._counts, self._counting = Counter(), threading.Lock()
        lw.queue("plain").handler(concurrency=3, backoff=latchwork.Backoff(first=0.05))(self._handle)
        lw.queue("async").handler()(self._handle_async)
        lw.queue("ordered").handler(concurrency=2, ordered=True)(self._counter("Ordered runs"))
        lw.queue("retained").handler(concurrency=2, retain=5)(_square)
        lw.queue("children").handler(process=True, concurrency=1, retain=5)(_square)
        lw.queue("scheduled").handler(concurrency=2)(self._counter("Ticks of schedules"))
        lw.queue("relayed").handler(concurrency=2)(self._counter("Outbox rows"))
        lw.cron("* * * * * *", name="each second")(self._counter("Ticks of cron"))
        lw.every(0.5, name="often")(self._counter("Ticks of cron"))

    def take_counts(self):
        with self._counting:
            return {kind: self._counts.pop(kind, 0) for kind in WORK}

    def _count(self, kind, number=1):
        with self._counting:
            self._counts[kind] += number

    def _counter(self, kind):
        return lambda item: self._count(kind)

    def _handle(self, message):
        if message.body == "fail once" and message.attempt == 1:
            raise ValueError("meant to fail")
        self._count("Plain runs" if message.attempt == 1 else "Retried runs")

    async def _handle_async(self, message):
        message.report("half way")
        await asyncio.sleep(0.01)
        self._count("Async runs")

    def send(self, serial):
        plain = self._lw.queue("plain")
        plain.send_many(["fail once", *["succeed"] * 10])
        self._lw.queue("async").send_many(latchwork.Outgoing(n, delay=0.1) for n in range(10))
        self._lw.queue("ordered").send_many(latchwork.Outgoing(n, key=f"{serial} {n % 2}") for n in range(4))
        plain.send("succeed", id=serial, delay=60)
        plain.cancel(serial)
        self._count("Cancels")

    def await_results(self, serial):
        for name, kind in (("retained", "Results awaited"), ("children", "Runs in a child")):
            queue = self._lw.queue(name)
            queue.send(serial, id=serial)
            assert queue.wait(serial, timeout=60).result == serial**2
            self._count(kind)

    def schedule(self, serial):
        queue = self._lw.queue("scheduled")
        queue.schedule(serial, id=serial, every=1)
        queue.unschedule(serial - 12)

    def commit(self, serial):
        with self._engine.begin() as connection:
            self._outbox.send(connection, self._lw.queue("relayed"), serial, id=serial)

    def lock(self, serial):
        name = f"order {time.monotonic() // _BEAT}"
        with self._lw.lock(name), self._lw.semaphore(f"pool of {name}", 2):
            time.sleep(0.005)
        with self._lw.lock_all([f"left {name}", f"right {name}"]), self._lw.lock(f"book of {name}", shared=True):
            self._count("Locks", 4)
        with self._lw.limiter(name, latchwork.Rate(100)):
            self._count("Limiter's slots")
