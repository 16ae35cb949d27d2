"""Connections that have been idle, and replies that take very long."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import latchwork
from latchwork._redis import calls, pipe, pool
from tests.support.waiting import eventually


def test_servers_are_described_after_idle_connections_were_closed(proxy, connect_lw):
    client = connect_lw(proxy.url)
    client.queue("q").send(1)
    proxy.cut()
    assert client.servers()[0].info


def test_connection_that_was_idle_for_long_is_not_trusted(proxy, connect_lw, monkeypatch):
    for module in pool, pipe:
        monkeypatch.setattr(module, "IDLE_LIMIT", 0.2)
    client = connect_lw(proxy.url)
    client.queue("q").send(1, delay=0.3)
    direct = connect_lw().queue("q")
    proxy.black_hole(new_connections=False)
    eventually(lambda: direct.stats().overdue)
    assert client.queue("q").send(2).is_new
    assert direct.stats().pending == 2


def test_request_is_not_repeated_once_its_receipt_may_be_gone(proxy, connect_lw, monkeypatch):
    monkeypatch.setattr(calls, "_LAST_REPEAT", 0.2)
    queue, direct = connect_lw(proxy.url).queue("q"), connect_lw().queue("q")
    queue.send("first", delay=600)
    proxy.hold_replies(b"stalled")
    with ThreadPoolExecutor() as threads:
        sending = threads.submit(queue.send, "stalled", delay=0.3)
        eventually(lambda: direct.stats().overdue)
        proxy.cut()
        with pytest.raises(latchwork.Unavailable, match="too late for the server to recognise a repeat"):
            sending.result()
    assert proxy.count(b"stalled") == 1


def test_idle_connection_of_an_event_loop_is_closed(own_server, monkeypatch):
    monkeypatch.setattr(pipe, "IDLE_LIMIT", 0.2)
    server = own_server()

    def has_sender():
        return any(one["cmd"].startswith("eval") for one in server.redis.client_list())

    async def main():
        async with latchwork.AsyncClient(server.url, redis_options={"socket_timeout": 1}) as client:
            await client.queue("q").send(1)
            await asyncio.to_thread(eventually, lambda: not has_sender())
            assert (await client.queue("q").send(2)).is_new

    asyncio.run(main())


def test_connections_left_from_a_burst_are_closed(own_server, connect, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_LIMIT", 0.2)
    server = own_server()
    client = connect(server.url, redis_options={"client_name": "bursty"})
    queue = client.queue("q")
    queue.send("first")

    def connections():
        return sum(one["name"] == "bursty" for one in server.redis.client_list())

    server.redis.client_pause(60_000, all=False)
    with ThreadPoolExecutor(20) as threads:
        sends = [threads.submit(queue.send, n) for n in range(20)]
        eventually(lambda: connections() >= 20)
        server.redis.client_unpause()
    assert all(send.result().is_new for send in sends)
    eventually(lambda: queue.send("a trickle") and client.servers() and connections() < 4)
