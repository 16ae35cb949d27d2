"""The shortcut that a client's later sends take must do just what its first send does."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from latchwork import DuplicateMessage, Outgoing
from tests.messages.helpers import bodies, counts, take

LATER = datetime(2200, 1, 1, tzinfo=UTC)


def warmed(queue):
    queue.send("warm-up", id="warm-up", at=LATER)
    queue.cancel("warm-up")
    return queue


def test_send_takes_six_commands(own_server, connect):
    server = own_server()
    queue = warmed(connect(server.url).queue("q"))
    queue.send("sooner", delay=60)

    def commands_of_a_send():
        server.redis.config_resetstat()
        queue.send("later", at=LATER)
        return sum(one["calls"] for name, one in server.redis.info("commandstats").items() if "config" not in name)

    assert min(commands_of_a_send() for _ in range(10)) == 1 + 6  # one in each second also sweeps


def test_both_ways_store_the_same(connect_lw):
    items = [Outgoing("now", id=1), Outgoing("past", id=2, at=datetime(2020, 1, 1, tzinfo=UTC))]
    items += [Outgoing("delayed", id=3, delay=60), Outgoing("later", id=4, at=LATER)]

    def stored(queue):
        receipts = []
        queue.send_many(items, on_stored=receipts.extend)
        messages = list(queue.messages())
        assert [(one.id, one.due, True) for one in messages] == [(one.id, one.due, one.is_new) for one in receipts]
        return [(one.body, one.attempt, one.due == LATER or one.due - one.sent) for one in messages]

    first, later = stored(connect_lw().queue("a")), stored(warmed(connect_lw().queue("b")))
    assert first == later
    assert [when for *_, when in later] == [timedelta(0), timedelta(0), timedelta(seconds=60), True]


def test_id_in_use_is_refused_also_within_a_batch(connect_lw):
    queue = warmed(connect_lw().queue("q"))
    queue.send("first", id=1)
    with pytest.raises(DuplicateMessage):
        queue.send("second", id=1)
    with pytest.raises(DuplicateMessage):
        queue.send_many([Outgoing("third", id=2), Outgoing("fourth", id=2)])
    assert bodies(queue.messages()) == ["first", "third"]


def test_repeat_does_not_revive_a_message_that_was_handled_meanwhile(connect_lw, proxy):
    queue, direct = warmed(connect_lw(proxy.url).queue("q")), connect_lw().queue("q")
    queue.send("loads the script", id="load", at=LATER)
    proxy.hold_replies(b"the-body")
    with ThreadPoolExecutor() as threads:
        sending = threads.submit(queue.send, "the-body")
        assert take(direct).ack()
        proxy.cut()
        proxy.release()
        assert sending.result().is_new
    assert counts(direct) == (1, 0, 0)


def test_only_news_is_published(own_server, connect):
    server = own_server()
    queue = warmed(connect(server.url).queue("q"))

    def published():
        return server.redis.info("commandstats")["cmdstat_spublish"]["calls"]

    before = published()
    for delay in 60, 90, 30, 45:
        queue.send("body", delay=delay)
    assert published() == before + 2
