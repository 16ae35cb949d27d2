"""A primary, its replicas and three Sentinels."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import latchwork
from tests.support.servers import HOST, SentinelGroup
from tests.support.waiting import eventually
from tests.topologies.jobs import acl_rules, acl_user, denied, do_everything, under_load

pytestmark = pytest.mark.slow


def needed(client):
    return eventually(client.servers, ignoring=latchwork.Unavailable)[0].replicas


def test_grant_that_the_replica_missed_is_not_reported(own_server, connect_lw):
    group = own_server(kind=SentinelGroup)
    primary, replica = group.nodes
    client = connect_lw(group.url)
    client.lock("a").acquire().release()
    for sentinel in group.sentinels:  # so that, however slow this machine is, the replica is not given up
        sentinel.redis.execute_command("SENTINEL", "SET", group.service, "down-after-milliseconds", 4000)
    replica.freeze()
    assert primary.redis.client_kill_filter(_type="slave") == 1  # or the write would wait in its socket
    with ThreadPoolExecutor() as pool:
        acquiring = pool.submit(client.lock("a").try_acquire)
        eventually(lambda: connect_lw(primary.url).lock("a").status().holding)
        primary.kill()
        replica.thaw()
        group.wait_replaced(primary)
        rival = connect_lw(group.url).lock("a").try_acquire()
        first = None if isinstance(acquiring.exception(), latchwork.Unavailable) else acquiring.result()
    assert not (first and rival)
    assert first or rival or client.lock("a", wait=40).acquire()  # the first may have given up, and is then undone


@pytest.mark.parametrize("replicas", [1, 2])
def test_planned_failover_and_then_the_loss_of_every_replica(own_server, connect, replicas):
    group = own_server(kind=SentinelGroup, replicas=replicas)
    client = connect(group.url)
    with under_load(client) as load:
        group.failover()
        load.goes_on()
        group.wait_healthy()  # the deposed primary follows, and counts again
        eventually(lambda: needed(client) == replicas)
        for replica in group.replicas():
            replica.kill()


def test_killed_primary_is_replaced_and_comes_back_as_a_replica(own_server, connect):
    group = own_server(kind=SentinelGroup)
    client, old = connect(group.url), group.primary()
    with under_load(client) as load:
        old.kill()
        assert connect(group.url).queue("first use").send(1).is_new
        load.goes_on()
        old.start()
        load.goes_on()
        group.wait_healthy()
        eventually(lambda: needed(client) == 1)


def test_frozen_primary_is_replaced_and_its_late_writes_do_not_count(own_server, connect):
    group = own_server(kind=SentinelGroup)
    old = group.primary()
    with under_load(connect(group.url)) as load:
        old.freeze()
        group.wait_replaced(old)
        old.thaw()
        load.goes_on()


def test_replica_frozen_just_before_a_planned_failover(own_server, connect):
    group = own_server(kind=SentinelGroup, replicas=2)
    frozen = group.replicas()[0]
    with under_load(connect(group.url)) as load:
        frozen.freeze()
        group.sentinels[0].redis.execute_command("SENTINEL", "FAILOVER", group.service)
        eventually(lambda: "+selected-slave" in group.sentinels[0].log)
        eventually(lambda: "+sdown slave" in group.sentinels[0].log)
        frozen.thaw()
        load.goes_on()
        group.wait_healthy()


def test_only_a_majority_of_sentinels_excuses_a_replica(own_server, connect):
    group = own_server(kind=SentinelGroup)
    first, *others = group.sentinels
    client = connect(f"redis+sentinel://{first.address}/{group.service}")
    for sentinel in others:
        sentinel.kill()
    assert client.queue("q").send(1).is_new
    group.nodes[1].kill()
    eventually(lambda: "+sdown slave" in first.log)
    with pytest.raises(latchwork.Unavailable, match="only 0 of the 1 replicas"):
        client.lock("a", wait=0.1).acquire()
    others[0].start()
    assert eventually(client.lock("b").try_acquire, 60, ignoring=latchwork.Unavailable)


def test_replica_counts_only_after_its_first_sync(own_server, connect):
    group = own_server(kind=SentinelGroup)
    primary, client = group.primary(), connect(group.url)
    primary.redis.config_set("repl-diskless-sync-delay", 600)
    newcomer = own_server(f"replicaof {HOST} {primary.port}")
    eventually(lambda: all(f"+slave slave {newcomer.address}" in each.log for each in group.sentinels), 30)
    assert client.queue("q").send(1).is_new
    assert needed(client) == 1
    primary.redis.config_set("repl-diskless-sync-delay", 0)
    eventually(lambda: needed(client) == 2)


def test_tls_and_the_acl_users_of_the_manual(own_server, connect):
    group = own_server(kind=SentinelGroup, tls=True, password="for the data", sentinel_password="for Sentinels")
    for sentinel in group.sentinels:
        sentinel.redis.execute_command("ACL", "SETUSER", "watcher", *acl_rules("watcher"))
    options = {**group.redis_options, "sentinel_username": "watcher", "sentinel_password": "PASSWORD"}
    do_everything(connect(acl_user(group), namespace="latchwork", redis_options=options))
    assert denied(group) == []

    typed = group.url.replace(",", " , ").replace("rediss+sentinel", "Rediss+Sentinel").removesuffix("/0")
    client = connect(f"{typed}/5?sentinel_password=for+Sentinels", redis_options=group.redis_options)
    assert client.lock("a").try_acquire()
    assert "db5" in group.primary().redis.info("keyspace")

    for url, changes, cause in [
        (group.url, {"sentinel_password": "wrong"}, "sentinel_password"),
        (group.url.replace("/service/", "/other/"), {}, 'no Sentinel of the service "other"'),
        (group.sentinels[0].url, {}, "is a Sentinel"),
    ]:
        with pytest.raises(latchwork.ConfigError, match=cause):
            connect(url, redis_options=options | changes).lock("a").acquire()
