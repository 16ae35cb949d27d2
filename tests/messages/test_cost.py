"""What keeps the server quick: each script's work is bounded, whatever the backlog, and nothing is left behind."""

import asyncio
import time

import pytest

from latchwork import Outgoing, Reject
from tests.messages.helpers import counts, stored, take
from tests.support.waiting import eventually


def scripts_of(server, action):
    """Run `action`, and return the commands that each script ran meanwhile."""
    scripts = []
    with server.admin().monitor() as monitor:
        action()
        server.redis.echo("done")
        while (seen := monitor.next_command())["command"] != "ECHO done":
            if seen["command"] == "TIME":
                scripts.append([])
            elif seen["client_type"] == "lua":
                scripts[-1].append(seen["command"])
    return scripts


@pytest.fixture
def server(own_server):
    return own_server()


def test_work_of_a_call_does_not_grow_with_the_backlog(client, server):
    queue = client.queue("q")

    def calls():
        queue.send("a", id=1)
        queue.cancel(1)
        queue.send("a", tag="t")
        queue.cancel_all(tag="t")
        queue.stats()
        next(queue.messages())
        take(queue).ack()

    def commands():
        return sum(
            not command.startswith("HSCAN") and " sweep " not in command
            for script in scripts_of(server, calls)
            for command in script
        )

    queue.send_many(range(200))
    small = commands()
    queue.send_many(range(10_000))
    assert commands() == small > 100


def test_backlog_is_claimed_and_cleared_in_bounded_scripts(client, server):
    queue = client.queue("q")
    queue.send_many(Outgoing(n, tag="ab"[n % 2]) for n in range(3000))
    scripts = scripts_of(server, lambda: (queue.receive(limit=1000), queue.cancel_all(tag="a"), queue.purge("pending")))
    assert counts(queue) == (0, 1000, 0)
    assert max(sum(command.startswith(("HGET", "HMGET")) for command in script) for script in scripts) <= 260


@pytest.mark.parametrize(("size", "fails"), [(100_000, False), (1, False), (1, True)])
def test_scripts_handle_few_large_bodies_each(client, server, size, fails):
    queue, body, running = client.queue("q"), "x" * size, []

    @queue.handler(concurrency=12)
    async def handle(message):
        if message.body != body:
            raise Reject
        running.append(await queue.aio.send("y" * 100_000, id=message.id, if_exists="replace"))
        await barrier.wait()
        assert not fails

    def life():
        queue.send_many([body] * 12)
        assert len(list(queue.messages())) == 12
        with client.running():
            eventually(lambda: counts(queue) == (0, 0, 12))
        assert queue.requeue_all() == queue.purge("pending") == 12

    barrier = asyncio.Barrier(12)
    scripts = scripts_of(server, life)
    touched = [
        sum(":records" in command and command.startswith(("HGET", "HSET")) for command in one) for one in scripts
    ]
    assert max(sum(map(len, script)) for script in scripts) < 700_000
    assert max(touched) <= 20


def test_finished_messages_leave_nothing(client, server, namespace):
    queue = client.queue("q")

    def use(times):
        for n in range(times):
            for ending in ("ack", "reject"):
                queue.send(n, id=n, tag=f"tag {n}")
                running = take(queue)
                queue.send(n, id=n, tag="successor", if_exists="replace")
                getattr(running, ending)()
                take(queue).ack()
        queue.purge("dead")
        return stored(server, namespace)

    assert use(1) == use(30)


@pytest.mark.slow
def test_receipts_of_departed_clients_are_swept(connect, client, server, namespace):
    def entries():
        client.queue("q").cancel(1)
        return sum(stored(server, namespace).values())

    client.queue("q").send(1, id=1)
    before = entries()
    for _ in range(20):
        connect().queue("q").cancel(1)
    assert entries() == before + 20
    eventually(lambda: entries() == before, 40, interval=0.5)


def test_idle_worker_sends_about_one_command_a_second_at_most(client, server):
    queue = client.queue("q")
    queue.handler(lambda message: None)
    queue.send("far off", delay=3600)
    with client.running():
        queue.send("now")
        eventually(lambda: counts(queue) == (1, 0, 0))
        started = time.monotonic()
        scripts = scripts_of(server, lambda: time.sleep(2))
        assert len(scripts) <= time.monotonic() - started + 1
