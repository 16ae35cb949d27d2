"""What a survey finds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from redis.crc import key_slot

from latchwork._redis.confirmation import Confirmation
from latchwork._redis.faults import Transient
from latchwork._redis.history import History
from latchwork._redis.target import Address


@dataclass(frozen=True)
class Server:
    """A primary."""

    address: Address
    info: Mapping[str, str] = field(default_factory=dict)
    """Its INFO; empty if it was out of reach, or does not allow INFO."""
    era: bytes = b""
    """Names its life as a primary: a restart or a promotion begins another. Empty if its INFO does not tell."""
    clock_ahead: float = 0
    """Seconds by which its clock is ahead of this host's."""
    time_offset: float = 0
    """What to add to `clock()` to get its time. Unlike `clock_ahead`, it stays true when this host's clock is set."""
    confirmation: Confirmation | None = None
    """What must follow a change, unless it has no replicas."""
    history: History | None = None
    """How far its replicas have confirmed, if they do so by name."""
    copies: int = 1
    excused: tuple[str, ...] = ()
    replica_addresses: tuple[Address, ...] = ()
    is_confirming: bool = False
    """Whether every replica that must confirm is acknowledging, as they never are for a primary that is deposed."""
    will_settle: bool = False
    """Whether a change that its replicas do not confirm is held up by a failover, or by a replica to be excused."""
    evicts: str = ""
    """The eviction policy, if it is one that deletes keys and the user has not allowed that."""
    trouble: str = ""
    """Why nothing may be sent to it."""


@dataclass
class Layout:
    kind: Literal["single", "sentinel", "cluster"]
    servers: Sequence[Server]
    slots: Sequence[Server | None] = ()
    is_settled: bool = True
    """False while a server or a replica is missing that could be back at any moment."""
    only: Server | None = field(init=False)
    """The server that has every key, unless this is a Cluster."""

    def __post_init__(self) -> None:
        self.only = None if self.slots else self.servers[0]

    def owner_of(self, key: bytes) -> Server | None:
        return self.only or self.slots[key_slot(key)]

    def successors(self, earlier: "Layout") -> dict[Address, Server]:
        """For each primary of an earlier layout of a Cluster, the one that now has most of its slots."""
        owners = zip(earlier.slots, self.slots, strict=False)
        counts = Counter((then.address, now.address) for then, now in owners if then and now)
        servers = {server.address: server for server in self.servers}
        # The commonest pair comes last, and so stands.
        return {then: servers[now] for then, now in sorted(counts, key=counts.__getitem__) if now in servers}

    def server_for(self, key: bytes) -> Server:
        server = self.owner_of(key)
        if server is None:
            raise Transient(f"no node of the Cluster serves slot {key_slot(key)}")
        return _usable(server)

    def server_at(self, address: Address) -> Server:
        for server in self.servers:
            if server.address == address:
                return _usable(server)
        raise Transient(f"{address} is not yet known as a primary of the Cluster")


def _usable(server: Server) -> Server:
    if server.trouble:
        raise Transient(server.trouble)
    return server
