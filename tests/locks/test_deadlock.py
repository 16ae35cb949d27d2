"""Holders that wait for each other."""

import os
import threading
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack

import pytest

import latchwork
from latchwork import Deadlock
from tests.locks.helpers import queued
from tests.support.processes import listen, report
from tests.support.waiting import eventually

LONG_ENOUGH_TO_BE_FOUND = 3.5


@pytest.fixture
def cross(background):
    """`cross((held, wanted), ...)` has a thread for each pair enter `held`, and when all have, `wanted`."""

    def cross(*pairs):
        all_hold = threading.Barrier(len(pairs))

        def run(held, wanted):
            with held:
                all_hold.wait(20)
                with wanted:
                    pass

        return [background(run, *pair) for pair in pairs]

    return cross


def errors(futures):
    return [error for future in futures if (error := future.exception(30))]


@pytest.mark.usefixtures("patient")
def test_ring_has_one_victim_whose_error_names_every_lock_and_holder(lw, cross, stored):
    (error,) = errors(cross(*((lw.lock(held), lw.lock(wanted)) for held, wanted in ["ab", "bc", "ca"])))
    assert isinstance(error, Deadlock)
    for held, wanted in ["ab", "bc", "ca"]:
        assert f'(pid {os.getpid()}) holds "{held}" and waits for "{wanted}"' in str(error)
    assert lw.locks() == []
    eventually(lambda: not [field for field in stored() if field.startswith(b"h")])


def hold_and_wait(url, namespace, held, wanted):
    lw = latchwork.Client(url, namespace=namespace)
    with lw.lock(held, ttl=6):
        report("holding")
        listen()
        try:
            with lw.lock(wanted):
                return "through"
        except Deadlock as error:
            return str(error)


@pytest.mark.slow
def test_later_of_two_processes_gives_up(spawn, url, namespace, client):
    first, second = (spawn(hold_and_wait, url, namespace, *names) for names in ["ab", "ba"])
    first.expect("holding"), second.expect("holding")
    first.tell()
    queued(client, "b", 1)
    second.tell()
    assert first.result() == "through"
    error = second.result()
    assert all(f"pid {child.process.pid}" in error for child in (first, second))


@pytest.mark.slow
def test_dead_process_is_in_no_cycle(spawn, url, namespace, client):
    other = spawn(hold_and_wait, url, namespace, "a", "b")
    other.expect("holding")
    with client.lock("b"):
        other.tell()
        eventually(lambda: client.lock("a").status().holders[0].waits_for == "b")
        other.kill()
        assert client.lock("a").acquire().held


@pytest.mark.slow
def test_cycle_through_a_queue_is_found(lw, background):
    may_go_on = threading.Event()

    def run(held, wanted):
        with held:
            may_go_on.wait(20)
            with wanted:
                pass

    read = lw.lock("book", shared=True)
    both = [background(run, read, lw.lock("a")), background(run, lw.lock("a"), read)]
    eventually(lambda: len(lw.locks()) == 2)
    writer = background(lambda: lw.lock("book").acquire().release())
    queued(lw, "book", 1)
    may_go_on.set()
    (error,) = errors([*both, writer])
    assert 'waits for "book" behind the writer' in str(error)


@pytest.mark.slow
def test_cycle_through_the_prefix_of_lock_all_is_found(lw, background):
    def backwards():
        with lw.lock("b"):
            eventually(lambda: lw.lock("b").status().waiting)
            lw.lock("a").acquire().release()

    first = background(backwards)
    eventually(lambda: lw.locks())
    (error,) = errors([first, background(lambda: lw.lock_all(["a", "b"]).acquire().release())])
    assert isinstance(error, Deadlock)
    eventually(lambda: not lw.locks())


@pytest.mark.slow
def test_ties_that_something_else_may_break_raise_nothing(client, cross, background):
    lock = client.lock

    class NoBlock(ExitStack):
        def __enter__(self):
            self.callback(lock("outside").acquire().release)

    futures = cross(
        *[(lock("a"), lock("b", wait=60)), (lock("b"), lock("a"))],
        *[(lock("c", max_hold=60), lock("d")), (lock("d"), lock("c"))],
        *[(client.semaphore("s", 2), lock("e"))] * 2,
        (lock("e"), client.semaphore("s", 2)),
        *[(NoBlock(), lock("f")), (lock("f"), lock("outside"))],
    )
    eventually(lambda: sum(status.waiting for status in client.locks()) == len(futures))
    assert not wait(futures, LONG_ENOUGH_TO_BE_FOUND, FIRST_COMPLETED).done
    client.close()
    assert not any(isinstance(error, Deadlock) for error in errors(futures))


@pytest.mark.slow
def test_reader_behind_a_writer_that_will_give_up_is_in_no_cycle(client, background):
    def read_then_wait():
        with client.lock("book", shared=True):
            eventually(lambda: client.lock("book").status().waiting == 2)
            client.lock("a").acquire().release()

    with client.lock("a"):
        reader = background(read_then_wait)
        eventually(lambda: client.lock("book").status().holding)
        writer = background(client.lock("book", wait=LONG_ENOUGH_TO_BE_FOUND + 1).acquire)
        queued(client, "book", 1)
        client.lock("book", shared=True).acquire()
    assert [type(error) for error in errors([reader, writer])] == [latchwork.LockTimeout]


def test_waiter_that_holds_nothing_publishes_nothing(connect, proxy, client):
    client.lock("a").acquire()
    with pytest.raises(latchwork.LockTimeout):
        connect(proxy.url).lock("a", wait=1.9).acquire()
    assert proxy.count(b":waits") == 0


def test_wait_that_could_not_be_published_is_published_at_the_next_look(own_server, connect, cross, monkeypatch):
    monkeypatch.setattr("latchwork._locks.deadlock._PUBLISH_EVERY", 1e9)
    server = own_server()
    lw = connect(server.url)
    key = lw._hub.prefix + b":{shared}:waits"
    server.redis.set(key, "in the way")
    crossing = cross((lw.lock("a"), lw.lock("b")), (lw.lock("b"), lw.lock("a")))
    eventually(lambda: server.redis.info("errorstats").get("errorstat_WRONGTYPE", {}).get("count", 0) >= 6)
    server.redis.delete(key)
    assert [type(error) for error in errors(crossing)] == [Deadlock]
