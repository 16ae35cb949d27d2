"""Rows that alternate between queues share a round trip, and still take effect once and in order."""

import re
from contextlib import contextmanager

import pytest
import redis

from tests.outbox.test_kills import Shop
from tests.support.waiting import eventually


@pytest.fixture
def make_shop(tmp_path):
    def make(lw):
        shop = Shop(lw, f"sqlite:///{tmp_path}/app.db?timeout=30")
        shop.outbox.create_table()
        return shop

    return make


def send(shop, connection, numbers):
    for n in numbers:
        shop.outbox.send(connection, shop.lw.queue("abc"[n % 3]), n, id=f"row-{n}")


def commit(shop, numbers):
    with shop.engine.begin() as connection:
        send(shop, connection, numbers)


def drain(shop):
    def is_empty():
        with shop.engine.connect() as connection:
            return not connection.execute(shop.outbox.table.select()).all()

    eventually(is_empty)


def bodies(lw):
    return sorted(message.body for name in "abc" for message in lw.queue(name).messages())


@contextmanager
def stored_order(url):
    """The numbers of the messages that scripts store during the block, as the server saw them."""
    numbers = []
    with redis.Redis.from_url(url, encoding_errors="replace") as raw, raw.monitor() as monitor:
        yield numbers
        raw.echo("the end")
        while (line := monitor.connection.read_response(disable_decoding=True)).count(b'"the end"') == 0:
            if re.search(rb'lua\] "HSET" "[^"]*:records"', line):
                numbers += map(int, re.findall(rb'"mrow-(\d+)"', line))


def test_they_all_arrive_on_every_topology(make_shop, client):
    shop = make_shop(client)
    commit(shop, range(300))
    with client.running():
        drain(shop)
    assert bodies(client) == list(range(300))


def test_they_do_not_wait_for_each_others_replies(make_shop, connect, proxy, client):
    shop = make_shop(connect(proxy.url))
    with shop.lw.running():
        commit(shop, range(3))
        drain(shop)
        proxy.hold_replies(b"row-3")
        commit(shop, range(3, 33))
        eventually(lambda: len(bodies(client)) == 33)
        assert proxy.count(b"row-3 ") == 1
        proxy.release()
        drain(shop)


@pytest.mark.parametrize("lost", [0, 1, 20, 55])
def test_a_lost_reply_doubles_and_reorders_nothing(make_shop, connect, proxy, url, lost):
    shop = make_shop(connect(proxy.url))
    commit(shop, range(120))
    dropped = proxy.drop_reply(b"row-%d " % lost)
    with stored_order(url) as order, shop.lw.running():
        drain(shop)
    assert dropped.is_set()
    assert order == list(range(120))


@pytest.mark.slow
def test_requests_that_arrive_after_another_relay_has_taken_over_are_refused(make_shop, connect, proxy, client, url):
    late, other = make_shop(connect(proxy.url)), make_shop(client)
    commit(late, range(120))
    held = proxy.hold_requests(b"row-60 ")
    with stored_order(url) as order, late.lw.running():
        assert held.wait(30)
        with client.running():
            drain(other)
        for name in "abc":
            client.queue(name).purge("pending")  # so that no id in use stops a second copy
        proxy.release()
        commit(late, range(120, 123))
        drain(late)
    assert order == list(range(123))


@pytest.mark.own_server
def test_a_request_that_stops_early_is_not_overtaken(make_shop, client, url):
    shop, queue = make_shop(client), client.queue("a")
    with shop.engine.begin() as connection:
        for n in range(0, 30, 3):
            queue.send("x" * 300_000, id=f"large-{n}")
            shop.outbox.cancel(connection, queue, f"large-{n}")  # which is all the work that one script may do
            send(shop, connection, range(n, n + 3))
    with stored_order(url) as order, client.running():
        drain(shop)
    assert order == bodies(client) == list(range(30))


def test_a_queue_that_refuses_its_row_holds_up_those_behind(make_shop, connect, own_server, caplog):
    server = own_server()
    shop = make_shop(connect(server.url))
    with shop.lw.running(), redis.Redis.from_url(server.url) as raw:
        commit(shop, range(3))
        drain(shop)
        (meta,) = raw.keys("*{queue:b}")
        format = raw.hget(meta, "format")
        raw.hset(meta, "format", 99)
        commit(shop, range(3, 9))
        eventually(lambda: "is held up" in caplog.text)
        assert [[one.body for one in shop.lw.queue(name).messages()] for name in "ac"] == [[0, 3], [2]]
        raw.hset(meta, "format", format)
        drain(shop)
    assert bodies(shop.lw) == list(range(9))
