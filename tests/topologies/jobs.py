"""All three jobs at once: in one pass, or as a load that runs through a fault and is checked afterwards."""

import itertools
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import latchwork
from tests.support import docs
from tests.support.blocking import BackgroundLoop, Blocking
from tests.support.waiting import eventually


def acl_rules(user):
    """The rules that the manual gives a user."""
    page = (docs.ROOT / "docs/production.md").read_text("utf-8")
    return re.search(rf"^ACL SETUSER {user} (.*?)```", page, re.MULTILINE | re.DOTALL)[1].split()


def acl_user(deployment, *changes):
    """Make the manual's user on every node, and return a URL for it."""
    for node in deployment.nodes:
        node.redis.execute_command("ACL", "SETUSER", "app", *acl_rules("app"), *changes)
    return re.sub(r"//(.*@)?", "//app:PASSWORD@", deployment.url)


def denied(deployment):
    """What the ACL has refused, but for redis-py's greeting, which may fail."""
    return [entry for node in deployment.nodes for entry in node.redis.acl_log() if entry["object"] != "client|setinfo"]


def do_everything(client):
    handled, ticks = [], []
    queue = client.queue("everything")

    @queue.handler(retries=0)
    def handle(message):
        handled.append(message.body)
        if message.body == "bad":
            raise latchwork.Reject("as planned")

    client.every(1, name="tick")(lambda: ticks.append(1))
    with client.running(), ThreadPoolExecutor() as pool:
        with client.lock("all"):
            waiting = pool.submit(client.lock("all").acquire)
            eventually(lambda: client.lock("all").status().waiting)
            assert [status.name for status in client.locks()] == ["all"]
        waiting.result(20).release()
        queue.send_many(["good", "bad"])
        assert queue.cancel(queue.send("later", delay=600, tag="tag").id)
        eventually(lambda: ticks and len(handled) == 2 and queue.stats().dead)
        assert (len(client.workers()), len(client.jobs()), len(client.queues())) == (1, 1, 1)
    assert [message.body for message in queue.messages("dead")] == ["bad"]


class Load:
    """Both clients contend for a lock, send, handle and tick, while one lease is held throughout."""

    def __init__(self, client):
        self.tokens, self.sent, self.handled, self.ticks, self.overlaps = [], [], [], [], []
        self.stopping = threading.Event()
        self._holders = []
        self._numbers = itertools.count()
        self.threads = []
        self._rounds = {}
        client.queue("load").handler(lambda message: self.handled.append(message.body))
        client.every(1, name="load")(lambda tick: self.ticks.append(tick.due))

    def contend(self, client):
        with client.lock("load", ttl=20) as lease:
            self.overlaps += [other for other in self._holders[-3:] if other.held and lease.held]
            self._holders.append(lease)
            self.tokens.append(lease.token)
            time.sleep(0.01)

    def send(self, client):
        client.queue("load").send(number := next(self._numbers))
        self.sent.append(number)
        time.sleep(0.02)

    def repeat(self, step, client):
        name = threading.get_ident()
        self._rounds[name] = 0
        while not self.stopping.is_set():
            with suppress(latchwork.Unavailable):  # an outage may outlast a call's patience
                step(client)
                self._rounds[name] += 1

    def goes_on(self):
        """Wait until every thread, the worker and the job have got further."""
        rounds, handled, ticks = dict(self._rounds), len(self.handled), len(self.ticks)
        eventually(lambda: self._have_passed(rounds), 60)
        eventually(lambda: len(self.handled) > handled and len(self.ticks) > ticks, 60)

    def _have_passed(self, rounds):
        for thread in self.threads:
            if thread.done():
                thread.result()  # raises what ended it
        return all(self._rounds[name] > done + 3 for name, done in rounds.items())


@contextmanager
def under_load(client):
    load = Load(client)
    with ExitStack() as stack:
        faces = client, Blocking(client.aio, stack.enter_context(BackgroundLoop()))
        stack.enter_context(client.lock("held throughout", ttl=40))
        stack.enter_context(client.running())
        pool = stack.enter_context(ThreadPoolExecutor(4))
        load.threads = [pool.submit(load.repeat, step, face) for step in (load.contend, load.send) for face in faces]
        try:
            load.goes_on()
            yield load
            load.goes_on()
        except BaseException:
            client.close()  # ends the waits
            raise
        finally:
            load.stopping.set()
        for thread in load.threads:
            thread.result(60)
        eventually(lambda: set(load.sent) <= set(load.handled), 60)
    assert load.overlaps == []
    assert load.tokens == sorted(set(load.tokens))
    assert len(load.ticks) == len(set(load.ticks))
