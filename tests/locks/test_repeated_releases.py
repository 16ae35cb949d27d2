"""A release that is repeated after a failover, and finds that the lock has passed on."""

import pytest

from latchwork import LeaseLost
from tests.support.proxy import Proxy
from tests.support.servers import HOST
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("patient")

KINDS = {
    "mutex": lambda lw: lw.lock("passed on"),
    "plain": lambda lw: lw.plain_lock("passed on"),
    "several": lambda lw: lw.lock_all(["passed on"]),
}


@pytest.fixture(autouse=True)
def holders_do_not_look(monkeypatch):
    """So that it is the release that finds the new server."""
    monkeypatch.setattr("latchwork._locks.recovery.Recovery.look", lambda self: None)


def promote(replica):
    replica.redis.replicaof("NO", "ONE")


def hold_release(proxy, lease, background):
    """Begin a release, whose reply the proxy keeps. Returns its future."""
    held = proxy.hold_replies(b"passed on")
    releasing = background(lease.release)
    assert held.wait(20)
    return releasing


@pytest.mark.parametrize("kind", KINDS)
def test_lease_is_not_lost_if_the_promoted_replica_has_its_release(
    replicated, connect, connect_lw, cleanup, background, kind
):
    primary, replica = replicated()
    proxy = cleanup.enter_context(Proxy(primary))
    lock = KINDS[kind](connect_lw(proxy.url, redis_options={"socket_timeout": 60}))
    lock.acquire().release()  # loads the scripts
    releasing = hold_release(proxy, lock.acquire(), background)
    KINDS[kind](connect(primary.url)).acquire()
    promote(replica)
    proxy.switch_to(replica)
    assert releasing.exception(20) is None


def test_nor_is_it_after_two_failovers(replicated, connect, cleanup, background):
    first, second = replicated()
    proxy = cleanup.enter_context(Proxy(first))
    lw = connect(proxy.url)
    lw.lock("passed on").acquire().release()
    lease = lw.lock("passed on").acquire()
    promote(second)
    first.redis.replicaof(HOST, second.port)
    eventually(lambda: first.follows(second))
    proxy.switch_to(second)
    deadline = lease._grant.deadline
    lw.servers()  # finds the new server
    eventually(lambda: lease._grant.deadline > deadline)

    releasing = hold_release(proxy, lease, background)
    connect(second.url).lock("passed on").acquire()
    promote(first)
    proxy.switch_to(first)
    assert releasing.exception(20) is None


def test_nor_is_it_if_the_replica_joined_after_the_client_began(own_server, connect, cleanup, background):
    primary = own_server()
    proxy = cleanup.enter_context(Proxy(primary))
    lw = connect(proxy.url)
    lw.lock("passed on").acquire().release()
    replica = own_server(f"replicaof {HOST} {primary.port}")
    eventually(lambda: replica.follows(primary) and lw.servers()[0].replicas == 1)
    lw.lock("confirmed").acquire().release()
    releasing = hold_release(proxy, lw.lock("passed on").acquire(), background)
    connect(primary.url).lock("passed on").acquire()
    promote(replica)
    proxy.switch_to(replica)
    assert releasing.exception(20) is None


def assert_overtaken(lease, proxy, new_primary, rival):
    """The rival has the lock while the lease is still in use. Then the first copy of the release is lost."""
    assert rival.lock("passed on").try_acquire()
    proxy.switch_to(new_primary)
    with pytest.raises(LeaseLost, match="someone else"):
        lease.release()


@pytest.mark.parametrize("replicas", [None, 0])
def test_lease_is_lost_if_the_promoted_replica_never_had_it(replicated, connect, cleanup, replicas):
    primary, behind, _ = replicated(replicas=2)
    proxy = cleanup.enter_context(Proxy(primary))
    lock = connect(proxy.url, replicas=replicas).lock("passed on")
    lock.acquire().release()
    promote(behind)
    assert_overtaken(lock.acquire(), proxy, behind, connect(behind.url))


def test_lease_is_lost_if_the_promoted_replica_never_followed_its_server(replicated, own_server, connect, cleanup):
    first, second, third = replicated(replicas=2)
    proxy = cleanup.enter_context(Proxy(first))
    lw = connect(proxy.url)
    lw.lock("passed on").acquire().release()
    promote(second)
    replica_of_second = own_server(f"replicaof {HOST} {second.port}")
    eventually(lambda: replica_of_second.follows(second))
    proxy.switch_to(second)
    lease = lw.lock("passed on").acquire()
    first.redis.set("puts the third further ahead than the second", bytes(100_000))
    eventually(lambda: third.replication()["master_repl_offset"] > second.replication()["master_repl_offset"])
    promote(third)
    assert_overtaken(lease, proxy, third, connect(third.url))


def test_lease_is_lost_if_it_was_asked_for_before_a_replica_was_known(own_server, connect, cleanup, background):
    primary = own_server()
    proxy = cleanup.enter_context(Proxy(primary))
    lw = connect(proxy.url, redis_options={"socket_timeout": 60})
    lw.lock("passed on").acquire().release()
    held = proxy.hold_requests(b"passed on")
    acquiring = background(lw.lock("passed on", ttl=300).acquire)
    assert held.wait(20)
    behind = own_server(f"replicaof {HOST} {primary.port}")
    eventually(lambda: behind.follows(primary) and lw.servers()[0].replicas == 1)
    lw.lock("confirmed").acquire().release()
    promote(behind)
    proxy.release()
    assert_overtaken(acquiring.result(20), proxy, behind, connect(behind.url))


@pytest.mark.parametrize("replica_is", ["gone", pytest.param("excused", marks=pytest.mark.slow)])
def test_lease_is_lost_if_no_replica_was_left_to_confirm_it(replicated, connect, cleanup, replica_is):
    primary, behind = replicated()
    proxy = cleanup.enter_context(Proxy(primary))
    lock = connect(proxy.url).lock("passed on")
    lock.acquire().release()
    behind.freeze()
    # Either way the grant does not wait in the replica's socket.
    if replica_is == "gone":
        assert primary.redis.client_kill_filter(_type="slave") == 1
    else:
        primary.redis.set("more than a socket holds", bytes(30_000_000))
    lease = lock.acquire()
    primary.freeze()
    behind.thaw()
    promote(behind)
    assert_overtaken(lease, proxy, behind, connect(behind.url))


@pytest.mark.slow
def test_lease_is_lost_if_it_has_lapsed_by_the_clock_of_the_promoted_replica(replicated, connect, cleanup):
    primary, ahead = replicated()
    ahead.restart(skew=400)
    eventually(lambda: ahead.follows(primary))
    proxy = cleanup.enter_context(Proxy(primary))
    lease = connect(proxy.url).lock("passed on", ttl=300).acquire()
    promote(ahead)
    assert_overtaken(lease, proxy, ahead, connect(ahead.url))
