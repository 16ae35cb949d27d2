"""Release 0.1.0 and this code, side by side through a deploy."""

import os
import threading
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest

import latchwork
from chaos import release
from tests.messages.helpers import is_empty
from tests.support.processes import listen, report
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

INTERVAL = timedelta(seconds=0.1)
LEAP_DAY = "0 0 29 2 *"


@pytest.fixture(scope="module")
def old():
    """The environment of a child that runs release 0.1.0."""
    return {"PYTHONPATH": os.pathsep.join(map(str, [release.unpack(), Path(__file__).parents[2]]))}


def replica(url, namespace, name):
    lw, stop = latchwork.Client(url, namespace=namespace), threading.Event()
    queue = lw.queue("q")

    @queue.handler(backoff=latchwork.Backoff(first=0.05), lease=2)
    def handle(message):
        if message.attempt == 1 and message.body[1] % 5 == 0:
            raise OSError
        with lw.lock("one"):
            entered = time.monotonic()
            time.sleep(0.001)
            report("handled", (tuple(message.body), entered, time.monotonic()))

    @lw.every(INTERVAL, name="job", missed="all", overlap="allow")
    def job(tick):
        report("ticked", tick.due)

    def send():
        n = 0
        while not stop.wait(0.02):
            queue.send([name, n := n + 1], delay=n % 3 / 10, tag="t" if n % 2 else None)
            report("sent", (name, n))

    sender = threading.Thread(target=send)
    with lw.running():
        sender.start()
        report("up", hasattr(latchwork.Retry, "counts"))
        listen()
        stop.set()
        sender.join()


def test_rolling_deploy_keeps_one_holder_every_message_and_each_tick_once(spawn, old, url, namespace, client):
    children = []

    def seen(event):
        return [value for child in children for value in child.values(event)]

    def work_a_while():
        before = len(seen("ticked")), len(seen("handled"))
        eventually(lambda: len(seen("ticked")) >= before[0] + 8 and len(seen("handled")) >= before[1] + 20)

    def start(env=None):
        children.append(spawn(replica, url, namespace, len(children), env=env))
        assert children[-1].expect("up") == (env is None)
        work_a_while()
        return children[-1]

    def stop(child):
        child.tell()
        child.result()
        work_a_while()

    first, second = start(old), start(old)
    start()
    assert not children[-1].values("ticked")  # the job stays with the old release while that declares it
    stop(first)
    start()
    stop(second)
    straggler = start(old)
    stop(straggler)
    assert not straggler.values("ticked")
    for child in children[2:4]:
        child.tell()
        child.result()
    last, handled_last, ticked_last = client.queue("q"), [], []
    last.handler(lambda message: handled_last.append(tuple(message.body)))
    # One of the two may have handed a tick back after the other had run a later one.
    client.every(INTERVAL, name="job", missed="all", overlap="allow")(lambda tick: ticked_last.append(tick.due))
    with client.running():
        eventually(lambda: is_empty(last) and ticked_last)

    runs = sorted(seen("handled"), key=lambda run: run[1])
    assert Counter([body for body, _, _ in runs] + handled_last) == Counter(seen("sent"))
    assert all(earlier[2] <= later[1] for earlier, later in pairwise(runs))
    ticks = sorted(seen("ticked") + ticked_last)
    assert ticks == [ticks[0] + n * INTERVAL for n in range(len(ticks))]


def old_job(url, namespace, schedule):
    lw = latchwork.Client(url, namespace=namespace)
    (lw.cron if isinstance(schedule, str) else lw.every)(schedule, name="job")(lambda: (report("running"), listen()))
    with lw.running(grace=0):
        report("up")
        eventually(lambda: lw.queue("leave").receive(), 60)
    report("left")
    threading.Event().wait()


def old_operator(url, namespace):
    lw = latchwork.Client(url, namespace=namespace)
    lw.job("job").pause()
    lw.job("job").trigger(datetime(2020, 1, 2, tzinfo=UTC))
    return [(job.name, len(job.history)) for job in lw.jobs()]


@pytest.mark.parametrize("end", ["finishes", "dies"])
def test_run_of_an_old_worker_and_the_trigger_behind_it_move_with_their_job(spawn, old, url, namespace, client, end):
    days = [datetime(2020, 1, day, tzinfo=UTC) for day in (1, 2)]
    child = spawn(old_job, url, namespace, LEAP_DAY, env=old)
    child.expect("up")
    for due in days:
        client.job("job").trigger(due)
    child.expect("running")
    client.cron(LEAP_DAY, name="job")(lambda: None)
    with client.running():
        client.queue("leave").send(1)
        child.expect("left")
        assert (client.job("job").running, client.job("job").history) == (1, [])
        child.tell() if end == "finishes" else child.kill()
        expected = Counter([("done", days[0]), ("done", days[1])] + [("crashed", days[0])] * (end == "dies"))
        eventually(lambda: Counter((one.status, one.due) for one in client.job("job").history) == expected, 40)


def test_old_release_can_still_tend_a_job_that_has_moved(spawn, old, url, namespace, client):
    client.cron(LEAP_DAY, name="job")(lambda: None)
    with client.running():
        assert [name for name, _ in spawn(old_operator, url, namespace, env=old).result()] == ["job"]
        assert eventually(lambda: client.job("job").last_run).due == datetime(2020, 1, 2, tzinfo=UTC)
        assert client.job("job").paused


def test_job_that_is_forgotten_fires_again_after_a_rollback(spawn, old, url, namespace, client):
    client.every(INTERVAL, name="job")(lambda: None)
    with client.running():
        eventually(lambda: client.job("job").last_run)
    client.job("job").forget()
    spawn(old_job, url, namespace, INTERVAL, env=old).expect("running")
