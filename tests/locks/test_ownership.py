"""Who the same holder is: reentrancy, deadlock, shared `Lock` objects and the decorator."""

import asyncio
import contextvars
import gc
import inspect
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from latchwork import Deadlock, Lease, LeaseLost, LockTimeout
from tests.locks.helpers import queued


def test_reentrant_lock_is_freed_by_the_last_release(lw, background):
    lock = lw.lock("a", reentrant=True)
    with lock as outer:
        with lock as inner, lw.lock("a", shared=True, reentrant=True) as reader:
            assert inner.token == reader.token == outer.token
        assert (outer.held, inner.held) == (True, False)
        assert background(lock.try_acquire).result(20) is None
    assert lw.locks() == []


def test_reentering_leaves_nothing_in_memory(client):
    lock = client.lock("a", reentrant=True, on_lost=print)
    with lock:
        before = sum(type(thing) is Lease for thing in gc.get_objects())
        for _ in range(100):
            lock.acquire().release()
        assert sum(type(thing) is Lease for thing in gc.get_objects()) <= before


def test_wait_lost_ends_with_the_release_of_an_inner_lease(lw, background):
    lock = lw.lock("a", reentrant=True)
    with lock:
        with lock as inner:
            watching = background(inner.wait_lost)
            assert not inner.wait_lost(0.05)
        assert watching.result(20) is False


def test_lost_block_cannot_be_reentered(client):
    lock = client.lock("a", reentrant=True, max_hold=0.5)
    lease = lock.__enter__()
    assert lease.wait_lost(20)
    with pytest.raises(LeaseLost):
        lock.acquire()
    with pytest.raises(LeaseLost):
        lock.__exit__(None, None, None)
    assert lock.acquire().token > lease.token


async def test_child_task_and_thread_of_a_holder_are_strangers(client):
    lock = client.aio.lock("a", reentrant=True)
    async with lock:
        assert await asyncio.create_task(lock.try_acquire()) is None
        assert await asyncio.to_thread(client.lock("a", reentrant=True).try_acquire) is None
        child = asyncio.create_task(lock.acquire())
    assert (await child).held


def test_reused_pool_thread_is_a_stranger(client):
    lock = client.lock("a", reentrant=True)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(contextvars.copy_context().run, lock.try_acquire).result()
        assert pool.submit(contextvars.copy_context().run, lock.try_acquire).result() is None


def test_next_job_of_a_pool_that_copies_no_context_is_a_stranger(client):
    lock = client.lock("a", reentrant=True)
    with ThreadPoolExecutor(1) as pool:
        assert all(pool.submit(lambda: [lock.try_acquire(), lock.try_acquire()]).result())
        assert pool.submit(lock.try_acquire).result() is None


@pytest.mark.parametrize(
    ("outer", "inner"), [({}, {}), ({}, {"shared": True}), ({"shared": True}, {"reentrant": True})]
)
def test_waiting_for_ones_own_block_is_a_deadlock(lw, outer, inner):
    with lw.lock("a", **outer) as lease:
        with pytest.raises(Deadlock, match='"a"'):
            lw.lock("a", **inner).acquire()
        with pytest.raises(LockTimeout):
            lw.lock("a", wait=0.01, **inner).acquire()
        assert lease.held


def test_second_read_is_a_deadlock_only_behind_a_writer(lw, background):
    reader = lw.lock("a", shared=True)
    with reader, reader:
        writer = background(lw.lock("a").acquire)
        queued(lw, "a", 1)
        with pytest.raises(Deadlock):
            reader.acquire()
    assert writer.result(20).held


def test_holding_every_permit_is_a_deadlock(lw):
    semaphore = lw.semaphore("a", 2)
    with semaphore, semaphore, pytest.raises(Deadlock):
        semaphore.acquire()


def test_lease_outside_a_block_may_be_waited_for(lw, background):
    first = lw.lock("a").acquire()
    background(lambda: (queued(lw, "a", 1), first.release()))
    assert lw.lock("a").acquire().token > first.token


def test_leaving_a_lapsed_block_spares_the_next_user_of_the_lock_object(lw, background):
    lock = lw.lock("a", ttl=1.5)
    first = lock.__enter__()
    lock.revoke(first.token)
    second = background(lock.__enter__).result(20)
    with pytest.raises(LeaseLost):
        lock.__exit__(None, None, None)
    assert second.held
    assert [holder.token for holder in lock.status().holders] == [second.token]


def test_block_may_end_on_another_thread(lw, background):
    lock = lw.lock("a")
    background(lock.__enter__).result(20)
    lock.__exit__(None, None, None)
    assert lw.locks() == []


def test_block_that_cannot_be_told_from_others_says_what_to_write(lw, background):
    semaphore = lw.semaphore("a", 2)
    leases = [background(semaphore.__enter__).result(20) for _ in range(2)]
    with pytest.raises(RuntimeError, match=r"with lock\.acquire\(\)"):
        semaphore.__exit__(None, None, None)
    assert all(lease.held for lease in leases)


def test_decorator_names_the_lock_from_the_arguments(client):
    @client.locked("order:{order.id}:{step}")
    def pay(order, step="pay"):
        return [status.name for status in client.locks()]

    assert pay(SimpleNamespace(id=7)) == ["order:7:pay"]
    assert pay(step="{order}", order=SimpleNamespace(id=8)) == ["order:8:{order}"]
    assert (pay.__name__, client.locks()) == ("pay", [])


async def test_decorated_async_function_runs_one_call_at_a_time(client):
    steps = []

    @client.locked("n:{number}")
    async def work(number):
        steps.append("in")
        await asyncio.sleep(0.01)
        steps.append("out")

    await asyncio.gather(work(1), work(1), work(1))
    assert inspect.iscoroutinefunction(work)
    assert steps == ["in", "out"] * 3


def test_decorator_refuses_what_it_could_not_guard(client):
    with pytest.raises(ValueError, match="parameters are: order"):
        client.locked("{ordre}")(lambda order: None)
    with pytest.raises(TypeError, match="generator"):
        client.locked("a")(lambda: (yield))
    with pytest.raises(TypeError, match="returned a coroutine"):
        client.locked("a")(lambda: asyncio.sleep(0))()
    for name in ("{order}", "{order!r}", "{order!s}"):
        with pytest.raises(TypeError, match="no text to name a lock by"):
            client.locked(name)(lambda order: None)(object())
