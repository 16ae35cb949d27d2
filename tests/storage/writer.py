"""Stores something with every feature, and writes the dump: `python -m tests.storage.writer NUMBER`.

A released dump is never written again.
"""

import json
import logging
import socket
import sqlite3
import sys
import threading
import time
import traceback
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from unittest import mock

import sqlalchemy

import latchwork
from latchwork import Rate, Reject, Retry
from latchwork.sqlalchemy import Outbox
from tests.storage import dump, project
from tests.storage.bodies import BODIES, Body
from tests.storage.dump import FOR_GOOD, LATER
from tests.support.processes import Child
from tests.support.reaper import scratch_folder
from tests.support.servers import Server
from tests.support.waiting import eventually

NEVER_AGAIN = Rate(1, per=FOR_GOOD / 2)
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
MOMENT = 0.05


@contextmanager
def anonymous():
    """Keeps this machine's name and paths out of the data."""
    with (
        mock.patch.object(socket, "gethostname", return_value="web-2"),
        mock.patch.object(traceback.StackSummary, "format", return_value=[]),
    ):
        yield


def serve(lw, queue, handler, until, **options):
    queue.handler(**options)(handler)
    with lw.running(queues=[queue.name], cron=False):
        eventually(until)


def receive_one(queue, **options):
    (delivery,) = eventually(lambda: queue.receive(**options))
    return delivery


def forget_a_send(lw, server):
    """Leaves the record of a loss, and that of a pause beside a lock."""
    lw.lock("paused").acquire().release()
    server.snapshot()
    lw.queue("orders").send("lost")
    server.restart(from_snapshot=True)
    lw.lock("paused").acquire().release()
    eventually(lambda: lw.servers()[0].forgot)


def hold_locks(lw):
    lw.lock("mutex", ttl=FOR_GOOD).acquire()
    lw.lock_all(["account:1", "account:2"], ttl=FOR_GOOD).acquire()
    for _ in range(2):
        lw.semaphore("permits", 3, ttl=FOR_GOOD).acquire()
    lw.lock("readers", shared=True, ttl=FOR_GOOD).acquire()
    lw.plain_lock("plain:owner", value="mine", ttl=FOR_GOOD).acquire()
    lw.plain_lock("plain:timestamp", format="timestamp", ttl=FOR_GOOD).acquire()
    lw.limiter("api:calls", Rate(2, per=FOR_GOOD), burst=2).acquire()


def wait_for_a_lock(lw):
    def wait():
        with suppress(latchwork.LatchworkError), lw.lock("outer", ttl=FOR_GOOD), lw.lock("mutex"):
            pass

    threading.Thread(target=wait, daemon=True).start()
    eventually(lambda: any(holder.waits_for for holder in lw.lock("outer").status().holders))


def send_with_each_option(lw):
    lw.queue("orders").send({"n": 6}, id="keyed", key="k", at=LATER + timedelta(days=2))  # a queue of format 1
    lw.queue("bodies", Body).send_many(BODIES)

    queue = lw.queue("options")
    queue.send(0, id="succeeded", unique_for=FOR_GOOD)
    receive_one(queue).ack()
    queue.send(0, id="replaced", key="r")
    receive_one(queue, lease=FOR_GOOD)
    queue.send(1, id="replaced", key="r", if_exists="replace", max_delay=FOR_GOOD, at=LATER)
    queue.send(0, id="cancelled", key="c")
    receive_one(queue, lease=FOR_GOOD)
    queue.cancel("cancelled")
    queue.send("low", id="low", priority=-100)
    queue.send("usual", id="usual", unique_for=FOR_GOOD)
    queue.send("中文", id="high", key="客户", priority=100, tag="shop", expires=LATER)
    queue.send("stale", id="stale", expires=MOMENT)
    queue.pause()


def crash_twice(lw):
    for name, key in ("suspects", None), ("keyed-suspects", "k"):
        queue = lw.queue(name)
        queue.send(1, id="suspect", key=key)
        for _ in range(2):
            receive_one(queue, lease=1)
        queue.pause()
        eventually(lambda queue=queue: queue.receive() or queue.get("suspect").state == "pending")
        queue.resume()


def limit_keys(lw):
    def deliver(message):
        if message.id == "halted-1":
            raise OSError("refused")
        raise Retry(FOR_GOOD)

    ordered = lw.queue("ordered")
    ordered.send_many(latchwork.Outgoing(n, id=f"{key}-{n}", key=key) for key in ("halted", "retrying") for n in (1, 2))

    def has_tried_both():
        retrying = ordered.get("retrying-1")
        return ordered.stats().dead and retrying.state == "pending" and retrying.started

    serve(lw, ordered, deliver, has_tried_both, ordered=True, retries=0)
    ordered.send_many(latchwork.Outgoing(n, id=f"running-{n}", key="running") for n in (1, 2))
    receive_one(ordered, lease=FOR_GOOD)

    for name, options in ("per-key", {"per_key": 2}), ("key-rate", {"key_rate": NEVER_AGAIN}), ("rate", {}):
        queue = lw.queue(name)
        queue.send_many(latchwork.Outgoing(0, key=key) for key in ("ab" if options else [None]))
        options = options or {"rate": NEVER_AGAIN}
        serve(lw, queue, lambda message: None, lambda queue=queue: not queue.stats().pending, **options)
    lw.queue("per-key").send_many(latchwork.Outgoing(n, key="a") for n in range(3))
    receive_one(lw.queue("per-key"), lease=FOR_GOOD)
    lw.queue("key-rate").send(1, key="a")
    lw.queue("rate").send(1)


def retain_outcomes(lw, hang):
    """Declares a handler that leaves one run going."""
    queue = lw.queue("outcomes")

    @queue.handler(retain=FOR_GOOD, lease=FOR_GOOD, backoff=latchwork.Backoff(FOR_GOOD, cap=FOR_GOOD))
    def export(message):
        message.report({"rows": len(message.id)})
        if message.body == "fail":
            raise KeyError("no such report")
        if message.body == "reject":
            raise Reject("not allowed")
        if message.body == "hang":
            hang()
        return {"url": f"/{message.id}.csv"}

    with lw.running(queues=["outcomes"], cron=False):
        queue.send("succeed", id="done", tag="shop", key="k", priority=5)
        queue.send("fail", id="retrying")
        queue.send("reject", id="dead", key="k")
        queue.send("succeed", id="cancelled", at=LATER)
        queue.cancel("cancelled")
        queue.send("succeed", id="expired", expires=LONG_AGO)
        eventually(lambda: (stats := queue.stats()).done and stats.expired and stats.failed == 2)
        queue.requeue("dead")
        eventually(lambda: queue.stats().failed == 3)
    queue.send("hang", id="running")


def save_schedules(lw, server):
    def report(message):
        if message.schedule_id == "failed":
            raise Reject("no such customer")

    queue = lw.queue("schedules")
    for id in "done", "failed":
        queue.schedule(id, id=id, cron="@yearly", start=LATER)
        queue.get_schedule(id).trigger(LONG_AGO)
    queue.schedule("ended", id="ended", every=60, start=(now := datetime.now(UTC)), end=now)
    # As for a worker whose host lacks the zone.
    queue.schedule("broken", id="broken", cron="* * * * * *", tz="Asia/Tokyo")
    key = "latchwork:{queue:schedules}:records"
    server.redis.hset(key, "Sbroken", server.redis.hget(key, "Sbroken").replace(b"Asia/Tokyo", b"Mars/Olymp"))
    serve(lw, queue, report, lambda: all(one.last_run or one.trouble for one in queue.schedules()))

    queue.schedule(
        {"customer": 7}, id="every-option", cron="0 9 * * MON", tz="America/Denver", start=LATER,
        end=LATER + timedelta(days=365), jitter=300, overlap="allow", missed="all", key="k", priority=7, tag="trial",
        expires=90,
    )  # fmt: skip
    queue.schedule("paused", id="paused", every=0.1, missed="skip")
    queue.get_schedule("paused").pause()
    queue.get_schedule("paused").trigger(LATER)
    queue.schedule("beat", id="beat", every=FOR_GOOD)

    ticking = lw.queue("ticking")
    ticking.schedule("running", id="running", every=FOR_GOOD, start=datetime.now(UTC))
    receive_one(ticking, lease=FOR_GOOD)
    ticking.schedule("held", id="held", every=MOMENT, jitter=MOMENT)
    for _ in range(2):  # the first issues a tick, and the second finds it still waiting
        time.sleep(3 * MOMENT)
        ticking.send(None, priority=100)
        receive_one(ticking).ack()
    for jitter in 900, 0:
        ticking.schedule("moved", id="moved", every=FOR_GOOD, start=LATER, jitter=jitter)


def run_jobs(lw, hang):
    """Declares jobs, of which one leaves a run going."""

    @lw.cron("0 0 9 ? * MON", name="report", tz="Asia/Shanghai")  # it is in the dump of format 1
    def report():
        pass

    @lw.every(FOR_GOOD, name="clean-up")
    def clean_up(tick):
        if tick.due.day == 2:
            raise OSError("disk full")
        if tick.due.day == 3:
            hang()

    with lw.running(queues=[]):
        for day in 1, 2:
            lw.job("clean-up").trigger(LONG_AGO.replace(day=day))
        eventually(lambda: len(lw.job("clean-up").history) == 2)
    lw.job("clean-up").trigger(LONG_AGO.replace(day=3))
    lw.job("clean-up").trigger(LATER)


def write_outbox_rows(lw, name, file, outbox):
    """Leaves a row set aside, one that was applied by a relay that died before it deleted it, and some that wait."""
    queue = lw.queue(name)
    queue.send("first", id="duplicate", at=LATER)
    queue.send("unwanted", id="unwanted", at=LATER)
    queue.schedule("unwanted", id="unwanted", cron="@yearly", start=LATER)
    outbox("send", queue, "second", id="duplicate")
    outbox("send", queue, "applied", id="applied")
    with closing(sqlite3.connect(file, isolation_level=None, timeout=30)) as database:
        applied = database.execute("SELECT * FROM latchwork_outbox ORDER BY id DESC").fetchone()
        with lw.running(queues=[], cron=False):
            eventually(
                lambda: (f"{name}.db", 0, 1) in [(one.database, one.waiting, one.set_aside) for one in lw.outboxes()]
            )
        receive_one(queue).ack()
        database.execute(f"INSERT INTO latchwork_outbox VALUES ({','.join('?' * len(applied))})", applied)
    outbox("send", queue, "now", id="now", unique_for=FOR_GOOD)
    outbox("send", queue, "no id", tag="no id")
    outbox("send", queue, {"n": 1}, id="later", at=LATER, key="k", priority=3, tag="shop", expires=60)
    outbox("send", queue, "third", id="duplicate", if_exists="replace", delay=FOR_GOOD)
    outbox("cancel", queue, "unwanted")
    outbox("unschedule", queue, "unwanted")
    outbox("schedule", queue, "weekly", id="weekly", cron="0 9 * * MON", tz="Europe/Berlin", start=LATER, tag="shop")


def use_sqlalchemy(url, file):
    engine = sqlalchemy.create_engine(f"sqlite:///{file}?timeout=30")
    with latchwork.Client(url) as lw:
        outbox = Outbox(lw, engine)
        outbox.create_table()

        def commit(action, *args, **options):
            with engine.begin() as connection:
                getattr(outbox, action)(connection, *args, **options)

        write_outbox_rows(lw, "sqlalchemy", file, commit)
    engine.dispose()


def use_django(url, file):
    """For a child process. Returns the ids of its tasks."""
    logging.disable()
    with anonymous():
        lw, tasks = project.set_up(url, file)
        from latchwork.django import outbox

        results = {"successful": tasks.divide.enqueue(6, by=3), "failed": tasks.divide.enqueue(1, by=0)}
        with lw.running(queues=["tasks.default"]):
            eventually(lambda: all(tasks.divide.get_result(one.id).is_finished for one in results.values()))
        write_outbox_rows(lw, "django", file, lambda action, *args, **more: getattr(outbox, action)(*args, **more))
        results["ready"] = tasks.divide.using(priority=9).enqueue(8, by=2)
        results["deferred"] = tasks.divide.using(run_after=LATER).enqueue(1, by=1)
        results["in the outbox"] = tasks.divide.using(backend="committed", priority=-9).enqueue(10, by=2)
        lw.close()
    return {name: result.id for name, result in results.items()}


def write():
    """Returns the dump. It is taken while a worker is in the middle of its runs, and a thread waits for a lock."""
    files = {name: str(scratch_folder() / f"{name}.db") for name in ("sqlalchemy", "django")}
    is_over = threading.Event()
    with ExitStack() as stack:
        stack.enter_context(anonymous())
        server = stack.enter_context(Server())
        dump.restore(1, server.redis)
        with latchwork.Client(server.url) as witness:
            forget_a_send(witness, server)
        lw = stack.enter_context(latchwork.Client(server.url))
        use_sqlalchemy(server.url, files["sqlalchemy"])
        with Child(use_django, server.url, files["django"]) as child:
            task_ids = child.result(120)
        for step in hold_locks, send_with_each_option, crash_twice, limit_keys, partial(save_schedules, server=server):
            step(lw)
        retain_outcomes(lw, is_over.wait)
        run_jobs(lw, is_over.wait)

        stack.enter_context(lw.running(queues=["outcomes"]))
        stack.callback(is_over.set)
        eventually(lambda: lw.queue("outcomes").get("running").progress and lw.job("clean-up").running)
        wait_for_a_lock(lw)
        return {
            "taken": datetime.now(UTC).isoformat(),
            "keys": dump.take(server.redis),
            "port": server.port,
            "task_ids": task_ids,
            "databases": {name: dump.take_database(file) for name, file in files.items()},
        }


if __name__ == "__main__":
    logging.disable()
    written = json.dumps(write(), indent=1)
    with dump.path(int(sys.argv[1])).open("x", encoding="utf-8") as file:
        print(written, file=file)
