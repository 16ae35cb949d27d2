"""Threads and connections follow the need, through bursts, forks and servers that fall silent."""

import os
import threading

import pytest

import latchwork
from latchwork._core import threads
from latchwork._redis import wakeups
from tests.support.processes import listen, report
from tests.support.servers import SentinelGroup
from tests.support.waiting import eventually


def count_threads(name):
    return sum(thread.name == name for thread in threading.enumerate())


def test_threads_of_a_burst_end_though_a_trickle_of_jobs_goes_on(monkeypatch):
    monkeypatch.setattr(threads, "_LINGER", 0.5)
    pool, all_in = threads.Threads("burst"), threading.Barrier(11)
    for _ in range(10):
        pool.submit(all_in.wait)
    all_in.wait()
    eventually(lambda: pool.attempt(lambda: count_threads("burst")).result() <= 2, interval=0.002)
    pool.close(wait=5)


@pytest.mark.slow
def test_silent_server_does_not_get_a_thread_and_a_connection_from_every_survey(own_server, connect):
    group = own_server(kind=SentinelGroup)
    session = connect(group.url)._hub.session()
    session.look()
    group.sentinels[0].freeze()
    eventually(lambda: session.look() or session.inspector.silent)
    before = count_threads("latchwork")
    for _ in range(200):
        session.look()
    assert count_threads("latchwork") - before < 15
    group.sentinels[0].thaw()
    eventually(lambda: session.look() or not session.inspector.silent)


def wait_beside_a_forked_child(url, namespace):
    wakeups._QUIET = 0.1
    session = latchwork.Client(url, namespace=namespace)._hub.session()
    session.look()
    session.wakeups.watch(b"channel", b"key", lambda: None)
    listen()
    reader, writer = os.pipe()
    if not os.fork():
        os.close(writer)
        os.read(reader, 1)  # until the parent is gone
        os._exit(0)
    report("forked")
    listen()


def test_subscription_is_renewed_for_good_though_a_forked_child_has_the_old_socket(own_server, spawn, namespace):
    server = own_server()
    process = spawn(wait_beside_a_forked_child, server.url, namespace)
    eventually(lambda: server.redis.client_list("pubsub"))
    process.tell()
    process.expect("forked")
    server.redis.client_kill_filter(_type="pubsub")
    (renewed,) = eventually(lambda: server.redis.client_list("pubsub"))
    (kept_alive,) = eventually(lambda: [one for one in server.redis.client_list("pubsub") if one["cmd"] == "ping"])
    assert kept_alive["id"] == renewed["id"]
