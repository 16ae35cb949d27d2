"""What release 0.2.0 stored, by `writer.py`. Every later version must pass this unchanged."""

import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy

import latchwork
from latchwork import KeyStatus, Rate
from latchwork.sqlalchemy import Outbox
from tests.storage import dump, project
from tests.storage.bodies import BODIES, Body
from tests.storage.dump import FOR_GOOD, LATER
from tests.support.waiting import eventually

DUMP = dump.load(2)
TAKEN = datetime.fromisoformat(DUMP["taken"])
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
YEAR = timedelta(days=365)


@pytest.fixture(params=["today", pytest.param("after 20 years", marks=pytest.mark.slow)])
def stored(request, own_server):
    server = own_server(skew=None if request.param == "today" else (TAKEN + 20 * YEAR).timestamp() - time.time())
    dump.restore(2, server.redis)
    return server


@pytest.fixture
def lw(stored, connect):
    return connect(stored.url, namespace="latchwork")


def ids(messages):
    return [message.id for message in messages]


def is_of_the_dump(*times):
    return all(TAKEN - timedelta(minutes=5) < one < TAKEN for one in times)


def drain(queue):
    """Acknowledges, one by one, all that may start. Returns those messages."""
    handled = []
    while found := queue.receive():
        assert found[0].ack()
        handled += found
    return handled


def test_locks_of_each_kind_are_still_held(lw):
    held = {lock.name: (lock.limit, [one.shared for one in lock.holders]) for lock in lw.locks()}
    mutexes = "account:1", "account:2", "mutex", "order:42", "outer"
    expected = {"exports": (2, [False]), "permits": (3, [False, False]), "readers": (1, [True])}
    assert held == expected | dict.fromkeys(mutexes, (1, [False]))
    assert not any(lw.lock(name).try_acquire() for name in (*mutexes, "readers"))
    assert lw.lock_all(["account:0", "account:2"]).try_acquire() is None
    assert lw.lock("readers", shared=True).try_acquire()
    assert [bool(lw.semaphore("permits", 3).try_acquire()) for _ in range(2)] == [True, False]


def test_a_holder_can_be_revoked_and_an_old_pause_stops_nobody(lw):
    (holder,) = lw.lock("mutex").status().holders
    assert (holder.host, is_of_the_dump(holder.since)) == ("web-2", True)
    assert lw.lock("paused").try_acquire()
    assert lw.lock("mutex").revoke(holder.token)
    assert lw.lock("mutex").status().holders[0].revoked


def test_plain_locks_are_still_held(lw):
    assert lw.plain_lock("plain:owner", value="mine").try_acquire() is None
    assert lw.plain_lock("plain:timestamp", format="timestamp").try_acquire() is None


def test_a_limiter_remembers_its_debt(lw):
    limiter = lw.limiter("api:calls", Rate(2, per=FOR_GOOD), burst=2)
    assert [bool(limiter.try_acquire()) for _ in range(2)] == [True, False]


def test_the_queues_are_known_and_the_dead_worker_is_not(lw):
    assert [queue.name for queue in lw.queues()] == [
        *("bodies", "django", "either", "key-rate", "keyed-suspects", "options", "ordered", "orders", "outcomes"),
        *("per-key", "rate", "schedules", "sqlalchemy", "suspects", "tasks.default", "ticking"),
    ]
    eventually(lambda: lw.workers() == [])


def test_typed_bodies_are_whole(lw):
    bodies = [message.body for message in drain(lw.queue("bodies", Body))]
    assert bodies == BODIES
    assert bodies[3].model_fields_set == {"email"}


def test_a_queue_that_has_changed_format_has_the_messages_of_both(lw):
    orders = lw.queue("orders")
    listed = [(one.id, one.body["n"], one.key) for one in orders.messages()]
    assert listed == [("retried", 4, None), ("running", 3, None), ("later", 5, None), ("keyed", 6, "k")]
    assert ids(drain(orders)) == ["retried"]


def test_messages_keep_their_options(lw):
    queue = lw.queue("options")
    (high,) = queue.messages(key="客户")
    assert (high.id, high.body, high.priority, high.tag, high.expires) == ("high", "中文", 100, "shop", LATER)
    assert (ids(queue.messages(tag="shop")), is_of_the_dump(high.sent, high.due)) == (["high"], True)
    assert [(one.id, one.body) for one in queue.messages("running")] == [("replaced", 0), ("cancelled", 0)]
    assert [(one.id, one.body) for one in queue.messages(key="r")] == [("replaced", 1)]
    assert queue.receive() == []
    queue.resume()
    assert ids(drain(queue)) == ["high", "usual", "low"]
    assert (queue.stats().done, queue.stats().expired) == (4, 1)


def test_ids_stay_in_use_as_they_were(lw):
    queue = lw.queue("options")
    queue.resume()
    drain(queue)
    is_new = {id: queue.send(0, id=id, if_exists="keep").is_new for id in ("succeeded", "usual", "low", "cancelled")}
    assert is_new == {"succeeded": False, "usual": False, "low": True, "cancelled": True}


@pytest.mark.parametrize("name", ["suspects", "keyed-suspects"])
def test_a_message_remembers_its_crashes(lw, name):
    assert lw.queue(name).get("suspect").error.endswith("(crash 2)")
    assert [(one.id, one.attempt) for one in drain(lw.queue(name))] == [("suspect", 3)]


def test_ordered_keys_wait_and_then_go_on_in_order(lw):
    queue = lw.queue("ordered")
    keys = {one.key: (one.pending, one.running, one.halted) for one in list(queue.keys())}
    assert keys == {"halted": (1, 0, True), "retrying": (2, 0, False), "running": (1, 1, False)}
    assert queue.receive() == []
    (dead,) = queue.messages("dead", key="halted")
    assert (dead.error_type, dead.error_message) == ("OSError", "refused")
    queue.requeue(dead)
    assert ids(drain(queue)) == ["halted-1", "halted-2"]
    queue.reschedule("retrying-1", delay=0)
    assert ids(drain(queue)) == ["retrying-1", "retrying-2"]


def test_a_limit_for_each_key_counts_the_runs_from_before(lw):
    queue = lw.queue("per-key")
    assert [one.body for one in queue.receive(limit=10)] == [1]
    assert list(queue.keys()) == [KeyStatus("a", pending=1, running=2, halted=False, stuck=False)]


def test_a_rate_for_each_key_remembers_the_last_starts(lw):
    queue = lw.queue("key-rate")
    queue.send_many(latchwork.Outgoing(2, key=key) for key in "bc")
    assert [one.key for one in drain(queue)] == ["c"]


def test_a_queues_rate_remembers_the_last_start(lw):
    queue, handled = lw.queue("rate"), []
    queue.handler(rate=Rate(1, per=FOR_GOOD / 2))(handled.append)
    queue.send(2, expires=0.05)
    with lw.running(cron=False):
        eventually(lambda: queue.stats().expired)  # so the worker has looked at the queue
    assert (handled, queue.stats().pending) == ([], 1)


def test_outcomes_are_on_record(lw):
    queue = lw.queue("outcomes")
    done = queue.wait("done", timeout=0)
    assert (done.state, done.attempt, done.result, done.progress) == ("done", 1, {"url": "/done.csv"}, {"rows": 4})
    assert (done.tag, done.key, done.priority, bool(done.worker)) == ("shop", "k", 5, True)
    assert is_of_the_dump(done.sent, done.started, done.finished)
    for state in "done", "expired", "cancelled", "dead", "running":
        assert (ids(queue.messages(state)), queue.get(state).state) == ([state], state)
    assert ids(queue.messages("done", tag="shop")) == ids(queue.messages("done", key="k")) == ["done"]
    stats = queue.stats()
    assert (stats.done, stats.failed, stats.expired, stats.pending, stats.running, stats.dead) == (1, 3, 1, 1, 1, 1)


def test_runs_and_failures_are_whole_and_go_on(lw):
    queue = lw.queue("outcomes")
    running, retrying, dead = map(queue.get, ["running", "retrying", "dead"])
    assert (running.progress, bool(running.worker), is_of_the_dump(running.started)) == ({"rows": 7}, True, True)
    assert (retrying.attempt, retrying.error_type, retrying.progress) == (2, "KeyError", {"rows": 8})
    assert (dead.error, dead.sent < dead.due) == ("not allowed", True)
    queue.handler(retain=FOR_GOOD)(lambda message: [message.attempt, message.progress])
    with lw.running(cron=False):
        queue.reschedule("retrying", delay=0)
        assert queue.wait("retrying", timeout=20).result == [2, {"rows": 8}]
    assert (queue.delete(dead), queue.stats().done) == (True, 2)


EVERY_OPTION = {
    "id": "every-option", "cron": "0 9 * * MON", "tz": "America/Denver", "start": LATER, "end": LATER + YEAR,
    "jitter": 300, "overlap": "allow", "missed": "all", "key": "k", "priority": 7, "tag": "trial", "expires": 90,
}  # fmt: skip


def test_a_schedule_has_its_terms_and_knows_them_again(lw):
    queue = lw.queue("schedules")
    (found,) = queue.schedules(tag="trial")
    assert ({name: getattr(found, name) for name in EVERY_OPTION}, found.body) == (EVERY_OPTION, {"customer": 7})
    assert found.next_run == datetime(2200, 1, 6, 16, tzinfo=UTC) + timedelta(microseconds=23_214_799)
    beat = queue.get_schedule("beat")
    assert is_of_the_dump(beat.next_run - FOR_GOOD)

    found.trigger(LATER)  # other times would withdraw this tick
    queue.schedule({"customer": 8}, **EVERY_OPTION | {"cron": "0 9 * * 1"})
    queue.schedule("new", id="beat", every=FOR_GOOD)
    assert [queue.get_schedule(one.id).next_run for one in (found, beat)] == [found.next_run, beat.next_run]
    assert [(one.body, one.priority, one.expires) for one in queue.messages(key="k")] == [
        ({"customer": 8}, 7, LATER + timedelta(seconds=90))
    ]


def test_schedules_keep_their_state(lw):
    queue = lw.queue("schedules")
    found = {one.id: one for one in queue.schedules()}
    assert list(found) == ["beat", "broken", "done", "ended", "every-option", "failed", "paused"]
    done, failed = found["done"].last_run, found["failed"].last_run
    assert (done.status, done.due, done.attempt, is_of_the_dump(done.started)) == ("done", LONG_AGO, 1, True)
    assert (failed.status, failed.error) == ("failed", "no such customer")
    assert [one.schedule_id for one in queue.messages("dead")] == ["failed"]
    assert (found["ended"].next_run, found["ended"].last_run.due) == (None, found["ended"].end)
    assert [(one.id, "Mars/Olymp" in one.trouble) for one in queue.schedules(broken=True)] == [("broken", True)]


def test_a_paused_schedule_has_its_trigger_and_resumes(lw):
    queue = lw.queue("schedules")
    paused = queue.get_schedule("paused")
    assert (paused.paused, paused.every, paused.missed, paused.next_run) == (True, 0.1, "skip", None)
    assert [(one.schedule_id, one.due) for one in queue.messages()] == [("paused", LATER)]
    paused.resume()
    (tick,) = eventually(queue.receive)
    assert (tick.schedule_id, tick.body, tick.due > TAKEN) == ("paused", "paused", True)
    assert (queue.unschedule("paused"), queue.stats().pending) == (True, 0)


def test_ticks_that_wait_or_run_are_still_their_schedules(lw):
    queue = lw.queue("ticking")
    assert [(one.id, one.running) for one in queue.schedules()] == [("held", 0), ("moved", 0), ("running", 1)]
    assert queue.get_schedule("moved").next_run == LATER
    queue.schedule("new", id="held", every=0.05, jitter=0.05)
    (waiting,) = queue.receive()
    assert (waiting.schedule_id, waiting.body, is_of_the_dump(waiting.due), waiting.ack()) == (
        "held",
        "new",
        True,
        True,
    )
    assert eventually(queue.receive)[0].due > TAKEN


def test_a_job_that_has_moved_from_format_1_keeps_its_history_and_its_pause(lw):
    job = lw.job("report")
    assert (job.schedule, job.tz, job.paused) == ("0 0 9 ? * MON", "Asia/Shanghai", True)
    assert [(one.status, one.due) for one in job.history] == [("done", LONG_AGO)]
    lw.cron("0 0 9 ? * MON", name="report", tz="Asia/Shanghai")(lambda: None)
    with lw.running():
        job.resume()
        job.trigger(LONG_AGO + YEAR)
        assert eventually(lambda: lw.job("report").history[1:])
        assert lw.job("report").next_run < LATER


def test_a_job_keeps_its_history_and_its_runs(lw):
    job = lw.job("clean-up")
    assert [(one.status, one.due.day, one.error_type) for one in job.history if one.status != "crashed"] == [
        ("failed", 2, "OSError"),
        ("done", 1, None),
    ]
    assert [run.due for run in job.runs if not run.started] == [LATER]
    ticks = []
    lw.every(FOR_GOOD, name="clean-up")(lambda tick: ticks.append((tick.due.day, tick.attempt)))
    with lw.running():
        assert eventually(lambda: ticks, 40) == [(3, 2)]  # the run that was going is tried again
    assert job.cancel() == 1


def is_relayed(lw):
    return any(one.database == "app.db" and one.set_aside and not one.waiting for one in lw.outboxes())


def check_relayed(lw, name, file):
    queue = lw.queue(name)
    with closing(sqlite3.connect(file)) as database:
        left = database.execute("SELECT set_aside, error FROM latchwork_outbox").fetchall()
    assert left == [(1, "the queue already had a message with this id")]
    assert [one.body for one in queue.messages(tag="no id")] == ["no id"]
    queue.cancel_all(tag="no id")
    assert {one.id: one.body for one in queue.messages()} == {"now": "now", "duplicate": "third", "later": {"n": 1}}
    later = queue.get("later")
    assert (later.due, later.key, later.priority, later.tag) == (LATER, "k", 3, "shop")
    assert later.expires == LATER + timedelta(seconds=60)
    (weekly,) = queue.schedules()
    assert (weekly.id, weekly.tag, weekly.next_run) == ("weekly", "shop", datetime(2200, 1, 6, 8, tzinfo=UTC))


def test_sqlalchemys_rows_are_applied_once(lw, tmp_path):
    dump.restore_database(DUMP["databases"]["sqlalchemy"], file := tmp_path / "app.db")
    engine = sqlalchemy.create_engine(f"sqlite:///{file}?timeout=30")
    Outbox(lw, engine).create_table()
    with lw.running():
        eventually(lambda: is_relayed(lw))
    engine.dispose()
    check_relayed(lw, "sqlalchemy", file)


def run_djangos_tasks(url, file):
    """Returns each task's result, before and after a worker has run."""
    lw, tasks = project.set_up(url, file)

    def results():
        found = {}
        for name, id in DUMP["task_ids"].items():
            one = tasks.divide.using(backend="committed" if name == "in the outbox" else "default").get_result(id)
            assert is_of_the_dump(one.enqueued_at)
            value = one.return_value if one.status == "SUCCESSFUL" else [error.exception_class for error in one.errors]
            found[name] = str(one.status), value, one.args, one.kwargs, one.task.priority, one.task.run_after
        return found

    before = results()
    with lw.running():
        eventually(lambda: results()["ready"][0] == results()["in the outbox"][0] == "SUCCESSFUL")
        eventually(lambda: is_relayed(lw))  # a task can finish before its row is deleted
    return before, results()


def test_djangos_rows_are_applied_once_and_its_tasks_are_whole(lw, stored, spawn, tmp_path):
    dump.restore_database(DUMP["databases"]["django"], file := tmp_path / "app.db")
    before, after = spawn(run_djangos_tasks, stored.url, str(file)).result(60)
    assert before == {
        "successful": ("SUCCESSFUL", 2, [6], {"by": 3}, 0, None),
        "failed": ("FAILED", [ZeroDivisionError], [1], {"by": 0}, 0, None),
        "ready": ("READY", [], [8], {"by": 2}, 9, None),
        "deferred": ("READY", [], [1], {"by": 1}, 0, LATER),
        "in the outbox": ("READY", [], [10], {"by": 2}, -9, None),
    }
    ran = {name: ("SUCCESSFUL", value, *before[name][2:]) for name, value in [("ready", 4), ("in the outbox", 5)]}
    assert after == before | ran
    check_relayed(lw, "django", file)


@pytest.mark.slow
def test_what_is_kept_briefly_is_read_at_the_time_of_the_dump(own_server, connect):
    server = own_server(skew=0)
    dump.restore(2, server.redis)
    losses = "latchwork:{shared}:losses"  # by the address that the server had
    server.redis.hset(losses, server.address, server.redis.hget(losses, f"127.0.0.1:{DUMP['port']}"))
    lw = connect(server.url, namespace="latchwork")

    def at_that_time(read):
        server.set_skew(TAKEN.timestamp() - time.time())
        return read()

    (worker,) = at_that_time(lw.workers)
    assert (worker.host, worker.queues, sorted(worker.jobs)) == ("web-2", ["outcomes"], ["clean-up", "report"])
    assert at_that_time(lambda: lw.job("clean-up")).runs[0].worker == worker.id
    assert [one.host for one in at_that_time(lw.lock("mutex").status).waiters] == ["web-2"]
    assert [one.waits_for for one in at_that_time(lw.lock("outer").status).holders] == ["mutex"]
    assert is_of_the_dump(*at_that_time(lw.servers)[0].forgot)
    outboxes = {one.database: (one.waiting, one.set_aside) for one in at_that_time(lw.outboxes)}
    assert outboxes == {"django.db": (8, 1), "sqlalchemy.db": (7, 1)}
