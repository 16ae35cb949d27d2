"""Who the same holder is: reentrancy, deadlock and shared `Lock` objects."""

import _thread
import asyncio
import contextvars
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, contextmanager, nullcontext
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient

from latchwork import Deadlock, Lease, LeaseLost, LockTimeout
from tests.locks.helpers import queued
from tests.support.waiting import eventually, eventually_async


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


@contextmanager
def executor():
    with ThreadPoolExecutor(1) as pool:
        yield lambda job: pool.submit(job).result()


@contextmanager
def thread_pool():
    with ThreadPool(1) as pool:
        yield pool.apply


@pytest.mark.parametrize("pool", [executor, thread_pool, lambda: nullcontext(lambda job: job())])
def test_next_job_of_a_pool_that_copies_no_context_is_a_stranger(client, pool):
    lock = client.lock("a", reentrant=True)

    def reenter():
        with lock, lock.acquire():
            return True

    with pool() as run:
        assert run(reenter)
        left_held = run(lock.acquire)
        assert run(lock.try_acquire) is None
        left_held.release()
        assert run(reenter)


def test_lease_that_outlives_the_block_it_reentered_lets_nobody_in(lw):
    lock = lw.lock("a", reentrant=True)
    with lock:
        inner = lock.acquire()
    assert lock.try_acquire() is None
    with inner, lock as innermost:
        assert innermost.token == inner.token
    assert lw.locks() == []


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


def test_blocks_written_out_by_hand_on_other_threads_each_return_one_permit(lw, background):
    semaphore = lw.semaphore("a", 3)
    for _ in range(3):
        background(semaphore.__enter__).result(20)
    for holding in (2, 1, 0):
        background(semaphore.__exit__, None, None, None).result(20)
        assert semaphore.status().holding == holding


def in_a_block(lock):
    with lock as lease:
        yield lease


def on_a_stack(lock):
    with ExitStack() as stack:
        yield stack.enter_context(lock)


@pytest.mark.parametrize("holding", [in_a_block, on_a_stack])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_each_block_ends_its_own_lease_in_any_order_and_on_any_thread(client, background, holding, elsewhere):
    run = (lambda *job: background(*job).result(20)) if elsewhere else lambda function, *args: function(*args)
    semaphore = client.semaphore("a", 3)
    blocks = [holding(semaphore) for _ in range(3)]
    leases = [run(next, block) for block in blocks]
    for ending, held in (1, [True, False, True]), (0, [False, False, True]), (2, [False] * 3):
        run(next, blocks[ending], None)
        assert [lease.held for lease in leases] == held
    assert client.locks() == []


class Wrapper:
    def __init__(self, lock):
        self.lock = lock

    def __enter__(self):
        return self.lock.__enter__()

    def __exit__(self, *raised):
        return self.lock.__exit__(*raised)

    async def __aenter__(self):
        return await self.lock.__aenter__()

    async def __aexit__(self, *raised):
        return await self.lock.__aexit__(*raised)


def by_hand(lock):
    lease = lock.__enter__()
    try:
        yield lease
    finally:
        lock.__exit__(None, None, None)


def in_a_context_manager(lock):
    with contextmanager(in_a_block)(lock) as lease:
        yield lease


def delegating(lock):
    yield from in_a_block(lock)


def in_a_block_of_the_lease(lock):
    with lock.acquire() as lease:
        yield lease


GENERATORS = [in_a_block, on_a_stack, by_hand, in_a_context_manager, delegating, in_a_block_of_the_lease]


@pytest.mark.parametrize("holding", [in_a_block, on_a_stack, by_hand])
@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_block_of_a_wrapper_ends_its_own_lease(client, background, holding, is_shared, elsewhere):
    run = (lambda *job: background(*job).result(20)) if elsewhere else lambda function, *args: function(*args)
    semaphore = client.semaphore("a", 3)
    shared = Wrapper(semaphore)
    blocks = [holding(shared if is_shared else Wrapper(semaphore)) for _ in range(3)]
    leases = [run(next, block) for block in blocks]
    for ending, held in (1, [True, False, True]), (0, [False, False, True]), (2, [False] * 3):
        run(next, blocks[ending], None)
        assert [lease.held for lease in leases] == held


def test_block_may_be_ended_with_no_python_caller_as_by_atexit(client):
    lock = client.lock("a")
    lock.__enter__()
    _thread.start_new_thread(lock.__exit__, (None, None, None))
    eventually(lambda: not client.locks())


def test_wrappers_that_a_pool_enters_and_leaves_end_their_own_leases(client, background):
    semaphore = client.semaphore("a", 3)
    wrappers = [Wrapper(semaphore) for _ in range(3)]
    leases = [background(wrapper.__enter__).result(20) for wrapper in wrappers]
    background(wrappers[1].__exit__, None, None, None).result(20)
    assert [lease.held for lease in leases] == [True, False, True]


async def test_async_wrapper_ends_its_own_lease_in_another_task(client):
    wrapper, stacks = Wrapper(client.aio.semaphore("a", 3)), [AsyncExitStack() for _ in range(3)]
    leases = [await asyncio.create_task(stack.enter_async_context(wrapper)) for stack in stacks]
    await stacks[1].aclose()
    assert [lease.held for lease in leases] == [True, False, True]


@pytest.mark.parametrize("pool", [executor, thread_pool, lambda: nullcontext(lambda job: job())])
@pytest.mark.parametrize("holding", GENERATORS)
def test_next_job_is_a_stranger_to_a_block_that_a_generator_has_left_open(client, pool, holding):
    lock = client.lock("a", reentrant=True)
    block = holding(lock)
    with pool() as run:
        lease = run(partial(next, block))
        assert run(lock.try_acquire) is None
        assert lease.held
        run(partial(next, block, None))
        assert run(lock.try_acquire)


@pytest.mark.parametrize("pool", [executor, thread_pool])
@pytest.mark.parametrize("wrap", [contextmanager(in_a_block), Wrapper, lambda lock: lock])
def test_next_job_is_a_stranger_to_a_block_that_was_entered_as_a_job(client, pool, wrap):
    lock = client.lock("a", reentrant=True)
    block = wrap(lock)
    with pool() as run:
        run(block.__enter__)
        assert run(lock.try_acquire) is None
        run(partial(block.__exit__, None, None, None))
    assert client.locks() == []


def test_next_job_is_a_stranger_to_a_loop_that_was_left_early(client):
    def first(items):
        for item in items:
            return item
        return None

    blocks = [in_a_block(client.lock("a", reentrant=True, wait=0)) for _ in range(2)]
    with executor() as run:
        assert run(partial(first, blocks[0])).held
        with pytest.raises(LockTimeout):
            run(partial(first, blocks[1]))


def test_next_job_waits_for_a_suspended_generator_and_is_no_deadlock(client):
    block = in_a_block(client.lock("a"))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, block).result()
        waiting = pool.submit(client.lock("a").acquire)
        queued(client, "a", 1)
        block.close()
        assert waiting.result(20).held


@pytest.mark.parametrize("holding", GENERATORS)
def test_block_of_a_generator_is_reentered_in_the_statement_that_runs_it(client, holding):
    lock = client.lock("a", reentrant=True, wait=0)
    guard = contextmanager(holding)

    def close():
        with guard(lock) as outer, Wrapper(guard(lock)), lock as inner:
            assert inner.token == outer.token

    close()
    for outer in holding(lock):
        with lock as inner:
            assert inner.token == outer.token
    with ExitStack() as stack:
        assert len({stack.enter_context(guard(lock)).token for _ in range(3)}) == 1
    assert client.locks() == []


def test_generator_reenters_its_own_block_when_it_is_resumed(client):
    lock = client.lock("a", reentrant=True, wait=0)

    def tokens():
        with lock as outer:
            yield outer.token
            with lock as inner:
                yield inner.token

    generator = tokens()
    assert next(generator) == next(generator)


async def test_async_block_ends_its_own_lease_in_another_task(client):
    semaphore = client.aio.semaphore("a", 3)
    stacks = [AsyncExitStack() for _ in range(3)]
    leases = [await asyncio.create_task(stack.enter_async_context(semaphore)) for stack in stacks]
    await stacks[1].aclose()
    assert [lease.held for lease in leases] == [True, False, True]


def test_block_of_a_generator_that_is_dropped_is_released(client):
    block = in_a_block(client.lock("a"))
    next(block)
    del block
    eventually(lambda: not client.locks())


def test_overlapping_requests_each_return_the_permit_of_their_plain_dependency(client, background):
    app, semaphore = FastAPI(), client.semaphore("a", 3)
    may_answer = [threading.Event() for _ in range(3)]

    def permit():
        with semaphore as lease:
            yield lease

    @app.get("/{number}")
    def answer(number: int, lease: Annotated[Lease, Depends(permit)]):
        assert may_answer[number].wait(20)
        return lease.held

    with TestClient(app) as http:
        answers = []
        for number in range(3):
            answers.append(background(http.get, f"/{number}"))
            eventually(lambda: semaphore.status().holding == len(answers))
        for number, holding in (1, 2), (2, 1), (0, 0):
            may_answer[number].set()
            assert answers[number].result(20).json() is True
            eventually(lambda holding=holding: semaphore.status().holding == holding)


def test_request_on_the_thread_of_a_plain_dependency_does_not_reenter_its_lock(client, background):
    app, lock, may_answer = FastAPI(), client.lock("a", reentrant=True), threading.Event()

    def guard():
        with lock:
            yield

    @app.get("/hold", dependencies=[Depends(guard)])
    async def hold():
        await eventually_async(may_answer.is_set)

    @app.get("/try")
    def attempt():
        return lock.try_acquire() is not None

    with TestClient(app) as http:
        holding = background(http.get, "/hold")
        eventually(lambda: lock.status().holding)
        assert http.get("/try").json() is False
        may_answer.set()
        assert holding.result(20).status_code == 200
