"""What the first release stored. Every later version must pass this unchanged."""

from datetime import UTC, datetime, timedelta

import pytest

import latchwork
from tests.storage.dump import LATER, restore
from tests.support.waiting import eventually


@pytest.fixture
def stored(own_server):
    server = own_server()
    restore(1, server.redis)
    return server


@pytest.fixture
def lw(stored, connect):
    return connect(stored.url, namespace="latchwork")


def test_held_locks_are_still_held(lw):
    exports, order = lw.locks()
    assert (order.name, order.holders[0].host, exports.name, exports.limit) == ("order:42", "web-1", "exports", 2)
    assert lw.lock("order:42").try_acquire() is None
    assert lw.semaphore("exports", 2).try_acquire().token > exports.holders[0].token
    assert lw.semaphore("exports", 2).try_acquire() is None


def test_messages_are_whole(lw):
    assert [queue.name for queue in lw.queues()] == ["either", "orders"]
    orders = lw.queue("orders")

    def listed(*args, **options):
        return [(one.id, one.body, one.attempt, one.tag, one.error) for one in orders.messages(*args, **options)]

    later = ("later", {"n": 5, "text": "中文"}, 1, "shop", None)
    assert listed() == [("retried", {"n": 4}, 2, None, None), ("running", {"n": 3}, 1, None, None), later]
    assert listed(tag="shop") == [later]
    assert listed("running") == [("running", {"n": 2}, 1, "shop", None)]
    assert listed("dead") == [("dead", {"n": 1}, 1, "shop", "out of stock")]
    assert orders.get("later").due == LATER + timedelta(days=1)


def test_messages_can_be_handled_cancelled_and_revived(lw):
    orders, either = lw.queue("orders"), lw.queue("either", int | str)
    assert orders.requeue("dead").id == "dead"
    assert [(one.id, one.ack()) for one in orders.receive(limit=10)] == [("retried", True), ("dead", True)]
    assert (orders.cancel("running"), orders.cancel_all(tag="shop")) == (latchwork.Cancelled.RUNNING, 1)
    assert either.receive() == []
    either.resume()
    assert either.receive()[0].body == "text"


def test_job_keeps_its_history_and_its_pause(lw):
    job = lw.job("report")
    assert (job.schedule, job.tz, job.paused, job.declared) == ("0 0 9 ? * MON", "Asia/Shanghai", True, False)
    assert [(one.status, one.due) for one in job.history] == [("done", datetime(2020, 1, 1, tzinfo=UTC))]
    lw.cron("0 0 9 ? * MON", name="report", tz="Asia/Shanghai")(lambda: None)
    with lw.running():
        job.trigger()
        eventually(lambda: len(lw.job("report").history) == 2)
