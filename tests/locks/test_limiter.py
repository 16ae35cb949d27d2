"""A rate that is shared between callers."""

import asyncio
import random
import time
from contextlib import suppress
from datetime import timedelta

import pytest

import latchwork
from latchwork import LockTimeout, Rate, Unavailable
from latchwork._locks.sleepers import _MOVE_UP
from tests.support.processes import report
from tests.support.waiting import eventually, eventually_async

HOURLY = Rate(1, per=3600)


def hours_until_free(client, name="api"):
    return round(client.limiter(name, HOURLY).try_acquire().retry_after / 3600)


def test_burst_passes_at_once_and_a_refusal_says_when_to_return(lw):
    limiter = lw.limiter("api", HOURLY, burst=3)
    assert [bool(limiter.try_acquire()) for _ in range(5)] == [True, True, True, False, False]
    assert 3500 < limiter.try_acquire().retry_after <= 3600
    assert 7100 < limiter.try_acquire(cost=2).retry_after <= 7200
    assert lw.limiter("other", HOURLY).try_acquire().retry_after == 0


def test_cost_uses_that_many_slots(lw):
    limiter = lw.limiter("api", Rate(3, per=timedelta(days=1)), burst=10)
    assert limiter.acquire(cost=7)
    assert not limiter.try_acquire(cost=4)
    assert limiter.try_acquire(cost=3)
    assert not limiter.try_acquire()


def test_wait_that_cannot_be_enough_fails_at_once_and_reserves_nothing(lw):
    limiter = lw.limiter("api", HOURLY, wait=3000)
    with limiter:
        pass
    for _ in range(3):
        with pytest.raises(LockTimeout, match='"api" is in 3'):
            limiter.acquire()
    assert hours_until_free(lw) == 1


@pytest.mark.parametrize(
    ("use", "error", "text"),
    [
        (lambda lw: lw.limiter("api", 10), TypeError, "must be a Rate"),
        (lambda lw: lw.limiter("", HOURLY), ValueError, "empty"),
        (lambda lw: lw.limiter("api", HOURLY, burst=0), ValueError, "burst"),
        (lambda lw: lw.limiter("api", HOURLY, burst=10**9), ValueError, "100 years"),
        (lambda lw: lw.limiter("api", HOURLY, wait=-1), ValueError, "wait"),
        (lambda lw: lw.limiter("api", HOURLY, burst=2).acquire(3), ValueError, "burst is 2"),
        (lambda lw: lw.limiter("api", HOURLY).try_acquire(2), ValueError, "burst is 1"),
        (lambda lw: lw.limiter("api", HOURLY).acquire(0), ValueError, "cost"),
        (lambda lw: lw.limiter("api", HOURLY).acquire(0.5), TypeError, "cost"),
    ],
)
def test_bad_input_is_named(lw, use, error, text):
    with pytest.raises(error, match=text):
        use(lw)


async def test_callers_are_served_as_they_came_and_never_early(client):
    limiter, served = client.aio.limiter("api", Rate(50)), []
    began = time.monotonic()
    await limiter.acquire()

    async def call(number):
        async with limiter:
            served.append((number, time.monotonic() - began))

    await asyncio.gather(*map(call, range(1, 16)))
    assert all(at >= number / 50 for number, at in served)


def use_limiter(url, namespace):
    limiter = latchwork.Client(url, namespace=namespace).limiter("api", Rate(40), burst=3)
    for _ in range(15):
        asked = time.monotonic()
        with limiter:
            report("slot", (asked, time.monotonic()))


def test_no_window_has_more_than_the_rate_and_the_burst_over_all_processes(spawn, url, namespace):
    children = [spawn(use_limiter, url, namespace) for _ in range(3)]
    for child in children:
        child.result()
    slots = [slot for child in children for slot in child.values("slot")]
    assert len(slots) == 45
    for start, _ in slots:
        for _, end in slots:
            inside = sum(start <= asked and admitted <= end for asked, admitted in slots)
            assert inside <= 3 + 40 * max(0, end - start + 0.001)


def test_sleeping_for_a_slot_takes_one_request(connect_lw, proxy):
    limiter = connect_lw(proxy.url).limiter("counted", Rate(3))
    limiter.acquire()
    before = proxy.count(b"counted")
    limiter.acquire()
    assert proxy.count(b"counted") == before + 1


def test_lost_reply_costs_no_second_slot(connect_lw, proxy):
    lw = connect_lw(proxy.url)
    lw.limiter("warm", HOURLY).acquire()
    proxy.drop_reply(b"api")
    assert lw.limiter("api", HOURLY).try_acquire()
    assert hours_until_free(lw) == 1


async def test_cancelled_waiters_free_their_slots_once_nobody_sleeps_behind_them(client):
    limiter, waiters = client.aio.limiter("api", HOURLY), []
    await limiter.acquire()
    for hours in range(2, 22):
        waiters.append(asyncio.create_task(limiter.acquire()))
        await eventually_async(lambda hours=hours: hours_until_free(client) == hours)
    await client.aio.limiter("other", HOURLY).acquire()  # by its reply, every waiter has had its own
    fifth = waiters.pop(4)
    for waiter in random.Random(1).sample(waiters, len(waiters)):
        waiter.cancel()
    await eventually_async(lambda: hours_until_free(client) == 6)
    fifth.cancel()
    await eventually_async(lambda: hours_until_free(client) == 1)


async def line_of(client, limiter, length):
    """Tasks that sleep one behind the other."""
    probe, tasks = client.limiter("api", HOURLY), []
    for _ in range(length):
        before = probe.try_acquire().retry_after
        tasks.append(asyncio.create_task(limiter.acquire()))
        await eventually_async(lambda before=before: probe.try_acquire().retry_after > before + 1800)
    await client.aio.limiter("other", Rate(1000)).acquire()  # by its reply, every waiter has had its own
    await eventually_async(lambda: client._hub.session().wakeups.is_live(limiter._keys[0]))
    return tasks


async def test_sleepers_move_up_in_order_into_slots_that_were_given_back(client):
    slow, quick, served = client.aio.limiter("api", HOURLY), client.aio.limiter("api", Rate(1, per=0.3)), []
    began = time.monotonic()
    await client.aio.limiter("api", Rate(1, per=3)).acquire()
    ahead = await line_of(client, slow, 3)

    async def call(number):
        await quick.acquire()
        served.append((number, time.monotonic() - began))

    behind = []
    for number in range(3):
        behind.append(asyncio.create_task(call(number)))
        await asyncio.sleep(0)
    await client.aio.limiter("other", Rate(1000)).acquire()
    for task in ahead:
        task.cancel()
    await asyncio.wait_for(asyncio.gather(*behind), 20)
    assert [number for number, _ in served] == [0, 1, 2]
    assert all(at >= 3 + 0.3 * number for number, at in served)


async def test_large_gap_passes_to_the_end_of_the_line_at_once(client):
    limiter = client.aio.limiter("api", HOURLY)
    await limiter.acquire()
    line = await line_of(client, limiter, 43)
    for task in line[:40]:
        task.cancel()
    await eventually_async(lambda: hours_until_free(client) <= 11)
    for task in line[40:]:
        task.cancel()
    await eventually_async(lambda: hours_until_free(client) == 1)


async def test_slots_are_used_and_not_exceeded_while_callers_keep_timing_out(client):
    limiter, rng, admitted = client.aio.limiter("api", Rate(10)), random.Random(1), []

    async def call(timeout):
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await limiter.acquire()
            admitted.append(time.monotonic())

    began = time.monotonic()
    async with asyncio.timeout(30), asyncio.TaskGroup() as callers:
        while len(admitted) < 25:
            callers.create_task(call(rng.uniform(0.3, 0.6)))
            await asyncio.sleep(0.01)
    assert all(at - began >= number / 10 for number, at in enumerate(admitted))


async def test_sleeper_whose_move_has_lost_its_reply_reserves_again(connect, proxy, server):
    client = connect(proxy.url)
    await client.aio.limiter("api", Rate(1, per=3)).acquire()
    (ahead,) = await line_of(client, client.aio.limiter("api", HOURLY), 1)
    behind = asyncio.create_task(client.aio.limiter("api", Rate(10)).acquire())
    await asyncio.sleep(0)
    await client.aio.limiter("other", Rate(1000)).acquire()
    for primary in server.primaries():
        primary.redis.script_load(_MOVE_UP.source)
    proxy.drop_reply(_MOVE_UP.by_sha[1])
    ahead.cancel()
    assert await asyncio.wait_for(behind, 20)


def test_closing_the_client_ends_a_wait(lw, client, background):
    lw.limiter("api", HOURLY).acquire()
    waiting = background(lw.limiter("api", HOURLY).acquire)
    eventually(lambda: hours_until_free(client) == 2)
    lw.close()
    with pytest.raises(Unavailable, match="closed"):
        waiting.result(20)


def test_records_have_no_ttl_and_later_calls_sweep_the_idle_ones(client, server, namespace):
    key = f"{namespace}:{{limiters}}"
    redis, busy = server.primary_of(key).redis, client.limiter("busy", HOURLY)
    for number in range(600):
        client.limiter(f"user:{number}", Rate(2)).try_acquire()
    assert redis.ttl(key) == -1
    eventually(lambda: (busy.try_acquire(), set(redis.hkeys(key)))[1] == {b"format", b"sweep", b"nbusy"})
    assert not busy.try_acquire()


def test_clock_that_is_put_back_adds_nothing_to_the_wait(client):
    session = client._hub.session()
    session.skew = b"%d" % (86400 * 10**6)
    client.limiter("api", Rate(5)).acquire()
    session.skew = b"0"
    assert client.limiter("api", Rate(5)).try_acquire().retry_after <= 0.2
    eventually(client.limiter("api", Rate(5)).try_acquire)


def test_sandbox_time_refills_a_limiter():
    with latchwork.Client() as lw, latchwork.testing.sandbox(lw) as box:
        limiter = lw.limiter("api", HOURLY)
        assert limiter.try_acquire()
        box.advance(3000)
        assert not limiter.try_acquire()
        box.advance(600)
        assert limiter.try_acquire()
