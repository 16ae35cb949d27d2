"""Workers that stall, and replies that are lost."""

from datetime import UTC, datetime

import latchwork
from latchwork._core.runtime import drive
from latchwork._schedules.issuer import Issuer
from tests.support.waiting import eventually


def due_now(queue, count, body="old"):
    start = datetime.now(UTC)
    queue.schedule_many(latchwork.Recurring(body, id=n, every=3600, start=start) for n in range(count))


def stall_with_a_batch_in_hand(client, queue):
    """Returns a function with which that worker goes on."""
    session, runtime = client._hub.blocking()
    issuer = Issuer(session, queue._core)
    drive(issuer.step(runtime))
    assert queue.stats().schedules_due
    return lambda: drive(issuer.step(runtime))


def test_another_worker_goes_on_for_one_that_stalls_and_its_late_answer_doubles_nothing(client):
    queue, seen = client.queue("reports"), []
    queue.handler(lambda message: seen.append(message.schedule_id))
    due_now(queue, 120)
    go_on = stall_with_a_batch_in_hand(client, queue)
    with client.running():
        eventually(lambda: queue.stats().done == 120)
    go_on()
    assert (queue.stats().pending, len(seen), len(set(seen))) == (0, 120, 120)


def test_ticks_that_were_worked_out_before_an_edit_are_not_issued(client):
    queue = client.queue("reports")
    due_now(queue, 120)
    go_on = stall_with_a_batch_in_hand(client, queue)
    later = datetime(2200, 1, 1, tzinfo=UTC)
    queue.schedule_many(latchwork.Recurring("new", id=n, every=7200, start=later) for n in range(120))
    go_on()
    assert queue.stats().pending == 0


def test_a_removal_whose_reply_is_lost_still_says_that_there_was_one(connect, proxy):
    queue = connect(proxy.url).queue("reports")
    for id in "ab":
        queue.schedule(None, id=id, every=3600)
    assert queue.unschedule("a")  # so that the server has the script
    proxy.drop_reply()
    assert queue.unschedule("b")
