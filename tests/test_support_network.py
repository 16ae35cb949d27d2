"""The rig's partitions, slow replicas, snapshots and clocks do what other tests count on."""

import time

import pytest
import redis

from tests.support.network import CLIENTS
from tests.support.servers import Cluster, SentinelGroup
from tests.support.waiting import eventually


@pytest.mark.parametrize("reset", [False, True])
def test_cut_stops_one_replica_until_it_is_healed(own_server, reset):
    group = own_server(kind=SentinelGroup, replicas=2, proxied=True)
    primary, near, far = group.nodes
    group.network.cut(primary, far, reset=reset)
    with redis.Redis.from_url(primary.url) as client:
        client.set("key", 1)
        eventually(lambda: near.redis.get("key"))
        assert client.wait(1, 20_000) == 1
        assert client.wait(2, 300) < 2
    assert far.redis.get("key") is None
    group.network.heal()
    eventually(lambda: far.redis.get("key"))


def test_clients_can_be_cut_too(own_server):
    group = own_server(kind=SentinelGroup, proxied=True)
    group.network.cut(CLIENTS, group.nodes[0])
    with pytest.raises(redis.TimeoutError), redis.Redis.from_url(group.nodes[0].url, socket_timeout=0.2) as client:
        client.ping()


@pytest.mark.slow
def test_sentinels_replace_a_primary_that_only_clients_reach(own_server):
    group = own_server(kind=SentinelGroup, proxied=True)
    old, replica = group.nodes
    minority, *majority = group.sentinels
    group.network.cut([old, minority], [replica, *majority])
    assert group.wait_replaced(old, asking=majority) is replica
    assert group.primary(asking=[minority]) is old
    with redis.Redis.from_url(old.url) as client:
        assert client.set("key", 1)
    group.network.heal()
    eventually(lambda: old.follows(replica), 60)


@pytest.mark.slow
def test_cluster_replaces_a_primary_that_is_cut_off(own_server):
    cluster = own_server(kind=Cluster, replicas=(1, 0, 0), proxied=True)
    old, *others = cluster.nodes
    cluster.network.cut(old, others)
    cluster.wait_replaced(old, asking=others)
    cluster.network.heal()
    cluster.wait_healthy()
    assert cluster.primary_of(0) is others[-1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SentinelGroup, Cluster])
def test_new_replica_loads_slowly(own_server, kind):
    servers = own_server(kind=kind, proxied=True)
    primary = servers.primaries()[0]
    replica = servers.add_replica(*([primary] if kind is Cluster else []), loads_for=2)
    eventually(lambda: replica.redis.info("persistence")["loading"])
    began = time.monotonic()
    eventually(lambda: replica.follows(primary))
    assert time.monotonic() - began > 1
    servers.wait_healthy()


@pytest.mark.parametrize("persistent", [False, True])
def test_restart_from_a_snapshot_forgets_what_came_after(own_server, persistent):
    server = own_server(persistent=persistent)
    server.redis.set("before", 1)
    server.snapshot()
    server.redis.set("after", 1)
    for _ in range(2):
        server.restart(from_snapshot=True)
        assert server.redis.keys() == [b"before"]


@pytest.mark.slow
def test_clock_can_be_set_and_moved(own_server):
    server = own_server(skew=400)
    assert server.redis.time()[0] - time.time() == pytest.approx(400, abs=20)
    server.set_skew(-86_400)
    assert server.redis.time()[0] - time.time() == pytest.approx(-86_400, abs=20)
