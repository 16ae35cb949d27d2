"""Three primaries with a replica each."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import latchwork
from tests.support.servers import Cluster
from tests.support.waiting import eventually
from tests.topologies.jobs import acl_user, denied, do_everything, under_load

pytestmark = pytest.mark.slow

QUEUE = "{queue:load}"


def keys(cluster):
    return [key for node in cluster.primaries() for key in node.redis.keys("*")]


def one_key_of_each_slot(cluster):
    return list({key.partition(b"{")[2].partition(b"}")[0]: key for key in keys(cluster)}.values())


def test_killed_primaries_are_replaced_and_come_back_as_replicas(own_server, connect):
    cluster = own_server(kind=Cluster)
    client = connect(cluster.url)
    with under_load(client) as load:
        for old in cluster.primaries():  # the first is the URL's only host
            old.kill()
            cluster.wait_replaced(old)
            load.goes_on()
            old.start()
            cluster.wait_healthy()
        eventually(lambda: [server.replicas for server in client.servers()] == [1, 1, 1])


def test_planned_failovers_and_flushed_scripts(own_server, connect):
    cluster = own_server(kind=Cluster)
    with under_load(connect(cluster.url)) as load:
        for primary in cluster.primaries():
            cluster.failover(primary)
        load.goes_on()
        for primary in cluster.primaries():
            primary.redis.script_flush()


def test_every_slot_in_use_is_moved_key_by_key(own_server, connect):
    cluster = own_server(kind=Cluster)
    with under_load(connect(cluster.url)) as load:
        for key in one_key_of_each_slot(cluster):
            with cluster.moving_slot(key) as move:
                time.sleep(0.1)  # calls must meet each stage of the move
                while move():
                    time.sleep(0.1)
        with cluster.moving_slot(QUEUE) as move:
            load.goes_on()
            move(100)
            load.goes_on()


def test_first_use_during_a_move_waits_for_its_end(own_server, connect, namespace):
    cluster = own_server(kind=Cluster)
    connect(cluster.url, namespace="scout").lock("a").acquire().release()
    bucket = keys(cluster)[0]
    client = connect(cluster.url)
    for key, use in (QUEUE, lambda: client.queue("load").send(1)), (bucket, client.lock("a").try_acquire):
        target = next(node for node in cluster.primaries() if node is not cluster.primary_of(key))
        with ThreadPoolExecutor() as pool:
            with cluster.moving_slot(key, target) as move:
                move(100)
                target.redis.config_resetstat()
                using = pool.submit(use)
                eventually(lambda target=target: "errorstat_TRYAGAIN" in target.redis.info("errorstats"))
            assert using.result()
    assert client.queue("load").stats().pending == 1
    assert client.lock("a").status().holding == 1


def test_wake_ups_follow_a_move_and_a_failover(own_server, connect):
    cluster = own_server(kind=Cluster)
    client = connect(cluster.url)
    client.queue("load").handler(lambda message: None)
    with client.lock("a") as lease, client.running(), ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.lock("a").acquire)

        def channels():
            listening = [(node, name) for node in cluster.nodes for name in node.redis.pubsub_shardchannels()]
            return {name for node, name in listening if node is cluster.primary_of(name)}

        before = eventually(
            lambda: (now := channels()) and all(k in b"".join(now) for k in (b"{lock", b"{queue")) and now
        )
        for name in before:
            cluster.move_slot(name)
            eventually(lambda: channels() >= before)
        for primary in {cluster.primary_of(name) for name in before}:
            cluster.failover(primary)
            eventually(lambda: channels() >= before)
        lease.release()
        assert waiting.result(20).held


def test_replica_is_excused_by_the_verdict_and_not_by_its_dropped_link(own_server, connect):
    cluster = own_server(kind=Cluster)
    queue = connect(cluster.url).queue("load")
    queue.send(0)
    primary = cluster.primary_of(QUEUE)
    cluster.replica_of(primary).kill()
    queue.send(1)
    assert any(b"slave,fail " in node.redis.execute_command("CLUSTER", "NODES") for node in cluster.primaries())
    assert queue.stats().pending == 2


def test_node_that_has_left_the_cluster_is_not_believed(own_server, connect):
    cluster = own_server(kind=Cluster)
    leaver = cluster.replica_of(cluster.primaries()[0])
    client = connect(leaver.url, replicas=0)
    assert len(client.servers()) == 3
    leaver.redis.execute_command("CLUSTER", "RESET", "HARD")
    for n in range(2 * len(cluster.nodes)):  # each look asks another node
        assert len(client.servers()) == 3
        assert client.queue("q").send(n).is_new


def test_tls_the_acl_user_of_the_manual_and_the_spread_of_locks(own_server, connect):
    cluster = own_server(kind=Cluster, tls=True, password="secret")
    client = connect(acl_user(cluster), namespace="latchwork", redis_options=cluster.redis_options)
    do_everything(client)
    for n in range(30):
        client.lock(str(n)).acquire()
    assert all(node.redis.keys("*{lock:*") for node in cluster.primaries())
    assert denied(cluster) == []
    with pytest.raises(latchwork.ConfigError, match="database number"):
        connect(cluster.url.replace("/0", "/3"), redis_options=cluster.redis_options).lock("a").acquire()
