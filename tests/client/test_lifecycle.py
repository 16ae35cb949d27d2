"""A client shared between threads, loops and processes, and what it leaves behind."""

import asyncio
import atexit
import gc
import inspect
import os
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import redis

import latchwork
from tests.support.processes import report
from tests.support.waiting import eventually, eventually_async


async def use(aio, name="a"):
    """Needs a connection, the renewer and the wake-ups."""
    async with aio.lock(name):
        with pytest.raises(latchwork.LockTimeout):
            await aio.lock(name, wait=0.02).acquire()


def in_async_with(client):
    async def main():
        async with client.aio:
            await use(client.aio)
            assert threading.active_count() > 1
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def closed_after_the_loop(client):
    asyncio.run(use(client.aio))
    client.close()


def closed_without_await_on_the_loop(client):
    async def main(turns):
        await use(client.aio)
        client.close()
        for _ in range(turns):
            await asyncio.sleep(0)

    for turns in range(5):
        asyncio.run(main(turns))


def closed_between_two_runs_of_a_loop(client):
    with asyncio.Runner() as runner:
        runner.run(use(client.aio))
        client.close()


def used_blocking_and_closed_async(client):
    client.lock("a").acquire()
    asyncio.run(client.aio.close())


def many_short_lived_loops(client):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: asyncio.run(use(client.aio, str(n))), range(24)))
    client.close()


def loop_ends_with_calls_in_flight(client):
    async def main(turns):
        if client._hub.settings.url.startswith("rediss"):
            # Cancelled just as its handshake ends, asyncio keeps the transport to itself, and closes it too late.
            await client.aio.queue("q").stats()
        tasks = [asyncio.create_task(client.aio.queue("q").send(n)) for n in range(20)]
        for _ in range(turns):
            await asyncio.sleep(0)
        return tasks

    client.servers()
    for turns in range(12):
        asyncio.run(main(turns))
    client.close()


def loop_ends_during_the_greeting(client):
    async def main():
        sending = asyncio.create_task(client.aio.queue("q").send(1))
        await eventually_async(lambda: Unhurried.asked)
        return sending

    client.servers()
    Unhurried.is_slow = True
    asyncio.run(main())
    Unhurried.is_slow = False
    client.close()


class Unhurried(redis.CredentialProvider):
    is_slow = asked = False

    def get_credentials(self):
        return "default", "any"

    async def get_credentials_async(self):
        if Unhurried.is_slow:
            Unhurried.asked = True
            await asyncio.Event().wait()
        return self.get_credentials()


def close_is_cancelled(client):
    async def main():
        await use(client.aio)
        closing = asyncio.create_task(client.aio.close())
        await asyncio.sleep(0)
        closing.cancel()

    asyncio.run(main())
    eventually(lambda: threading.active_count() == 1)


ENDINGS = [
    in_async_with,
    closed_after_the_loop,
    closed_without_await_on_the_loop,
    closed_between_two_runs_of_a_loop,
    used_blocking_and_closed_async,
    many_short_lived_loops,
    loop_ends_with_calls_in_flight,
    loop_ends_during_the_greeting,
    close_is_cancelled,
]


def leftovers(url, options):
    found = {}
    descriptors = psutil.Process().num_fds()
    for ending in ENDINGS:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            client = latchwork.Client(url, redis_options={**options, "credential_provider": Unhurried()})
            ending(client)
            left = [thread.name for thread in threading.enumerate()[1:]]
            left += ["descriptor"] * (psutil.Process().num_fds() - descriptors)
            del client
            gc.collect()
        if left := left + [str(warning.message) for warning in caught]:
            found[ending.__name__] = left
    return found


@pytest.mark.parametrize("tls", [False, True])
def test_nothing_is_left_after_close(own_server, spawn, capfd, tls):
    server = own_server(tls=tls)
    assert spawn(leftovers, server.url, server.redis_options).result(90) == {}
    assert capfd.readouterr().err == ""


def test_close_releases_leases_and_the_client_can_be_used_again(lw, client):
    lease = lw.lock("a").acquire()
    lw.close()
    lw.close()
    assert not lease.held
    client.lock("a", wait=0).acquire().release()
    assert lw.lock("a").try_acquire().token > lease.token


def test_close_ends_a_wait(lw, client):
    with client.lock("a"), ThreadPoolExecutor() as pool:
        waiting = pool.submit(lw.lock("a").acquire)
        eventually(lambda: client.lock("a").status().waiting)
        lw.close()
        assert isinstance(waiting.exception(20), latchwork.Unavailable)
        eventually(lambda: not client.lock("a").status().waiting)


async def test_cancelled_calls_never_mix_up_replies(client):
    queue, dice = client.aio.queue("q"), random.Random(1)
    await queue.send_many(latchwork.Outgoing(n, id=n) for n in range(40))
    answered = cancelled = 0
    for _ in range(50):
        tasks = [asyncio.create_task(queue.get(n)) for n in range(40)]
        for task in dice.sample(tasks, 10):
            await asyncio.sleep(0)
            cancelled += task.cancel()
        await asyncio.wait(tasks)
        bodies = {n: task.result().body for n, task in enumerate(tasks) if not task.cancelled()}
        assert list(bodies) == list(bodies.values())
        answered += len(bodies)
    assert cancelled
    assert answered + cancelled == 50 * 40


async def test_caller_timeout_is_kept_while_the_server_is_frozen(own_server, connect):
    server = own_server()
    queue = connect(server.url).aio.queue("q")
    await queue.send("first", id=1)
    server.freeze()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(queue.send("x" * 3_000_000), 0.1)
    server.thaw()
    assert (await queue.get(1)).body == "first"


async def test_close_fails_calls_that_wait_for_a_frozen_server(own_server, connect):
    server = own_server()
    aio = connect(server.url).aio
    await aio.queue("q").send(0)
    server.freeze()
    sends = [asyncio.create_task(aio.queue("q").send("x" * 3_000_000)) for _ in range(5)]
    await asyncio.sleep(0.05)
    await aio.close()
    assert {type(error) for error in await asyncio.gather(*sends, return_exceptions=True)} == {latchwork.Unavailable}
    server.thaw()
    await eventually_async(lambda: len(server.redis.client_list()) == 1)


def test_more_threads_than_connections(own_server, connect):
    client = connect(own_server().url, redis_options={"max_connections": 2})
    counter = client.queue("q")

    def count(n):
        with client.lock("a"):
            counter.send(n, id=counter.stats().pending)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(count, range(60)))
    assert counter.stats().pending == 60


def fork_while_holding(url, namespace):
    client = latchwork.Client(url, namespace=namespace)
    asyncio.run(use(client.aio))
    with client.lock("parent") as lease:
        if (pid := os.fork()) == 0:
            try:
                asyncio.run(use(client.aio))
                report("child", (lease.held, client.lock("parent").try_acquire()))
                client.close()
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
        return lease.held, client.lock("parent").status().holding


def test_forked_child_has_connections_and_leases_of_its_own(spawn, url, namespace):
    process = spawn(fork_while_holding, url, namespace)
    assert process.expect("child") == (False, None)
    assert process.result() == (True, 1)


def use_at_exit(url, namespace, can_start_threads):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")  # as Python 3.12.0 to 3.12.2 do

    @atexit.register
    def farewell():
        if not can_start_threads:
            threading.Thread.start = refuse
        with latchwork.Client(url, namespace=namespace) as client, client.lock("a"):
            client.queue("q").send("blocking")
        asyncio.run(send(latchwork.AsyncClient(url, namespace=namespace)))
        report("done")

    async def send(aio):
        async with aio, aio.lock("a"):
            await aio.queue("q").send("async")


@pytest.mark.parametrize("can_start_threads", [True, False])
def test_use_from_atexit(spawn, own_server, connect, namespace, can_start_threads):
    url = own_server(unix=True).url
    client = connect(url)
    with client.lock("a"):
        process = spawn(use_at_exit, url, namespace, can_start_threads)
        eventually(lambda: client.lock("a").status().waiting)
        with pytest.raises(latchwork.LockTimeout):
            client.lock("a", wait=0.5).acquire()  # by now the other is past its first, short wait
    process.expect("done", 8)
    assert [message.body for message in client.queue("q").messages()] == ["blocking", "async"]


@pytest.mark.parametrize("typed", ["local:{}", " LOCAL: {}\n", "local://{}"])
def test_local_server_is_started_again_after_a_kill(connect_lw, tmp_path, typed):
    client = connect_lw(typed.format(tmp_path))
    client.queue("q").send("kept", id=1)
    first = int(client.servers()[0].info["process_id"])
    assert psutil.Process(first).cwd().startswith(str(tmp_path))
    psutil.Process(first).kill()
    assert client.queue("q").get(1).body == "kept"
    assert int(client.servers()[0].info["process_id"]) != first


def test_both_clients_have_the_same_names_and_parameters():
    def shape(kind):
        members = inspect.getmembers(kind, inspect.isfunction)
        return {
            name: [(each.name, each.kind, each.default) for each in inspect.signature(member).parameters.values()]
            for name, member in members
            if not name.startswith("_")
        }

    assert shape(latchwork.Client) == shape(latchwork.AsyncClient)
