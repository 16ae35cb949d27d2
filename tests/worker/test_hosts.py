"""The worker and the sandbox among the things that applications patch, freeze and fork."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

import freezegun
import pytest
import time_machine
from jupyter_client.manager import start_new_kernel

import latchwork
from latchwork.testing import sandbox
from tests.messages.helpers import is_empty
from tests.support.processes import report
from tests.support.waiting import eventually

HOUR = timedelta(hours=1)


def use_pools(message):
    for _ in range(5):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map_async(time.sleep, [600] * 2)
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    child.start()
    child.terminate()
    child.join()
    report("ran", child.exitcode)


def fork_and_exit(message):
    if not (pid := os.fork()):
        sys.exit(7)
    report("ran", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def run(url, namespace, act, face):
    async def handle(message):
        globals()[act](message)

    client = latchwork.Client(url, namespace=namespace)
    client.queue("q").handler(concurrency=1)(globals()[act] if face == "sync" else handle)
    return client.run() if face == "sync" else client.aio.run()


@pytest.mark.parametrize(("act", "status"), [("use_pools", -signal.SIGTERM), ("fork_and_exit", 7)])
def test_children_of_a_handler_end_as_usual_and_the_worker_goes_on(spawn, url, namespace, client, face, act, status):
    queue, worker = client.queue("q"), spawn(run, url, namespace, act, face)
    for _ in range(2):
        queue.send("a")
        assert worker.expect("ran") == status
        eventually(lambda: is_empty(queue))
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0


def fork_in_a_sandbox():
    app, parent = latchwork.Client(), os.getpid()
    app.queue("q").handler(lambda message: None)
    with sandbox(app) as box:
        if child := os.fork():
            os.waitpid(child, 0)
            app.close()  # so that it must find the server anew
            app.queue("q").send("a")
            return box.advance()
    assert os.getpid() != parent
    os._exit(0)


def test_child_that_leaves_the_sandbox_leaves_it_to_its_parent(spawn):
    assert spawn(fork_in_a_sandbox).result() == 1


UNDER_GEVENT = """
from gevent import monkey
monkey.patch_all()
import asyncio, sys, threading, gevent, greenlet, latchwork
from latchwork.testing import sandbox

lw = latchwork.Client(sys.argv[1], namespace=sys.argv[2])
loops, done = {}, threading.Semaphore(0)

@lw.queue("plain").handler
def plain(message):
    loops["plain"] = asyncio._get_running_loop()
    done.release()

@lw.queue("async").handler
async def not_plain(message):
    loop = asyncio.get_running_loop()
    gevent.sleep(0.01)
    await asyncio.sleep(0.01)
    loops["async"] = loop is asyncio.get_running_loop() is greenlet.greenlet(asyncio.get_running_loop).switch()
    done.release()

def serve():
    for name in "plain", "async":
        lw.queue(name).send("a", delay=0.05)
        assert done.acquire(timeout=20)
    assert loops == {"plain": None, "async": True}, loops
    assert gevent.spawn(asyncio._get_running_loop).get() is None

with lw.running(), lw.running():
    serve()
    assert asyncio.run(asyncio.sleep(0.05, "own loop")) == "own loop"
    serve()

def close_once_it_serves():
    while not lw.workers():
        gevent.sleep(0.01)
    lw.close()

gevent.spawn(close_once_it_serves)
lw.run()
with sandbox(lw) as box:
    for name in "plain", "async":
        lw.queue(name).send("a", delay=60)
    assert box.advance(60) == 2
assert greenlet.gettrace() is None
"""


def test_under_gevent_only_async_handlers_see_the_workers_loop(url, namespace):
    done = subprocess.run([sys.executable, "-c", UNDER_GEVENT, url, namespace], capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()


IN_A_NOTEBOOK = """
import latchwork
lw = latchwork.Client({url!r}, namespace={namespace!r})
queue, handled = lw.queue("q"), []

@queue.handler
async def handle(message):
    handled.append(message.body)

with latchwork.testing.sandbox(lw) as box:
    queue.send("private", delay=60)
    await box.aio.advance(60)
"""


@pytest.mark.slow
def test_in_jupyter_an_interrupt_stops_the_worker_and_not_the_kernel(url, namespace, client, cleanup, tmp_path):
    kernel, notebook = start_new_kernel(env={**os.environ, "IPYTHONDIR": str(tmp_path)})
    cleanup.callback(kernel.shutdown_kernel, now=True)
    cleanup.callback(notebook.stop_channels)

    def succeeds():
        reply = notebook.get_shell_msg(timeout=60)["content"]
        assert reply["status"] == "ok", reply

    notebook.execute(IN_A_NOTEBOOK.format(url=url, namespace=namespace))
    succeeds()
    for cell in "lw.run()", "await lw.aio.run()":
        client.queue("q").send("real")
        notebook.execute(cell)
        eventually(lambda: is_empty(client.queue("q")))
        kernel.interrupt_kernel()
        succeeds()
    notebook.execute("assert handled == ['private', 'real', 'real']")
    succeeds()


@pytest.fixture(params=["freezegun", "time-machine"])
def freeze(request):
    if request.param == "freezegun":
        return freezegun.freeze_time
    return lambda instant: time_machine.travel(instant, tick=False)


@pytest.mark.parametrize("year", [2001, 2101])
def test_sandbox_starts_at_the_tests_frozen_time(freeze, year):
    app, ticks, start = latchwork.Client(), [], datetime(year, 1, 1, 0, 30, tzinfo=UTC)
    app.cron("0 3 * * *", name="nightly")(lambda tick: ticks.append(tick.due))

    @app.queue("q").handler
    async def handle(message):
        await asyncio.sleep(0.001)

    with freeze(start), sandbox(app, cron=True) as box:
        app.queue("q").send("a", at=datetime.now(UTC) + HOUR)
        assert [box.advance(0.9 * HOUR), box.advance(0.1 * HOUR), box.advance(2 * HOUR)] == [0, 1, 1]
    assert ticks == [start + 2.5 * HOUR]


def test_worker_keeps_real_time_while_the_clock_is_frozen(lw, queue, freeze):
    handled, ticked = threading.Event(), threading.Semaphore(0)
    queue.handler(lambda message: handled.set())
    lw.every(0.05, name="job")(lambda: ticked.release())
    with freeze(datetime(2001, 1, 1, tzinfo=UTC)), lw.running():
        queue.send("a", delay=0.2)
        assert handled.wait(20)
        assert all(ticked.acquire(timeout=20) for _ in range(3))
    assert is_empty(queue)
