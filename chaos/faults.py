"""The faults. Each strikes, lasts, and heals before it returns. One that returns False met nothing, and is not counted.

Every client has a schedule of its own, and the servers have one more. So faults overlap, but never two on servers.
"""

import time
from contextlib import contextmanager

from tests.support.servers import Cluster, SentinelGroup, Server
from tests.support.waiting import eventually


def _last(rng):
    """Mostly for about a lock's ttl, and now and then beyond the socket timeout or a worker's heartbeat."""
    (bounds,) = rng.choices([(0.05, 1), (1, 4), (5, 7), (12, 14)], [55, 37, 5, 3])
    time.sleep(rng.uniform(*bounds))


def kill_client(client, rng):
    client.child.kill()
    time.sleep(rng.uniform(0, 1))
    client.start()


def freeze_client(client, rng):
    client.child.freeze()
    _last(rng)
    client.child.thaw()


def skew_clock(client, rng):
    seconds = rng.choice([-1, 1]) * rng.choice([5, 90, 3600, 86400])
    client.child.tell(("skew", seconds))
    assert abs(client.child.expect("skewed", 60) - seconds) < 4, "the clock did not move"


def cut_connections(client, rng):
    subscribers_only = rng.random() < 0.3
    return sum(proxy.cut(subscribers_only=subscribers_only) for proxy in client.proxies) > 0


def _on_network(strike):
    """A fault on a client's way to every server, or to only some. `strike` may return a trap that must spring."""

    def fault(client, rng):
        count = len(client.proxies)
        proxies = rng.sample(client.proxies, rng.choice([count, rng.randint(1, count)]))
        traps = [strike(proxy, rng) for proxy in proxies]
        _last(rng)
        for proxy in proxies:
            proxy.restore()
        return any(trap is None or trap.is_set() for trap in traps)

    return fault


def flush_scripts(servers, rng):
    for node in servers.nodes:
        node.redis.script_flush()


def kill_connections(servers, rng):
    node = rng.choice(servers.primaries())
    return sum(node.redis.client_kill_filter(_type=kind) for kind in ("normal", "pubsub")) > 0


def _kill(node, rng):
    node.kill()
    time.sleep(rng.uniform(0, 3))
    node.start()


def _freeze(node, seconds):
    node.freeze()
    time.sleep(seconds)
    node.thaw()


def kill_primary(servers, rng):
    primary = rng.choice(servers.primaries())
    primary.kill()
    replace(servers, primary)


def replace(servers, primary):
    # It comes back with no data, so it must not come back as the primary.
    servers.wait_replaced(primary)
    primary.start()


def freeze_primary(servers, rng):
    primary = rng.choice(servers.primaries())
    primary.freeze()
    servers.wait_replaced(primary)
    time.sleep(rng.uniform(0, 1))
    primary.thaw()


def replicas_of(servers, primary):
    return eventually(lambda: [node for node in servers.nodes if node.follows(primary)])


@contextmanager
def replication_cut(replicas):
    """The replicas stay up, and fit to be promoted, but receive nothing."""
    for replica in replicas:
        replica.redis.config_set("masterauth", "wrong")
        replica.redis.client_kill_filter(_type="master")
    yield
    for replica in replicas:
        replica.redis.config_set("masterauth", "")


def kill_primary_ahead(servers, rng):
    """The primary dies with writes that a replica has missed."""
    primary = rng.choice(servers.primaries())
    replicas = replicas_of(servers, primary)
    with replication_cut(rng.sample(replicas, rng.randint(1, len(replicas)))):
        time.sleep(rng.uniform(0.2, 2))
        primary.kill()
    replace(servers, primary)


def _a_replica(servers, rng):
    return rng.choice(replicas_of(servers, rng.choice(servers.primaries())))


def reshard(cluster, rng):
    # By kind, or the many buckets of locks would be all that ever moves.
    pattern = rng.choice(["*{lock:*", "*{queue:*", "*{shared}*"])
    key = rng.choice(sorted(key for node in cluster.primaries() for key in node.redis.keys(pattern)))
    source = cluster.primary_of(key)
    with cluster.moving_slot(key, rng.choice([node for node in cluster.primaries() if node is not source])) as move:
        for _ in range(3):
            time.sleep(rng.uniform(0, 0.5))
            move(1)


CLIENT_FAULTS = {
    "kill client": kill_client,
    "freeze client": freeze_client,
    "skew clock": skew_clock,
    "cut connections": cut_connections,
    "refuse connections": _on_network(lambda proxy, rng: proxy.refuse()),
    "black hole": _on_network(lambda proxy, rng: proxy.black_hole()),
    "delay": _on_network(lambda proxy, rng: proxy.delay(rng.uniform(0.005, 0.3))),
    "drop reply": _on_network(lambda proxy, rng: proxy.drop_reply(b"EVAL")),
    "hold requests": _on_network(lambda proxy, rng: proxy.hold_requests(b"EVAL")),
    "hold replies": _on_network(lambda proxy, rng: proxy.hold_replies()),
}
_ANY = {"flush scripts": flush_scripts, "kill connections": kill_connections}
_REPLICATED = _ANY | {
    "kill primary": kill_primary,
    "kill primary ahead of replica": kill_primary_ahead,
    "freeze primary": freeze_primary,
    "kill replica": lambda servers, rng: _kill(_a_replica(servers, rng), rng),
    "freeze replica": lambda servers, rng: _freeze(_a_replica(servers, rng), rng.uniform(0.1, 4)),
}
SERVER_FAULTS = {
    Server: _ANY | {"kill server": _kill, "freeze server": lambda server, rng: _freeze(server, rng.uniform(0.1, 6))},
    SentinelGroup: _REPLICATED
    | {
        "planned failover": lambda group, rng: group.failover(),
        "kill sentinel": lambda group, rng: _kill(rng.choice(group.sentinels), rng),
    },
    Cluster: _REPLICATED
    | {
        "planned failover": lambda cluster, rng: cluster.failover(rng.choice(cluster.primaries())),
        "reshard": reshard,
    },
}
BRIEF = {"skew clock", "cut connections", "drop reply", "flush scripts", "kill connections", "kill sentinel"}
"""These keep nobody from the servers, so they excuse no second run of a tick."""


def schedule(faults, rng):
    """Names without end, in shuffled rounds so that each kind comes up as often as the others."""
    while True:
        yield from rng.sample(list(faults), len(faults))
