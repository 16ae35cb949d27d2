"""A server whose clock is a day ahead for a moment, and is then put right."""

import re
import struct
import threading
import time
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from latchwork import Rate
from latchwork._redis.session import Session
from latchwork._registry.store import workers_key
from tests.messages.helpers import take
from tests.support.waiting import eventually

DAY = 86_400


@pytest.fixture
def set_clock(cleanup):
    """`set_clock(seconds)` puts the time that messages and cron see that far ahead, for every client here."""
    skew = [b"0"]
    patched = property(lambda session: skew[-1], lambda session, value: None)
    cleanup.enter_context(mock.patch.object(Session, "skew", patched, create=True))
    return lambda seconds: skew.append(b"%d" % (seconds * 10**6))


def test_rated_queue_goes_on(client, set_clock):
    queue, handled = client.queue("q"), []
    queue.handler(rate=Rate(20))(lambda message: (handled.append(message), set_clock(0)))
    queue.send_many(range(5))
    set_clock(DAY)
    with client.running():
        eventually(lambda: len(handled) == 5)


def test_worker_that_died_while_the_clock_was_ahead_is_not_listed(client, server, namespace):
    with client.running():
        (worker,) = client.workers()
    key, deadline = workers_key(namespace.encode()), struct.pack(">QB", int((time.time() + DAY) * 10**6), 1)
    server.primary_of(key).redis.hset(key, mapping={f"d{worker.id}": deadline, f"i{worker.id}": "{}"})
    assert client.workers() == []


def test_what_was_sent_or_postponed_by_the_wrong_clock_runs_in_time(client, set_clock, caplog):
    queue, handled = client.queue("q"), []

    @queue.handler
    def handle(message):
        handled.append(message.body)

    queue.send("tomorrow", delay=DAY + 600)
    set_clock(DAY)
    queue.send("retried")
    take(queue).retry(delay=0.5)
    queue.send_many(range(250))
    chosen = queue.send("at a chosen time", at=datetime.now(UTC) + timedelta(days=3)).due
    set_clock(0)
    with client.running():
        eventually(lambda: len(handled) == 251)
    assert [one.body for one in queue.messages()] == ["tomorrow", "at a chosen time"]
    assert list(queue.messages())[1].due == chosen
    (step,) = re.findall(r"clock has been put back by (\d+) s", caplog.text)
    assert DAY - 30 < int(step) <= DAY + 1  # less the time that passed until it was noticed


def test_claim_of_a_worker_that_died_meanwhile_lapses_in_time(client, set_clock):
    queue = client.queue("q")
    queue.send("a")
    set_clock(DAY)
    take(queue, lease=30)
    set_clock(0)
    assert queue.receive() == []
    set_clock(40)
    assert take(queue).attempt == 2


def test_live_worker_keeps_its_claim_through_the_jump(connect, client, set_clock, cleanup):
    attempts, go = [], threading.Event()
    for worker in client, connect():
        worker.queue("q").handler(lease=600)(lambda message: (attempts.append(message.attempt), go.wait(20)))
        cleanup.enter_context(worker.running())
    queue = client.queue("q")
    queue.send("long")
    eventually(lambda: attempts)
    set_clock(DAY)
    queue.send("after the grace", delay=4)
    eventually(lambda: len(attempts) >= 2)
    go.set()
    assert attempts == [1, 1]


def test_max_delay_counts_from_the_first_send_afterwards(client, set_clock):
    queue = client.queue("q")
    set_clock(DAY)
    queue.send("moves the stamps on")
    dues = []
    for ahead in 0, 30:
        set_clock(ahead)
        dues.append(queue.send("a", id=1, delay=600, if_exists="replace", max_delay=60).due)
    assert dues[0] == dues[1] < datetime.now(UTC) + timedelta(seconds=61)


def test_job_goes_on_and_fires_no_tick_twice(client, set_clock, caplog):
    ticks = []
    client.every(0.1, name="job")(lambda tick: ticks.append(tick.due.timestamp()))
    with client.running():
        eventually(lambda: ticks)
        set_clock(DAY)
        eventually(lambda: sum(tick > time.time() + DAY / 2 for tick in ticks) >= 10)
        set_clock(0)
        put_right_at = time.time()
        eventually(lambda: put_right_at + 0.2 < ticks[-1] < time.time())
        early = [tick for tick in ticks if tick > time.time() + DAY / 2]
        # The server remembers the early ticks only back to the last missed one, and a stall can miss any of them.
        last_missed = max(one.last_due for one in client.job("job").history if one.status == "missed")
        set_clock(last_missed.timestamp() + 0.3 - time.time())  # tomorrow, in truth
        eventually(lambda: ticks[-1] > early[-1])
    assert len(ticks) == len(set(ticks))
    assert "clock has been put back" in caplog.text


@pytest.mark.slow
def test_all_goes_on_with_a_real_clock(own_server, connect):
    server = own_server(skew=0)
    client, ticks, handled = connect(server.url), [], []
    client.every(0.1, name="job")(lambda tick: ticks.append(tick.due.timestamp()))
    queue = client.queue("q")
    queue.handler(rate=Rate(10))(handled.append)
    queue.send_many(range(1000))
    with client.running():
        server.set_skew(DAY)
        eventually(lambda: ticks and ticks[-1] > time.time() + DAY / 2)
        server.set_skew(0)
        before = len(handled)
        eventually(lambda: ticks[-1] < time.time() and len(handled) > before + 5 and client.workers())

        def latest_expiry():
            receipts = server.redis.hscan_iter(f"{client.namespace}:{{queue:q}}", "r?????????????????*")
            return max(int.from_bytes(receipt[:8]) for _, receipt in receipts) / 10**6

        eventually(lambda: latest_expiry() < time.time() + 60)


def test_lines_and_successors_go_on(client, set_clock):
    queue, handled = client.queue("q"), []
    queue.handler(ordered=True)(lambda message: handled.append(message.body))
    set_clock(DAY)
    queue.send("running", id=1, key="a")
    running = take(queue)
    queue.send("successor", id=1, key="a", if_exists="replace")
    queue.send("other", key="b")
    set_clock(0)
    with client.running():
        eventually(lambda: handled == ["other"])
        running.ack()
        eventually(lambda: handled == ["other", "successor"])
