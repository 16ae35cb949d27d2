"""A backlog, which a worker with many slots drains through two streams of requests."""

import asyncio
import dataclasses
import threading
from collections import defaultdict

import pytest

from latchwork import Outgoing
from tests.messages.helpers import AT_ONCE, bodies, counts, is_empty, stored
from tests.support.waiting import eventually


def test_backlog_starts_in_order_and_leaves_nothing(client, server, namespace):
    queue, handled = client.queue("q"), []

    @queue.handler(concurrency=100)
    async def handle(message):
        handled.append(message)

    queue.send_many(range(3000))
    with client.running():
        eventually(lambda: is_empty(queue))
    assert bodies(handled) == list(range(3000))
    assert queue.stats().done == 3000
    assert [size for key, size in stored(server, namespace).items() if "queue:q}:" in key] == [1, 1]


@pytest.mark.parametrize("concurrency", [40, 101, 500])
def test_runs_that_turn_slow_fill_exactly_the_slots(client, concurrency):
    queue, slow, may_end = client.queue("q"), [], threading.Event()

    @queue.handler(concurrency=concurrency)
    async def handle(message):
        if message.body >= 2000:
            slow.append(message)
            while not may_end.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.02)

    queue.send_many(range(3000))
    with client.running():
        eventually(lambda: counts(queue) == (1000 - concurrency, concurrency, 0) and len(slow) == concurrency)
        may_end.set()
        eventually(lambda: is_empty(queue))
    assert sorted(bodies(slow)) == list(range(2000, 3000))


def test_all_slots_serve_again_after_a_backlog(client):
    queue, together = client.queue("q"), asyncio.Barrier(100)

    @queue.handler(concurrency=100)
    async def handle(message):
        if message.body == "together":
            await together.wait()

    queue.send_many(range(2000))
    with client.running():
        eventually(lambda: is_empty(queue))
        for _ in range(100):
            queue.send("together")
        eventually(lambda: is_empty(queue))


def test_keys_keep_their_order_through_a_backlog_with_failures(client):
    queue, order = client.queue("q"), defaultdict(list)

    @queue.handler(concurrency=100, ordered=True, backoff=AT_ONCE)
    async def handle(message):
        if message.body % 97 == 0 and message.attempt == 1:
            raise KeyError
        order[message.key].append(message.body)

    queue.send_many(Outgoing(n, key=n % 150) for n in range(1500))
    with client.running():
        eventually(lambda: is_empty(queue))
    assert order == {str(key): list(range(key, 1500, 150)) for key in range(150)}


def test_backlog_runs_once_through_lost_replies(connect, proxy, client):
    worker, queue, handled = connect(proxy.url), client.queue("q"), []

    @worker.queue("q").handler(concurrency=100)
    async def handle(message):
        handled.append(message)
        if message.body % 370 == 369:
            proxy.drop_reply(b"EVALSHA")

    queue.send_many(range(3000))
    with worker.running():
        eventually(lambda: is_empty(queue))
    assert sorted(bodies(handled)) == list(range(3000))
    assert queue.stats().done == 3000


def test_stop_in_a_backlog_leaves_no_claim_behind(client):
    queue, handled, is_draining = client.queue("q"), [], threading.Event()

    @queue.handler(concurrency=100)
    async def handle(message):
        handled.append(message)
        if message.body == 500:
            is_draining.set()

    queue.send_many(range(10_000))
    with client.running():
        assert is_draining.wait(20)
    assert counts(queue) == (10_000 - len(handled), 0, 0)


@pytest.mark.parametrize("tag", [None, "which takes the long way"])
@pytest.mark.parametrize("size", [1, 20_000])
def test_backlog_stays_on_record_as_its_handler_saw_it(client, tag, size):
    queue, handled = client.queue("q"), {}

    @queue.handler(concurrency=100, retain=3600)
    async def handle(message):
        handled[message.id] = message

    queue.send_many(Outgoing("x" * size, id=n, tag=tag) for n in range(300))
    with client.running():
        assert queue.wait(299, timeout=20).state == "done"
        eventually(lambda: is_empty(queue))
    done = list(queue.messages("done"))
    assert len(done) == queue.stats().done == 300
    for kept in done:
        assert kept == dataclasses.replace(handled[kept.id], state="done", finished=kept.finished) == queue.get(kept.id)
        assert kept.finished >= kept.started
