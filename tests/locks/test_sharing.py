"""Readers and writers, and semaphores."""

import threading
import time

import pytest

from tests.locks.helpers import hold, queued
from tests.support.waiting import eventually


def test_reader_does_not_pass_a_waiting_writer(lw, background):
    reader, writer = lw.lock("a", shared=True), lw.lock("a")
    early = [reader.try_acquire(), reader.try_acquire()]
    writing = background(writer.acquire)
    queued(lw, "a", 1)
    assert reader.try_acquire() is None
    late = [background(reader.acquire) for _ in range(3)]
    queued(lw, "a", 4)
    early[0].release()
    assert writer.status().waiting == 4
    early[1].release()
    written = writing.result(20)
    assert writer.status().holding == 1
    written.release()
    assert all(lease.result(20).token > written.token for lease in late)
    assert writer.status().holding == 3


def test_writer_gets_its_turn_while_readers_keep_coming(lw, background):
    done = threading.Event()

    def read():
        while not done.is_set():
            with lw.lock("a", shared=True):
                time.sleep(0.02)

    readers = [background(read) for _ in range(4)]
    try:
        eventually(lambda: lw.lock("a").status().holding > 1)
        with lw.lock("a", wait=20):
            assert lw.lock("a").status().holding == 1
    finally:
        done.set()
    for reader in readers:
        reader.result(20)


def test_semaphore_admits_its_limit_and_renews_each_holder(lw, background):
    semaphore = lw.semaphore("a", 3, ttl=1.5)
    leases = [semaphore.try_acquire() for _ in range(3)]
    fourth = background(semaphore.acquire)
    assert not leases[0].wait_lost(1.7)
    assert not fourth.done()
    leases[1].release()
    tokens = [leases[0].token, leases[2].token, fourth.result(20).token]
    assert [holder.token for holder in semaphore.status().holders] == tokens


def test_permit_of_a_killed_holder_returns(client, spawn, url, namespace):
    child = spawn(hold, url, namespace, limit=2, ttl=1.5)
    child.expect("held")
    semaphore = client.semaphore("a", 2, wait=20)
    semaphore.acquire()
    assert semaphore.try_acquire() is None
    child.kill()
    assert semaphore.acquire().held


def test_two_limits_for_one_name_are_refused_while_it_is_in_use(lw):
    with lw.semaphore("a", 2), pytest.raises(ValueError, match=r'"a" is in use with a limit of 2.* limit of 3'):
        lw.semaphore("a", 3).try_acquire()
    assert lw.semaphore("a", 3).try_acquire()


def test_any_of_many_holders_can_be_revoked(client):
    semaphore = client.semaphore("a", 600)
    *_, last = [semaphore.acquire() for _ in range(600)]
    assert semaphore.revoke(last.token)
    assert [holder.token for holder in semaphore.status().holders if holder.revoked] == [last.token]
