"""Keeping a lease, and hearing that it is gone."""

import asyncio
import queue
import threading
import time
from contextlib import suppress

import pytest

from latchwork import LeaseLost
from tests.locks.helpers import hold, queued
from tests.support.waiting import eventually, eventually_async


async def test_holder_that_blocks_its_loop_keeps_the_lease(client):
    async with client.aio.lock("a", ttl=2) as lease:
        time.sleep(3)  # noqa: ASYNC251
        assert lease.held
        assert client.lock("a").try_acquire() is None


def test_max_hold_ends_the_lease_of_a_live_holder(lw, caplog):
    told = queue.SimpleQueue()
    lease = lw.lock("a", max_hold=0.6, on_lost=told.put).acquire()
    with lw.lock("a", wait=20):
        assert not lease.held
    assert told.get(timeout=20).token == lease.token
    assert lease.wait_lost(0)
    with pytest.raises(LeaseLost, match="max_hold"):
        lease.release()
    lease.release()
    assert told.empty()
    eventually(lambda: 'lost the lock "a"' in caplog.text)


def test_renewal_goes_on_up_to_max_hold(client):
    began = time.monotonic()
    lease = client.lock("a", ttl=1.5, max_hold=2).acquire()
    assert lease.wait_lost(20)
    assert time.monotonic() - began > 1.9


def test_revoked_holder_is_told_before_the_lock_passes_on(lw):
    lock = lw.lock("a", ttl=2)
    lease = lock.acquire()
    assert not lock.revoke(lease.token + 1)
    assert not lw.lock("b").revoke(lease.token)
    assert lock.revoke(lease.token)
    assert lock.try_acquire() is None
    assert lease.wait_lost(20)
    with pytest.raises(LeaseLost, match="it was revoked"):
        lease.release()
    assert lw.lock("a", wait=20).acquire().held


def test_loss_that_only_the_release_finds_is_reported(lw):
    told = threading.Event()
    lock = lw.lock("a", on_lost=lambda lease: told.set())
    with pytest.raises(LeaseLost), lock as lease:
        lock.revoke(lease.token)
    assert told.wait(20)


def test_slow_or_failing_on_lost_delays_no_other_lease(client, caplog):
    over = threading.Event()
    client.lock("slow", max_hold=0.4, on_lost=lambda lease: over.wait(20)).acquire()
    client.lock("failing", max_hold=0.4, on_lost=lambda lease: 1 / 0).acquire()
    assert not client.lock("a", ttl=1.2).acquire().wait_lost(1.7)
    over.set()
    assert 'on_lost failed for "failing"' in caplog.text


async def test_loss_interrupts_an_async_block(client):
    lock = client.aio.lock("a", max_hold=0.4, reentrant=True)
    with pytest.raises(LeaseLost):
        async with lock, lock:
            await asyncio.Event().wait()
    assert asyncio.current_task().cancelling() == 0


async def test_loss_during_the_clean_up_of_a_cancelled_task_is_still_lease_lost(client):
    async def clean_up():
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        async with client.aio.lock("a", max_hold=0.4):
            await asyncio.Event().wait()

    with pytest.raises(LeaseLost):
        await asyncio.create_task(clean_up())


async def test_outside_cancellation_is_not_swallowed_by_a_loss(client):
    async def work():
        async with client.aio.lock("a", max_hold=0.4):
            try:
                await asyncio.Event().wait()
            finally:
                asyncio.current_task().cancel()

    task = asyncio.create_task(work())
    await eventually_async(task.done)
    assert task.cancelled()


def test_holder_that_is_cut_off_knows_before_anyone_else_is_granted(connect_lw, client, proxy):
    told = threading.Event()
    lease = connect_lw(proxy.url).lock("a", ttl=1, on_lost=lambda lease: told.set()).acquire()
    proxy.black_hole()
    with client.lock("a", wait=20):
        assert not lease.held
    assert told.wait(20)


def test_lease_is_counted_from_its_request_and_not_its_reply(connect, client, proxy):
    lock = connect(proxy.url).lock("a", ttl=1.5)
    lock.acquire().release()
    proxy.delay(0.2)
    lease = lock.acquire()
    proxy.black_hole()
    with client.lock("a", wait=20):
        assert not lease.held


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_paused_holder_finds_its_lease_gone_whatever_its_clock_says(client, spawn, url, namespace, skew):
    child = spawn(hold, url, namespace, ttl=1.2, skew=skew)
    stale = child.expect("held")
    assert client.lock("a").try_acquire() is None
    child.freeze()
    child.tell()
    with client.lock("a", wait=20) as lease:
        child.thaw()
        assert child.result() is False
        assert lease.token > stale


def test_grant_that_arrives_after_its_ttl_is_not_reported_held(connect_lw, client, proxy, background):
    lock = connect_lw(proxy.url).lock("late", ttl=1)
    held_back = proxy.hold_replies(b"late")
    waiter = background(lock.acquire)
    assert held_back.wait(20)
    with client.lock("late", wait=20) as other:
        proxy.release()
        queued(client, "late", 1)
        assert not waiter.done()
    assert waiter.result(20).token > other.token
