import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

import latchwork
from latchwork import Outgoing
from tests.messages.helpers import bodies, counts, is_empty, take


def test_stats_count_each_state(queue):
    queue.send_many(["dead", "running", "overdue", Outgoing("later", delay=600)])
    take(queue).reject()
    take(queue)
    stats = queue.stats()
    assert (stats.pending, stats.overdue, stats.running, stats.dead, stats.workers) == (2, 1, 1, 1, 0)
    assert 0 < stats.lateness < 60
    assert queue.due_within([0, 300, 900]) == [1, 1, 2]
    assert [bodies(queue.messages(state)) for state in ("running", "dead")] == [["running"], ["dead"]]


def test_dead_message_and_the_reuse_of_its_id_both_survive(queue):
    for body in ("first", "second"):
        queue.send(body, id=1)
        take(queue).reject("no")
    queue.send("third", id=1)
    assert queue.requeue(1).id != "1"
    assert queue.requeue_all() == 1
    assert queue.requeue(1) is None
    found = queue.receive(limit=5)
    assert bodies(found) == ["third", "second", "first"]
    assert {(one.attempt, one.error) for one in found} == {(1, None)}


def test_requeue_keeps_an_id_that_is_free(queue):
    queue.send("a", id=1)
    take(queue).reject()
    assert queue.requeue(1).id == take(queue).id == "1"


def test_requeue_all_and_purge_go_past_one_batch(queue):
    queue.send_many(range(500))
    for delivery in queue.receive(limit=250):
        delivery.reject()
    assert queue.requeue_all() == 250
    for delivery in queue.receive(limit=210):
        delivery.reject()
    take(queue)
    assert (queue.purge("pending"), counts(queue)) == (289, (0, 1, 210))
    assert (queue.purge("dead"), counts(queue)) == (210, (0, 1, 0))
    with pytest.raises(ValueError, match="one of"):
        queue.purge("running")


def test_paused_queue_takes_messages_and_gives_none(queue):
    queue.pause()
    queue.send(1)
    assert (queue.stats().paused, queue.receive()) == (True, [])
    queue.resume()
    assert take(queue).body == 1


def test_receive_waits_for_a_message(queue):
    assert queue.receive(wait=0.05) == []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(take, queue)
        queue.send("a", delay=0.1)
        assert waiting.result().ack()
    assert is_empty(queue)


def test_delivery_is_settled_once(queue):
    queue.send("a", id=1)
    delivery = take(queue)
    assert delivery.retry(delay=600)
    assert not delivery.ack()
    assert (queue.receive(), queue.get(1).attempt) == ([], 2)


@pytest.mark.parametrize("ending", ["ack", "retry", "reject"])
def test_stale_claim_changes_nothing(queue, ending):
    queue.send("a")
    stale = take(queue, lease=0.05)
    fresh = take(queue)
    assert fresh.attempt == 2
    assert not getattr(stale, ending)()
    assert counts(queue) == (0, 1, 0)
    assert fresh.ack()


def test_body_that_does_not_decode_is_dead_with_its_bytes(lw, queue):
    queue.send("text", id=1)
    queue.send(5)
    numbers = lw.queue("q", int)
    assert bodies(numbers.receive()) == [5]
    dead = numbers.get(1)
    assert (dead.state, dead.body) == ("dead", b'"text"')
    assert "Expected `int`" in dead.error


@pytest.mark.parametrize("name", ["Queue", "Delivery"])
def test_both_faces_take_the_same_arguments(name):
    def signatures(kind):
        return {
            name: [(one.name, one.kind, one.default) for one in inspect.signature(method).parameters.values()]
            for name, method in inspect.getmembers(kind, inspect.isfunction)
            if not name.startswith("_")
        }

    assert signatures(getattr(latchwork, name)) == signatures(getattr(latchwork, f"Async{name}"))
