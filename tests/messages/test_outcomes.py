"""What is on record of a message: its result, its progress, its run and its run's lease."""

import asyncio
import dataclasses
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from latchwork import Cancelled, ConfigError, LeaseLost, Message, Reject, Retry
from tests.messages.helpers import bodies, is_empty, stored, take
from tests.support.waiting import eventually


@dataclasses.dataclass
class Total:
    amount: Decimal


def test_wait_gives_the_result_and_the_run(lw, queue):
    @queue.handler(retain=600)
    def handle(message):
        if message.attempt == 1:
            raise Retry(0, counts=True)
        return Total(Decimal("1.50"))

    with lw.running():
        done = queue.wait(queue.send(1, tag="t", key="k").id, timeout=20)
        (worker,) = lw.workers()
    assert (done.state, done.result, done.attempt, done.error) == ("done", {"amount": "1.50"}, 2, None)
    assert done.worker == worker.id
    assert done.sent <= done.due <= done.started <= done.finished
    assert list(queue.messages("done", tag="t")) == list(queue.messages("done", key="k")) == [done]
    assert queue.send(2, id=done.id).is_new
    assert (queue.stats().done, queue.stats().failed) == (1, 1)


def test_wait_is_woken_and_does_not_poll(client, server, namespace):
    queue, channel = client.queue("q"), f"{namespace}:{{queue:q}}:finished"
    queue.handler(retain=600)(lambda message: None)
    queue.send(1, id=1, delay=600)
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(queue.wait, 1, 30)
        eventually(lambda: server.primary_of(channel).redis.execute_command("PUBSUB", "SHARDNUMSUB", channel)[1])
        queue.cancel(1)
        assert waiting.result(8).state == "cancelled"


def test_wait_times_out_or_is_refused(connect):
    worker, caller = connect(), connect().queue("q")
    worker.queue("q").handler(lambda message: None)
    with pytest.raises(TimeoutError, match="is unknown"):
        caller.wait(1, timeout=0)
    with worker.running(), pytest.raises(ConfigError, match="retain="):
        caller.wait(1, timeout=20)


@pytest.mark.parametrize(
    "result", [object(), "x" * 2**20, "\ud800", [float("nan")]], ids=["no JSON", "too large", "no Unicode", "NaN"]
)
def test_result_that_cannot_be_stored_is_no_failure(client, latchwork_sandbox, result):
    box, queue = latchwork_sandbox(client), client.queue("q")
    queue.handler(retain=7200)(lambda message: result)
    queue.send(1, id=1)
    assert box.advance(3600) == 1
    assert (queue.get(1).state, queue.get(1).result) == ("done", None)
    assert "the result" in queue.get(1).error


def test_outcomes_are_trimmed_by_age(client, server, namespace):
    queue = client.queue("q")
    queue.handler(retain=0.2, concurrency=200)(lambda message: 1)

    def entries():
        return sum(size for key, size in stored(server, namespace).items() if "{queue:q}:" in key)

    with client.running():
        queue.send_many(range(600))
        eventually(lambda: queue.stats().done == 600 and entries() == 2)
    assert list(queue.messages("done")) == []


def test_progress_shows_during_the_run_and_lasts_through_a_retry(client):
    queue, go_on = client.queue("q"), threading.Event()

    @queue.handler(retain=600)
    def handle(message):
        if message.attempt == 2:
            return message.progress
        for done in range(1000):
            message.report({"done": done})
        go_on.wait(20)
        raise Retry(0, counts=True)

    with client.running():
        queue.send(1, id=1)
        eventually(lambda: queue.get(1).progress == {"done": 999})
        assert queue.get(1).worker == client.workers()[0].id
        go_on.set()
        assert queue.wait(1, 20).result == {"done": 999}


@pytest.mark.parametrize(("value", "error"), [(object(), TypeError), ("x" * 20_000, ValueError)], ids=["type", "size"])
def test_bad_progress_is_refused(value, error):
    with pytest.raises(error, match="the progress"):
        Message("1", None).report(value)


def test_exactly_that_dead_message_is_requeued_or_deleted(queue):
    for body in "first", "second", "third":
        queue.send(body, id="same")
        take(queue).reject()
    first, second, _ = queue.messages("dead")
    assert queue.requeue(first).id == "same"
    again = take(queue)
    assert (again.body, again.sent) == ("first", first.sent)
    again.reject()
    assert [queue.delete(one) for one in (second, second, first)] == [True, False, True]
    assert bodies(queue.messages("dead")) == ["third"]


def test_message_made_in_a_test_has_a_lease_and_can_be_pickled():
    message = Message("1", None)
    message.report(5)
    assert message.lease.held
    assert not message.lease.wait_lost(0)
    assert pickle.loads(pickle.dumps(message)) == message


def test_abort_ends_the_lease_but_keeps_the_keys_slot(client):
    queue, seen, go_on = client.queue("q"), [], threading.Event()

    @queue.handler(ordered=True, retain=600)
    def handle(message):
        seen.append(message.lease.token)
        if message.id == "1":
            seen.append(message.lease.wait_lost(20))
            go_on.wait(20)
            message.lease.check()

    with client.running():
        for id in 1, 2:
            queue.send(id, id=id, key="k")
        eventually(lambda: seen)
        assert queue.cancel(1, abort=True) is Cancelled.RUNNING
        eventually(lambda: seen[1:] == [True], 5)
        assert queue.get(2).state == "pending"
        go_on.set()
        assert [queue.wait(id, 20).state for id in (1, 2)] == ["cancelled", "done"]
    assert seen[2] > seen[0]
    assert queue.stats().failed == 0


def test_abort_that_a_worker_missed_for_want_of_a_subscription_ends_the_lease(connect, client, proxy):
    worker, leases = connect(proxy.url), []

    @worker.queue("q").handler(lease=600)  # no renewal falls due
    def handle(message):
        leases.append(message.lease)
        message.lease.wait_lost(30)

    client.queue("q").send("work", id=1)
    subscribing = proxy.hold_requests(b"SSUBSCRIBE")
    with worker.running():
        (lease,) = eventually(lambda: leases)
        assert subscribing.wait(20)
        assert client.queue("q").cancel(1, abort=True) is Cancelled.RUNNING
        proxy.release()
        assert lease.wait_lost(20)


def test_outage_ends_the_lease_and_stops_no_run(connect, client, proxy):
    worker, seen = connect(proxy.url), []

    @worker.queue("q").handler(lease=0.5)
    async def handle(message):
        proxy.refuse()
        seen.append(await message.lease.wait_lost(20))
        proxy.restore()
        await asyncio.sleep(0.5)
        with pytest.raises(LeaseLost, match="not be renewed in time"):
            message.lease.check()
        seen.append("finished")

    with worker.running():
        client.queue("q").send(1)
        eventually(lambda: is_empty(client.queue("q")))
    assert seen == [True, "finished"]


def test_subclass_sets_its_own_delay_or_reason():
    class Slow(Retry):
        delay = 60

    class Gone(Reject):
        reason = "gone"

    assert (Slow().delay, Slow(5).delay, Gone().reason) == (60, 5, "gone")


def test_postponing_clears_the_last_error(client, latchwork_sandbox):
    box, queue, seen = latchwork_sandbox(client), client.queue("q"), []

    @queue.handler
    def handle(message):
        seen.append(message.error_type)
        if len(seen) < 3:
            raise Retry(0, counts=len(seen) == 1)

    queue.send(1)
    box.advance()
    assert seen == [None, "Retry", None]


def test_record_with_damaged_details_is_dead_and_stops_no_other(client, server, namespace):
    queue, records = client.queue("q"), f"{namespace}:{{queue:q}}:records"
    queue.send("bad", id="bad")
    queue.send("good")
    redis = server.primary_of(records).redis
    packed = redis.hget(records, "mbad")
    redis.hset(records, "mbad", packed[:23] + b"\0\3\0\0{\n?" + packed[27:])
    assert bodies(queue.receive(limit=5)) == ["good"]
    assert queue.get("bad").state == "dead"


def test_receive_gives_a_workers_lapsed_claim_its_reprieve(connect, client):
    worker, queue, go_on = connect(), client.queue("q"), threading.Event()
    worker.queue("q").handler(lease=0.2)(lambda message: go_on.wait(20))
    with worker.running():
        queue.send(1, id=1)
        eventually(lambda: queue.get(1).state == "running")
        client._hub.session().skew = b"%d" % (60 * 10**6)  # to this client, the claim has lapsed
        assert queue.receive() == []
        go_on.set()
        eventually(lambda: is_empty(queue))
    assert queue.stats().failed == 0


@pytest.mark.parametrize("cause", ["abort", "takeover"])
def test_async_run_is_cancelled_when_the_server_says_so(connect, client, proxy, cause):
    worker, queue, seen = connect(proxy.url), client.queue("q"), []

    @worker.queue("q").handler(lease=0.3)
    async def handle(message):
        try:
            seen.append("started")
            await asyncio.sleep(60)
        finally:
            seen.append(message.lease.held)

    with worker.running():
        queue.send(1, id=1)
        eventually(lambda: seen)
        if cause == "abort":
            queue.cancel(1, abort=True)
        else:
            proxy.refuse()
            take(queue, lease=60)
            assert seen == ["started"]
            proxy.restore()
        eventually(lambda: seen == ["started", False])
