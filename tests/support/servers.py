"""Real servers on loopback: `Server`, `SentinelGroup` and `Cluster`.

Each is ready when its constructor returns, and ends with `stop()` or its `with` block. All three have `url`,
`redis_options` (what a client needs besides the URL), `nodes`, `primaries()`, `primary_of(key)` and `wait_healthy()`.
With `proxied=True`, the last two have a `network` that can `cut` and `heal` the links between their servers.
LATCHWORK_TEST_SERVER names the server program; the default is the one on PATH.
"""

import functools
import glob
import hashlib
import itertools
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.retry import Retry

from tests.support.network import HOST, Network
from tests.support.reaper import Port, launch, scratch_folder
from tests.support.waiting import eventually

PADDING_KEYS = 100


def program():
    names = [chosen] if (chosen := os.environ.get("LATCHWORK_TEST_SERVER")) else ["redis-server", "valkey-server"]
    for found in filter(None, map(shutil.which, names)):
        return os.path.abspath(found)
    raise RuntimeError(f"cannot find {' or '.join(names)}; `make test` gets a server")


@functools.cache
def certificates():
    """The paths of a throwaway authority's certificate, and of a key and certificate for loopback that it signed."""
    import trustme  # here, so that children that import a test module start quickly

    folder, authority = scratch_folder(), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert(HOST, "localhost").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return str(folder / "ca.pem"), str(folder / "server.pem")


def _faketime():
    for found in glob.glob("/usr/lib/*/faketime/libfaketime.so.1"):
        return found
    raise RuntimeError("a server with a wrong clock needs Debian's package libfaketime")


def _quoted(text):
    return '"' + "".join(f"\\x{byte:02x}" for byte in text.encode()) + '"'


class _Deployment:
    def __init__(self, password, tls, proxied=False):
        self.password, self.tls = password, tls
        self.redis_options = {"ssl_ca_certs": certificates()[0]} if tls else {}
        self._scheme = "rediss" if tls else "redis"
        self._credentials = f":{quote(password, safe='')}@" if password else ""
        self._cleanup = ExitStack()
        self.network = self._cleanup.enter_context(Network()) if proxied else None

    def primaries(self):
        """The nodes that hold the data now: look there for keys."""
        return [self.primary_of("")]

    def stop(self):
        self._cleanup.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def _port(self):
        port = Port()
        self._cleanup.callback(port.release)
        return port.number

    def _node(self, *config, **options):
        options = {"password": self.password, "tls": self.tls, "_network": self.network, **options}
        return self._cleanup.enter_context(Server(*config, **options))

    def _slow_down(self, replica, primary, seconds, tag=""):
        """Make `replica` take about that long to load a snapshot of `primary`, and answer LOADING meanwhile."""
        if seconds:
            # A loading server looks at its connections only between keys, and only after a kilobyte.
            primary.redis.mset({f"padding:{{{tag}}}:{number}": os.urandom(1024) for number in range(PADDING_KEYS)})
            replica.redis.config_set("loading-process-events-interval-bytes", 1024)
            replica.redis.config_set("key-load-delay", int(seconds * 1e6 / primary.redis.dbsize()))


class Server(_Deployment):
    """One server. `config` is lines of redis.conf, as in `Server("maxmemory 5mb", password="secret")`.

    With `unix=True`, `url` names a socket. With `persistent=True` every write is synced and survives `restart()`;
    otherwise none does. `skew` sets its clock ahead by that many seconds. `redis` is an administrator's client:
    protocol 2, replies in bytes, and no cut in its way. It reconnects once if the server drops it.
    """

    def __init__(
        self,
        *config,
        password=None,
        tls=False,
        unix=False,
        persistent=False,
        skew=None,
        _sentinel_port=None,
        _clustered=False,
        _network=None,
    ):
        super().__init__(password, tls)
        self.nodes = [self]
        self.network = _network
        self.port = _sentinel_port or self._port()
        self.bus_port = self._port() if _clustered else None
        # Behind a relay, the ports that others know are not the ones that it listens on.
        self._own = {port: self._port() if _network else port for port in (self.port, self.bus_port) if port}
        self.own_port = self._own[self.port]
        self._persistent, self._skewed = persistent, False
        self.address = f"{HOST}:{self.port}"
        self.folder = scratch_folder()
        self.socket = str(self.folder / "socket") if unix else None
        self.url = f"unix://{self._credentials}{self.socket}" if unix else self.url_at(self.port)
        self.frozen = False
        self.redis = self.admin()
        self._command = [program(), str(self.folder / "server.conf"), *(["--sentinel"] if _sentinel_port else [])]

        lines = [f"bind {HOST}", f"port {0 if tls else self.own_port}"]
        if not _sentinel_port:
            lines += ['save ""', f"appendonly {'yes' if persistent else 'no'}", "appendfsync always"]
            lines += ["repl-diskless-sync-delay 0", "repl-ping-replica-period 1", "enable-debug-command yes"]
        if unix:
            lines += [f"unixsocket {self.socket}"]
        if password:
            lines += [f"requirepass {_quoted(password)}", f"masterauth {_quoted(password)}"]
        if tls:
            authority, own = certificates()
            lines += [f"tls-port {self.own_port}", f"tls-ca-cert-file {authority}", "tls-auth-clients no"]
            lines += [f"tls-cert-file {own}", f"tls-key-file {own}", "tls-replication yes", "tls-cluster yes"]
        if _clustered:
            lines += ["cluster-enabled yes", f"cluster-port {self._own[self.bus_port]}"]
        if _network:
            lines += [f"bind-source-addr {_network.join(self)}", *self._announcements(bool(_sentinel_port))]
        (self.folder / "server.conf").write_text("\n".join([*lines, *config, ""]))
        self._cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self._cleanup.callback(self.kill)
        self.start(skew=skew)

    def _announcements(self, sentinel):
        if sentinel:
            return [f"sentinel announce-ip {HOST}", f"sentinel announce-port {self.port}"]
        lines = [f"replica-announce-port {self.port}"]
        if self.bus_port:
            lines += [f"cluster-announce-ip {HOST}", f"cluster-announce-bus-port {self.bus_port}"]
            lines += [f"cluster-announce-{'tls-port' if self.tls else 'port'} {self.port}"]
        return lines

    def url_at(self, port):
        """The URL of this server as reached through another port."""
        return f"{self._scheme}://{self._credentials}{HOST}:{port}/0"

    def admin(self, **options):
        """Another client like `redis`, for example with `db=3`."""
        # Sentinel cuts all of a server's clients when it changes its role, and so do some planned faults.
        reconnect = Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
        fixed = {"protocol": 2, "socket_timeout": 10, "retry": reconnect, "password": self.password}
        return redis.Redis(HOST, self.own_port, ssl=self.tls, **{**fixed, **self.redis_options, **options})

    @property
    def up(self):
        """Neither killed nor frozen."""
        return self.process.poll() is None and not self.frozen

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self, *, from_snapshot=False, skew=None):
        """Start a killed server again, on the same port, and wait until it answers.

        With `from_snapshot`, it has what it had at its last `snapshot()`. A `skew` lasts through later starts.
        """
        (self.folder / "dump.rdb").unlink(missing_ok=True)  # a replica's first sync leaves one
        if from_snapshot:
            shutil.rmtree(self.folder / "appendonlydir", ignore_errors=True)
            # An append-only file may begin with a snapshot, and so may be nothing else.
            shutil.copy(self.folder / "snapshot", self.folder / ("appendonly.aof" if self._persistent else "dump.rdb"))
        if skew is not None:
            self._skewed = True
            self.set_skew(skew)
        with (self.folder / "log").open("ab") as log:
            output = {"stdout": log, "stderr": subprocess.STDOUT}
            self.process = launch(self._command, cwd=self.folder, env=self._environment(), **output)
        self.pid = self.process.pid
        self.wait_healthy()
        if self.network:
            self.network.open(self, self._own)

    def _environment(self):
        if not self._skewed:
            return None
        return os.environ | {
            # The C library's allocator goes ahead of jemalloc, which reads the clock as it starts, and so deadlocks.
            "LD_PRELOAD": f"{_faketime()} libc.so.6",
            "FAKETIME_TIMESTAMP_FILE": str(self.folder / "skew"),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_DISABLE_SHM": "1",
        }

    def set_skew(self, seconds):
        """Move the clock of a server that was started with a `skew`, which may be 0."""
        assert self._skewed, "start the server with skew=0"
        (self.folder / "skew.new").write_text(f"{seconds:+f}\n")
        (self.folder / "skew.new").replace(self.folder / "skew")

    def snapshot(self):
        """Save the data as it is now, for `start(from_snapshot=True)`."""
        eventually(self.redis.save, ignoring=redis.ResponseError)  # refused while it saves for a replica
        (self.folder / "dump.rdb").replace(self.folder / "snapshot")

    def kill(self):
        if self.network:
            self.network.close(self)
        self.process.kill()
        self.process.wait()
        self.frozen = False
        self.redis.connection_pool.disconnect(inuse_connections=False)  # another thread may be using one

    def restart(self, **options):
        self.kill()
        self.start(**options)

    def freeze(self):
        self.frozen = True
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
        self.frozen = False

    def primary_of(self, key):
        return self

    def wait_healthy(self, timeout=30):
        def answers():
            assert self.process.poll() is None, f"the server ended:\n{self.log[-2000:]}"
            try:
                return self.redis.ping()
            except (redis.AuthenticationError, redis.ResponseError):
                return True  # a test's own configuration may refuse us

        eventually(answers, timeout, ignoring=redis.RedisError)

    def replication(self):
        return self.redis.info("replication")

    def follows(self, primary):
        """Whether this is a replica of `primary` that both sides count as in sync."""
        try:
            ours, theirs = self.replication(), primary.replication()
        except redis.ConnectionError:  # Sentinel cuts a server's clients when it changes its role
            return False
        links = [link for link in theirs.values() if isinstance(link, dict)]
        return (ours.get("master_port"), ours.get("master_link_status")) == (primary.port, "up") and any(
            (link["port"], link["state"]) == (self.port, "online") for link in links
        )

    def __repr__(self):
        return f"<Server {self.address}>"


class SentinelGroup(_Deployment):
    """A primary and its replicas (`nodes`), and three `sentinels` that notice a failure in `failure_timeout` s.

    `config` and `persistent` go to the nodes. The Sentinels ask for `sentinel_password`, which `url` does not carry.
    """

    service = "service"

    def __init__(
        self,
        *config,
        replicas=1,
        failure_timeout=1,
        proxied=False,
        password=None,
        sentinel_password=None,
        tls=False,
        persistent=False,
    ):
        super().__init__(password, tls, proxied)
        self.failure_timeout = failure_timeout
        self._new_node = functools.partial(self._node, *config, persistent=persistent)
        first = self._new_node()
        self.nodes = [first, *(self._new_node(f"replicaof {HOST} {first.port}") for _ in range(replicas))]
        eventually(lambda: all(node.follows(first) for node in self.nodes[1:]))

        ids = {port: hashlib.sha1(b"%d" % port).hexdigest() for port in (self._port() for _ in range(3))}
        self.sentinels = []
        for port in ids:
            settings = [
                f"monitor {self.service} {HOST} {first.port} 2",
                f"down-after-milliseconds {self.service} {failure_timeout * 1000:.0f}",
                f"failover-timeout {self.service} {max(4, 2 * failure_timeout) * 1000:.0f}",
                f"myid {ids[port]}",
                # Told of each other, they need not wait for a greeting.
                *(f"known-sentinel {self.service} {HOST} {other} {ids[other]}" for other in ids if other != port),
                *([f"auth-pass {self.service} {_quoted(password)}"] if password else []),
            ]
            lines = [f"sentinel {setting}" for setting in settings]
            self.sentinels.append(self._node(*lines, password=sentinel_password, _sentinel_port=port))
        addresses = ",".join(sentinel.address for sentinel in self.sentinels)
        self.url = f"{self._scheme}+sentinel://{self._credentials}{addresses}/{self.service}/0"
        self.wait_healthy()

    def primary(self, *, asking=None):
        """The node that the Sentinels that are up agree on. After a kill it is the dead one until they replace it.

        During a partition, name the Sentinels to ask: those on one side.
        """

        def agreed():
            ports = {self._view(sentinel, "MASTER")["port"] for sentinel in asking or self._watching()}
            return next((node for node in self.nodes if {node.port} == ports), None)

        return eventually(agreed, ignoring=redis.RedisError)

    def primary_of(self, key):
        return self.primary()

    def replicas(self):
        primary = self.primary()
        return [node for node in self.nodes if node is not primary]

    def add_replica(self, *config, loads_for=0, skew=None):
        """Start another replica and return it at once. Each snapshot that it loads takes about `loads_for` seconds."""
        primary, replica = self.primary(), self._new_node(*config, skew=skew)
        self._slow_down(replica, primary, loads_for)
        replica.redis.replicaof(HOST, primary.port)
        replica.redis.config_rewrite()
        self.nodes.append(replica)
        return replica

    def remove_replica(self, replica):
        """End a replica, and make the Sentinels forget it: one at a time, as each then forgets the others too."""
        replica.kill()
        self.nodes.remove(replica)
        for sentinel in self.sentinels:
            eventually(
                functools.partial(sentinel.redis.execute_command, "SENTINEL", "RESET", self.service),
                ignoring=redis.RedisError,
            )
            eventually(lambda one=sentinel: len(self._view(one, "SENTINELS")) == 2, ignoring=redis.RedisError)

    def failover(self, timeout=60):
        """Run SENTINEL FAILOVER and return the new primary. The old one takes writes for some 10 s more."""
        old = self.primary()
        command = ("SENTINEL", "FAILOVER", self.service)
        eventually(lambda: self._watching()[0].redis.execute_command(*command), 60, ignoring=redis.ResponseError)
        return self.wait_replaced(old, timeout)

    def wait_replaced(self, old, timeout=60, *, asking=None):
        """Wait until another node is the primary, and return it."""
        return eventually(lambda: (new := self.primary(asking=asking)) is not old and new, timeout, interval=0.05)

    def wait_healthy(self, timeout=60, *, known=True):
        """Wait until every node that is up follows the primary, and every Sentinel that is up knows it.

        They may take 10 s to learn of a link. With `known=False` it is enough that they see each replica up.
        """

        def healthy():
            primary = self.primary()
            replicas = [node for node in self.nodes if node.up and node is not primary]
            return (
                primary.up
                and primary.replication()["role"] == "master"
                and all(replica.follows(primary) for replica in replicas)
                and all(self._sees(sentinel, replicas, known) for sentinel in self._watching())
            )

        eventually(healthy, timeout, interval=0.05, ignoring=redis.RedisError)

    def _watching(self):
        return [sentinel for sentinel in self.sentinels if sentinel.up]

    def _view(self, sentinel, of):
        return sentinel.redis.execute_command(f"SENTINEL {of}", self.service)  # `sentinel_master` fails in redis-py 6.4

    def _sees(self, sentinel, replicas, linked):
        seen = self._view(sentinel, "SLAVES")
        seen = [each for each in seen if each["master-link-status"] == "ok" or not linked]
        ready = {each["port"] for each in seen if each["flags"] == "slave"}
        return self._view(sentinel, "MASTER")["flags"] == "master" and ready >= {node.port for node in replicas}


class Cluster(_Deployment):
    """Three primaries and their replicas (`nodes`), with a node timeout of `failure_timeout` seconds.

    `replicas` is the number for each primary, or a tuple of three numbers. `url` names the first node.
    During a partition, `asking` names the nodes whose word counts: those on one side.
    """

    def __init__(
        self, *config, replicas=1, failure_timeout=2, proxied=False, password=None, tls=False, persistent=False
    ):
        super().__init__(password, tls, proxied)
        self.failure_timeout = failure_timeout
        settings = [
            f"cluster-node-timeout {failure_timeout * 1000:.0f}",
            "cluster-replica-validity-factor 0",
            "cluster-allow-replica-migration no",
        ]
        self._new_node = functools.partial(self._node, *settings, *config, persistent=persistent, _clustered=True)
        self.nodes, self._ids, self._importing = [], {}, None
        primaries = [self._meet(self._new_node()) for _ in range(3)]
        self.url = primaries[0].url
        for index, primary in enumerate(primaries):
            first, end = (REDIS_CLUSTER_HASH_SLOTS * part // 3 for part in (index, index + 1))
            _cluster(primary, "ADDSLOTSRANGE", first, end - 1)
        counts = replicas if isinstance(replicas, tuple) else (replicas,) * 3
        followed = [primary for primary, count in zip(primaries, counts, strict=True) for _ in range(count)]
        for primary, replica in [(primary, self._meet(self._new_node())) for primary in followed]:
            self._replicate(replica, primary)
        self.wait_healthy()

    def add_replica(self, primary, *config, loads_for=0, skew=None):
        """Start another replica and return it at once. Each snapshot that it loads takes about `loads_for` seconds."""
        slots = self.slots_of(primary)[0]
        tag = next(number for number in itertools.count() if _slot(str(number)) in slots)
        replica = self._new_node(*config, skew=skew)
        self._slow_down(replica, primary, loads_for, tag)
        self._replicate(self._meet(replica), primary)
        return replica

    def remove_replica(self, replica):
        """End a replica, and make the other nodes forget it."""
        replica.kill()
        for node in self._up():
            _cluster(node, "FORGET", self._ids[replica])
        self.nodes.remove(replica)

    def slots_of(self, primary):
        """Its ranges of slots, the longest first."""
        return sorted((slots for slots, owner, _ in self._agreed_layout() if owner is primary), key=len, reverse=True)

    def _meet(self, node):
        self._ids[node] = _cluster(node, "MYID")
        _cluster(node, "SET-CONFIG-EPOCH", len(self._ids))
        for other in self._up():
            _cluster(node, "MEET", HOST, other.port, other.bus_port)
        self.nodes.append(node)
        return node

    def _replicate(self, replica, primary):
        eventually(lambda: _cluster(replica, "REPLICATE", self._ids[primary]), ignoring=redis.RedisError)

    def primaries(self, *, asking=None):
        return list(dict.fromkeys(primary for _, primary, _ in self._agreed_layout(asking)))

    def primary_of(self, key, *, asking=None):
        """The owner of a key, or of a slot number. After a kill it is the dead node until that is replaced."""
        return next(primary for slots, primary, _ in self._agreed_layout(asking) if _slot(key) in slots)

    def replica_of(self, primary):
        return eventually(lambda: next((node for node in self._up() if node.follows(primary)), None))

    def failover(self, primary=None):
        """Run CLUSTER FAILOVER on the replica of `primary` (by default the first), and return that new primary."""
        replica = self.replica_of(primary or self.primaries()[0])
        _cluster(replica, "FAILOVER")
        eventually(lambda: replica in self.primaries(), interval=0.05)
        return replica

    def wait_replaced(self, old, timeout=60, *, asking=None):
        """Wait until `old` owns no slot."""
        eventually(lambda: old not in self.primaries(asking=asking), timeout, interval=0.05)

    @contextmanager
    def moving_slot(self, key, to=None):
        """Keep the slot of a key, or a slot number, in migration for the block. Leaving it finishes the move.

        Yields `move(count)`, which moves up to that many of the slot's keys and returns their names. If either end
        is replaced meanwhile, the move is taken up again between the new primaries, as an operator would do.
        """
        slot, source = _slot(key), self.primary_of(key)
        target = to or next(node for node in self.primaries() if node is not source)
        landmarks = [next(other for other in self.slots_of(node)[0] if other != slot) for node in (source, target)]

        def begin():
            _cluster(target, "SETSLOT", slot, "IMPORTING", self._ids[source])
            _cluster(source, "SETSLOT", slot, "MIGRATING", self._ids[target])

        def move(count=1):
            if keys := _cluster(source, "GETKEYSINSLOT", slot, count):
                source.redis.migrate(HOST, target.port, keys, 0, 10_000, auth=self.password)
            return keys

        begin()
        self._importing = target
        try:
            yield move
            ends = [self.primary_of(landmark) for landmark in landmarks]
        finally:
            self._importing = None
        if ends != [source, target]:
            source, target = ends
            _cluster(target, "SETSLOT", slot, "NODE", self._ids[source])
            begin()
            eventually(lambda: all(b"cluster_state:ok" in _cluster(node, "INFO") for node in ends), interval=0.05)
        primaries = self.primaries()
        while move(100):
            pass
        for node in dict.fromkeys([target, source, *primaries]):
            if node.up:
                _cluster(node, "SETSLOT", slot, "NODE", self._ids[target])

    def move_slot(self, key, to=None):
        """Move a slot with all its keys, and return its new owner."""
        with self.moving_slot(key, to):
            pass
        return self.primary_of(key)

    def wait_healthy(self, timeout=60):
        """Wait until the nodes that are up agree, serve every slot, and are each a primary or a replica in sync."""

        def healthy():
            if not (layout := self._layout()):
                return False
            pairs = {(primary, replica) for _, primary, replicas in layout for replica in replicas if replica.up}
            return (
                {primary for _, primary, _ in layout} | {replica for _, replica in pairs} == set(self._up())
                and all(replica.follows(primary) for primary, replica in pairs)
                and all(b"cluster_state:ok" in _cluster(node, "INFO") for node in self._up())
            )

        eventually(healthy, timeout, interval=0.05, ignoring=redis.RedisError)

    def _up(self):
        return [node for node in self.nodes if node.up]

    def _layout(self, asking=None):
        """`(slots, primary, replicas)` for each range of slots, or None while the nodes disagree."""
        by_port = {node.port: node for node in self.nodes}
        # A node does not learn of the new owner of a slot that it is importing.
        asking = asking or [node for node in self._up() if node is not self._importing]
        views = {
            tuple(
                (range(first, last + 1), by_port[primary[1]], frozenset(by_port[each[1]] for each in replicas))
                for first, last, primary, *replicas in sorted(_cluster(node, "SLOTS"))
            )
            for node in asking
        }
        return views.pop() if len(views) == 1 else None

    def _agreed_layout(self, asking=None):
        return eventually(lambda: self._layout(asking), interval=0.05, ignoring=redis.RedisError)


def _cluster(node, *arguments):
    """A CLUSTER command's reply, as the server gave it."""
    return node.redis.execute_command("CLUSTER", *arguments)


def _slot(key):
    return key if isinstance(key, int) else key_slot(key.encode() if isinstance(key, str) else key)


TOPOLOGIES = {"single": Server, "sentinel": SentinelGroup, "cluster": Cluster}
