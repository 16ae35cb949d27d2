"""Lost, late and overtaken requests."""

import asyncio

import pytest

from latchwork import Unavailable
from tests.locks.helpers import queued
from tests.support.waiting import eventually, eventually_async


@pytest.fixture(params=["lock", "plain_lock"])
def kind(request):
    return request.param


def test_lost_replies_report_no_failure(connect_lw, client, proxy, kind, namespace):
    name = f"lossy-{namespace}"
    lock, rival = getattr(connect_lw(proxy.url), kind)(name, wait=0), getattr(client, kind)(name, wait=20)
    dropped = proxy.drop_reply(b"lossy")
    with lock as lease:
        assert dropped.wait(20)
        assert lease.held
        assert rival.try_acquire() is None
        dropped = proxy.drop_reply(b"lossy")
    assert dropped.wait(20)
    assert rival.try_acquire()


def test_release_during_an_outage_lands_afterwards(connect_lw, client, proxy):
    with connect_lw(proxy.url).lock("a", ttl=1000):
        proxy.refuse()
    proxy.restore()
    assert client.lock("a", wait=20).acquire().held


def test_release_that_arrives_after_the_ttl_reports_no_loss(connect_lw, client, proxy, background):
    lease = connect_lw(proxy.url).lock("late", max_hold=1).acquire()
    held_back = proxy.hold_requests(b"late")
    releasing = background(lease.release)
    assert held_back.wait(20)
    eventually(lambda: not client.lock("late").status().holding)
    proxy.release()
    assert releasing.result(20) is None


def test_renewal_that_arrives_after_the_release_revives_nothing(connect_lw, client, proxy, server):
    lease = connect_lw(proxy.url).lock("late", ttl=2).acquire()
    renewal = proxy.hold_requests(b"late")
    assert renewal.wait(20)
    proxy.hold_requests(b"nothing more")
    lease.release()
    with server.admin().monitor() as monitor:
        proxy.release()
        eventually(lambda: "late" in monitor.next_command()["command"])
    assert client.lock("late").status().holders == []


@pytest.mark.usefixtures("patient")
async def test_acquire_that_arrives_after_its_cancellation_takes_nothing(connect, client, proxy, kind, namespace):
    name = f"late-{namespace}"
    lock = getattr(connect(proxy.url).aio, kind)(name, ttl=1000)
    await (await lock.acquire()).release()
    held_back = proxy.hold_requests(b"late-")
    task = asyncio.create_task(lock.acquire())
    await eventually_async(held_back.is_set)
    await overtake(task, proxy)
    assert await lock.try_acquire()  # on the same connection, so behind the late one


@pytest.mark.usefixtures("patient")
async def test_claim_that_arrives_after_its_waiter_has_left_takes_nothing(connect, client, proxy):
    lock, holder = connect(proxy.url).aio.lock("late", ttl=1000), client.lock("late").acquire()
    task = asyncio.create_task(lock.acquire())
    await eventually_async(lambda: client.lock("late").status().waiting)
    claim = proxy.hold_requests(client.lock("late").status().waiters[0].host.encode())  # only an acquire names it
    holder.release()
    await eventually_async(claim.is_set)
    await overtake(task, proxy)
    assert await lock.try_acquire()


async def overtake(task, proxy):
    """Cancel the task, let its clean-up through, and then deliver the request that was held."""
    proxy.hold_requests(b"nothing more")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    proxy.release()


def test_waiter_whose_wake_ups_are_lost_still_gets_the_lock(connect_lw, client, proxy, background):
    deaf = proxy.hold_requests(b"SSUBSCRIBE")
    with client.lock("a", ttl=1000):
        waiter = background(connect_lw(proxy.url).lock("a").acquire)
        assert deaf.wait(20)
    assert waiter.result(5).held


def test_waiter_outlives_the_loss_of_its_connections(connect_lw, client, proxy, background):
    with client.lock("a", ttl=1000):
        waiter = background(connect_lw(proxy.url).lock("a").acquire)
        eventually(lambda: proxy.cut(subscribers_only=True))
        proxy.refuse()
    proxy.restore()
    assert waiter.result(8).held


def test_waiter_that_lapsed_comes_back_to_its_place(connect, client, proxy, background):
    with client.lock("a", ttl=1000):
        first = background(connect(proxy.url).lock("a").acquire)
        eventually(lambda: proxy.count(b"SSUBSCRIBE"))  # by then it has read the reply that tells its place
        proxy.refuse()
        second = background(client.lock("a", shared=True).acquire)
        eventually(lambda: [waiter.shared for waiter in client.lock("a").status().waiters] == [True])
        proxy.restore()
        queued(client, "a", 2)
    assert first.result(20).held
    assert not second.done()


def test_unreachable_server_is_an_error_and_not_a_busy_lock(connect, proxy):
    proxy.refuse()
    with pytest.raises(Unavailable, match=str(proxy.port)):
        connect(proxy.url).lock("a").try_acquire()
