"""Short runs under Sentinel that must fail, and so show that the checker can.

Two are of locks that do not wait for replicas. Replication is cut, a client takes a lock and is cut off, the primary
is killed, and another client takes the same lock. With `replicas=0` a message is sent meanwhile too. Each step waits
for the evidence of the last, so the outcome owes nothing to luck.

The third runs the usual clients on release 0.1.0, through a partition in two steps and a restart from a snapshot.
"""

import random
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

import redis

from chaos import history, release, server_faults
from chaos.history import now
from chaos.run import conduct
from tests.support.servers import SentinelGroup
from tests.support.waiting import eventually

_TTL = 600  # neither expiry nor renewal plays a part


class RedisPyLock:
    """redis-py's `Lock` as a lease, read as kindly as can be: held only within its timeout. It has no token."""

    token = None

    def __init__(self, lw, url):
        sentinels = [(host, int(port)) for host, port in (one.split(":") for one in urlsplit(url).netloc.split(","))]
        self._sentinel = redis.Sentinel(sentinels)
        self._lock = self._sentinel.master_for(SentinelGroup.service).lock("witness", timeout=_TTL)

    def try_acquire(self):
        self._deadline = now() + _TTL
        with suppress(redis.RedisError):
            return self._lock.acquire(blocking=False) and self

    @property
    def held(self):
        return now() < self._deadline

    def release(self):
        with suppress(redis.RedisError):
            self._lock.release()


def _latchwork_lock(lw, url):
    return lw.lock("witness", ttl=_TTL)


def _unconfirmed(make_lock, replicas, plan):
    return conduct(replace(plan, replicas=replicas), partial(_lose_writes, make_lock))


def _last_release(plan):
    return conduct(replace(plan, source=release.unpack()), split_and_forget)


CONTROLS = {
    # With a number, latchwork's clients beside it excuse no replica, however long the cut lasts.
    "redis-py": partial(_unconfirmed, RedisPyLock, 1),
    "replicas-0": partial(_unconfirmed, _latchwork_lock, 0),
    "release-0.1.0": _last_release,
}


def control(name, plan):
    return CONTROLS[name](replace(plan, topology="sentinel"))


def split_and_forget(run):
    """Only the servers are struck, so nothing excuses a second holder, or a client that reports no loss."""
    for kind in ("partition in two steps", "restart from snapshot"):
        run.strike_servers(kind, partial(server_faults.MAJOR[SentinelGroup][kind], rng=random.Random(run.plan.seed)))
    run.look_for_reports()
    run.stop_sending()
    run.drain()


def _lose_writes(make_lock, run):
    first, second = run.clients[0], run.clients[2]
    primary = run.servers.primary()

    def has_held(client, after):
        looks = (event for event in history.read(run.plan.folder) if event["subject"] == "witness")
        return any(look["who"] == client.who and (look.get("until") or 0) > after for look in looks)

    began = now()
    # Not put on record as cut off: however long the steps take, no replica was excused by these locks.
    with run.stage.cut([primary], run.stage.replicas_of(primary), reset=True):
        first.child.tell(("witness", make_lock))
        eventually(lambda: has_held(first, began), interval=0.05)
        if run.plan.replicas == 0:
            first.child.tell("send for later")
            first.child.expect("sent")
        for proxy in first.proxies:  # or latchwork's holder would put its lease back
            proxy.refuse()
        run.stage.kill(primary)
    run.stage.wait_replaced(primary)
    run.note_fault("kill primary ahead of replica", "servers", began)
    second.child.tell(("witness", make_lock))
    eventually(lambda: has_held(second, began), 60, interval=0.05)
    eventually(partial(has_held, first, now()), interval=0.05)
    for proxy in first.proxies:
        proxy.restore()
    run.note_fault("refuse connections", first.who, began)
    run.stop_sending()
    run.drain()
