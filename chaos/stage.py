"""The servers, as the faults act on them. It records the facts from which `losses` works out what may be lost.

away       a replica went "down", was "cut" from its primary, or began its "first sync"
isolated   a primary went "down", or was "cut" from the majority of those that watch it
restarted  a server came back with only the data that it had at the time `kept`
promoted   a server was seen to have replaced a primary
whole      every replica was seen to be in sync again
spared     from `at` to `until` only replicas were struck, so changes had to go on
"""

import itertools
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import redis

from chaos.history import now
from tests.support.servers import Cluster, SentinelGroup, Server
from tests.support.waiting import WaitedInVain, eventually

_STEADY = 1


class Stage:
    def __init__(self, servers, record):
        self.servers, self._record = servers, record
        self.sentinels = servers.sentinels if isinstance(servers, SentinelGroup) else []
        self._cuts, self._cutting = Counter(), threading.Lock()
        self._snapshots, self._killed = {}, {}
        self._survey()

    def _survey(self):
        self.primaries = self.servers.primaries()
        self._slots = dict.fromkeys(self.primaries)
        if isinstance(self.servers, Cluster):
            self._slots = {
                primary: [(slots.start, slots.stop) for slots in self.servers.slots_of(primary)]
                for primary in self.primaries
            }

    def _note(self, kind, node=None, **details):
        self._record("server", kind, node=node and node.port, **details)

    def replicas_of(self, primary):
        return eventually(
            lambda: [node for node in self.servers.nodes if node.up and node.follows(primary)],
            ignoring=redis.RedisError,
        )

    def watchers_of(self, primary):
        """Those that decide whether it is replaced."""
        return self.sentinels or [other for other in self.primaries if other is not primary]

    def everyone_but(self, group):
        return [server for server in [*self.servers.nodes, *self.sentinels] if server not in group]

    def kill(self, node):
        if node not in self.primaries:
            self._note("away", node, how="down")
        node.kill()
        self._killed[node] = now()
        if node in self.primaries:
            self._note("isolated", node, how="down")

    def start(self, node):
        """Start a killed node, with no data unless it saves every write."""
        node.start()
        if not isinstance(self.servers, Server):
            self._note_restart(node, kept=0)

    def snapshot(self, node):
        self._snapshots[node] = now()
        node.snapshot()

    def start_from_snapshot(self, node):
        node.start(from_snapshot=True)
        self._note_restart(node, kept=self._snapshots[node])

    def _note_restart(self, node, kept):
        details = {"is_primary": node in self.primaries, "slots": self._slots.get(node)}
        self._note("restarted", node, kept=kept, killed=self._killed[node], **details)

    @contextmanager
    def frozen(self, node):
        node.freeze()
        self._note("isolated" if node in self.primaries else "away", node, how="down")
        try:
            yield
        finally:
            node.thaw()

    @contextmanager
    def cut(self, group, others, *, reset=False):
        """Cut links whose loss lets no replica be excused. A link that two faults cut is healed by the last."""
        links = [frozenset(pair) for pair in itertools.product(group, others)]
        with self._cutting:
            self._cuts.update(links)
            self.servers.network.cut(group, others, reset=reset)
        try:
            yield
        finally:
            with self._cutting:
                self._cuts.subtract(links)
                for link in links:
                    if not self._cuts[link]:
                        self.servers.network.heal(*link)

    @contextmanager
    def replication_cut(self, primary, replicas, *, reset=False):
        for replica in replicas:
            self._note("away", replica, how="cut")
        with self.cut([primary], replicas, reset=reset):
            yield

    @contextmanager
    def partition(self, primary, companions, *, reset=False):
        """Cut a primary and its companions from the majority, which this yields. Clients still reach everyone."""
        minority = [primary, *companions]
        majority = self.everyone_but(minority)
        with self.cut(minority, majority, reset=reset):
            self._note("isolated", primary, how="cut")
            yield majority

    @contextmanager
    def sparing(self, primary):
        """The block strikes only replicas of this primary."""
        began = now()
        yield
        self._note("spared", primary, at=began, until=now(), slots=self._slots[primary])

    def add_replica(self, primary, loads_for):
        began = now()
        replica = self.servers.add_replica(*([] if self.sentinels else [primary]), loads_for=loads_for)
        self._note("away", replica, at=began, how="first sync")
        return replica

    def fail_over(self, primary):
        """A planned failover. Returns the new primary."""
        if not self.sentinels:
            return self._replaced(primary, self.servers.failover(primary))
        # Another fault may kill the Sentinel that has the order, or make it give up. An operator would give it again.
        for _ in range(3):
            with suppress(WaitedInVain):
                if self.servers.primary() is primary:
                    return self._replaced(primary, self.servers.failover(timeout=20))
        return self.wait_replaced(primary)

    def wait_replaced(self, primary, asking=None):
        """Return the new primary. During a partition, ask the majority."""
        if self.sentinels:
            asking = asking and [server for server in asking if server in self.sentinels]
        self.servers.wait_replaced(primary, asking=asking)
        return self._replaced(primary, self._owner(primary, asking))

    def _owner(self, primary, asking=None):
        """Whoever serves the data that `primary` did."""
        if self.sentinels:
            return self.servers.primary(asking=asking)
        slots = self._slots[primary]
        return self.servers.primary_of(sum(slots[0]) // 2, asking=asking) if slots else primary

    def _replaced(self, old, new):
        if new is not old:
            self._note("promoted", new, replaces=old.port, slots=self._slots[old])
            self._slots[new] = self._slots.pop(old)
            self.primaries = list(self._slots)
        return new

    def settle(self):
        """Wait until all is well, and stays so: a failover can begin just as its cause ends."""
        options = {"known": False} if self.sentinels else {}
        self.servers.wait_healthy(90, **options)
        time.sleep(_STEADY)
        self.servers.wait_healthy(90, **options)
        for primary in self.primaries:
            self._replaced(primary, self._owner(primary))
        self._survey()
        self._note("whole")
