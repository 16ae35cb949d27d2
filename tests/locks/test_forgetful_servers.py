"""Exclusion on a server that is restarted or promoted without the leases that it had granted."""

import logging
import threading
import time
import zlib
from contextlib import nullcontext
from datetime import UTC, datetime
from logging.handlers import BufferingHandler

import pytest

import latchwork
from latchwork import LeaseLost
from tests.locks.helpers import hold, queued
from tests.support.processes import listen, report
from tests.support.proxy import Proxy
from tests.support.servers import Cluster, SentinelGroup
from tests.support.waiting import eventually

# A renewal is due only after 10 s, so within these tests nothing but a holder's own watch finds the new server.
KINDS = {
    "mutex": lambda lw: lw.lock("mutex"),
    "reader": lambda lw: lw.lock("reader", shared=True),
    "semaphore": lambda lw: lw.semaphore("semaphore", 2),
    "plain": lambda lw: lw.plain_lock("plain"),
    "given": lambda lw: lw.plain_lock("given", value="v"),
    "timestamp": lambda lw: lw.plain_lock("timestamp", format="timestamp"),
}
RIVALS = {**KINDS, "reader": lambda lw: lw.lock("reader")}


def take_all(lw):
    return [KINDS[kind](lw).acquire() for kind in [*KINDS, "reader", "semaphore"]]


def tokens(client):
    return sorted(holder.token for status in client.locks() for holder in status.holders)


def assert_survived(leases, rival):
    assert [kind for kind, lock in RIVALS.items() if lock(rival).try_acquire()] == []
    assert all(lease.held for lease in leases)
    assert tokens(rival) == sorted(lease.token for lease in leases if hasattr(lease, "token"))
    for lease in leases:
        lease.release()
    assert all(lock(rival).try_acquire() for lock in RIVALS.values())


def losses(caplog):
    return [record for record in caplog.records if record.levelno == logging.ERROR and hasattr(record, "lost_since")]


def acquainted(client):
    client.lock("acquaintance").acquire().release()
    return client


def paused_buckets(server, namespace):
    return sum(server.redis.hexists(f"{namespace}:{{lock:{n}}}", "pause") for n in range(128))


def let_put_back_arrive(proxy, server):
    """Its script is new to the server, which shows when it has run."""
    scripts = server.redis.info("memory")["number_of_cached_scripts"]
    proxy.release()
    eventually(lambda: server.redis.info("memory")["number_of_cached_scripts"] > scripts)


def test_every_kind_of_lease_survives_a_restart(own_server, connect_lw, connect, caplog):
    server = own_server()
    rival, began = acquainted(connect(server.url)), datetime.now(UTC)
    leases = take_all(connect_lw(server.url))
    taken = datetime.now(UTC)
    server.restart()
    assert_survived(leases, rival)
    (record,) = losses(caplog)
    assert record.lost_since <= taken
    assert record.lost_until >= began


def test_server_that_kept_its_data_is_not_said_to_have_lost_any(own_server, connect, caplog):
    server = own_server(persistent=True)
    rival, leases = acquainted(connect(server.url)), take_all(connect(server.url))
    server.restart()
    assert_survived(leases, rival)
    assert losses(caplog) == []


def test_holders_and_waiters_of_an_old_snapshot_make_way(own_server, connect, background):
    server = own_server()
    rival, lw = acquainted(connect(server.url)), connect(server.url)
    earlier = [RIVALS[kind](rival).acquire() for kind in KINDS if kind != "semaphore"]
    taking = background(take_all, lw)
    queued(lw, "mutex", 1)
    server.snapshot()
    taken_at = time.monotonic()
    eventually(lambda: time.monotonic() > taken_at + 0.05)  # a plain key's age is known only to the millisecond
    for lease in earlier:
        lease.release()
    leases = taking.result(20)
    server.restart(from_snapshot=True)
    assert_survived(leases, rival)


def test_permits_that_an_old_snapshot_has_and_those_that_it_lacks_all_survive(own_server, connect):
    server = own_server()
    semaphore = connect(server.url).semaphore("a", 2)
    stays, goes = semaphore.acquire(), semaphore.acquire()
    server.snapshot()
    goes.release()
    comes = semaphore.acquire()
    server.restart(from_snapshot=True)
    assert semaphore.try_acquire() is None
    assert (stays.held, comes.held) == (True, True)
    assert {stays.token, comes.token} <= {holder.token for holder in semaphore.status().holders}


def test_waiter_goes_on_waiting_for_a_lease_that_was_put_back(own_server, connect_lw, connect, background):
    server = own_server()
    lease = connect(server.url).lock("a").acquire()
    lw = connect_lw(server.url)
    waiter = background(lw.lock("a").acquire)
    queued(lw, "a", 1)
    server.restart()
    queued(lw, "a", 1)
    assert (lease.held, waiter.done()) == (True, False)
    lease.release()
    assert waiter.result(20).token > lease.token


@pytest.mark.parametrize("wait", [0, 0.1])
def test_newcomer_waits_out_the_stored_pause_and_is_not_told_that_a_free_lock_is_busy(
    own_server, connect_lw, connect, namespace, wait
):
    server = own_server()
    connect(server.url).lock("a").acquire()
    server.kill()
    began = time.monotonic()  # the holder may find the new server, and begin the pause, before `start` returns
    server.start()
    eventually(lambda: paused_buckets(server, namespace) == 128)
    assert connect_lw(server.url).lock("free", wait=wait).acquire().held
    assert time.monotonic() - began > 2


def test_pause_is_stored_by_whoever_asks_for_a_lock_and_only_once(own_server, connect, namespace):
    server = own_server()
    first, second, sender = (acquainted(connect(server.url)) for _ in range(3))
    server.restart()
    sender.queue("q").send(1)
    assert paused_buckets(server, namespace) == 0
    assert first.lock("a").try_acquire()
    assert paused_buckets(server, namespace) == 128
    pause = server.redis.hget(f"{namespace}:{{lock:0}}", "pause")
    assert second.lock("b").try_acquire()
    assert server.redis.hget(f"{namespace}:{{lock:0}}", "pause") == pause


def test_short_lease_is_whole_after_the_pause(own_server, connect_lw):
    server = own_server()
    lw = acquainted(connect_lw(server.url))
    server.restart()
    assert lw.lock("a", max_hold=5).acquire().remaining > 4


def test_renewal_that_meets_the_new_server_first_loses_nothing(own_server, connect, monkeypatch):
    monkeypatch.setattr("latchwork._locks.recovery.Recovery.look", lambda self: None)
    monkeypatch.setattr("latchwork._locks.grants.Grants._on_replacement", lambda self, replacement: None)
    server = own_server()
    lease = connect(server.url).lock("a", ttl=4).acquire()
    server.restart()
    observer = connect(server.url)
    eventually(lambda: tokens(observer) == [lease.token])
    assert lease.held


def hold_until_told(url, namespace, kind):
    lease = KINDS[kind](latchwork.Client(url, namespace=namespace)).acquire()
    report("held")
    return lease.wait_lost(listen())


@pytest.mark.parametrize("kind", ["mutex", "reader", "plain"])
@pytest.mark.parametrize("rival_has_left", [False, True])
def test_holder_that_comes_too_late_is_told(own_server, connect, spawn, namespace, kind, rival_has_left):
    server = own_server()
    rival, child = acquainted(connect(server.url)), spawn(hold_until_told, server.url, namespace, kind)
    child.expect("held")
    child.freeze()
    server.restart()
    lease = RIVALS[kind](rival).acquire()
    if rival_has_left:
        lease.release()
    child.tell(8)
    child.thaw()
    assert child.result()
    lease.release()


def hold_and_count_losses(url, namespace, kind):
    logging.getLogger("latchwork").addHandler(log := BufferingHandler(1000))
    with latchwork.Client(url, namespace=namespace) as lw:
        lease = getattr(lw, kind)("a", ttl=4).acquire()
        report("held")
        assert lease.wait_lost(30)
        listen()
    return sum(hasattr(record, "lost_since") for record in log.buffer)


@pytest.mark.parametrize("kind", ["lock", "plain_lock"])
def test_lease_that_ran_out_while_it_was_being_put_back_is_no_loss(
    own_server, connect, cleanup, spawn, namespace, kind
):
    server = own_server(persistent=True)
    proxy = cleanup.enter_context(Proxy(server))
    child = spawn(hold_and_count_losses, proxy.url, namespace, kind)
    child.expect("held")
    put_back = proxy.hold_requests(b"OVERTAKEN")  # a word of those scripts alone
    server.restart()
    assert put_back.wait(20)
    child.freeze()
    with getattr(connect(server.url), kind)("a"):
        let_put_back_arrive(proxy, server)
    child.thaw()
    child.tell()
    assert child.result() == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a", "b", "d"])  # on one shard each
def test_loss_of_a_lease_is_blamed_on_its_own_server_when_all_have_restarted(own_server, connect, caplog, name):
    cluster = own_server(kind=Cluster, replicas=0)
    lease = connect(cluster.url).lock(name).acquire()
    for node in cluster.nodes:
        node.kill()
    for node in cluster.nodes:
        node.start()
    (record,) = eventually(lambda: losses(caplog))
    assert cluster.primary_of(f"lock:{bucket_of(name)}").address in record.getMessage()
    lease.release()


def test_late_holder_keeps_a_lock_that_nobody_else_has_had(own_server, connect, spawn, namespace):
    server = own_server()
    child = spawn(hold, server.url, namespace)
    token = child.expect("held")
    child.freeze()
    server.restart()
    newcomer = connect(server.url)
    neighbour = next(name for name in map(str, range(10_000)) if bucket_of(name) == bucket_of("a"))
    newcomer.lock(neighbour).acquire().release()
    child.thaw()
    eventually(lambda: tokens(newcomer) == [token])
    child.tell()
    assert child.result()


def bucket_of(name):
    return zlib.crc32(name.encode()) % 128


@pytest.mark.parametrize("kind", ["mutex", "plain"])
def test_release_is_not_undone_by_a_put_back_that_arrives_after_it(own_server, connect, cleanup, kind):
    server = own_server(persistent=True)
    proxy = cleanup.enter_context(Proxy(server))
    lw = connect(proxy.url)
    lease = KINDS[kind](lw).acquire()
    put_back = proxy.hold_requests(b"OVERTAKEN")  # a word of those scripts alone
    server.restart()
    assert put_back.wait(20)
    proxy.hold_requests(b"nothing more")
    lease.release()
    let_put_back_arrive(proxy, server)
    assert KINDS[kind](connect(server.url)).try_acquire()


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize("was_overtaken", [False, True])
def test_block_that_ends_before_its_holder_has_looked_fails_only_if_it_was_overtaken(
    own_server, face, connect_lw, connect, monkeypatch, caplog, was_overtaken
):
    monkeypatch.setattr("latchwork._locks.recovery.Recovery.look", lambda self: None)
    server = own_server()
    outcome = pytest.raises(LeaseLost, match="someone else") if was_overtaken else nullcontext()
    with outcome, connect_lw(server.url).lock("a"):
        server.restart()
        if was_overtaken:
            connect(server.url).lock("a").acquire().release()
    # An event loop has seen its connection close. A thread finds that out by sending, and must repeat the release,
    # so for all it knows a later grant has followed the first copy.
    assert len(losses(caplog)) == (0 if was_overtaken and face == "sync" else 1)


@pytest.mark.parametrize("has_passed_on", [False, True])
def test_release_whose_reply_is_lost_in_a_restart_that_keeps_the_data_reports_no_loss(
    own_server, connect, cleanup, background, caplog, has_passed_on
):
    server = own_server(persistent=True)
    proxy = cleanup.enter_context(Proxy(server))
    lock = connect(proxy.url).lock("kept")
    lock.acquire().release()
    lease = lock.acquire()
    proxy.hold_replies(b"kept")
    releasing = background(lease.release)
    eventually(lambda: not connect(server.url).locks())
    if has_passed_on:
        connect(server.url).lock("kept").acquire().release()
    proxy.hold_replies(b"nothing more")
    server.restart()
    proxy.cut()
    assert releasing.exception(20) is None or has_passed_on
    assert losses(caplog) == []


def test_key_that_was_freed_by_its_value_is_not_put_back(own_server, connect):
    server = own_server(persistent=True)
    lease = connect(server.url).plain_lock("a", value="v").acquire()
    assert connect(server.url).plain_lock("a", value="v").release()
    server.restart()
    assert lease.wait_lost(8)
    assert not server.redis.exists("a")


def test_lease_that_the_same_server_no_longer_has_is_lost(own_server, connect):
    server = own_server()
    told = threading.Event()
    connect(server.url).lock("a", ttl=3, on_lost=lambda lease: told.set()).acquire()
    server.redis.flushall()
    assert told.wait(20)
    assert server.redis.dbsize() == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SentinelGroup, Cluster])
def test_leases_survive_the_promotion_of_a_replica_that_never_had_them(own_server, connect_lw, connect, kind):
    servers = own_server(kind=kind, proxied=True)
    rival, lw = acquainted(connect(servers.url)), connect_lw(servers.url, replicas=0)
    primary = servers.primary_of("plain")
    replica = next(node for node in servers.nodes if node is not primary and node.follows(primary))
    acquainted(lw)
    primary.redis.execute_command("CLIENT", "KILL", "TYPE", "replica")
    servers.network.cut(primary, replica, reset=True)
    leases, many = take_all(lw), [lw.lock(f"n{number}").acquire() for number in range(30)]
    primary.kill()
    servers.wait_replaced(primary)

    def attempt(lock):
        return eventually(lambda: [lock.try_acquire()], 60, ignoring=latchwork.Unavailable)[0]

    assert not any(attempt(rival.lock(f"n{number}")) for number in range(30))
    for lease in many:
        lease.release()
    assert_survived(leases, rival)


@pytest.mark.slow
def test_leases_survive_a_failover_to_a_clock_that_is_ahead(own_server, connect, background):
    group = own_server(kind=SentinelGroup)
    primary, (replica,) = group.primary(), group.replicas()
    replica.restart(skew=40)
    group.wait_healthy()
    rival, leases = acquainted(connect(group.url)), take_all(connect(group.url))
    waiter = background(connect(group.url).lock("mutex").acquire)
    queued(rival, "mutex", 1)
    primary.kill()
    group.wait_replaced(primary)
    eventually(lambda: rival.lock("free").try_acquire(), 60, ignoring=latchwork.Unavailable).release()
    assert not any(lock(rival).try_acquire() for lock in RIVALS.values())
    assert all(lease.held for lease in leases)
    leases[0].release()
    assert waiter.result(20).token > leases[0].token


@pytest.mark.slow
def test_tokens_grow_on_a_new_server_whose_clock_is_behind(own_server, connect):
    server = own_server(skew=0)
    lw = connect(server.url)
    held = lw.lock("held").acquire()
    with lw.lock("released") as released:
        pass
    server.restart(skew=-3600)
    assert lw.lock("released").acquire().token > released.token
    held.release()
    assert connect(server.url).lock("held").acquire().token > held.token
