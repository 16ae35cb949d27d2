"""Cancellation, Ctrl-C and `close`, wherever they strike."""

import asyncio
import gc
import inspect
import itertools
import signal
import sys
import threading
from contextlib import suppress

import pytest

import latchwork
from latchwork import LeaseLost, Unavailable
from latchwork._locks import releasing
from latchwork._locks.grants import Grants
from tests.locks.helpers import queued
from tests.support.processes import listen, report
from tests.support.waiting import eventually, eventually_async


class CancelledAt:
    """Runs a coroutine, and cancels its task at the nth suspension: as it begins, or just as its result is there."""

    def __init__(self, coroutine, nth, when):
        self.coroutine, self.nth, self.when, self.struck = coroutine, nth, when, False

    def __await__(self):
        task = asyncio.current_task()
        with suppress(StopIteration):
            awaited = self.coroutine.send(None)
            for step in itertools.count():
                if step == self.nth:
                    self.struck = True
                    if self.when == "answered" and awaited:
                        awaited.add_done_callback(lambda _: task.cancel())
                    else:
                        task.cancel()
                try:
                    yield awaited
                except asyncio.CancelledError as error:
                    awaited = self.coroutine.throw(error)
                else:
                    awaited = self.coroutine.send(None)


@pytest.mark.parametrize("when", ["asked", "answered"])
@pytest.mark.parametrize("contended", [False, True])
async def test_cancellation_at_any_await_leaves_nothing(client, when, contended):
    lock = client.aio.lock("a", ttl=1000)
    await lock.status()

    async def use():
        async with lock:
            await asyncio.sleep(0)

    for nth in itertools.count():
        holder = await lock.acquire() if contended else None
        victim = CancelledAt(use(), nth, when)
        task = asyncio.ensure_future(victim)
        if holder:
            while not task.done() and not (await lock.status()).waiting:  # noqa: ASYNC110
                await asyncio.sleep(0.001)
            await holder.release()
        await asyncio.wait([task])
        assert task.cancelled() == victim.struck
        await eventually_async(lambda: not (status := client.lock("a").status()).holding + status.waiting, timeout=1.2)
        if not victim.struck:
            break
    assert nth >= 3


def interrupted_at(nth, function):
    """Raise KeyboardInterrupt at the nth point in the lock's code where Python would run a signal handler."""
    points = itertools.count()

    def profile(frame, event, _):
        code = frame.f_code
        # Nothing written in Python can guard its own first instruction.
        is_door = event == "call" and frame.f_back.f_code.co_filename == __file__
        is_point = event == "c_return" or (event == "call" and not code.co_flags & inspect.CO_GENERATOR)
        if is_point and not is_door and "latchwork/_" in code.co_filename and next(points) == nth:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def with_lock(lock):
    with lock:
        pass


def with_lease(lock):
    with lock.acquire():
        pass


def by_hand(lock):
    lock.try_acquire().release()


def nested(lock):
    with lock, lock:
        pass


def interrupt_everywhere(url, namespace, use):
    client = latchwork.Client(url, namespace=namespace)
    lock = client.lock("a", ttl=1000, reentrant=use is nested)
    use(lock)
    nth = 0
    while interrupted_at(nth, lambda: use(lock)):
        eventually(lambda: not lock.status().holding, timeout=5)
        use(lock)
        nth += 1
    return nth


@pytest.mark.parametrize("use", [with_lock, with_lease, by_hand, nested])
def test_ctrl_c_between_any_two_calls_leaves_no_holder(spawn, url, namespace, use):
    assert spawn(interrupt_everywhere, url, namespace, use).result(100) > 50


def wait_until_interrupted(url, namespace):
    releasing._MOMENT = 20  # as in the fixture `patient`
    try:
        latchwork.Client(url, namespace=namespace).lock("a").acquire()
    except KeyboardInterrupt:
        report("interrupted")
        listen()


def test_ctrl_c_takes_a_blocked_thread_out_of_the_queue(client, spawn, url, namespace):
    with client.lock("a"):
        child = spawn(wait_until_interrupted, url, namespace)
        queued(client, "a", 1)
        child.signal(signal.SIGINT)
        child.expect("interrupted")
        assert client.lock("a").status().waiting == 0
    assert client.lock("a").try_acquire()


def test_forgotten_lease_is_held_until_close_which_leaves_no_thread(connect_lw, client, cleanup):
    gc.freeze()  # or on a busy machine the collection below could outlast the lease
    cleanup.callback(gc.unfreeze)
    before = set(threading.enumerate())
    lw = connect_lw()
    lw.lock("a", ttl=1.2).acquire()
    lw.lock("b", ttl=1000).acquire()
    gc.collect()
    (holder,) = client.lock("a").status().holders
    eventually(lambda: client.lock("a").status().holders[0].expires > holder.expires)
    lw.close()
    assert client.locks() == []
    client.close()  # its surveys start threads of the same name
    eventually(lambda: not [thread for thread in set(threading.enumerate()) - before if thread.name == "latchwork"])


def test_close_is_a_loss_for_an_open_block(lw, client):
    told = threading.Event()
    lock = lw.lock("a", on_lost=lambda lease: told.set())
    with pytest.raises(LeaseLost, match="closed"), lock, suppress(asyncio.CancelledError):
        lw.close()  # interrupts an async block
    assert told.wait(20)
    eventually(lambda: not client.locks())  # an interrupted `close` goes on in the background


def test_close_sends_waiters_away(connect_lw, client, background, namespace):
    lw = connect_lw()
    grants = lw._hub.session().part(Grants)
    with client.lock("a"), client.plain_lock(namespace):
        waiters = [background(lock.acquire) for lock in [lw.plain_lock(namespace), *[lw.lock("a")] * 3]]
        queued(client, "a", 3)
        # The server does not show a plain waiter, and one that began after `close` would open the client again.
        eventually(lambda: len(grants.asking) == 4)
        lw.close()
        assert [type(waiter.exception(20)) for waiter in waiters] == [Unavailable] * 4
        assert client.lock("a").status().waiting == 0


def test_close_gives_back_a_grant_that_is_still_in_flight(connect_lw, client, proxy, background):
    lw = connect_lw(proxy.url)
    held_back = proxy.hold_replies(b"flying")
    acquiring = background(lw.lock("flying", ttl=1000).acquire)
    assert held_back.wait(20)
    proxy.hold_requests(b"nothing")
    lw.close()
    proxy.release()
    assert isinstance(acquiring.exception(20), Unavailable)
    eventually(lambda: not client.lock("flying").status().holding)
