import enum
import math
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from latchwork import Cancelled, DuplicateMessage, Outgoing
from tests.messages.helpers import bodies, counts, is_empty, stored, take


def test_sent_message_can_be_looked_up(queue):
    at = datetime.now(UTC) + timedelta(days=1)
    receipt = queue.send({"a": 1}, at=at, id="x", tag="t")
    assert (receipt.id, receipt.due, receipt.is_new) == ("x", at, True)
    found = queue.get("x")
    assert (found.body, found.due, found.state, found.attempt, found.tag) == ({"a": 1}, at, "pending", 1, "t")
    assert queue.get("y") is None


def test_ids_are_compared_as_text(queue):
    key = uuid.uuid4()
    queue.send("int", id=7)
    queue.send("uuid", id=key)
    assert bodies([queue.get("7"), queue.get(str(key))]) == ["int", "uuid"]
    assert queue.get(enum.Enum("Slot", {"LUCKY": 7}, type=int).LUCKY).body == "int"


@pytest.mark.parametrize("text", ["{a}:b", "*", " ", "订单\n\x00", "\xff" * 512])
def test_any_text_serves_as_name_id_and_tag(lw, text):
    queue = lw.queue(text)
    queue.send(1, id=text, tag=text)
    assert [(one.id, one.tag) for one in queue.messages(tag=text)] == [(text, text)]
    assert take(queue).reject(text)
    assert queue.get(text).error == text
    assert [one.name for one in lw.queues()] == [text]


def test_equal_bodies_are_separate_messages(queue):
    queue.send("same")
    queue.send("same")
    assert bodies(queue.receive(limit=5)) == ["same", "same"]


def test_equal_due_times_keep_the_sending_order(queue):
    at = datetime.now(UTC) + timedelta(days=1)
    queue.send_many(Outgoing(n, at=at, id=-n) for n in range(450))
    queue.send("sooner", delay=60)
    assert bodies(queue.messages()) == ["sooner", *range(450)]


def test_past_due_time_means_now(queue):
    queue.send(1)
    queue.send(2, delay=-5)
    queue.send(3, at=datetime(1960, 1, 1, tzinfo=UTC))
    assert bodies(queue.receive(limit=5)) == [1, 2, 3]


@pytest.mark.parametrize("is_running", [False, True])
def test_id_in_use_is_refused_or_kept(queue, is_running):
    first = queue.send("first", id=1)
    if is_running:
        take(queue)
    with pytest.raises(DuplicateMessage, match='"1"'):
        queue.send("second", id=1)
    kept = queue.send("third", id=1, if_exists=" Keep ", delay=60)
    assert (kept.is_new, kept.due, queue.get(1).body) == (False, first.due, "first")
    assert sum(counts(queue)) == 1


def test_replace_keeps_the_last_body_time_and_tag(queue):
    queue.send("first", id=1, tag="old")
    receipt = queue.send("last", id=1, tag="new", delay=60, if_exists="replace")
    assert not receipt.is_new
    assert [(one.body, one.due) for one in queue.messages(tag="new")] == [("last", receipt.due)]
    assert (list(queue.messages(tag="old")), queue.receive(), counts(queue)) == ([], [], (1, 0, 0))


def test_max_delay_counts_from_the_first_send(queue):
    dues = [queue.send(n, id=1, delay=600, max_delay=300, if_exists="replace").due for n in range(3)]
    assert dues == [dues[0]] * 3
    assert dues[0] <= datetime.now(UTC) + timedelta(seconds=300)


@pytest.mark.parametrize(("ending", "dead"), [("ack", 0), ("retry", 0), ("reject", 1)])
def test_successor_starts_after_the_running_message(queue, ending, dead):
    queue.send("first", id=1)
    running = take(queue)
    queue.send("second", id=1, if_exists="replace")
    queue.send("last", id=1, if_exists="replace")
    assert (queue.receive(), counts(queue)) == ([], (1, 1, 0))
    assert getattr(running, ending)()
    assert [(one.body, one.attempt) for one in queue.receive(limit=5)] == [("last", 1)]
    assert counts(queue) == (0, 1, dead)


def test_cancelled_message_never_runs_and_frees_its_id(queue):
    queue.send("first", id=1)
    assert queue.cancel(1) is Cancelled.REMOVED
    assert queue.cancel(1) is Cancelled.NOT_FOUND
    queue.send("second", id=1)
    assert bodies(queue.receive(limit=5)) == ["second"]
    assert [outcome for outcome in Cancelled if outcome] == [Cancelled.REMOVED]


def test_cancelled_run_gets_no_retry_and_no_successor(queue):
    queue.send("first", id=1)
    running = take(queue)
    queue.send("successor", id=1, if_exists="replace")
    assert queue.cancel(1) is Cancelled.RUNNING
    assert running.retry()
    assert is_empty(queue)


def test_cancel_all_takes_only_its_tag(queue):
    queue.send("running", tag="a")
    running = take(queue)
    queue.send_many(Outgoing(n, tag="a" if n % 3 else "ab") for n in range(900))
    assert queue.cancel_all(tag="a") == 600
    running.retry()
    assert bodies(queue.messages()) == list(range(0, 900, 3))


def test_reschedule_moves_only_a_pending_message(queue):
    queue.send("a", id=1, delay=600)
    assert queue.reschedule(1, delay=0)
    assert take(queue).body == "a"
    assert not queue.reschedule(1, delay=5)
    assert not queue.reschedule(2, delay=5)


def test_send_many_reads_its_iterable_a_batch_at_a_time(queue):
    receipts, ahead = [], []

    def items():
        for n in range(3000):
            ahead.append(n - len(receipts))
            yield n

    assert queue.send_many(items(), on_stored=receipts.extend) == 3000
    assert max(ahead) <= 200
    assert [one.id for one in queue.messages()] == [one.id for one in receipts]


async def test_send_many_takes_an_async_iterable(client):
    async def items():
        for n in range(300):
            yield n

    assert await client.queue("q").aio.send_many(items()) == 300
    assert bodies(client.queue("q").messages()) == list(range(300))


@pytest.mark.parametrize(
    ("bad", "kind"),
    [(object, TypeError), (lambda: Outgoing(0, id=3), DuplicateMessage), (lambda: 1 / 0, ZeroDivisionError)],
)
def test_failed_send_many_says_what_it_stored(queue, bad, kind):
    with pytest.raises(kind, match="stored the first 250 items, and none after them") as caught:
        queue.send_many(bad() if n == 250 else Outgoing(n, id=n) for n in range(500))
    assert caught.value.stored == 250
    assert bodies(queue.messages()) == list(range(250))


def test_bad_input_is_refused_and_stores_nothing(queue, server, namespace):
    for options, kind, cause in [
        ({"at": datetime(2040, 1, 1)}, ValueError, "naive"),  # noqa: DTZ001
        ({"at": 1700000000}, TypeError, "aware datetime"),
        ({"delay": math.nan}, ValueError, "finite"),
        ({"delay": math.inf}, ValueError, "finite"),
        ({"delay": "5"}, TypeError, "seconds"),
        ({"delay": 1, "at": datetime.now(UTC)}, ValueError, "not both"),
        ({"id": ""}, ValueError, "empty"),
        ({"id": 1.5}, TypeError, "str, int or UUID"),
        ({"id": "x" * 1025}, ValueError, "limit"),
        ({"tag": ""}, ValueError, "empty"),
        ({"id": 1, "if_exists": "skip"}, ValueError, "one of"),
        ({"if_exists": "keep"}, ValueError, "needs an id"),
        ({"id": 1, "max_delay": 5}, ValueError, "only with"),
        ({"body": math.nan}, TypeError, "plain JSON"),
        ({"body": "x" * 4 * 2**20}, ValueError, "limit"),
    ]:
        with pytest.raises(kind, match=cause):
            queue.send(**{"body": 1, **options})
    for items in ("text", {"a": 1}, 5):
        with pytest.raises(TypeError, match="use send"):
            queue.send_many(items)
    assert stored(server, namespace) == {}


def test_listing_ends_though_its_loop_postpones_and_copies_each_message(queue):
    queue.send_many(range(120))
    met = []
    for message in queue.messages():
        met.append(message.body)
        assert len(met) <= 120
        queue.reschedule(message.id, delay=60)
        queue.send(message.body, delay=60)
    assert met == list(range(120))
