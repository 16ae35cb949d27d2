import asyncio
import threading
from collections import Counter

import pytest

from latchwork._worker.cap import Cap
from tests.messages.helpers import is_empty
from tests.support.calendar import YEARLY
from tests.support.waiting import eventually


def test_busy_queues_share_the_cap_and_never_exceed_it(lw):
    going, peaks, order = Counter(), [], []

    def handler_of(name):
        async def handle(message):
            going[name] += 1
            peaks.append(going.total())
            order.append(name)
            await asyncio.sleep(0.002)
            going[name] -= 1

        return handle

    queues = [lw.queue(name) for name in "abcde"]
    for queue in queues:
        queue.handler(handler_of(queue.name))
        queue.send_many(range(40))
    with lw.running(concurrency=3):
        eventually(lambda: all(map(is_empty, queues)))
    assert max(peaks) == 3
    assert min(Counter(order[:100])[name] for name in "abcde") >= 10


def test_one_queue_may_use_it_all_and_then_gives_way(client, monkeypatch):
    started, gate, caps = [], threading.Semaphore(0), []
    monkeypatch.setattr(Cap, "add", lambda cap, service, add=Cap.add: (caps.append(cap), add(cap, service)))
    for name in "ab":
        client.queue(name).handler(lambda message: (started.append(message.body), gate.acquire()))
    with client.running(concurrency=4):
        client.queue("a").send_many(["a"] * 20)
        eventually(lambda: len(started) == 4)
        assert client.queue("a").stats().running == 4  # it claims only what it can start
        client.queue("b").send("b")
        eventually(lambda: 'the queue "b"' in [service.label for service in caps[0]._waiting.copy()])
        while "b" not in started:
            before = len(started)
            gate.release()
            eventually(lambda before=before: len(started) > before)
        assert client.queue("a").stats().pending
        gate.release(100)


def test_tick_waits_for_a_slot_and_gets_the_next(client):
    started, gate = [], threading.Event()
    queue = client.queue("q")
    queue.handler(lambda message: (started.append("message"), gate.wait()))
    client.cron(YEARLY, name="j")(lambda: started.append("tick"))
    queue.send_many([1, 2])
    with client.running(concurrency=1):
        eventually(lambda: started)
        client.job("j").trigger()
        eventually(lambda: client.job("j").running)
        assert started == ["message"]
        gate.set()
        eventually(lambda: is_empty(queue))
    assert started == ["message", "tick", "message"]


def test_client_can_carry_a_default(client):
    gate, queue = threading.Event(), client.queue("q")
    queue.handler(lambda message: gate.wait())
    queue.send_many(range(5))
    client._declarations.extensions.concurrency = 2
    with client.running():
        assert eventually(lambda: queue.stats().running) == 2
        gate.set()


@pytest.mark.parametrize("options", [{"concurrency": 0}, {"concurrency": "4"}, {"health_port": 70000}])
def test_bad_option_is_refused(client, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        client.running(**options)
