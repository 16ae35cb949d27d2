"""What a survey finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from redis.crc import key_slot

from latchwork._redis.faults import Passing
from latchwork._redis.target import Address


@dataclass(frozen=True)
class Server:
    """A primary."""

    address: Address
    replicas: int
    """How many must confirm a write."""
    info: Mapping[str, str]
    """Its INFO; empty if it was out of reach."""
    evicts: str = ""
    """The eviction policy, if it is one that deletes keys and the user has not allowed that."""


@dataclass(frozen=True)
class Layout:
    kind: Literal["single", "sentinel", "cluster"]
    servers: Sequence[Server]
    slots: Sequence[Server | None] = ()
    is_settled: bool = True
    """False while a replica is missing that could be back, and be promoted, at any moment."""

    def server_for(self, key: bytes) -> Server:
        if not self.slots:
            return self.servers[0]
        server = self.slots[slot := key_slot(key)]
        if server is None:
            raise Passing(f"no node of the Cluster serves slot {slot}")
        return server

    def server_at(self, address: Address) -> Server:
        for server in self.servers:
            if server.address == address:
                return server
        raise Passing(f"{address} is not yet known as a primary of the Cluster")
