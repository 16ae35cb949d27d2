import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import latchwork
from latchwork import Cancelled, Outgoing, Unavailable
from tests.messages.helpers import bodies, counts, is_empty, take
from tests.support.waiting import eventually


def test_lost_replies_change_no_outcome(connect_lw, proxy):
    queue = connect_lw(proxy.url).queue("q")

    def outcomes(lose):
        def call(method, *args, **options):
            dropped = lose and proxy.drop_reply(b"EVALSHA")
            result = method(*args, **options)
            assert not lose or dropped.is_set()
            return result

        yield call(queue.send, "a", id=1).is_new
        yield call(queue.send_many, [Outgoing("b", id=2), Outgoing("c", tag="t"), Outgoing("d", id=4)])
        yield call(queue.cancel, 2)
        yield call(queue.cancel_all, tag="t")
        first, second = call(queue.receive, limit=2)
        yield first.body, first.attempt, second.body
        yield call(first.ack), call(second.reject)
        yield call(queue.requeue, 4).id
        yield call(queue.purge, "pending"), counts(queue)

    expected = [True, 3, Cancelled.REMOVED, 1, ("a", 1, "d"), (True, True), "4", (1, (0, 0, 0))]
    assert list(outcomes(lose=False)) == expected  # this also loads the scripts
    assert list(outcomes(lose=True)) == expected


def test_send_that_timed_out_cannot_revive_a_cancelled_message(connect_lw, proxy, server):
    queue = connect_lw(proxy.url, redis_options={"socket_timeout": 0.5}).queue("q")
    queue.send("loads the script", delay=600)
    proxy.hold_requests(b"the-body")
    with pytest.raises(Unavailable):
        queue.send("the-body", id=1)
    assert proxy.count(b"the-body") == 1
    assert queue.cancel(1) is Cancelled.NOT_FOUND
    errors = server.redis.info("stats")["total_error_replies"]
    proxy.release()
    eventually(lambda: server.redis.info("stats")["total_error_replies"] > errors)
    assert queue.get(1) is None


def test_full_server_refuses_sends_and_lets_workers_drain(connect, own_server):
    server = own_server()
    client = connect(server.url)
    queue, handled = client.queue("q"), []
    queue.handler(handled.append)
    queue.send_many(range(300))
    with client.lock("held", ttl=1.5) as lease:
        server.redis.config_set("maxmemory", 1)
        with pytest.raises(Unavailable, match="out of memory and stored nothing"):
            queue.send("more")
        with client.running():
            eventually(lambda: is_empty(queue))
        assert not lease.wait_lost(1.7)
    assert sorted(bodies(handled)) == list(range(300))
    assert client.locks() == []


def test_cancel_that_races_with_a_claim_tells_the_truth(client):
    queue = client.queue("q")
    with ThreadPoolExecutor(2) as pool:
        for n in range(150):
            queue.send(n, id=n)
            claimed, outcome = pool.submit(queue.receive), pool.submit(queue.cancel, n)
            assert outcome.result() is (Cancelled.RUNNING if claimed.result() else Cancelled.REMOVED)


def test_threads_and_event_loops_share_a_queue(client):
    queue = client.queue("q")

    async def send(numbers):
        await asyncio.gather(*map(queue.aio.send, numbers))

    def work(first):
        asyncio.run(send(range(first, first + 50)))
        for n in range(first + 50, first + 100):
            queue.send(n)
        return [take(queue).body for _ in range(100)]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(n for some in pool.map(work, range(0, 400, 100)) for n in some) == list(range(400))


def send_on_both_sides_of_a_fork(url, namespace):
    with latchwork.Client(url, namespace=namespace) as client:
        queue = client.queue("q")
        queue.handler(lambda message: handled.set())
        handled = threading.Event()
        with client.running():
            queue.send("before")
            assert handled.wait(20)
            pid = os.fork()
            for n in range(100):
                client.queue("sent").send([bool(pid), n])
        if not pid:
            client.close()
            os._exit(0)
        return os.waitpid(pid, 0)[1]


def test_forked_child_sends_beside_its_parent(spawn, url, namespace, client):
    assert spawn(send_on_both_sides_of_a_fork, url, namespace).result() == 0
    assert sorted(bodies(client.queue("sent").messages())) == [[side, n] for side in (False, True) for n in range(100)]
