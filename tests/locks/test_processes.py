"""Many threads, loops and processes, some of which die."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from collections import Counter

import latchwork
from tests.locks.helpers import hold, queued
from tests.support.processes import listen, report
from tests.support.waiting import eventually, eventually_async


def test_threads_and_loops_share_one_client(client, background, stored):
    counter = [0]
    lock = client.lock("a")

    def count():
        for _ in range(10):
            with lock:
                seen = counter[0]
                time.sleep(0)
                counter[0] = seen + 1

    async def count_async():
        async with client.aio.lock("a"):
            seen = counter[0]
            await asyncio.sleep(0)
            counter[0] = seen + 1

    async def crowd():
        await asyncio.gather(*(count_async() for _ in range(50)))

    jobs = [background(count) for _ in range(40)] + [background(asyncio.run, crowd()) for _ in range(4)]
    for job in jobs:
        job.result(60)
    assert counter == [600]
    assert stored() == []


def fork_inside_a_block(url, namespace):
    lw = latchwork.Client(url, namespace=namespace)
    lock = lw.lock("a", reentrant=True)
    with lock as lease:
        if pid := os.fork():
            os.waitpid(pid, 0)
            return lease.held, lock.status().holding
        report("inherited", (lease.held, lock.try_acquire()))
    with lw.lock("b", ttl=1.2) as own:
        report("own is renewed", not own.wait_lost(1.4))
    lw.close()
    os._exit(0)


def test_forked_child_has_leases_of_its_own_and_spares_its_parents(spawn, url, namespace):
    child = spawn(fork_inside_a_block, url, namespace)
    assert child.expect("inherited") == (False, None)
    assert child.expect("own is renewed")
    assert child.result() == (True, 1)


UNDER_GEVENT = """
from gevent import monkey; monkey.patch_all()
import sys, gevent, gevent.event, latchwork

lw = latchwork.Client(sys.argv[1], namespace=sys.argv[2])
lock, counter = lw.lock("a", ttl=1.5, reentrant=True), 0
queued = gevent.event.Event()

def count(pause):
    global counter
    with lock, lock:
        seen = counter
        gevent.sleep(pause)
        queued.wait()
        counter = seen + 1

first = gevent.spawn(count, 1.7)
while not lock.status().holding:
    gevent.sleep(0.01)
killed = gevent.spawn(count, 0)
others = [gevent.spawn(count, 0.001) for _ in range(50)]
while lock.status().waiting < 51:
    gevent.sleep(0.01)
killed.kill()
queued.set()
gevent.joinall([first, *others], raise_error=True)
print(counter, lw.locks())
lw.close()
"""


def test_greenlets_wait_renew_and_count_as_separate_holders(url, namespace):
    run = subprocess.run([sys.executable, "-c", UNDER_GEVENT, url, namespace], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("51 []\n", "")


def fork_while_another_thread_holds(url, namespace):
    lock = latchwork.Client(url, namespace=namespace).semaphore("a", 2)
    entering = threading.Thread(target=lock.__enter__)
    entering.start()
    entering.join()
    if pid := os.fork():
        os.waitpid(pid, 0)
        return [holder.pid for holder in lock.status().holders] == [os.getpid()]
    with lock:
        report("both", lock.status().holding)
    os._exit(0)


def test_forked_child_ends_its_own_block_and_not_one_that_it_inherited(spawn, url, namespace):
    child = spawn(fork_while_another_thread_holds, url, namespace)
    assert child.expect("both") == 2
    assert child.result()


def take_turns(url, namespace, turns):
    lock = latchwork.Client(url, namespace=namespace).lock("a")
    tokens = []
    for _ in range(turns):
        with lock as lease:
            tokens.append(lease.token)
            # However slow the machine, the others are back in the queue before this one lets go.
            deadline = time.monotonic() + 2
            while len(tokens) < turns and lock.status().waiting < 7 and time.monotonic() < deadline:
                time.sleep(0.001)
    return tokens


def test_processes_in_a_tight_loop_get_equal_shares(client, spawn, url, namespace):
    with client.lock("a"):
        children = [spawn(take_turns, url, namespace, 20) for _ in range(8)]
        eventually(lambda: client.lock("a").status().waiting == 8, timeout=60)
    order = [pid for _, pid in sorted((token, child.pid) for child in children for token in child.result(60))]
    assert all(set(Counter(order[start : start + 8]).values()) == {1} for start in range(0, 160, 8))


def test_killed_holder_is_replaced_when_its_ttl_is_over_and_not_before(client, spawn, url, namespace):
    child = spawn(hold, url, namespace, ttl=1.5)
    child.expect("held")
    child.kill()
    (dead,) = client.lock("a").status().holders
    lease = client.lock("a", wait=8).acquire()
    (live,) = client.lock("a").status().holders
    assert live.since >= dead.expires
    assert lease.token > dead.token


async def crowd_in(url, namespace, count):
    lock = latchwork.AsyncClient(url, namespace=namespace).lock("a")
    await asyncio.gather(*(lock.acquire() for _ in range(count)))


def test_dead_waiters_lapse_together(client, spawn, url, namespace, background):
    with client.lock("a", ttl=1000):
        child = spawn(crowd_in, url, namespace, 50)
        queued(client, "a", 50)
        live = background(client.lock("a").acquire)
        queued(client, "a", 51)
        child.kill()
    assert live.result(8).held


async def test_waiter_on_a_blocked_loop_does_not_hold_up_the_queue(client, server, namespace):
    holder = client.lock("a").acquire()
    blocked = asyncio.create_task(client.aio.lock("a").acquire())
    await eventually_async(lambda: any(one.redis.pubsub_shardchannels(f"{namespace}:*") for one in server.primaries()))
    holder.release()
    client.lock("a", wait=20).acquire().release()
    assert (await blocked).held


def litter(url, namespace):
    lw = latchwork.Client(url, namespace=namespace)
    for _ in range(450):
        lw.lock("read", ttl=2, shared=True).acquire()
    for number in range(20):
        lw.lock(f"dead:{number}", ttl=2).acquire()
    report("held")
    listen()


def test_what_a_dead_process_held_is_cleared_away(client, spawn, url, namespace, stored):
    child = spawn(litter, url, namespace)
    child.expect("held")
    child.kill()
    eventually(lambda: not client.lock("read").status().holders, interval=0.2)
    client.lock("read").try_acquire().release()  # at once, though one script cannot clear so many
    assert stored()
    eventually(lambda: not client.locks())
    client.locks()  # the last call has not swept what lapsed while it ran
    assert stored() == []
