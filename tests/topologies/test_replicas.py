"""How many replicas confirm a write, on a primary that nothing watches."""

import socket
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import latchwork
from tests.support.servers import HOST
from tests.support.waiting import eventually


def test_by_default_every_change_waits_for_every_replica(replicated, connect_lw):
    primary, _, slow = replicated(replicas=2)
    client = connect_lw(primary.url)
    queue = client.queue("q")
    queue.send_many(latchwork.Outgoing(n, id=n, delay=600) for n in range(2))
    queue.send("due")
    changes = [
        client.lock("a").try_acquire,
        lambda: queue.send("new", delay=600),
        lambda: queue.cancel(0),
        lambda: queue.reschedule(1, delay=700),
        queue.receive,
    ]
    slow.freeze()
    assert queue.get(1).body == 1  # reads do not wait
    with ThreadPoolExecutor(len(changes)) as pool:
        pending = [pool.submit(change) for change in changes]
        finished, _ = wait(pending, 1.2)  # past the first WAIT, so that the repeats must wait too
        slow.thaw()
        assert not finished
        assert all(future.result() for future in pending)
    assert queue.stats().pending == 2


def test_lease_is_lost_when_its_renewals_are_not_confirmed(replicated, connect):
    primary, replica = replicated()
    lease = connect(primary.url).lock("a", ttl=1.5).acquire()
    replica.freeze()
    assert lease.wait_lost(20)


def test_dead_replica_of_an_unwatched_primary_is_not_waited_for(replicated, connect):
    primary, replica = replicated()
    client = connect(primary.url)
    assert client.servers()[0].replicas == 1
    replica.kill()
    assert client.queue("q").send(1).is_new
    assert client.queue("q").stats().pending == 1


def test_a_number_is_always_demanded(replicated, connect):
    primary, first, second = replicated(replicas=2)
    first.freeze()
    client = connect(primary.url, replicas=1)
    assert client.lock("a").try_acquire()
    first.kill()
    second.kill()
    with pytest.raises(latchwork.Unavailable, match="only 0 of the 1 replicas"):
        client.lock("b").try_acquire()


def test_zero_never_waits(replicated, connect_lw):
    primary, replica = replicated()
    replica.freeze()
    with connect_lw(primary.url, replicas=0).lock("a"):
        assert "cmdstat_wait" not in primary.redis.info("commandstats")


def test_server_without_wait_is_refused_before_anything_is_stored(replicated, own_server, connect_lw):
    primary, _ = replicated('rename-command WAIT ""')
    client = connect_lw(primary.url)
    for attempt in client.lock("a").acquire, lambda: client.queue("q").send(1):
        with pytest.raises(latchwork.ConfigError, match=r"does not allow WAIT.*replicas=0"):
            attempt()
    assert primary.redis.dbsize() == 0
    assert connect_lw(primary.url, replicas=0).lock("a").try_acquire()
    assert connect_lw(own_server('rename-command WAIT ""').url).lock("a").try_acquire()


@pytest.mark.slow
def test_frozen_replica_of_an_unwatched_primary_is_excused_until_it_thaws(replicated, connect_lw):
    primary, frozen, other = replicated(replicas=2)
    client = connect_lw(primary.url)
    client.queue("q").send(0)
    frozen.freeze()
    client.queue("q").send(1)
    assert [(one.replicas, one.copies, one.excused) for one in client.servers()] == [(1, 2, (frozen.address,))]

    # Its answer must not pass for that of the replica which is still waited for.
    other.freeze()
    frozen.thaw()
    eventually(lambda: frozen.replication()["slave_repl_offset"] == primary.replication()["master_repl_offset"])
    with pytest.raises(latchwork.Unavailable, match="replicas"):
        client.lock("a", wait=0.1).acquire()


def test_tool_that_reads_the_replication_stream_is_not_waited_for(own_server, connect):
    server = own_server()
    with socket.create_connection((HOST, server.port)) as tool:
        tool.sendall(b"SYNC\r\n")
        eventually(lambda: server.replication().get("slave0", {}).get("state") == "online")
        client = connect(server.url)
        assert client.queue("q").send(1).is_new
        assert [(one.replicas, one.copies, one.excused) for one in client.servers()] == [(0, 1, ())]
